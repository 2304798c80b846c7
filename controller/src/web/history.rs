//! Who held which GPU in any period, as a table. The pages of a node and of a user have it too.

use super::fields::Fields;
use super::page::Page;
use super::{Shared, page};
use crate::store::{Pool, history};
use anyhow::Result;
use axum::extract::State;
use janitor_domain::record::history::{NodeGap, Query};
use janitor_domain::report::holding::{Condition, Holding};
use janitor_domain::text::units::{Size, size_or_unknown};
use jiff::Timestamp;
use std::cmp::Reverse;

const ROWS: u32 = 50;

#[derive(askama::Template)]
#[template(path = "history.html")]
struct History {
    fields: Fields,
    /// How the times were read.
    period: String,
    table: Table,
}

pub async fn page(State(fleet): Shared, fields: Fields) -> Page {
    fields.allow(&[
        "node",
        "gpu",
        "user",
        "job",
        "at",
        "since",
        "until",
        "before",
        "before_condition",
    ])?;
    let query = Query {
        before_id: fields.id("before")?,
        limit: ROWS,
        ..fields.query(&page::clock())?
    };
    page::check_node(&fleet.reports, &query).await?;
    let table = Table::read(
        &fleet.reports,
        &query,
        fields.id("before_condition")?,
        &fields,
    )
    .await?;
    page::render(&History {
        period: page::period(&query),
        fields,
        table,
    })
}

/// The newest first.
pub struct Table {
    pub rows: Vec<Row>,
    /// The address of the next page.
    pub older: Option<String>,
}

/// A holding, a condition, or a time in which the node was not watched. Whatever it lacks is empty.
#[derive(Default)]
pub struct Row {
    pub started_at: Timestamp,
    pub end: String,
    pub node: String,
    pub gpu: String,
    pub owner: String,
    pub peak: String,
    pub class: &'static str,
    pub verdicts: String,
    pub job: String,
    pub command: String,
    /// How it ended, or what it means.
    pub remark: String,
    pub order: Option<u64>,
}

impl Table {
    /// Holdings and conditions are numbered apart, so each has its own place to go on from.
    /// `fields` are the same filters as `query`, for the link to the next page.
    pub async fn read(
        pool: &Pool,
        query: &Query,
        before_condition: Option<u64>,
        fields: &Fields,
    ) -> Result<Self> {
        let ask = |before_id| Query {
            before_id,
            limit: query.limit + 1,
            ..query.clone()
        };
        let mut holdings = history::holdings(pool, &ask(query.before_id)).await?;
        let mut conditions = history::conditions(pool, &ask(before_condition)).await?;
        let has_more = keep_newest(&mut holdings, &mut conditions, query.limit as usize);

        let gaps = history::gaps(pool, &times_of(query, &holdings, &conditions)).await?;
        let of_holdings = holdings.iter().map(|holding| holding_row(holding, &gaps));
        let of_conditions = conditions
            .iter()
            .map(|condition| condition_row(condition, &gaps));
        let mut rows: Vec<_> = of_holdings.chain(of_conditions).collect();
        if query.node.is_some() {
            let starts = || rows.iter().map(|row| row.started_at);
            let is_first_page = query.before_id.or(before_condition).is_none();
            let covered = Query {
                since: query.since.max(starts().min().filter(|_| has_more)),
                until: starts().max().filter(|_| !is_first_page).or(query.until),
                ..query.clone()
            };
            rows.extend(unwatched_rows(pool, &covered, &gaps).await?);
        }
        rows.sort_by_key(|row| Reverse(row.started_at));

        let before = holdings.last().map(|it| it.id).or(query.before_id);
        let before_condition = conditions.last().map(|it| it.id).or(before_condition);
        let older = fields.clone().with("before", or_empty(before));
        let older = older.with("before_condition", or_empty(before_condition));
        Ok(Self {
            rows,
            older: has_more.then(|| older.link("/history")),
        })
    }
}

