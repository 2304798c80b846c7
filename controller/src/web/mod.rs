//! The web page and the metrics. It only reads, runs no script, and asks nothing of any other site.

mod audit;
mod cards;
mod fields;
mod fleet;
mod history;
mod holders;
mod login;
mod metrics;
mod node;
mod order;
mod orphans;
mod page;
mod plot;
mod usage;
mod user;

use crate::fleet::Fleet;

use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::routing::{get, post};
use axum::{Router, middleware, response::Response};
use std::sync::Arc;

type Shared = State<Arc<Fleet>>;

const HEADERS: [(header::HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

pub async fn serve(fleet: Arc<Fleet>, listener: tokio::net::TcpListener) -> anyhow::Result<()> {
    let pages = Router::new()
        .route("/", get(fleet::page))
        .route("/nodes/{name}", get(node::page))
        .route("/orphans", get(orphans::page))
        .route("/usage", get(usage::page))
        .route("/audit", get(audit::page))
        .route("/history", get(history::page))
        .route("/orders/{id}", get(order::page))
        .route("/users/{name}", get(user::page))
        .route("/logout", post(login::end))
        .route_layer(middleware::from_fn_with_state(
            fleet.clone(),
            login::require,
        ));
    let site = pages
        // Mail scanners and chat previews try a link with HEAD, which must not use it up.
        .route("/login", get(login::trade).head(StatusCode::OK))
        .route(
            "/style.css",
            get((
                [(header::CONTENT_TYPE, "text/css")],
                include_str!("../../templates/style.css"),
            )),
        )
        .route("/metrics", get(scrape))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .fallback(async || page::Problem::not_found("There is no such page."))
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::map_response(add_headers))
        .with_state(fleet);
    Ok(axum::serve(listener, site).await?)
}

async fn wrong_method() -> page::Problem {
    let text = "These pages only read. To log out, use the button at the top.";
    page::Problem::new(StatusCode::METHOD_NOT_ALLOWED, text)
}

async fn add_headers(mut response: Response) -> Response {
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn scrape(State(fleet): Shared) -> impl axum::response::IntoResponse {
    (
        [(header::CONTENT_TYPE, janitor_program::metrics::CONTENT_TYPE)],
        metrics::scrape(&fleet).await,
    )
}

async fn readiness(State(fleet): Shared) -> (StatusCode, String) {
    match fleet.check_ready().await {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}
