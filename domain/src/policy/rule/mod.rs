//! One rule: which groups it selects, and what it does about them.

mod check;

use super::values::{Busy, Channel, Labels, Nodes, has_phrase};
use super::{Mode, teams, values};
use crate::act::members::Members;
use crate::act::park::process_of;
use crate::act::permit::Permit;
use crate::act::terms::is_whose;
use crate::observe::program::is_notebook_kernel;
use crate::report::capability::Capability;
use crate::report::{Group, Node, Reason, Verdict};
use crate::text::settings::one_or_many;
use crate::text::units::{Size, Span};
use serde::Deserialize;

crate::words! {
    Action as "action" {
        Notify = "notify",
        Reclaim = "reclaim",
        Unpin = "unpin",
        Park = "park",
    }
}

crate::words! {
    Escalation as "escalation" {
        Reset = "reset",
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: String,
    #[serde(deserialize_with = "one_or_many")]
    pub verdict: Vec<Verdict>,
    #[serde(default, deserialize_with = "one_or_many")]
    reason: Vec<Reason>,
    busy: Option<Busy>,
    pub(super) stalled: Option<bool>,
    pub(super) idle_for: Option<Span>,
    min_memory: Option<Size>,
    max_memory: Option<Size>,
    #[serde(default)]
    pub(super) node: Nodes,
    #[serde(default)]
    pub(super) labels: Labels,
    #[serde(default, deserialize_with = "values::patterns")]
    pub(super) user: Vec<String>,
    #[serde(default, deserialize_with = "teams::names")]
    pub(super) team: Vec<String>,
    /// Those of `team`, once the file has been read.
    #[serde(skip)]
    pub(super) members: Option<Members>,
    scheduled: Option<bool>,
    #[serde(default, deserialize_with = "values::patterns")]
    job: Vec<String>,
    #[serde(default, deserialize_with = "values::phrases")]
    command: Vec<String>,
    pub when_free_below: Option<Size>,
    pub after: Span,
    pub action: Action,
    pub warn: Option<Span>,
    /// The warning's period begins when one of these has taken it.
    #[serde(default, deserialize_with = "values::channels")]
    pub wait_for_delivery: Vec<Channel>,
    pub grace: Option<Span>,
    pub mode: Option<Mode>,
    escalate: Option<Escalation>,
}

impl Rule {
    /// Unless it says otherwise, a rule reclaims or parks only what is quiet, and unpins or tells of anything.
    fn busy(&self) -> Busy {
        self.busy.unwrap_or(
            if matches!(self.action, Action::Reclaim | Action::Park) && !self.wants_stalled() {
                Busy::Is(false)
            } else {
                Busy::Any
            },
        )
    }

    /// What a node must be able to do, to obey its orders.
    pub fn requires(&self) -> Option<Capability> {
        match self.action {
            Action::Notify | Action::Reclaim => None,
            Action::Unpin => Some(Capability::Unpin),
            Action::Park => Some(Capability::HeldParking),
        }
    }

    /// It does more than tell.
    pub fn acts(&self) -> bool {
        self.action != Action::Notify
    }

    pub(super) fn names_a_command(&self) -> bool {
        !self.command.is_empty()
    }

    /// "orphan for 5m".
    pub fn ground(&self, group: &Group) -> String {
        match self.action {
            Action::Park => format!("idle for {}", Span(group.idle_ms).rough()),
            _ => format!(
                "{} for {}",
                group.verdict,
                Span(self.waited_ms(group)).rough()
            ),
        }
    }

    fn wants_stalled(&self) -> bool {
        self.stalled == Some(true)
    }

    /// With it the node counts the waiting time again, by itself.
    pub(super) fn permit(&self) -> Permit {
        let waited_ms = self.after.0 + self.warn.unwrap_or_default().0;
        Permit {
            busy: self.takes_busy() && !self.wants_stalled(),
            stalled: self.wants_stalled(),
            waited_ms,
            idle_ms: self.idle_for.map_or(0, |idle_for| idle_for.0 + waited_ms),
            ..Permit::default()
        }
    }

    pub fn takes_busy(&self) -> bool {
        self.busy() != Busy::Is(false)
    }

    /// A figure that is missing fits no condition on it.
    pub fn selects(&self, node: &Node, group: &Group) -> bool {
        self.verdict.contains(&group.verdict)
            && (self.reason.is_empty()
                || group
                    .reason
                    .is_some_and(|reason| self.reason.contains(&reason)))
            && (self.busy() == Busy::Any || group.busy.map(Busy::Is) == Some(self.busy()))
            && self
                .min_memory
                .is_none_or(|least| group.bytes().is_some_and(|bytes| bytes >= least.0))
            && self
                .max_memory
                .is_none_or(|most| group.bytes().is_some_and(|bytes| bytes <= most.0))
            && self
                .stalled
                .is_none_or(|stalled| stalled == group.stalled_ms.is_some())
            && self
                .idle_for
                .is_none_or(|least| group.idle_ms >= least.0.max(1))
            && !group.holds_only_mappings()
            && match self.action {
                Action::Notify => true,
                Action::Reclaim => !group.only_by_pid,
                // An heir that cannot be unpinned must not fall to a later rule that kills.
                Action::Unpin => group.surely_heirs || group.reason == Some(Reason::DeadAllocator),
                Action::Park => self.names_a_command() || is_notebook_kernel(command_of(group)),
            }
            && (!self.names_a_command()
                || self
                    .command
                    .iter()
                    .any(|it| has_phrase(command_of(group), it)))
            && self.node.has(&node.name)
            && self.labels.fit(&node.labels)
            && self
                .scheduled
                .is_none_or(|scheduled| scheduled == group.is_scheduled())
            && self
                .members
                .as_ref()
                .is_none_or(|members| members.own(group) == Some(true))
            && is_whose(&self.user, &self.job, group)
    }

    /// The GPU to reset if the group's memory is still held once it is gone. Never more than one.
    pub fn escalates_to<'a>(&self, node: &Node, group: &'a Group) -> Option<&'a str> {
        let [share] = group.memory.as_slice() else {
            return None;
        };
        (self.escalate.is_some() && !node.report.gpu(&share.uuid)?.unified_memory)
            .then_some(&share.uuid)
    }

    /// How long the group has been as this rule wants it.
    pub fn waited_ms(&self, group: &Group) -> u64 {
        let quiet = (!self.takes_busy()).then_some(group.quiet_ms);
        let stalled = self.wants_stalled().then(|| group.stalled_ms.unwrap_or(0));
        let idle = self
            .idle_for
            .map(|least| group.idle_ms.saturating_sub(least.0));
        [quiet, stalled, idle]
            .into_iter()
            .flatten()
            .fold(group.verdict_ms, u64::min)
    }
}

/// That of the process with the context, or else the group's own.
fn command_of(group: &Group) -> &str {
    process_of(group).map_or(&group.command, |member| &member.command)
}