/// Cuts the two lists to `most` rows together, and returns whether any went.
fn keep_newest(holdings: &mut Vec<Holding>, conditions: &mut Vec<Condition>, most: usize) -> bool {
    let has_more = holdings.len() + conditions.len() > most;
    while holdings.len() + conditions.len() > most {
        match (holdings.last(), conditions.last()) {
            (Some(holding), Some(condition)) if holding.started_at < condition.started_at => {
                drop(holdings.pop())
            }
            (_, Some(_)) => drop(conditions.pop()),
            (_, None) => drop(holdings.pop()),
        }
    }
    has_more
}

/// The times in which a gap bears on the table: the named node's period, and now for whatever has no end.
fn times_of(query: &Query, holdings: &[Holding], conditions: &[Condition]) -> Vec<NodeGap> {
    let time = |node: &String, started_at, ended_at| NodeGap {
        node: node.clone(),
        started_at,
        ended_at,
    };
    let ends = holdings.iter().map(|it| (&it.node, it.ended_at));
    let ends = ends.chain(conditions.iter().map(|it| (&it.node, it.ended_at)));
    let open = ends.filter(|(_, end)| end.is_none());
    let named = query
        .node
        .iter()
        .map(|node| time(node, query.since.unwrap_or_default(), query.until));
    named
        .chain(open.map(|(node, _)| time(node, Timestamp::now(), None)))
        .collect()
}

async fn unwatched_rows(pool: &Pool, covered: &Query, gaps: &[NodeGap]) -> Result<Vec<Row>> {
    let row = |time: &NodeGap, class, words: &str| Row {
        started_at: time.started_at,
        end: time.ended_at.as_ref().map_or("now".to_owned(), page::time),
        node: time.node.clone(),
        class,
        verdicts: words.to_owned(),
        ..Row::default()
    };
    let is_covered = |gap: &&NodeGap| {
        gap.ended_at.is_none_or(|end| covered.since <= Some(end))
            && covered.until.is_none_or(|until| gap.started_at <= until)
    };
    let gaps = gaps
        .iter()
        .filter(is_covered)
        .map(|gap| row(gap, "gap", "not watched"));
    let absences = history::absences(pool, covered).await?;
    let absences = absences
        .iter()
        .map(|time| row(time, "absent", "not in the fleet"));
    Ok(gaps.chain(absences).collect())
}

/// What has no end is known to last only for as long as its node is heard from.
pub fn end_in_words(ended_at: Option<Timestamp>, node: &str, gaps: &[NodeGap]) -> String {
    let silence = gaps
        .iter()
        .find(|gap| gap.node == node && gap.ended_at.is_none());
    match (ended_at, silence) {
        (Some(end), _) => page::time(&end),
        (None, Some(silence)) => format!("at least {}", page::time(&silence.started_at)),
        (None, None) => "now".to_owned(),
    }
}

fn holding_row(holding: &Holding, gaps: &[NodeGap]) -> Row {
    Row {
        started_at: holding.started_at,
        end: end_in_words(holding.ended_at, &holding.node, gaps),
        node: holding.node.clone(),
        gpu: holding.gpu.to_string(),
        owner: holding.owner.clone(),
        peak: size_or_unknown(holding.peak_bytes),
        class: holding
            .segments
            .last()
            .map_or("unknown", |last| last.verdict.word()),
        verdicts: holding.verdicts(),
        job: or_empty(holding.job_label()),
        command: janitor_domain::text::line(&holding.command, 200),
        remark: or_empty(holding.how_it_ended()),
        order: holding.order,
    }
}

fn condition_row(condition: &Condition, gaps: &[NodeGap]) -> Row {
    Row {
        started_at: condition.started_at,
        end: end_in_words(condition.ended_at, &condition.node, gaps),
        node: condition.node.clone(),
        gpu: or_empty(condition.gpu),
        peak: or_empty(condition.peak_bytes.map(Size)),
        class: condition.kind.word(),
        verdicts: condition.kind.word().replace('-', " "),
        remark: condition.kind.meaning().to_owned(),
        ..Row::default()
    }
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
