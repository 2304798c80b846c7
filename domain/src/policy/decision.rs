//! What policy decides from, and what it decides.

use super::rule::Rule;
use crate::act::outcome::Status;
use crate::act::permit::Permit;
use crate::report::pending::Countdown;
use crate::report::{Group, Node};
use crate::text::units::Span;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

crate::words! {
    Step as "step" {
        Notify = "notify",
        Warn = "warn",
        WouldReclaim = "would-reclaim",
        /// It would be reclaimed but for the breaker and the limits. The breaker counts these.
        Due = "due",
        Reclaim = "reclaim",
        /// Its owner answered a warning with a keep, so that warning is spent.
        Kept = "kept",
        /// Nothing for now. Never recorded.
        Wait = "wait",
        WouldUnpin = "would-unpin",
        Unpin = "unpin",
        WouldPark = "would-park",
        Park = "park",
        /// The mail server has taken its warning.
        Mailed = "mailed",
        /// A webhook has.
        Posted = "posted",
    }
}

impl Step {
    /// These count alike toward the limits and the breaker.
    pub fn makes_order(self) -> bool {
        matches!(self, Self::Reclaim | Self::Unpin | Self::Park)
    }
}

/// A step that was taken.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Past {
    pub node: String,
    /// Names one group's unbroken time in one verdict.
    pub episode: String,
    pub rule: String,
    pub step: Step,
    pub at: Timestamp,
    pub observed_ms: u64,
    /// The time that a warning promised.
    pub warn_ms: u64,
    /// How its order ended.
    pub status: Option<Status>,
}

pub struct Situation<'a> {
    pub now: Timestamp,
    pub nodes: &'a [Node],
    pub past: &'a [Past],
    pub paused: bool,
    pub tripped: bool,
    /// What came due before this was seen by the person who re-armed the breaker.
    pub armed_at: Timestamp,
}

#[derive(Debug, Clone)]
pub struct Decision<'a> {
    pub node: &'a Node,
    pub group: &'a Group,
    pub rule: &'a Rule,
    pub step: Step,
    /// Why it waits.
    pub why: String,
    /// When that may change, if time alone can change it.
    pub again_in_ms: Option<u64>,
    /// When the group is killed, unpinned or parked, if nothing but time stands in the way.
    pub acts_in_ms: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Decisions<'a> {
    pub all: Vec<Decision<'a>>,
    /// The breaker trips now.
    pub trips: bool,
}

impl Decision<'_> {
    pub fn record(&self, now: Timestamp) -> Past {
        let (node, rule) = (self.node.name.clone(), self.rule.name.clone());
        Past {
            node,
            episode: episode(self.node, self.group),
            rule,
            step: self.step,
            at: now,
            observed_ms: self.node.report.observed_ms,
            warn_ms: self.rule.warn.unwrap_or_default().0,
            status: None,
        }
    }

    /// With it the node counts the waiting time again, by itself. `Policy::permit` adds the terms of a parking.
    pub fn permit(&self) -> Permit {
        self.rule.permit()
    }

    /// What the group's owner is shown of it.
    pub fn countdown(&self) -> Option<Countdown> {
        Some(Countdown {
            group: self.group.id.clone(),
            verdict: self.group.verdict,
            action: self.rule.action.to_string(),
            rule: self.rule.name.clone(),
            due_observed_ms: self.node.report.observed_ms + self.acts_in_ms?,
        })
    }

    /// The rule acts this long after the step that is taken or waited for.
    pub(super) fn then_acts_in(self, later_ms: u64) -> Self {
        Self {
            acts_in_ms: Some(self.again_in_ms.unwrap_or(0) + later_ms),
            ..self
        }
    }

    pub(super) fn wait(self, why: impl Into<String>, again_in_ms: Option<u64>) -> Self {
        Self {
            step: Step::Wait,
            why: why.into(),
            again_in_ms,
            ..self
        }
    }

    /// Takes the step once the group has waited this long, unless `done`.
    pub(super) fn after(self, wanted_ms: u64, step: Step, done: bool) -> Self {
        match wanted_ms.saturating_sub(self.rule.waited_ms(self.group)) {
            _ if done => self.wait("done already", None),
            0 => Self { step, ..self },
            left => self.wait(
                format!("{step} in {}", Span(left + 999).rough()),
                Some(left),
            ),
        }
    }
}

pub(super) fn episode(node: &Node, group: &Group) -> String {
    let since = node.report.observed_ms.saturating_sub(group.verdict_ms);
    format!("{}/{since}", life(node, group))
}

/// What all of a group's episodes have in common.
pub(super) fn life(node: &Node, group: &Group) -> String {
    format!("{}/{}", node.report.boot_id, group.id)
}

/// A decision as a person is shown it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Forecast {
    pub node: String,
    pub group: Group,
    pub rule: String,
    pub step: Step,
    pub why: String,
}

impl From<Decision<'_>> for Forecast {
    fn from(it: Decision<'_>) -> Self {
        Self {
            node: it.node.name.clone(),
            group: it.group.clone(),
            rule: it.rule.name.clone(),
            step: it.step,
            why: it.why,
        }
    }
}
