//! One node's part of a plan that someone, or a rule, approved.

use super::action::Action;
use super::outcome::Outcome;
use super::permit::Permit;
use crate::report::Group;
use crate::report::capability::Capabilities;
use crate::text::units::Span;
use serde::{Deserialize, Serialize};

/// An order that has not started in this time after its approval never starts.
pub const LIFETIME: Span = Span::minutes(2);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Order {
    /// The number that people see. The controller and each node count their own.
    pub id: u64,
    /// Random, so that not even a restored database can pass off a new order as an old one.
    pub key: String,
    pub action: Action,
    pub node: String,
    pub boot_id: String,
    /// On the node's own boot clock, so that no other machine's clock matters.
    pub expires_uptime_ms: u64,
    pub by: String,
    pub reason: String,
    pub grace_ms: u64,
    /// Of a keep: how long. 0 ends one.
    pub keep_ms: u64,
    pub permit: Permit,
    pub targets: Vec<Group>,
    /// Groups that a reclaim unpins, besides killing its targets.
    pub unpins: Vec<Group>,
    /// A node that lacks any of these never gets the order, and would refuse it.
    pub requires: Capabilities,
}

/// Who approves a plan, why, and how long after it was made.
#[derive(Debug, Clone)]
pub struct Approval {
    pub by: String,
    pub reason: String,
    pub grace_ms: u64,
    pub plan_age_ms: u64,
}

crate::words! {
    Stage as "stage" {
        Queued = "queued",
        Checking = "checking",
        Terminating = "terminating",
        Killing = "killing",
        Measuring = "measuring",
        Resetting = "resetting",
        /// GPU memory is on its way to RAM, or back.
        Moving = "moving",
        Done = "done",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub order: u64,
    pub node: String,
    pub stage: Stage,
    pub outcome: Option<Outcome>,
}

impl Order {
    pub fn to_kill(&self) -> &[Group] {
        if self.action.reclaims() {
            &self.targets
        } else {
            &[]
        }
    }

    pub fn to_unpin(&self) -> &[Group] {
        if self.action == Action::Unpin {
            &self.targets
        } else {
            &self.unpins
        }
    }

    /// Why an agent with these capabilities cannot obey this order.
    pub fn unmet_by(&self, agent: &Capabilities) -> Option<String> {
        self.requires
            .unmet_by(agent, &format!("{}'s agent", self.node))
    }
}
