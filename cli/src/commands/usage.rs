use super::pages::{Window, check_order};
use crate::connect::{Place, needs_certificate};
use crate::exit::{BadUsage, Exit};
use crate::show::list::{Cell, Format};
use crate::{names, show};
use anyhow::{Result, ensure};
use janitor_domain::record::usage::{By, Key, Usage, percent};
use janitor_domain::text::moment::Period;
use janitor_domain::text::units::Span;
use janitor_proto::{Wire, v1};
use jiff::Timestamp;
use std::collections::HashMap;

const EXAMPLES: &str = "\
Without a time, it covers the last 30 days. BEFORE is the GPU-hours of the period before, and SHARE the part of all
the GPU-hours that the nodes had to give.

Examples:
  janitorctl usage --by user
  janitorctl usage --by team,user --month last
  janitorctl usage --by gpu --node 'node[01-08]'
  janitorctl usage --by job --user alice --month last --csv";

const CSV_COLUMNS: [&str; 8] = [
    "gpu_hours",
    "idle_gpu_hours",
    "orphaned_gpu_hours",
    "gib_hours",
    "idle_gib_hours",
    "orphaned_gib_hours",
    "reclaimed_bytes",
    "observed_share",
];
const TABLE_COLUMNS: [&str; 11] = [
    "gpu-hours",
    "idle",
    "orphaned",
    "gib-hours",
    "gib-idle",
    "gib-orphaned",
    "reclaimed",
    "observed",
    "gib-parked",
    "share",
    "before",
];

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// user, team, node, gpu or job; or two of them, such as team,user
    #[arg(
        long,
        default_value = "user",
        value_delimiter = ',',
        value_name = "WHAT"
    )]
    by: Vec<Key>,
    /// Only this owner's
    #[arg(long)]
    user: Option<String>,
    /// Only that of this team's members
    #[arg(long)]
    team: Option<String>,
    /// Only on these nodes: node7, node[01-08] or gpu*
    #[arg(long)]
    node: Vec<String>,
    /// Only on this GPU: an index or a UUID
    #[arg(long)]
    gpu: Option<String>,
    /// Only this Slurm job, pod, container or unit
    #[arg(long)]
    job: Option<String>,
    /// 2026-11, this or last, in your time zone
    #[arg(long, num_args = 0..=1, default_missing_value = "this", conflicts_with_all = ["since", "until"],
        value_parser = |text: &str| show::clock().month(text))]
    month: Option<Period>,
    #[command(flatten)]
    window: Window,
    #[command(flatten)]
    format: Format,
}

type Time = (Timestamp, Timestamp);

#[derive(Default)]
struct Answer {
    rows: Vec<Usage>,
    /// The first release's controller gives none.
    total: Option<Usage>,
    capacity_gpu_hours: Option<f64>,
    observed_share: Option<f64>,
    /// Where the figures end, if that is earlier than was asked.
    until: Option<Timestamp>,
}

#[derive(serde::Serialize)]
struct Row {
    #[serde(flatten)]
    usage: Usage,
    observed_share: Option<f64>,
    /// `None` if no node was observed then.
    gpu_hours_before: Option<f64>,
}

pub async fn run(place: &Place, arguments: Arguments) -> Result<Exit> {
    let (keys, format) = (&arguments.by, arguments.format);
    if keys.len() > 2 || keys.len() == 2 && keys[0] == keys[1] {
        return Err(BadUsage("--by takes one key, or two different ones".to_owned()).into());
    }
    let ((time, time_before), request) = (arguments.times()?, arguments.request(place).await?);
    let before = async {
        match format.csv {
            true => Ok(Answer::default()),
            false => ask(place, request.clone(), time_before).await,
        }
    };
    let is_month_over = arguments.month.is_some_and(|month| month.to == time.1);
    let present = v1::UsageRequest {
        may_end_early: arguments.window.until.is_none() && !is_month_over,
        ..request.clone()
    };
    let (answer, before) = tokio::try_join!(ask(place, present, time), before)?;
    let time = (time.0, answer.until.unwrap_or(time.1));
    let is_plain = request
        == v1::UsageRequest {
            by: request.by,
            ..Default::default()
        };
    ensure!(
        is_plain || answer.total.is_some(),
        "the controller is too old for these keys and filters: upgrade it"
    );

    let hours_before: HashMap<_, _> = before
        .rows
        .iter()
        .map(|it| (&it.name, it.gpu_hours))
        .collect();
    let was_observed = before.observed_share.is_some_and(|share| share > 0.0);
    let row = |usage: Usage, hours: Option<f64>| Row {
        observed_share: usage.observed_share(),
        gpu_hours_before: was_observed.then(|| hours.unwrap_or(0.0)),
        usage,
    };
    let rows: Vec<_> = answer
        .rows
        .iter()
        .map(|it| row(it.clone(), hours_before.get(&it.name).copied()))
        .collect();
    let total = answer
        .total
        .map(|it| row(it, before.total.map(|it| it.gpu_hours)));
    let more = serde_json::json!({
        "by": Vec::from_iter(keys.iter().map(|key| key.word())).join(","),
        "since": time.0, "until": time.1, "observed_share": answer.observed_share,
        "total": total, "capacity_gpu_hours": answer.capacity_gpu_hours,
        "before": { "since": time_before.0, "until": time_before.1, "observed_share": before.observed_share },
    });
    match (format.is_table(), keys.len()) {
        (true, 1) => print::<12>(format, keys, &rows, total, more),
        (true, _) => print::<13>(format, keys, &rows, total, more),
        (false, 1) => print::<9>(format, keys, &rows, None, more),
        (false, _) => print::<10>(format, keys, &rows, None, more),
    }?;
    let observed = answer
        .observed_share
        .map_or("no node has history in that time".to_owned(), |share| {
            format!("{} of the nodes' time was observed", percent(Some(share)))
        });
    remark!(
        "from {} to {}; {observed}",
        show::time(time.0),
        show::time(time.1)
    );
    if format.is_table() && was_observed {
        remark!(
            "BEFORE is from {} to {}, of which {} was observed",
            show::time(time_before.0),
            show::time(time_before.1),
            percent(before.observed_share)
        );
    }
    Ok(Exit::Done)
}

