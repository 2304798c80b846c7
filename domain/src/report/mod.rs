//! What the judge makes of a snapshot. These types are also the `--json` of `janitorctl ps`.

pub mod bounds;
pub mod capability;
mod group;
pub mod holding;
mod parking;
pub mod pending;
mod reset_facts;
mod share;
mod verdict;

pub use crate::observe::Recovery;
pub use group::{Group, Keep, Member};
pub use parking::{ParkFacts, Parked};
pub use reset_facts::{ResetFacts, Setup};
pub use share::{Allocation, Share};
pub use verdict::{Reason, Verdict};

use crate::observe::ProcessId;
use capability::Capabilities;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A node as an admin sees it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub online: bool,
    pub last_seen: Option<Timestamp>,
    pub agent_version: String,
    pub labels: BTreeMap<String, String>,
    /// Policy leaves it alone.
    pub paused: bool,
    /// What its agent can do beyond the first release.
    #[serde(default)]
    pub capabilities: Capabilities,
    /// It is another node than the one whose agent was asked, so `--local` does not reach it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_relayed: bool,
    #[serde(flatten)]
    pub report: Report,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub boot_id: String,
    pub at: Timestamp,
    pub uptime_ms: u64,
    /// How long the node has been watched, without the gaps. Waiting times run on this clock.
    pub observed_ms: u64,
    pub driver: Option<String>,
    /// The agent refuses every order.
    pub observe_only: bool,
    /// The agent has let go of the driver, and takes no action.
    pub maintenance: bool,
    /// There may be holders that are not shown, or not judged. `problems` says why.
    pub partial: bool,
    pub problems: Vec<String>,
    /// Why the agent cannot write to its state folder. It refuses every order until it can.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cannot_write: Option<String>,
    pub gpus: Vec<Gpu>,
    pub groups: Vec<Group>,
    /// From the last full scan that a plan asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset_facts: Option<ResetFacts>,
    /// From that same scan.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub park_facts: Vec<ParkFacts>,
}

/// One GPU's books: total = reserved + groups + unexplained + free.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub index: u32,
    pub uuid: String,
    pub name: String,
    pub bus_id: String,
    pub minor: Option<u32>,
    pub total_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
    pub used_bytes: Option<u64>,
    pub unexplained_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
    pub mig: bool,
    /// Its memory is also the system's, so memory that stays used proves no leak.
    pub unified_memory: bool,
    pub recovery: Option<Recovery>,
    pub problem: Option<String>,
    /// What the driver lists, and no group could be booked with. It is part of `unexplained_bytes`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unclaimed: Vec<Allocation>,
    /// Only in a brief list, which leaves out the active groups: the owners of those that use this GPU.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub active_users: Vec<String>,
}

impl Node {
    /// "online", "partial", "GPU 0 needs reset".
    pub fn state(&self) -> Vec<String> {
        let report = &self.report;
        let flags = [
            (self.online, "online"),
            (!self.online, "offline"),
            (report.partial, "partial"),
            (report.cannot_write.is_some(), "cannot write"),
            (self.paused, "paused"),
            (report.observe_only, "observe-only"),
            (report.maintenance, "maintenance"),
        ];
        let needs = report
            .gpus
            .iter()
            .filter_map(|gpu| Some(format!("GPU {} needs {}", gpu.index, gpu.recovery?)));
        flags
            .into_iter()
            .filter(|(set, _)| *set)
            .map(|(_, word)| word.to_owned())
            .chain(needs)
            .collect()
    }
}

impl Report {
    /// The GPU memory that waits in RAM.
    pub fn parked_bytes(&self) -> u64 {
        let parked = self.groups.iter().filter(|group| group.parked.is_some());
        parked.filter_map(Group::size).sum()
    }

    /// On one GPU, or on all.
    pub fn bytes_of(&self, verdict: Verdict, uuid: Option<&str>) -> u64 {
        let shares = self
            .groups
            .iter()
            .filter(|group| group.verdict == verdict)
            .flat_map(|group| &group.memory);
        shares
            .filter(|share| uuid.is_none_or(|uuid| share.uuid == uuid))
            .filter_map(|share| share.bytes)
            .fold(0, u64::saturating_add)
    }

    pub fn gpu(&self, uuid: &str) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.uuid == uuid)
    }

    pub fn group_of(&self, process: ProcessId) -> Option<&Group> {
        self.groups
            .iter()
            .find(|group| group.processes.iter().any(|member| member.id() == process))
    }

    /// Finds a GPU by index or UUID, or says which there are.
    pub fn find_gpu(&self, node: &str, name: &str) -> Result<&Gpu, String> {
        let named =
            |gpu: &&Gpu| name.parse() == Ok(gpu.index) || gpu.uuid.eq_ignore_ascii_case(name);
        self.gpus.iter().find(named).ok_or_else(|| {
            let valid: Vec<_> = self
                .gpus
                .iter()
                .map(|gpu| format!("{} ({})", gpu.index, gpu.uuid))
                .collect();
            match (valid.is_empty(), self.problems.first()) {
                (true, Some(problem)) => format!("{node} shows no GPU: {problem}"),
                (true, None) => format!("{node} has no GPU"),
                _ => {
                    format!(
                        "{node} has no GPU {}; it has {}",
                        crate::text::line(name, 60),
                        valid.join(", ")
                    )
                }
            }
        })
    }
}
