//! One user: what they hold now, what they held, and what was done about their jobs.

use super::audit::Log;
use super::cards::{self, Card, Total};
use super::fields::Fields;
use super::history::Table;
use super::page::{Name, Page, Pager, Problem};
use super::{Shared, page};
use crate::store::ranking;
use axum::extract::State;
use janitor_domain::record::history::Query;
use janitor_domain::report::Verdict;

/// Of history, and of the audit log. Links lead to the rest.
const ROWS: u32 = 15;
const MOST_JOBS: usize = 5;

#[derive(askama::Template)]
#[template(path = "user.html")]
struct User {
    name: String,
    held: Total,
    idle: Total,
    orphans: Total,
    /// What offline nodes last reported.
    old: Total,
    cards: Vec<Card>,
    pager: Pager,
    table: Table,
    log: Log,
}

pub async fn page(State(fleet): Shared, Name(name): Name, fields: Fields) -> Page {
    fields.allow(&["page"])?;
    let (pool, filter) = (&fleet.reports, Fields::default().with("user", &name));
    let query = Query {
        user: Some(name.clone()),
        limit: ROWS,
        ..Query::default()
    };
    let groups = ranking::groups_of(pool, &name).await?;
    let table = Table::read(pool, &query, None, &filter).await?;
    let log = Log::read(pool, &query, MOST_JOBS, &filter).await?;
    if table.rows.is_empty() && log.rows.is_empty() {
        return Err(Problem::not_found(format!(
            "No job of {name} is on record."
        )));
    }
    let (pager, shown) = Pager::cut(&groups, fields.number("page")?);
    let having = |verdict| Total::of(&groups, |it| it.online && it.verdict == Some(verdict));
    page::render(&User {
        name,
        held: Total::of(&groups, |it| it.online),
        idle: having(Verdict::Idle),
        orphans: having(Verdict::Orphan),
        old: Total::of(&groups, |it| !it.online),
        cards: cards::load(pool, shown).await?,
        pager,
        table,
        log,
    })
}
