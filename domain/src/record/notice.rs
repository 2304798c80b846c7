//! What owners and admins are told. Each notice says what, why, when, and the one command to run.

use super::event::AuditNote;
use super::history::AuditAction;
use crate::act::action::Action;
use crate::act::order::Order;
use crate::act::outcome::{Outcome, Status};
use crate::act::park::{HELD_NOTE, SYNCHRONIZE_WARNING};
use crate::act::unpin;
use crate::observe::Pid;
use crate::observe::container::Pod;
use crate::policy;
use crate::policy::decide::{Decision, Step};
use crate::policy::quota::Account;
use crate::report::{Group, Verdict};
use crate::text;
use crate::text::units::{Span, size_or_unknown};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

crate::words! {
    Kind as "kind of notice" {
        Notify = "notify",
        Warn = "warn",
        Outcome = "outcome",
        /// The node itself writes these to terminals.
        Parking = "parking",
        BreakerTrip = "breaker-trip",
        Unkillable = "unkillable",
        StillHeld = "still-held",
        ResetFailed = "reset-failed",
        SilentNode = "silent-node",
        ClonedNode = "cloned-node",
        BlindNode = "blind-node",
        /// It was silent or blind, and the admins were told.
        NodeBack = "node-back",
        Quota = "quota",
        Test = "test",
    }
}

/// Also the body of a plain JSON webhook.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub kind: Kind,
    pub node: Option<String>,
    /// Absent when it is for the admins.
    pub owner: Option<String>,
    pub uids: Vec<u32>,
    pub pids: Vec<Pid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<Pod>,
    pub what: String,
    pub why: String,
    /// When it happened; in a warning, the earliest that it will.
    pub when: Timestamp,
    pub command: String,
}

impl Notice {
    pub fn for_admins(
        kind: Kind,
        node: Option<&str>,
        [what, why, command]: [String; 3],
        when: Timestamp,
    ) -> Self {
        Self {
            kind,
            node: node.map(str::to_owned),
            owner: None,
            uids: Vec::new(),
            pids: Vec::new(),
            pod: None,
            what,
            why,
            when,
            command,
        }
    }

    fn for_owner(
        kind: Kind,
        node: &str,
        group: &Group,
        [fate, why, command]: [String; 3],
        when: Timestamp,
    ) -> Self {
        let subject = match group.verdict {
            Verdict::Orphan => format!("what {}'s ended job left", group.owner),
            _ => format!("{}'s job", group.owner),
        };
        let is_named =
            group.job.as_ref().is_some_and(|job| job.has_runtime()) && !group.job_names.is_empty();
        let place = group.job_label().filter(|_| is_named);
        let place = place.map_or(String::new(), |job| format!(" in {job}"));
        let what = format!(
            "{subject}{place} on {node} ({}, {}) {fate}: {}",
            text::pids(group.pids()),
            size_or_unknown(group.size()),
            text::line(&group.command, 80)
        );
        let uids: std::collections::BTreeSet<_> = group
            .processes
            .iter()
            // On the node, a pod's uid may be a stranger's.
            .filter_map(|member| member.uid.filter(|_| group.pod.is_none()))
            .collect();
        Self {
            owner: Some(group.owner.clone()),
            uids: uids.into_iter().collect(),
            pids: group.pids().collect(),
            pod: group.pod.clone(),
            ..Self::for_admins(kind, Some(node), [what, why, command], when)
        }
    }

    pub fn of_decision(decision: &Decision, longest_keep: Span, now: Timestamp) -> Option<Self> {
        let Decision {
            node, group, rule, ..
        } = decision;
        let unpins = rule.action == policy::Action::Unpin;
        let offer = (!unpins && unpin::is_possible(&node.report, group))
            .then(|| group.pids().next())
            .flatten()
            .map(|pid| {
                format!(
                    "; `janitorctl --local unpin --pid {pid}` frees the memory and lets it run on"
                )
            });
        let why = format!(
            "rule `{}`: {}; {}{}",
            rule.name,
            rule.ground(group),
            evidence(group),
            offer.unwrap_or_default()
        );
        let keep = format!(
            "janitorctl keep {} --for {}",
            group.pids().next()?,
            longest_keep.min(Span::hours(8))
        );
        let warn = rule.warn.unwrap_or_default();
        let (kind, fate, when) = match decision.step {
            Step::Notify => (Kind::Notify, "holds GPU memory".to_owned(), now),
            Step::Warn => (
                Kind::Warn,
                match rule.action {
                    policy::Action::Unpin => format!("will be unpinned in {warn}, and will run on"),
                    policy::Action::Park => {
                        format!("will be parked in RAM in {warn}, until it is next used")
                    }
                    _ => format!("will be killed in {warn}"),
                },
                now.checked_add(warn.duration()).ok()?,
            ),
            _ => return None,
        };
        Some(Self::for_owner(
            kind,
            &node.name,
            group,
            [fate, why, keep],
            when,
        ))
    }

    /// One for each owner, on the node where they hold the most, and one for the admins.
    pub fn of_quota(account: &Account, now: Timestamp) -> Vec<Self> {
        let why = format!(
            "{}; a quota only tells, and nothing is killed for it",
            account.whereabouts()
        );
        let words = |command: &str| [account.summary(), why.clone(), command.to_owned()];
        let to_owner = |(node, group): &(String, Group)| Self {
            what: account.summary(),
            ..Self::for_owner(Kind::Quota, node, group, words("janitorctl mine"), now)
        };
        let to_admins = Self::for_admins(
            Kind::Quota,
            account.node.as_deref(),
            words("janitorctl status"),
            now,
        );
        account
            .largest
            .values()
            .map(to_owner)
            .chain([to_admins])
            .collect()
    }

