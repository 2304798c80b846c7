//! One order: who gave it and why, each of its jobs with the evidence, and its outcome.

use super::cards::Card;
use super::fields::Fields;
use super::page::{Name, Page, Pager, Problem};
use super::{Shared, page};
use crate::store::history;
use axum::extract::State;
use janitor_domain::act::outcome::Outcome;
use janitor_domain::record::history::{AuditEntry, Query};
use janitor_domain::report::Group;
use janitor_domain::text;
use jiff::Timestamp;
use std::collections::BTreeMap;

#[derive(askama::Template)]
#[template(path = "order.html")]
struct Order<'a> {
    id: u32,
    order: &'a AuditEntry,
    ended: Option<(Timestamp, &'a Outcome)>,
    cards: Vec<Card>,
    pager: Pager,
}

pub async fn page(State(fleet): Shared, Name(id): Name, fields: Fields) -> Page {
    fields.allow(&["page"])?;
    let missing = || {
        Problem::not_found(format!(
            "There is no order {id}. The audit log has them all."
        ))
    };
    let id: u32 = id.parse().map_err(|_| missing())?;
    let query = Query {
        order: Some(id.into()),
        after_id: Some(0),
        ..Query::default()
    };
    let entries = history::audit(&fleet.reports, &query).await?;
    let order = entries.first().ok_or_else(missing)?;
    let ended = entries
        .iter()
        .find_map(|entry| Some((entry.at, entry.outcome.as_ref()?)));
    let (pager, groups) = Pager::cut(&order.groups, fields.number("page")?);
    let card = |group| {
        let mut card = Card::on_record(order.node.as_deref().unwrap_or_default(), group);
        card.steps.extend(
            ended
                .into_iter()
                .flat_map(|(_, outcome)| fates(group, outcome))
                .map(|it| (it, None)),
        );
        card
    };
    page::render(&Order {
        id,
        order,
        ended,
        cards: groups.iter().map(card).collect(),
        pager,
    })
}

/// "terminated: pids 7, 8".
fn fates(group: &Group, outcome: &Outcome) -> Vec<String> {
    let mut pids: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for process in &outcome.processes {
        if group.pids().any(|pid| pid == process.pid) {
            pids.entry(process.fate).or_default().push(process.pid);
        }
    }
    let line = |(fate, pids)| format!("{fate}: {}", text::pids(pids));
    pids.into_iter().map(line).collect()
}
