use super::pages::{Window, check_order};
use crate::connect::{Place, needs_certificate};
use crate::exit::Exit;
use crate::show;
use crate::show::list::{Cell, Format};
use janitor_domain::record::usage::{By, Usage, percent};
use janitor_domain::text::moment::Period;
use janitor_domain::text::units::Span;
use janitor_proto::{Wire, v1};

const EXAMPLES: &str = "\
Without a time, it covers the last 30 days.

Examples:
  janitorctl usage --by user
  janitorctl usage --by job --month last --csv";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// user, node or job
    #[arg(long, default_value = "user", value_name = "WHAT")]
    by: By,
    /// 2026-11, this or last, in your time zone
    #[arg(long, num_args = 0..=1, default_missing_value = "this", conflicts_with_all = ["since", "until"],
        value_parser = |text: &str| show::clock().month(text))]
    month: Option<Period>,
    #[command(flatten)]
    window: Window,
    #[command(flatten)]
    format: Format,
}

#[derive(serde::Serialize)]
struct Row {
    #[serde(flatten)]
    usage: Usage,
    observed_share: Option<f64>,
}

pub async fn run(
    place: &Place,
    Arguments {
        by,
        month,
        window,
        format,
    }: Arguments,
) -> anyhow::Result<Exit> {
    let now = jiff::Timestamp::now();
    let until = month
        .or(window.until)
        .map_or(now, |period| period.to.min(now));
    let since = month.or(window.since).map_or(
        until.checked_sub(Span::hours(30 * 24).duration())?,
        |period| period.from,
    );
    check_order(Some(since), Some(until))?;
    let request = v1::UsageRequest {
        by: by.into_wire(),
        since: since.into_wire(),
        until: until.into_wire(),
    };
    let mut parts = match place.relay().await? {
        Some(mut agent) => agent.usage(request).await.map_err(needs_certificate)?,
        None => place.history().await?.usage(request).await?,
    }
    .into_inner();
    let columns = [
        by.word(),
        "gpu_hours",
        "idle_gpu_hours",
        "orphaned_gpu_hours",
        "gib_hours",
        "idle_gib_hours",
        "orphaned_gib_hours",
        "reclaimed_bytes",
        "observed_share",
        "parked_gib_hours",
    ];
    let short = [
        by.word(),
        "gpu-hours",
        "idle",
        "orphaned",
        "gib-hours",
        "gib-idle",
        "gib-orphaned",
        "reclaimed",
        "observed",
        "gib-parked",
    ];
    let (mut list, mut observed) = (
        format.begin("usage", if format.is_table() { short } else { columns })?,
        None,
    );
    list.may_hide(&["gib-idle", "gib-orphaned", "gib-parked"]);
    while let Some(part) = parts.message().await? {
        let rows = Vec::<Usage>::from_wire(part.rows)?
            .into_iter()
            .map(|usage| Row {
                observed_share: usage.observed_share(),
                usage,
            });
        let rows: Vec<_> = rows.collect();
        list.add(&rows, rows.iter().map(cells))?;
        observed = part.observed_share;
    }
    list.end(
        serde_json::json!({ "by": by, "since": since, "until": until, "observed_share": observed }),
    );
    let observed = observed.map_or("no node has history in that time".to_owned(), |_| {
        format!("{} of the nodes' time was observed", percent(observed))
    });
    remark!(
        "from {} to {}; {observed}",
        show::time(since),
        show::time(until)
    );
    Ok(Exit::Done)
}

fn cells(
    Row {
        usage,
        observed_share,
    }: &Row,
) -> [Cell; 10] {
    [
        Cell::Long(usage.name.clone(), 44),
        Cell::Hours(usage.gpu_hours),
        Cell::Hours(usage.idle_gpu_hours),
        Cell::Hours(usage.orphaned_gpu_hours),
        Cell::Hours(usage.gib_hours),
        Cell::Hours(usage.idle_gib_hours),
        Cell::Hours(usage.orphaned_gib_hours),
        Cell::Bytes(Some(usage.reclaimed_bytes)),
        Cell::Share(*observed_share),
        Cell::Hours(usage.parked_gib_hours),
    ]
}