    /// `fate` is what has become of a parked group.
    pub fn of_parking(node: &str, group: &Group, fate: &str, why: String, at: Timestamp) -> Self {
        let command = format!(
            "janitorctl --local unpark --pid {}",
            group.pids().next().unwrap_or_default()
        );
        Self::for_owner(
            Kind::Parking,
            node,
            group,
            [fate.to_owned(), why, command],
            at,
        )
    }

    /// Of the deeds that a node reports, only a parked group's wait concerns an owner.
    pub fn of_deed(node: &str, deed: &AuditNote, at: Timestamp) -> Option<Self> {
        let group = deed
            .groups
            .first()
            .filter(|_| deed.action == AuditAction::UnparkWait.word())?;
        Some(Self::of_parking(
            node,
            group,
            "is parked and waits",
            deed.summary.clone(),
            at,
        ))
    }

    pub fn of_outcome(order: &Order, outcome: &Outcome, at: Timestamp) -> Vec<Self> {
        let reason = if order.reason.is_empty() {
            String::new()
        } else {
            format!(" ({})", order.reason)
        };
        let of_each = |fate, why: String| {
            order
                .targets
                .iter()
                .map(|group| Self::of_parking(&order.node, group, fate, why.clone(), at))
                .collect()
        };
        match (order.action, outcome.status) {
            (Action::Park, Status::Parked) => {
                let is_held = outcome.notes.iter().any(|note| note.ends_with(HELD_NOTE));
                let advice = if is_held {
                    HELD_NOTE
                } else {
                    SYNCHRONIZE_WARNING
                };
                return of_each(
                    "was parked",
                    format!("ordered by {}{reason}; {advice}", order.by),
                );
            }
            (Action::Park, Status::Interrupted) => {
                return of_each(
                    "may have been parked",
                    format!("ordered by {}{reason}", order.by),
                );
            }
            (Action::Unpark, Status::Failed) => {
                return of_each("could not be restored", outcome.notes.join("; "));
            }
            (Action::Park | Action::Unpark, _) => return Vec::new(),
            _ => {}
        }
        let to_owner = |group: &Group| {
            let (fate, command) = if outcome.ended(group) {
                ("was killed", "janitorctl mine --since 7d")
            } else if outcome.unpinned(group) {
                (
                    "was unpinned from a dead job's GPU memory, and runs on",
                    "janitorctl mine",
                )
            } else {
                return None;
            };
            // `mine` shows only the caller's own jobs.
            let command = match group.pod.as_ref().and(group.job_label()) {
                Some(job) => format!("janitorctl history --job {job}"),
                None => command.to_owned(),
            };
            let why = format!(
                "ordered by {}{reason}; it was {}; {}",
                order.by,
                group.verdict,
                evidence(group)
            );
            let words = [fate.to_owned(), why, command];
            Some(Self::for_owner(
                Kind::Outcome,
                &order.node,
                group,
                words,
                at,
            ))
        };
        let trouble = match outcome.status {
            Status::Unkillable => Some((Kind::Unkillable, "a process cannot be killed")),
            Status::StillHeld => Some((Kind::StillHeld, "GPU memory is still held")),
            Status::Failed | Status::NeedsReboot | Status::Unsupported => {
                Some((Kind::ResetFailed, "a GPU reset did not work"))
            }
            _ => None,
        };
        let to_admins = trouble.map(|(kind, what)| {
            let why = format!("order {}: {}", order.id, outcome.notes.join("; "));
            Self::for_admins(
                kind,
                Some(&order.node),
                [
                    format!("{what} on {}", order.node),
                    why,
                    format!("janitorctl explain {}", order.node),
                ],
                at,
            )
        });
        order
            .targets
            .iter()
            .chain(&order.unpins)
            .filter_map(to_owner)
            .chain(to_admins)
            .collect()
    }

    /// Plain text, the same in every channel.
    pub fn lines(&self) -> [String; 4] {
        let node = self.node.as_deref().unwrap_or_default();
        // A pod's owner has no login on the node.
        let run = if self.pod.is_some() {
            "ask an admin to run"
        } else {
            "run"
        };
        let advice = match self.kind {
            Kind::Warn => format!("To stop this, {run} on {node}"),
            Kind::Notify => format!("If you still need it, {run} on {node}"),
            Kind::Parking => format!("To restore it, {run} on {node}"),
            Kind::Outcome => format!("For the record, {run} on {node}"),
            Kind::Quota if self.owner.is_some() => format!("To see your jobs, {run} on {node}"),
            _ => "Next".to_owned(),
        };
        let label = if self.kind == Kind::Warn {
            "Deadline"
        } else {
            "When"
        };
        [
            format!("GPU Janitor: {}", self.what),
            format!("Why: {}", self.why),
            format!("{label}: {:.0}", self.when),
            format!("{advice}: {}", self.command),
        ]
    }
}

fn evidence(group: &Group) -> &str {
    group.evidence.first().map_or("", String::as_str)
}
