//! Finds the rules that contradict themselves, or can never apply.

use super::{Action, Rule};
use crate::act::request::LONGEST_GRACE;
use crate::policy::values::Busy;
use crate::report::{Reason, Verdict};

impl Rule {
    /// Finds a contradiction, and the key to blame.
    pub(in crate::policy) fn check<'a>(
        &self,
        mut earlier: impl Iterator<Item = &'a Self> + Clone,
    ) -> Result<(), (&'static str, String)> {
        let reclaims = self.action == Action::Reclaim;
        let is_name = (1..=60).contains(&self.name.chars().count())
            && crate::text::line(&self.name, 60) == self.name;
        Err(if !is_name {
            (
                "name",
                "a rule's name is 1 to 60 printable characters".to_owned(),
            )
        } else if earlier.clone().any(|other| other.name == self.name) {
            (
                "name",
                format!("two rules are called `{}`: rename one", self.name),
            )
        } else if let Some(verdict) = self
            .verdict
            .iter()
            .find(|verdict| reclaims && !verdict.is_reclaimable())
        {
            (
                "verdict",
                format!(
                    "no rule can reclaim a group that is {verdict}: use action = \"notify\", or one of orphan, suspect, stopped, idle"
                ),
            )
        } else if let Some(fault) = self.unpin_fault().or_else(|| self.park_fault()) {
            fault
        } else if let Some(verdict) = self.verdict.iter().find(|verdict| {
            !self.reason.is_empty() && !matches!(verdict, Verdict::Orphan | Verdict::Suspect)
        }) {
            (
                "reason",
                format!(
                    "a group that is {verdict} has no reason: remove `reason`, or give {verdict} a rule of its own"
                ),
            )
        } else if self
            .min_memory
            .zip(self.max_memory)
            .is_some_and(|(least, most)| least > most)
        {
            (
                "min_memory",
                "`min_memory` is above `max_memory`, so nothing fits: swap them".to_owned(),
            )
        } else if let Some((key, _)) = [
            ("warn", self.warn.is_some() && !self.acts()),
            ("grace", self.grace.is_some()),
            ("escalate", self.escalate.is_some()),
        ]
        .into_iter()
        .find(|(_, given)| !reclaims && *given)
        {
            (
                key,
                format!(
                    "`{key}` is for a reclaim, and this rule only {}: remove it, or use action = \"reclaim\"",
                    match self.action {
                        Action::Unpin => "unpins",
                        Action::Park => "parks",
                        _ => "notifies",
                    }
                ),
            )
        } else if self.wants_stalled()
            && (self.busy == Some(Busy::Is(false)) || self.idle_for.is_some())
        {
            ("stalled", "a stalled group is busy and never idle, so nothing fits: remove `busy` and `idle_for`".to_owned())
        } else if !self.wait_for_delivery.is_empty() && self.warn.is_none_or(|warn| warn.0 == 0) {
            (
                "wait_for_delivery",
                "there is no warning to wait for: add one, such as warn = \"10m\"".to_owned(),
            )
        } else if self.grace > Some(LONGEST_GRACE) {
            (
                "grace",
                format!("`grace` may be at most {LONGEST_GRACE}: use `warn` to give more time"),
            )
        } else if let Some(other) = earlier.find(|other| self.acts() && other.shadows(self)) {
            (
                "name",
                format!(
                    "rule `{}` can never apply, since `{}` takes all its groups first: move it above that one",
                    self.name, other.name
                ),
            )
        } else {
            return Ok(());
        })
    }

    fn unpin_fault(&self) -> Option<(&'static str, String)> {
        let never_heirs = |it: &&Verdict| !matches!(it, Verdict::Orphan | Verdict::Suspect);
        if self.action != Action::Unpin {
            None
        } else if let Some(verdict) = self.verdict.iter().find(never_heirs) {
            Some((
                "verdict",
                format!("no rule can unpin a group that is {verdict}: use orphan or suspect"),
            ))
        } else {
            let reason = self
                .reason
                .iter()
                .find(|it| **it != Reason::DeadAllocator)?;
            Some((
                "reason",
                format!("only a dead allocator's heirs can be unpinned: remove {reason}"),
            ))
        }
    }

    fn park_fault(&self) -> Option<(&'static str, String)> {
        let is_unfit =
            |it: &&Verdict| !matches!(it, Verdict::Idle | Verdict::Detached | Verdict::Active);
        let (key, why) = if self.action != Action::Park {
            self.when_free_below?;
            (
                "when_free_below",
                "`when_free_below` is for parking: remove it, or use action = \"park\"".to_owned(),
            )
        } else if let Some(verdict) = self.verdict.iter().find(is_unfit) {
            (
                "verdict",
                format!("no rule can park a group that is {verdict}: use idle, detached or active"),
            )
        } else if self.idle_for.is_none() {
            (
                "action",
                "a rule with action = `park` needs `idle_for`, such as idle_for = \"2h\""
                    .to_owned(),
            )
        } else if self.takes_busy() {
            (
                "busy",
                "a busy group would only wake again: remove `busy`".to_owned(),
            )
        } else {
            return None;
        };
        Some((key, why))
    }

    fn shadows(&self, later: &Self) -> bool {
        fn covers<T: PartialEq>(ours: &[T], theirs: &[T]) -> bool {
            ours.is_empty() || !theirs.is_empty() && theirs.iter().all(|item| ours.contains(item))
        }
        let is_for_heirs = later.action == Action::Unpin || later.reason == [Reason::DeadAllocator];
        let takes_its_kind = match self.action {
            Action::Notify => false,
            Action::Reclaim => true,
            Action::Unpin => is_for_heirs,
            Action::Park => {
                self.names_a_command() || later.action == Action::Park && !later.names_a_command()
            }
        };
        takes_its_kind
            && covers(&self.command, &later.command)
            && covers(&self.verdict, &later.verdict)
            && covers(&self.reason, &later.reason)
            && covers(&self.user, &later.user)
            && covers(&self.job, &later.job)
            && covers(&self.team, &later.team)
            && (self.scheduled.is_none() || self.scheduled == later.scheduled)
            && (self.busy() == Busy::Any || self.busy() == later.busy())
            && self.min_memory <= later.min_memory
            && self.idle_for <= later.idle_for
            && (self.stalled.is_none() || self.stalled == later.stalled)
            && self
                .max_memory
                .is_none_or(|most| later.max_memory.is_some_and(|theirs| theirs <= most))
            && (self.node.is_any() || self.node == later.node)
            && (self.labels.is_any() || self.labels == later.labels)
    }
}
