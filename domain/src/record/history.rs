//! The record: holdings and the audit log.

use crate::act::action::Action;
use crate::act::order::Order;
use crate::act::outcome::Outcome;
use crate::observe::Pid;

use crate::policy::decide::Step;
use crate::report::{Group, Verdict};
use crate::text::moment::Period;
use crate::text::units::Span;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

crate::words! {
    /// The actions of the audit log, besides those of orders.
    AuditAction as "action" {
        Outcome = "outcome",
        Refusal = "refusal",
        Keep = "keep",
        PolicyApply = "policy-apply",
        Pause = "pause",
        Resume = "resume",
        BreakerTrip = "breaker-trip",
        BreakerRearm = "breaker-rearm",
        Join = "join",
        ClonedNode = "cloned-node",
        NodeLabel = "node-label",
        NodeRemove = "node-remove",
        TokenCreate = "token-create",
        TokenRevoke = "token-revoke",
        UserAdd = "user-add",
        UserRevoke = "user-revoke",
        /// A person was given the right to park, or lost it.
        UserGrant = "user-grant",
        /// After a reset that was cut short, settings and services were put back.
        ResetUndo = "reset-undo",
        /// After a parking that was cut short, the process was left running or parked.
        ParkSettle = "park-settle",
        /// A parked process has woken, and has no room.
        UnparkWait = "unpark-wait",
        /// A person's limits were changed.
        UserLimit = "user-limit",
        CaRotate = "ca-rotate",
        CaRetire = "ca-retire",
        /// The database was filled from a dump.
        Restore = "restore",
    }
}

/// Checks a typed action against all that the audit log can have.
pub fn audit_action(text: &str) -> Result<String, String> {
    let steps = [
        Step::Notify,
        Step::Warn,
        Step::WouldReclaim,
        Step::WouldUnpin,
        Step::WouldPark,
    ]
    .map(Step::word);
    let orders = Action::ALL.iter().map(|action| action.word());
    let mut known: Vec<_> = orders.chain(steps).collect();
    let others = AuditAction::ALL.iter().map(|action| action.word());
    known.extend(Vec::from_iter(others.filter(|word| !known.contains(word))));
    let word = text.to_lowercase();
    if known.contains(&&*word) {
        Ok(word)
    } else {
        Err(crate::text::words::unknown("action", text, &known))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AuditEntry {
    pub id: u64,
    pub at: Timestamp,
    pub by: String,
    pub action: String,
    pub node: Option<String>,
    pub order: Option<u64>,
    pub reason: String,
    pub summary: String,
    /// As they were judged at the time, with the evidence.
    pub groups: Vec<Group>,
    pub outcome: Option<Outcome>,
}

/// One of a user's groups that an order ended, from the node's journal.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Loss {
    pub at: Timestamp,
    pub by: String,
    pub reason: String,
    pub group: Group,
    pub node: String,
}

impl Loss {
    /// One for each group that the order ended.
    pub fn of_order(order: Order, outcome: &Outcome, at: Timestamp) -> Vec<Self> {
        let loss = |group| Self {
            at,
            by: order.by.clone(),
            reason: order.reason.clone(),
            group,
            node: order.node.clone(),
        };
        let ended = order.targets.iter().filter(|group| outcome.ended(group));
        ended.cloned().map(loss).collect()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PolicyVersion {
    pub version: u32,
    pub at: Timestamp,
    pub by: String,
    pub reason: String,
}

/// A time in which a node was not watched.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeGap {
    pub node: String,
    pub started_at: Timestamp,
    /// Absent while the node is still silent.
    pub ended_at: Option<Timestamp>,
}

/// One page of a list. Every filter that is given must fit.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Query {
    /// Only rows with a lower id: the last id of the page before.
    pub before_id: Option<u64>,
    /// Only rows with a higher id, and oldest first. Without it, the newest come first.
    pub after_id: Option<u64>,
    pub limit: u32,
    pub node: Option<String>,
    /// An index or a UUID.
    pub gpu: Option<String>,
    pub user: Option<String>,
    pub job: Option<String>,
    pub pid: Option<Pid>,
    pub verdict: Option<Verdict>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub order: Option<u64>,
    /// Of the audit log only.
    pub by: Option<String>,
    pub action: Option<String>,
    /// Of history only: it lists conditions, in place of holdings.
    pub of_conditions: bool,
}

impl Query {
    /// Whether it asks for some jobs and not others, by more than their place and time.
    pub fn picks_jobs(&self) -> bool {
        self.user.is_some() || self.job.is_some() || self.pid.is_some() || self.verdict.is_some()
    }

    /// Whether one of an audit entry's groups is among those that are asked for.
    pub fn fits(&self, group: &Group) -> bool {
        let is_on = |gpu: &String| {
            let mut shares = group.memory.iter();
            shares.any(|it| it.gpu.to_string() == *gpu || it.uuid.eq_ignore_ascii_case(gpu))
        };
        self.user.as_ref().is_none_or(|user| group.owner == *user)
            && self.job.as_ref().is_none_or(|job| group.is_of_job(job))
            && self.pid.is_none_or(|pid| group.involves(pid))
            && self.verdict.is_none_or(|verdict| group.verdict == verdict)
            && self.gpu.as_ref().is_none_or(is_on)
    }

    /// An audit entry takes no time, so none is exactly at the time that a person types. If `at` is an
    /// instant, this covers five minutes either side of it.
    pub fn widen_around(&mut self, at: Period) {
        let margin = Span::minutes(5).duration();
        if at.from == at.to {
            self.since = at.from.checked_sub(margin).ok();
            self.until = at.to.checked_add(margin).ok();
        }
    }
}
