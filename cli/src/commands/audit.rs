use super::pages::{Listing, none_fits};
use crate::connect::Place;
use crate::exit::Exit;
use crate::show::list::Cell;
use janitor_domain::record::history::{AuditEntry, Query, audit_action};
use janitor_domain::report::Group;
use janitor_domain::text;
use janitor_domain::text::units::size_or_unknown;
use janitor_proto::{Wire, v1};

const EXAMPLES: &str = "\
With a time of day, --at covers five minutes either side.

Examples:
  janitorctl audit --user alice --since 2d      who killed alice's job, and why
  janitorctl audit node7 --action refusal
  janitorctl audit --by rule:orphans --csv";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    listing: Listing,
    /// Who did it: a person, USER@NODE or rule:NAME
    #[arg(long, value_name = "WHO")]
    by: Option<String>,
    /// Such as reclaim, outcome, refusal, keep, policy-apply or join
    #[arg(long, value_parser = audit_action)]
    action: Option<String>,
}

pub async fn run(
    place: &Place,
    Arguments {
        listing,
        by,
        action,
    }: Arguments,
) -> anyhow::Result<Exit> {
    let (mut query, mut client) = (
        Query {
            by,
            action,
            ..listing.query(place).await?
        },
        place.history().await?,
    );
    if let Some(at) = listing.at {
        query.widen_around(at);
    }
    let mut list = listing.format.begin(
        "entries",
        ["at", "by", "action", "node", "order", "reason", "summary"],
    )?;
    list.wrap_last_column();
    let page = async |query: Query| {
        Ok(Wire::from_wire(
            client
                .audit(Wire::<v1::Query>::into_wire(query))
                .await?
                .into_inner()
                .entries,
        )?)
    };
    let mut count = 0;
    let take = |entries: Vec<AuditEntry>| {
        count += entries.len();
        let summary = |entry: &AuditEntry| {
            let narrowed = listing
                .format
                .is_table()
                .then(|| narrowed_summary(entry, &query));
            narrowed
                .flatten()
                .unwrap_or_else(|| Cell::Long(entry.summary.clone(), 160))
        };
        list.add(
            &entries,
            entries.iter().map(|entry| row(entry, summary(entry))),
        )
    };
    listing
        .read(
            "entries",
            query.clone(),
            |entry: &AuditEntry| entry.id,
            page,
            take,
        )
        .await?;
    list.end(serde_json::json!({}));
    if count == 0 {
        none_fits("entry", &query);
    }
    Ok(Exit::Done)
}

/// The summary of an entry with many jobs is cut short, perhaps before those that were asked for.
/// So if only some of its jobs fit, this names them.
fn narrowed_summary(entry: &AuditEntry, query: &Query) -> Option<Cell> {
    let describe = |group: &Group| {
        let job = group
            .job_label()
            .map_or(String::new(), |job| format!(" {job}"));
        let (pids, size) = (text::pids(group.pids()), size_or_unknown(group.size()));
        format!(
            "{}'s {} job{job} ({pids}, {size})",
            group.owner, group.verdict
        )
    };
    let fitting = entry.groups.iter().filter(|group| query.fits(group));
    let (fitting, all): (Vec<_>, _) = (fitting.map(describe).collect(), entry.groups.len());
    let summary = format!(
        "{} of its {all} jobs: {}",
        fitting.len(),
        fitting.join("; ")
    );
    (1..all)
        .contains(&fitting.len())
        .then_some(Cell::Long(summary, 160))
}

fn row(entry: &AuditEntry, summary: Cell) -> [Cell; 7] {
    [
        Cell::Time(Some(entry.at)),
        Cell::of(&entry.by),
        Cell::of(&entry.action),
        Cell::maybe(entry.node.as_ref()),
        Cell::maybe(entry.order),
        Cell::Long(entry.reason.clone(), 60),
        summary,
    ]
}
