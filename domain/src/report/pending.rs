//! What policy is about to do to a group. Only the controller knows it, and tells the node.

use super::{Report, Verdict};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    /// `reclaim`, `unpin` or `park`.
    pub action: String,
    pub rule: String,
    /// The earliest that it will happen, if nothing changes.
    pub deadline: Timestamp,
}

/// The same as it is stored and sent: on the node's clock of observed time, on which policy waits.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Countdown {
    pub group: String,
    /// It is void once the group has another.
    pub verdict: Verdict,
    pub action: String,
    pub rule: String,
    pub due_observed_ms: u64,
}

impl Pending {
    /// Completes "it will be …".
    pub fn fate(&self) -> &str {
        match self.action.as_str() {
            "reclaim" => "killed",
            "unpin" => "unpinned",
            "park" => "parked",
            other => other,
        }
    }
}

impl Report {
    /// `now` is the time of the report's `observed_ms`.
    pub fn show_pending(&mut self, countdowns: &[Countdown], now: Timestamp) {
        for group in self.groups.iter_mut().filter(|it| it.keep.is_none()) {
            let is_its = |it: &&Countdown| it.group == group.id && it.verdict == group.verdict;
            group.pending = countdowns.iter().find(is_its).and_then(|it| {
                let left = it.due_observed_ms.saturating_sub(self.observed_ms);
                Some(Pending {
                    action: it.action.clone(),
                    rule: it.rule.clone(),
                    deadline: now.checked_add(Duration::from_millis(left)).ok()?,
                })
            });
        }
    }
}
