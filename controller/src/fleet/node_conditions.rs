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

/// What this controller has last written for each node, and when. The first is since when memory was held.
type Written = Mutex<HashMap<String, (Option<Timestamp>, Instant)>>;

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

async fn round(fleet: &Fleet, written: &Written) -> Result<()> {
    let held = conditions::unexplained_for(&fleet.reports, HELD_AFTER).await?;
    let mut due = nodes::names(&fleet.reports).await?;
    let last = |node: &String| written.lock().get(node).copied();
    due.retain(|node| {
        let is_fresh = |(since, at): (Option<Timestamp>, Instant)| {
            since == held.get(node).copied() && (since.is_none() || at.elapsed() < REWRITE_AFTER)
        };
        is_name(node) && !last(node).is_some_and(is_fresh)
    });
    if due.is_empty() {
        return Ok(());
    }
    // After a start every node is due, and news must not wait behind those.
    due.sort_by_key(|node| !held.contains_key(node) && last(node).is_none());
    let api = fleet.config.cluster.api()?;
    for node in due.into_iter().take(MOST_IN_A_ROUND) {
        let since = held.get(&node).copied();
        let condition = condition(&node, since, last(&node).is_some());
        let patch = json!({ "status": { "conditions": [condition] } });
        match api.patch(&format!("nodes/{node}/status"), patch).await? {
            // A fleet may also have nodes outside the cluster.
            Err(refused) if refused.status != StatusCode::NOT_FOUND => return Err(refused.into()),
            _ => written.lock().insert(node, (since, Instant::now())),
        };
    }
    Ok(())
}

fn condition(node: &str, held_since: Option<Timestamp>, has_changed: bool) -> Value {
    let (status, reason, message) = match held_since {
        Some(_) => (
            "True",
            "UnexplainedMemory",
            format!(
                "GPU memory is taken with no process to account for it: see `janitorctl explain {node}`"
            ),
        ),
        None => (
            "False",
            "NoUnexplainedMemory",
            "no GPU memory is stuck".to_owned(),
        ),
    };
    let now = Timestamp::now();
    let mut condition = json!({
        "type": "GPUMemoryHeld", "status": status, "reason": reason, "message": message,
        "lastHeartbeatTime": format!("{now:.0}"),
    });
    // Left out, it stays as it was.
    if let Some(at) = held_since.or(has_changed.then_some(now)) {
        condition["lastTransitionTime"] = format!("{at:.0}").into();
    }
    condition
}
