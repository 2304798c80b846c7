//! What a person asks for.

use super::action::Action;
use crate::observe::Pid;
use crate::report::capability::{Capabilities, Capability};
use crate::report::{Group, Verdict};
use crate::text::units::Span;
use serde::{Deserialize, Serialize};

pub const DEFAULT_GRACE: Span = Span::seconds(10);

pub const LONGEST_GRACE: Span = Span::minutes(10);

crate::words! {
    /// What a reclaim may take besides quiet orphans.
    Include as "thing to include" {
        Suspect = "suspect",
        Stopped = "stopped",
        Idle = "idle",
        Busy = "busy",
    }
}

impl Include {
    /// The one that reaches groups with this verdict.
    pub fn of(verdict: Verdict) -> Option<Self> {
        match verdict {
            Verdict::Suspect => Some(Self::Suspect),
            Verdict::Stopped => Some(Self::Stopped),
            Verdict::Idle => Some(Self::Idle),
            _ => None,
        }
    }
}

/// What a person asks for. Every filter that is given must fit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub action: Action,
    pub nodes: Vec<String>,
    pub all: bool,
    /// Indexes or UUIDs.
    pub gpus: Vec<String>,
    pub pids: Vec<Pid>,
    pub user: Option<String>,
    pub job: Option<String>,
    /// Other names of that same job, such as its SLUID.
    pub job_aliases: Vec<String>,
    pub include: Vec<Include>,
    /// Apart from `include`, since the first release fails on a word that it does not know.
    pub include_stalled: bool,
    /// Of a reclaim: unpin what it spares, where that can be done.
    pub unpin: bool,
    pub force: bool,
    /// From the scheduler's epilog: takes all of `job`, whatever its verdicts.
    pub job_is_over: bool,
    pub grace_ms: Option<u64>,
    /// Of a keep: how long. 0 ends one.
    pub keep_ms: u64,
    pub reason: String,
}

impl Request {
    /// `job`, and its other names.
    pub fn job_names(&self) -> impl Iterator<Item = &String> {
        self.job.iter().chain(&self.job_aliases)
    }

    pub fn grace(&self) -> Span {
        self.grace_ms.map_or(DEFAULT_GRACE, Span)
    }

    /// What both the planner and the node must be able to do, to obey this request in full.
    pub fn requires(&self) -> Capabilities {
        let needs = [
            (
                self.job_is_over || !self.job_aliases.is_empty(),
                Capability::JobProof,
            ),
            (self.include_stalled, Capability::Stalls),
            (self.action == Action::Keep, Capability::RemoteKeep),
            (
                self.unpin || self.action == Action::Unpin,
                Capability::Unpin,
            ),
        ];
        needs
            .into_iter()
            .filter_map(|(is_needed, capability)| is_needed.then_some(capability))
            .collect()
    }

    pub fn heeds_exemptions(&self) -> bool {
        !self.force && !matches!(self.action, Action::Unpark | Action::Keep)
    }

    /// Whether the group fits every filter. `gpus` are the UUIDs of those that were asked for.
    pub(super) fn fits(&self, group: &Group, gpus: &[String]) -> bool {
        // A claim that is not believed in its maker's favour still counts against them.
        let is_jobs =
            |name: &String| group.is_of_job(name) || self.job_is_over && group.claims_job(name);
        (gpus.is_empty() || gpus.iter().any(|uuid| group.share(uuid).is_some()))
            && (self.pids.is_empty() || self.pids.iter().any(|pid| group.involves(*pid)))
            && self.user.as_ref().is_none_or(|user| group.is_of_user(user))
            && (self.job.is_none() || self.job_names().any(is_jobs))
    }
}
