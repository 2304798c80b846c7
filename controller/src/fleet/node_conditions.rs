//! Keeps the condition `GPUMemoryHeld` of each Kubernetes node up to date. It only tells: to cordon or
//! drain such a node is left to the cluster's own tools.

use super::Fleet;
use super::repeat::repeat;
use crate::kubernetes::is_name;
use crate::store::{conditions, nodes};
use anyhow::Result;
use janitor_domain::text::units::Span;
use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::StatusCode;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// The driver needs some seconds to give back a large job's memory.
const HELD_AFTER: Span = Span::seconds(30);
/// A node that was deleted and has registered again has lost its condition.
const REWRITE_AFTER: Duration = Duration::from_secs(600);
const MOST_IN_A_ROUND: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum Memory {
    HeldSince(Timestamp),
    Clear,
    /// The node is in maintenance, gets no figures from its driver, or has left the fleet.
    Unknown,
}

/// What this controller has last written for each node, and when.
type Written = Mutex<HashMap<String, (Memory, Instant)>>;

/// Never returns.
pub async fn run(fleet: &Fleet) {
    if !fleet.config.cluster.node_conditions {
        return std::future::pending().await;
    }
    let written = Written::default();
    repeat(Duration::from_secs(2), "set the nodes' conditions", || {
        round(fleet, &written)
    })
    .await
}

async fn states(fleet: &Fleet, written: &Written) -> Result<HashMap<String, Memory>> {
    let pool = &fleet.reports;
    let mut all = HashMap::from_iter(
        written
            .lock()
            .keys()
            .map(|node| (node.clone(), Memory::Unknown)),
    );
    all.extend(
        nodes::names(pool)
            .await?
            .into_iter()
            .map(|node| (node, Memory::Clear)),
    );
    for (node, held_since) in conditions::open_for(pool, HELD_AFTER).await? {
        all.insert(node, held_since.map_or(Memory::Unknown, Memory::HeldSince));
    }
    Ok(all)
}

async fn round(fleet: &Fleet, written: &Written) -> Result<()> {
    let last = |node: &String| written.lock().get(node).copied();
    let is_due = |(node, memory): &(String, Memory)| {
        let is_fresh = |(then, at): (Memory, Instant)| {
            then == *memory && (then == Memory::Clear || at.elapsed() < REWRITE_AFTER)
        };
        is_name(node) && !last(node).is_some_and(is_fresh)
    };
    let mut due = Vec::from_iter(states(fleet, written).await?.into_iter().filter(is_due));
    if due.is_empty() {
        return Ok(());
    }
    // After a start every node is due, and news must not wait behind those.
    due.sort_by_key(|(node, memory)| *memory == Memory::Clear && last(node).is_none());
    let api = fleet.config.cluster.api()?;
    for (node, memory) in due.into_iter().take(MOST_IN_A_ROUND) {
        let has_changed = last(&node).is_some_and(|(then, _)| then != memory);
        let patch = json!({ "status": { "conditions": [condition(&node, memory, has_changed)] } });
        match api.patch(&format!("nodes/{node}/status"), patch).await? {
            // A fleet may also have nodes outside the cluster.
            Err(refused) if refused.status != StatusCode::NOT_FOUND => return Err(refused.into()),
            _ => written.lock().insert(node, (memory, Instant::now())),
        };
    }
    Ok(())
}

fn condition(node: &str, memory: Memory, has_changed: bool) -> Value {
    let explain = format!("see `janitorctl explain {node}`");
    let (status, reason, message) = match memory {
        Memory::HeldSince(_) => (
            "True",
            "UnexplainedMemory",
            format!("GPU memory is taken with no process to account for it: {explain}"),
        ),
        Memory::Clear => (
            "False",
            "NoUnexplainedMemory",
            "no GPU memory is stuck".to_owned(),
        ),
        Memory::Unknown => (
            "Unknown",
            "NoFigures",
            format!("a GPU's memory is not being watched: {explain}"),
        ),
    };
    let now = Timestamp::now();
    let mut condition = json!({
        "type": "GPUMemoryHeld", "status": status, "reason": reason, "message": message,
        "lastHeartbeatTime": format!("{now:.0}"),
    });
    // Left out, it stays as it was.
    match memory {
        Memory::HeldSince(at) => condition["lastTransitionTime"] = format!("{at:.0}").into(),
        _ if has_changed => condition["lastTransitionTime"] = format!("{now:.0}").into(),
        _ => {}
    }
    condition
}
