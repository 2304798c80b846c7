use super::fields::Fields;
use super::page::{Page, Pager, Problem};
use super::{Shared, page};
use crate::store::breakdown;
use axum::extract::State;
use janitor_domain::record::breakdown::Breakdown;
use janitor_domain::record::usage::{Key, Usage, percent};
use janitor_domain::text::moment::Period;
use janitor_domain::text::units::Size;

#[derive(askama::Template)]
#[template(path = "usage.html")]
struct Report<'a> {
    by: Key,
    total: Usage,
    month: String,
    period: Period,
    rows: &'a [Usage],
    most_hours: f64,
    observed: Option<f64>,
    pager: Pager,
}

pub async fn page(State(fleet): Shared, fields: Fields) -> Page {
    fields.allow(&["by", "month", "page"])?;
    let (by, clock) = (
        fields.read("by", str::parse)?.unwrap_or(Key::User),
        page::clock(),
    );
    let period = match fields.read("month", |month| clock.month(month))? {
        Some(period) => period,
        None => clock.month("this").map_err(Problem::bad_request)?,
    };
    let window = (period.from.as_millisecond(), period.to.as_millisecond());
    let asked = Breakdown {
        keys: vec![by],
        ..Breakdown::default()
    };
    let (summary, observed) =
        breakdown::report(&fleet.reports, asked, window, fleet.config.keep_history).await?;
    let (all, total) = (summary.rows, summary.total);
    let ((pager, rows), most_hours) = (
        Pager::cut(&all, fields.number("page")?),
        all.first().map_or(0.0, |row| row.gpu_hours),
    );
    let month = clock
        .zone
        .to_datetime(period.from)
        .strftime("%Y-%m")
        .to_string();
    page::render(&Report {
        by,
        total,
        month,
        period,
        rows,
        most_hours: most_hours.max(f64::MIN_POSITIVE),
        observed,
        pager,
    })
}

/// Each is drawn over the one before.
fn layers(row: &Usage) -> [(&'static str, f64); 3] {
    let wasted = (row.idle_gpu_hours + row.orphaned_gpu_hours).min(row.gpu_hours);
    [
        ("active", row.gpu_hours),
        ("idle", wasted),
        ("orphan", row.orphaned_gpu_hours),
    ]
}

/// Each with its label on a narrow screen, which has no headings.
fn hours(row: &Usage) -> [(&'static str, f64); 6] {
    [
        ("GPU-hours", row.gpu_hours),
        ("idle", row.idle_gpu_hours),
        ("orphaned", row.orphaned_gpu_hours),
        ("GiB-hours", row.gib_hours),
        ("idle", row.idle_gib_hours),
        ("orphaned", row.orphaned_gib_hours),
    ]
}
