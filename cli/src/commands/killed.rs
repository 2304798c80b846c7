//! Finds out who killed a process that is gone.

use crate::connect::Place;
use anyhow::Result;
use janitor_domain::observe::Pid;
use janitor_domain::record::history::{Loss, Query};
use janitor_domain::report::{Group, Node};
use janitor_proto::{Wire, v1};
use jiff::Timestamp;

/// The last order that ended a group with this pid on the node. With no certificate, a user finds only their own.
pub async fn find(place: &Place, node: &Node, pid: Pid) -> Result<Option<Loss>> {
    let losses = match place.is_local() {
        true => in_the_journal(place, node).await?,
        false => in_the_audit_log(place, node, pid).await?,
    };
    let fitting = losses.into_iter().filter(|it| {
        it.group.involves(pid) && (it.node == node.name || !node.is_relayed && place.is_local())
    });
    Ok(fitting.max_by_key(|loss| loss.at))
}

async fn in_the_journal(place: &Place, node: &Node) -> Result<Vec<Loss>> {
    let request = v1::MineRequest {
        since: Timestamp::UNIX_EPOCH.into_wire(),
        with_fleet: node.is_relayed,
        of_everybody: true,
    };
    Ok(Vec::from_wire(
        place
            .owner()
            .await?
            .mine(request)
            .await?
            .into_inner()
            .losses,
    )?)
}

async fn in_the_audit_log(place: &Place, node: &Node, pid: Pid) -> Result<Vec<Loss>> {
    let query = Query {
        node: Some(node.name.clone()),
        pid: Some(pid),
        ..Query::default()
    };
    let query: v1::Query = query.into_wire();
    let entries = place.audit(query).await?;
    let mut losses = Vec::new();
    for order in entries
        .iter()
        .filter(|it| it.order.is_some() && it.outcome.is_none())
    {
        let outcome = entries
            .iter()
            .find_map(|it| it.outcome.as_ref().filter(|_| it.order == order.order));
        let was_ended = |group: &&Group| outcome.is_some_and(|outcome| outcome.ended(group));
        losses.extend(order.groups.iter().filter(was_ended).map(|group| Loss {
            at: order.at,
            by: order.by.clone(),
            reason: order.reason.clone(),
            group: group.clone(),
            node: node.name.clone(),
        }));
    }
    Ok(losses)
}
