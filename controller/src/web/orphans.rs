//! The list of leaks: orphans, unexplained memory and suspects.

use super::cards::{self, Card};
use super::fields::Fields;
use super::page::{Page, Pager};
use super::{Shared, page};
use crate::store::ranking;
use axum::extract::State;

#[derive(askama::Template)]
#[template(path = "orphans.html")]
struct Leaks {
    online: Vec<Card>,
    offline: Vec<Card>,
    unread_nodes: i64,
    pager: Pager,
}

pub async fn page(State(fleet): Shared, fields: Fields) -> Page {
    fields.allow(&["page"])?;
    let pool = &fleet.reports;
    let (all, unread) = tokio::try_join!(ranking::leaks(pool), ranking::unread(pool))?;
    let (pager, shown) = Pager::cut(&all, fields.number("page")?);
    let cards = cards::load(pool, shown).await?;
    let (offline, online) = cards.into_iter().partition(|card| card.is_old);
    page::render(&Leaks {
        online,
        offline,
        unread_nodes: unread.nodes,
        pager,
    })
}
