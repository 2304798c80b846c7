//! Tells the admins of nodes that have been silent or blind for long, and of those that are back.

use crate::store::alarms::{self, BLIND, Present};
use crate::store::{Connection, Pool, nodes, notices, outages};
use anyhow::Result;
use janitor_domain::record::concern::blindness;
use janitor_domain::record::notice::{Kind, Notice};
use janitor_domain::text;
use janitor_domain::text::units::Span;
use std::collections::BTreeMap;

/// One notice tells of all the nodes to which the same has just happened.
pub async fn round(pool: &Pool, after: Span) -> Result<()> {
    let (mut blind, mut unsure) = (BTreeMap::new(), Vec::new());
    nodes::visit(
        pool,
        &outages::perhaps_blind(pool).await?,
        &[],
        |node| match blindness(&node) {
            Some(summary) => drop(blind.insert(node.name, Present { summary, after })),
            None if !node.online || node.report.maintenance => unsure.push(node.name),
            None => {}
        },
    )
    .await?;

    let mut db = pool.begin().await?;
    let news = alarms::update(&mut db, BLIND, &blind, &unsure).await?;
    let silent = outages::take_silent(&mut db, after).await?;
    let why = format!("no report for {after}, so nothing is watched or reclaimed there");
    tell(&mut db, Kind::SilentNode, &silent, "fell silent", &why).await?;
    let cause = news.due.first().and_then(|node| blind.get(node));
    let why = format!(
        "{}; no leak is found there meanwhile",
        cause.map_or("", |it| &it.summary)
    );
    tell(&mut db, Kind::BlindNode, &news.due, "went blind", &why).await?;
    let back = outages::take_back(&mut db).await?;
    tell(
        &mut db,
        Kind::NodeBack,
        &back,
        "came back",
        "the agent reports again",
    )
    .await?;
    tell(
        &mut db,
        Kind::NodeBack,
        &news.over,
        "can see again",
        "the driver answers again",
    )
    .await?;
    Ok(db.commit().await?)
}

async fn tell(
    db: &mut Connection,
    kind: Kind,
    nodes: &[String],
    event: &str,
    why: &str,
) -> Result<()> {
    if nodes.is_empty() {
        return Ok(());
    }
    let what = format!(
        "{} {event}: {}",
        text::count(nodes.len(), "node"),
        text::line(&nodes.join(", "), 300)
    );
    let command = if kind == Kind::SilentNode {
        "janitorctl nodes"
    } else {
        "janitorctl status"
    };
    let node = nodes
        .first()
        .filter(|_| nodes.len() == 1)
        .map(String::as_str);
    let words = [what, why.to_owned(), command.to_owned()];
    notices::add(
        db,
        &Notice::for_admins(kind, node, words, jiff::Timestamp::now()),
    )
    .await
}
