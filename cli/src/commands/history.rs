use super::pages::{Listing, none_fits};
use crate::connect::Place;
use crate::exit::Exit;
use crate::show::list::Cell;
use anyhow::Result;
use janitor_domain::record::history::{NodeGap, Query};
use janitor_domain::report::holding::{Condition, Holding};
use janitor_proto::{Wire, v1};
use jiff::Timestamp;
use std::collections::BTreeSet;

const EXAMPLES: &str = "\
Examples:
  janitorctl history node7 --gpu 0 --at 3am           who held it at three last night
  janitorctl history --user alice --since monday      and how each job ended
  janitorctl history --verdict orphan --since 7d --csv
  janitorctl history --conditions --since 7d          where memory was stuck";

const COLUMNS: [&str; 12] = [
    "node",
    "gpu",
    "owner",
    "job",
    "started_at",
    "ended_at",
    "peak_bytes",
    "verdicts",
    "ending",
    "pids",
    "parked_gib_hours",
    "command",
];

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    listing: Listing,
    /// Only what is nobody's holding: unexplained memory, and times in maintenance, without figures or
    /// outside the fleet. CSV has these rows only with this flag
    #[arg(long, conflicts_with_all = ["user", "job", "pid", "verdict"])]
    conditions: bool,
}

/// With its start, by which a table is sorted.
type Row = (Timestamp, [Cell; 12]);

/// What history has besides holdings. A program finds it after them.
#[derive(Default, serde::Serialize)]
struct Rest {
    gaps: BTreeSet<NodeGap>,
    conditions: Vec<Condition>,
    absences: BTreeSet<NodeGap>,
}

pub async fn run(
    place: &Place,
    Arguments {
        listing,
        conditions,
    }: Arguments,
) -> Result<Exit> {
    let (query, mut client) = (listing.query(place).await?, place.history().await?);
    let mut ask = async |query: Query| -> Result<v1::HoldingsResponse> {
        let query: v1::Query = query.into_wire();
        Ok(client.holdings(query).await?.into_inner())
    };
    let mut list = listing.format.begin("holdings", COLUMNS)?;
    list.may_hide(&["parked_gib_hours", "pids", "job"]);
    list.wrap_last_column();

    let (mut rest, mut table, mut since) = (Rest::default(), Vec::new(), query.since);
    let mut oldest: Option<Timestamp> = None;
    if !conditions {
        let page = async |query| {
            let page = ask(query).await?;
            rest.gaps.extend(Vec::<NodeGap>::from_wire(page.gaps)?);
            Ok(Wire::from_wire(page.holdings)?)
        };
        let take = |holdings: Vec<Holding>| {
            oldest = holdings.iter().map(|it| it.started_at).chain(oldest).min();
            let mut rows: Vec<_> = holdings.iter().map(row).collect();
            if listing.format.is_table() {
                table.append(&mut rows);
            }
            let items: Vec<_> = holdings.iter().map(Item::of).collect();
            list.add(&items, rows.into_iter().map(|(_, cells)| cells))
        };
        let id = |holding: &Holding| holding.id;
        if listing
            .read("holdings", query.clone(), id, page, take)
            .await?
        {
            // The rest goes back no further than the holdings that are shown.
            since = since.max(oldest);
        }
    }
    // Scripts take every row of a CSV that is no gap for a holding.
    if conditions || !listing.format.csv && !query.picks_jobs() {
        let query = Query {
            since,
            ..query.clone()
        };
        rest.read_conditions(&listing, query, ask).await?;
    }

    table.extend(rest.rows());
    table.sort_by_key(|(at, _)| *at);
    list.add::<()>(&[], table.into_iter().map(|(_, cells)| cells))?;
    list.end(serde_json::to_value(&rest)?);
    if !conditions && oldest.is_none() {
        none_fits("holding", &query);
    } else if conditions && rest.rows().next().is_none() {
        none_fits("condition", &query);
    }
    Ok(Exit::Done)
}

impl Rest {
    async fn read_conditions(
        &mut self,
        listing: &Listing,
        mut query: Query,
        mut ask: impl AsyncFnMut(Query) -> Result<v1::HoldingsResponse>,
    ) -> Result<()> {
        query.of_conditions = true;
        let page = async |query| {
            let page = ask(query).await?;
            self.absences
                .extend(Vec::<NodeGap>::from_wire(page.absences)?);
            Ok(Wire::from_wire(page.conditions)?)
        };
        let take = |conditions: Vec<Condition>| {
            self.conditions.extend(conditions);
            Ok(())
        };
        let id = |condition: &Condition| condition.id;
        listing.read("conditions", query, id, page, take).await?;
        Ok(())
    }

    fn rows(&self) -> impl Iterator<Item = Row> {
        let gaps = self.gaps.iter().map(|gap| match gap.ended_at {
            Some(_) => node_row(gap, "gap", "not watched"),
            None => node_row(gap, "gap", "silent since"),
        });
        let absences = self.absences.iter();
        let absences = absences.map(|time| node_row(time, "absent", "not in the fleet"));
        gaps.chain(absences)
            .chain(self.conditions.iter().map(condition_row))
    }
}

#[derive(serde::Serialize)]
struct Item<'a> {
    #[serde(flatten)]
    holding: &'a Holding,
    parked_gib_hours: f64,
}

impl<'a> Item<'a> {
    fn of(holding: &'a Holding) -> Self {
        Self {
            holding,
            parked_gib_hours: holding.parked_gib_hours(Timestamp::now()),
        }
    }
}

fn row(holding: &Holding) -> Row {
    let parked = holding.parked_gib_hours(Timestamp::now());
    let cells = [
        Cell::of(&holding.node),
        Cell::of(holding.gpu),
        Cell::of(&holding.owner),
        Cell::job(holding.job.as_ref(), holding.job_label()),
        Cell::Time(Some(holding.started_at)),
        Cell::Time(holding.ended_at),
        Cell::Bytes(holding.peak_bytes),
        Cell::Long(holding.verdicts(), 40),
        Cell::maybe(holding.how_it_ended()),
        Cell::many(&holding.pids, " ", 20),
        if parked > 0.0 {
            Cell::Hours(parked)
        } else {
            Cell::of("")
        },
        Cell::Long(holding.command.clone(), 48),
    ];
    (holding.started_at, cells)
}

fn node_row(time: &NodeGap, kind: &str, meaning: &str) -> Row {
    let cells = COLUMNS.map(|column| match column {
        "node" => Cell::of(&time.node),
        "started_at" => Cell::Time(Some(time.started_at)),
        "ended_at" => Cell::Time(time.ended_at),
        "verdicts" => Cell::of(format!("({kind})")),
        "command" => Cell::of(format!("({meaning})")),
        _ => Cell::of(""),
    });
    (time.started_at, cells)
}

fn condition_row(condition: &Condition) -> Row {
    let cells = COLUMNS.map(|column| match column {
        "node" => Cell::of(&condition.node),
        "gpu" => Cell::maybe(condition.gpu),
        "started_at" => Cell::Time(Some(condition.started_at)),
        "ended_at" => Cell::Time(condition.ended_at),
        "peak_bytes" if condition.peak_bytes.is_some() => Cell::Bytes(condition.peak_bytes),
        "verdicts" => Cell::of(format!("({})", condition.kind)),
        "command" => Cell::of(format!("({})", condition.kind.meaning())),
        _ => Cell::of(""),
    });
    (condition.started_at, cells)
}
