//! One node: who holds its GPUs, and a plot and a table of who held them in a period.

use super::cards::Card;
use super::fields::Fields;
use super::history::Table;
use super::page::{Name, Page, Problem};
use super::plot::{Palette, Plot, Record};
use super::{Shared, page, plot};
use crate::store::{Pool, history, nodes};
use anyhow::Result;
use axum::extract::State;
use janitor_domain::act::reset::is_held;
use janitor_domain::record::history::{NodeGap, Query};
use janitor_domain::report::holding::ConditionKind;
use janitor_domain::report::{Gpu, Node, Verdict};
use janitor_domain::text::moment::{Clock, Period};
use janitor_domain::text::units::{Size, Span};
use std::cmp::Reverse;

const SPANS: [Span; 4] = [
    Span::hours(1),
    Span::hours(24),
    Span::hours(7 * 24),
    Span::hours(30 * 24),
];
const SHORTEST: Span = Span::seconds(10);
const MOST_PLOTTED: usize = 10_000;
const TABLE_ROWS: u32 = 25;

#[derive(askama::Template)]
#[template(path = "node.html")]
struct NodePage<'a> {
    node: &'a Node,
    fields: &'a Fields,
    /// Unless the period has a start or an end of its own.
    span: Option<Span>,
    /// Each with the address of that GPU's history.
    plots: Vec<(&'a Gpu, Plot, String)>,
    times: Vec<String>,
    is_cut: bool,
    cards: Vec<Card>,
    period: String,
    table: Table,
}

pub async fn page(State(fleet): Shared, Name(name): Name, fields: Fields) -> Page {
    fields.allow(&["span", "since", "until"])?;
    let (pool, clock) = (&fleet.reports, page::clock());
    let found = nodes::load(pool, std::slice::from_ref(&name), Verdict::ALL)
        .await?
        .pop();
    let node = &found.ok_or_else(|| Problem::not_found(format!("There is no node {name}.")))?;
    let (period, span) = period(&fields, &clock)?;
    let query = Query {
        node: Some(name.clone()),
        since: Some(period.from),
        until: Some(period.to),
        limit: TABLE_ROWS,
        ..Query::default()
    };
    let filter = Fields::default().with("node", &name);
    let filter = filter
        .with("since", clock.show(period.from))
        .with("until", clock.show(period.to));
    let record = read_record(pool, &name, period, fleet.config.keep_history).await?;
    let mut palette = Palette::default();
    let plot = |gpu: &Gpu| Plot::new(gpu, &record, period, &mut palette);
    let (gpus, link) = (&node.report.gpus, |gpu: &Gpu| {
        filter.clone().with("gpu", gpu.index).link("/history")
    });
    let plots = gpus.iter().zip(gpus.iter().map(plot));
    page::render(&NodePage {
        node,
        fields: &fields,
        span,
        plots: plots.map(|(gpu, plot)| (gpu, plot, link(gpu))).collect(),
        times: plot::times(period, &clock),
        is_cut: record.holdings.len().max(record.conditions.len()) >= MOST_PLOTTED,
        cards: cards(pool, node).await?,
        period: page::period(&query),
        table: Table::read(pool, &query, None, &filter).await?,
    })
}

/// It ends now at the latest. Without a start, it is one span long.
fn period(fields: &Fields, clock: &Clock) -> Result<(Period, Option<Span>), Problem> {
    let Query { since, until, .. } = fields.query(clock)?;
    let span = fields.read("span", str::parse::<Span>)?.unwrap_or(SPANS[1]);
    let span = span.clamp(SHORTEST, Span::hours(400 * 24));
    if let Some(since) = since.filter(|since| *since > clock.now) {
        return Err(Problem::bad_request(format!(
            "The start, {}, is in the future.",
            clock.show(since)
        )));
    }
    let to = until.unwrap_or(clock.now).min(clock.now);
    let before_end = |span: Span| {
        let start = to.checked_sub(span.duration());
        start.map_err(|_| Problem::bad_request("The end is too long ago."))
    };
    let from = since
        .unwrap_or(before_end(span)?)
        .min(before_end(SHORTEST)?);
    Ok((
        Period { from, to },
        since.or(until).is_none().then_some(span),
    ))
}

async fn read_record(pool: &Pool, node: &str, period: Period, kept_for: Span) -> Result<Record> {
    let query = Query {
        node: Some(node.to_owned()),
        since: Some(period.from),
        until: Some(period.to),
        ..Query::default()
    };
    let after = |before_id| Query {
        before_id,
        ..query.clone()
    };
    let time = NodeGap {
        node: node.to_owned(),
        started_at: period.from,
        ended_at: None,
    };
    let mut record = Record {
        holdings: Vec::new(),
        conditions: Vec::new(),
        gaps: history::gaps(pool, &[time]).await?,
        absences: history::absences(pool, &query).await?,
        kept_since: jiff::Timestamp::now() - kept_for.duration(),
    };
    while record.holdings.len() < MOST_PLOTTED {
        let more = history::holdings(pool, &after(record.holdings.last().map(|it| it.id))).await?;
        if more.is_empty() {
            break;
        }
        record.holdings.extend(more);
    }
    while record.conditions.len() < MOST_PLOTTED {
        let more =
            history::conditions(pool, &after(record.conditions.last().map(|it| it.id))).await?;
        if more.is_empty() {
            break;
        }
        record.conditions.extend(more);
    }
    Ok(record)
}

/// Unexplained memory first, and then the groups, the worst first.
async fn cards(pool: &Pool, node: &Node) -> Result<Vec<Card>> {
    let still_open = Query {
        node: Some(node.name.clone()),
        since: Some(node.report.at),
        ..Query::default()
    };
    let open = history::conditions(pool, &still_open).await?;
    let unexplained = node
        .report
        .gpus
        .iter()
        .filter(|gpu| is_held(gpu))
        .map(|gpu| {
            let mut of_gpu = open.iter().filter(|it| it.uuid.as_ref() == Some(&gpu.uuid));
            let condition = of_gpu.find(|it| it.kind == ConditionKind::Unexplained);
            Card::of_unexplained(node, gpu, condition.map(|it| it.started_at))
        });
    let mut groups: Vec<_> = node.report.groups.iter().collect();
    groups.sort_by_key(|group| (group.verdict.rank(), Reverse(group.bytes())));
    let groups = groups.into_iter().map(|group| Card::of_group(node, group));
    Ok(unexplained.chain(groups).collect())
}

fn use_in_words(node: &Node, gpu: &Gpu) -> String {
    match (gpu.used_bytes, node.online) {
        (Some(used), true) => format!("{} used now", Size(used)),
        (Some(used), false) => format!("{} used when last seen", Size(used)),
        (None, _) => "no figures".to_owned(),
    }
}

/// For a node whose report has no group and no unexplained memory.
fn no_holders_in_words(node: &Node) -> &'static str {
    match (
        page::has_all_figures(node) && !node.report.partial,
        node.online,
    ) {
        (true, true) => "Nobody holds a GPU here.",
        (true, false) => "Nobody held a GPU here when the node was last seen.",
        (false, _) => "No holder is known, but not all can be seen.",
    }
}
