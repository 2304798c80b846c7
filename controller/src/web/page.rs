//! What the pages share. Templates escape every value, and none is ever marked safe.

use crate::store::{Pool, nodes};
use askama::Template;
use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{Html, IntoResponse, Response};
use janitor_domain::act::reset::is_held;
use janitor_domain::record::history::Query;
use janitor_domain::report::{Gpu, Node, Report, Verdict};
use janitor_domain::text;
use janitor_domain::text::moment::Clock;
use janitor_domain::text::units::{Size, size_or_unknown};
use jiff::{Timestamp, tz::TimeZone};

const ROWS: usize = 50;

pub type Page = Result<Html<String>, Problem>;

#[derive(Template)]
#[template(path = "problem.html")]
pub struct Problem {
    status: StatusCode,
    text: String,
    is_logged_in: bool,
}

impl Problem {
    pub fn new(status: StatusCode, text: impl Into<String>) -> Self {
        Self {
            status,
            text: text.into(),
            is_logged_in: status != StatusCode::UNAUTHORIZED,
        }
    }

    pub fn bad_request(text: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, text)
    }

    pub fn not_found(text: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, text)
    }

    /// It is no problem, but has the same look.
    pub fn logged_out() -> Self {
        Self {
            is_logged_in: false,
            ..Self::new(
                StatusCode::OK,
                "You are logged out. To log in again, run `janitorctl web`.",
            )
        }
    }
}

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!("{error:#}");
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "The database failed: see the controller's log.",
        )
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Html(self.render().unwrap_or_default())).into_response()
    }
}

pub fn render(page: &impl Template) -> Page {
    Ok(Html(page.render().map_err(anyhow::Error::from)?))
}

/// The last part of a page's path, such as a node's name.
pub struct Name(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        match Path::<String>::from_request_parts(parts, state).await {
            Ok(Path(name)) => Ok(Self(text::line(&name, 300))),
            Err(_) => Err(Problem::bad_request("The address is not valid UTF-8.")),
        }
    }
}

/// For one part of an address.
pub fn encoded(text: &str) -> String {
    let Ok(encoded) = askama::filters::urlencode_strict(text);
    encoded.to_string()
}

/// A misspelt node would seem to have had no jobs.
pub async fn check_node(pool: &Pool, query: &Query) -> Result<(), Problem> {
    match nodes::first_unknown(pool, query.node.as_slice(), true).await? {
        Some(name) => Err(Problem::not_found(format!("There is no node {name}."))),
        None => Ok(()),
    }
}

/// In the controller's zone.
pub fn clock() -> Clock {
    Clock {
        now: Timestamp::now(),
        zone: TimeZone::system(),
    }
}

pub fn time(at: &Timestamp) -> String {
    clock().show(*at)
}

/// How a query's times were read. Empty if it has none.
pub fn period(query: &Query) -> String {
    match (
        query.since.as_ref().map(time),
        query.until.as_ref().map(time),
    ) {
        (Some(since), Some(until)) if since == until => format!("at {since}"),
        (Some(since), Some(until)) => format!("from {since} to {until}"),
        (Some(since), None) => format!("since {since}"),
        (None, Some(until)) => format!("until {until}"),
        (None, None) => String::new(),
    }
}

pub fn last_seen(node: &Node) -> String {
    let at = node.last_seen.as_ref().map(time);
    at.map_or("when it was last seen".to_owned(), |at| format!("at {at}"))
}

/// Whether the node's report has a figure for every GPU that it may have.
pub fn has_all_figures(Node { report, .. }: &Node) -> bool {
    let lacks_list = report.gpus.is_empty() && (report.partial || report.maintenance);
    !report.boot_id.is_empty()
        && !lacks_list
        && report.gpus.iter().all(|gpu| gpu.used_bytes.is_some())
}

/// A sum of which some parts may be unknown.
pub fn at_least(bytes: u64, is_whole: bool) -> String {
    match (is_whole, bytes) {
        (true, _) => Size(bytes).to_string(),
        (false, 0) => size_or_unknown(None),
        (false, _) => format!("≥ {}", Size(bytes)),
    }
}

/// Which part of a long list is shown.
pub struct Pager {
    pub number: usize,
    pub pages: usize,
    pub rows: usize,
}

impl Pager {
    pub fn cut<T>(all: &[T], asked: Option<usize>) -> (Self, &[T]) {
        let pages = all.len().div_ceil(ROWS).max(1);
        let number = asked.unwrap_or(1).clamp(1, pages);
        (
            Self {
                number,
                pages,
                rows: all.len(),
            },
            all.chunks(ROWS).nth(number - 1).unwrap_or_default(),
        )
    }
}

/// One colour of a bar, in per cent of its length.
pub struct Part {
    pub class: &'static str,
    pub from: f64,
    pub length: f64,
    pub bytes: u64,
}

/// `unowned` is all that no group has. What of it is not `unexplained` is the driver's own overhead.
pub fn bar(
    total: u64,
    unowned: u64,
    unexplained: u64,
    bytes_of: impl Fn(Verdict) -> u64,
) -> Vec<Part> {
    let parts = Verdict::WORST_FIRST
        .iter()
        .map(|verdict| (verdict.word(), bytes_of(*verdict)))
        .chain([
            ("unexplained", unexplained),
            ("overhead", unowned.saturating_sub(unexplained)),
        ]);
    let place = |end: &mut f64, (class, bytes)| {
        let length = 100.0 * bytes as f64 / total.max(1) as f64;
        Some(Part {
            class,
            from: std::mem::replace(end, *end + length),
            length,
            bytes,
        })
    };
    parts
        .filter(|(_, bytes)| *bytes > 0)
        .scan(0.0, place)
        .collect()
}

pub fn gpu_bar(report: &Report, gpu: &Gpu) -> Vec<Part> {
    let unowned = gpu.unexplained_bytes.unwrap_or(0);
    bar(
        gpu.total_bytes.unwrap_or(0),
        unowned,
        if is_held(gpu) { unowned } else { 0 },
        |verdict| report.bytes_of(verdict, Some(&gpu.uuid)),
    )
}