impl Arguments {
    /// The period, and the one before it. A month that is not over is held against as much of the last.
    fn times(&self) -> Result<(Time, Time)> {
        let now = Timestamp::now();
        let until = self
            .month
            .or(self.window.until)
            .map_or(now, |period| period.to.min(now));
        let since = self.month.or(self.window.since).map_or(
            until.checked_sub(Span::hours(30 * 24).duration())?,
            |period| period.from,
        );
        check_order(Some(since), Some(until))?;
        let length = until.duration_since(since);
        let before = match self.month {
            None => (
                since.saturating_sub(length)?.max(Timestamp::UNIX_EPOCH),
                since,
            ),
            Some(month) => {
                let zone = show::clock().zone;
                let first = zone.to_datetime(since).date().yesterday()?.first_of_month();
                let start = zone.to_ambiguous_timestamp(first.into()).compatible()?;
                (
                    start,
                    if until == month.to {
                        since
                    } else {
                        start.checked_add(length)?.min(since)
                    },
                )
            }
        };
        Ok(((since, until), before))
    }

    /// What the first release can answer is asked in its words.
    async fn request(&self, place: &Place) -> Result<v1::UsageRequest> {
        names::warn_of_unknown(place, self.user.as_deref(), self.team.as_deref()).await;
        let plain = match self.by.as_slice() {
            [key] => key.word().parse::<By>().ok(),
            _ => None,
        };
        Ok(v1::UsageRequest {
            by: plain.unwrap_or(By::User).into_wire(),
            keys: self
                .by
                .iter()
                .filter(|_| plain.is_none())
                .map(Key::to_string)
                .collect(),
            user: self.user.clone(),
            team: self
                .team
                .as_ref()
                .map(|team| team.trim_start_matches('@').to_owned()),
            nodes: names::nodes(place, &self.node).await?,
            gpu: self.gpu.clone(),
            job: self.job.clone(),
            ..Default::default()
        })
    }
}

async fn ask(place: &Place, mut request: v1::UsageRequest, (since, until): Time) -> Result<Answer> {
    (request.since, request.until) = (since.into_wire(), until.into_wire());
    let parts = match place.relay().await? {
        Some(mut agent) => agent.usage(request).await.map_err(needs_certificate)?,
        None => place.history().await?.usage(request).await?,
    };
    let (mut parts, mut answer) = (parts.into_inner(), Answer::default());
    while let Some(part) = parts.message().await? {
        answer.rows.extend(Vec::from_wire(part.rows)?);
        answer.total = Wire::from_wire(part.total)?;
        answer.until = Wire::from_wire(part.until)?;
        (answer.capacity_gpu_hours, answer.observed_share) =
            (part.capacity_gpu_hours, part.observed_share);
    }
    Ok(answer)
}

/// The keys come first, and then as many of the figures as make `N`.
fn print<const N: usize>(
    format: Format,
    keys: &[Key],
    rows: &[Row],
    total: Option<Row>,
    more: serde_json::Value,
) -> Result<()> {
    let figures = if format.is_table() {
        &TABLE_COLUMNS[..]
    } else {
        &CSV_COLUMNS
    };
    let mut columns = keys
        .iter()
        .map(|key| key.word())
        .chain(figures.iter().copied());
    let mut list = format.begin::<N>(
        "usage",
        std::array::from_fn(|_| columns.next().unwrap_or_default()),
    )?;
    list.may_hide(&[
        "gib-idle",
        "gib-orphaned",
        "gib-parked",
        "observed",
        "reclaimed",
        "gib-hours",
    ]);
    let line = |names: &[String], row: &Row| {
        let names = keys.iter().enumerate().map(|(at, key)| {
            let id = names.get(at).cloned().unwrap_or_default();
            match row.usage.job_label.clone().filter(|_| *key == Key::Job) {
                Some(name) => Cell::Named { id, name },
                None => Cell::Long(id, 44),
            }
        });
        let mut cells = names.chain(cells(row));
        std::array::from_fn(|_| cells.next().unwrap_or(Cell::of("")))
    };
    let lines = rows.iter().map(|row| match row.usage.names.is_empty() {
        true => line(std::slice::from_ref(&row.usage.name), row),
        false => line(&row.usage.names, row),
    });
    let total = total
        .filter(|_| rows.len() > 1)
        .map(|total| line(&["TOTAL".to_owned()], &total));
    list.add(rows, lines.chain(total))?;
    list.end(more);
    Ok(())
}

fn cells(
    Row {
        usage,
        observed_share,
        gpu_hours_before,
    }: &Row,
) -> [Cell; 11] {
    [
        Cell::Hours(usage.gpu_hours),
        Cell::Hours(usage.idle_gpu_hours),
        Cell::Hours(usage.orphaned_gpu_hours),
        Cell::Hours(usage.gib_hours),
        Cell::Hours(usage.idle_gib_hours),
        Cell::Hours(usage.orphaned_gib_hours),
        Cell::Bytes(Some(usage.reclaimed_bytes)),
        Cell::Share(*observed_share),
        Cell::Hours(usage.parked_gib_hours),
        Cell::Share(usage.share_of_capacity),
        gpu_hours_before.map_or(Cell::of(""), Cell::Hours),
    ]
}
