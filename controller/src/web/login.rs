//! A one-time link from `janitorctl web` becomes a cookie, which lasts until the person logs out.

use super::Shared;
use super::fields::Fields;
use super::page::Problem;
use crate::fleet::Fleet;
use crate::store::logins;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};

const COOKIE: &str = "janitor_session=";

pub async fn trade(State(fleet): Shared, fields: Fields) -> Result<Response, Problem> {
    let spent = "This link has been used, or has expired. Run `janitorctl web` for another.";
    let session = logins::trade(&fleet.reports, fields.text("link"))
        .await?
        .ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, spent))?;
    let seconds = logins::SESSION_LIFETIME.duration().as_secs();
    Ok((set_cookie(&fleet, &session, seconds), Redirect::to("/")).into_response())
}

/// Only by POST, so that no link logs a person out. Nor can another site's form: its request has no cookie.
pub async fn end(State(fleet): Shared, headers: HeaderMap) -> Result<Response, Problem> {
    // To a cookie, another port of this host is the same site. The browser tells them apart here.
    if headers
        .get("sec-fetch-site")
        .is_some_and(|from| from != "same-origin")
    {
        let text = "Another site has tried to log you out. You are still logged in.";
        return Err(Problem::new(StatusCode::FORBIDDEN, text));
    }
    logins::end(&fleet.reports, session(&headers).unwrap_or_default()).await?;
    Ok((set_cookie(&fleet, "", 0), Problem::logged_out()).into_response())
}

pub async fn require(
    State(fleet): Shared,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    match session(request.headers()).map(str::to_owned) {
        Some(session) if logins::is_valid(&fleet.reports, &session).await? => {
            Ok(next.run(request).await)
        }
        _ => Err(Problem::new(
            StatusCode::UNAUTHORIZED,
            "To log in, run `janitorctl web` and open the link that it prints.",
        )),
    }
}

fn session(headers: &HeaderMap) -> Option<&str> {
    let lines = headers.get_all(header::COOKIE).iter();
    let lines = lines.filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(|line| line.split(';'));
    cookies.find_map(|cookie| cookie.trim().strip_prefix(COOKIE))
}

fn set_cookie(fleet: &Fleet, session: &str, seconds: u64) -> [(HeaderName, String); 1] {
    let secure = if fleet.web_url.starts_with("https:") {
        "; Secure"
    } else {
        ""
    };
    let cookie =
        format!("{COOKIE}{session}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
    [(header::SET_COOKIE, cookie)]
}
