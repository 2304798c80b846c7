//! One job's holders, with their verdict and their memory.

use super::parking::Parked;
use super::pending::Pending;
use super::share::{Allocation, Share};
use super::verdict::{Reason, Verdict};
use crate::observe::container::Pod;
use crate::observe::job::{Job, JobKind};
use crate::observe::{Pid, ProcessId, State};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// One job's holders, judged and reclaimed together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// Unique within a boot. It survives the allocator's death.
    pub id: String,
    pub verdict: Verdict,
    pub reason: Option<Reason>,
    pub evidence: Vec<String>,
    /// `None` until it has been measured.
    pub busy: Option<bool>,
    pub quiet_ms: u64,
    /// How long it has done no GPU work and served no client, whatever its verdict.
    #[serde(default)]
    pub idle_ms: u64,
    /// How long it has counted as stalled, if it does. A stalled group is also busy.
    #[serde(default)]
    pub stalled_ms: Option<u64>,
    /// A suspect on so weak a sign that no rule may reclaim it, and a person only by `--pid`.
    #[serde(default)]
    pub only_by_pid: bool,
    /// Each process is beyond doubt a dead allocator's heir, and has no context of its own.
    #[serde(default)]
    pub surely_heirs: bool,
    /// How long it has had this verdict and reason.
    pub verdict_ms: u64,
    pub started_at: Timestamp,
    pub owner: String,
    /// A lookup of names has failed, so it may be anybody's.
    #[serde(default)]
    pub owner_unsure: bool,
    /// Those of the owner's Unix groups that can stand for a team: not the system's, nor their own.
    #[serde(default)]
    pub unix_groups: Vec<String>,
    /// The node has looked them up. The first release's agent does not.
    #[serde(default)]
    pub unix_groups_known: bool,
    pub job: Option<Job>,
    /// The job's other names: those of a pod or a container, the fullest first, or the number of a Slurm
    /// job whose cgroup is named by its SLUID.
    #[serde(default)]
    pub job_names: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<Pod>,
    /// The member with which its container ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container_init: Option<Pid>,
    /// Slurm job ids that it claims, and that Slurm on this host does not bear out.
    #[serde(default)]
    pub claimed_jobs: Vec<String>,
    /// Its environment names an owner or a job that does not fit the user that it runs as.
    #[serde(default)]
    pub unfit_claim: Option<String>,
    /// A living process has started it, and may still want it.
    #[serde(default)]
    pub has_parent: bool,
    pub command: String,
    pub memory: Vec<Share>,
    pub allocations: Vec<Allocation>,
    pub processes: Vec<Member>,
    pub mps_client: bool,
    pub keep: Option<Keep>,
    pub parked: Option<Parked>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<Pending>,
    /// The name of the policy's exemption that covers it, or may.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exemption: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub pid: Pid,
    pub start_ticks: u64,
    pub parent: Pid,
    pub uid: Option<u32>,
    pub user: String,
    pub command: String,
    pub state: State,
    /// The device files that it has open.
    pub descriptors: Vec<String>,
    /// Those that it has only mapped.
    pub mappings: Vec<String>,
}

/// An owner's request to leave a group alone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keep {
    pub by: String,
    pub until: Timestamp,
    pub reason: String,
}

/// An empty group of which nothing is known.
impl Default for Group {
    fn default() -> Self {
        Self {
            id: String::new(),
            verdict: Verdict::Unknown,
            reason: None,
            evidence: Vec::new(),
            busy: None,
            quiet_ms: 0,
            idle_ms: 0,
            stalled_ms: None,
            only_by_pid: false,
            surely_heirs: false,
            verdict_ms: 0,
            started_at: Timestamp::default(),
            owner: String::new(),
            owner_unsure: false,
            unix_groups: Vec::new(),
            unix_groups_known: false,
            job: None,
            job_names: Vec::new(),
            pod: None,
            container_init: None,
            claimed_jobs: Vec::new(),
            unfit_claim: None,
            has_parent: false,
            command: String::new(),
            memory: Vec::new(),
            allocations: Vec::new(),
            processes: Vec::new(),
            mps_client: false,
            keep: None,
            parked: None,
            pending: None,
            exemption: None,
        }
    }
}

impl Member {
    pub fn id(&self) -> ProcessId {
        ProcessId {
            pid: self.pid,
            start_ticks: self.start_ticks,
        }
    }
}

impl Group {
    /// On all GPUs. `None` if the driver gave no figure for some.
    pub fn bytes(&self) -> Option<u64> {
        self.memory.iter().map(|share| share.bytes).sum()
    }

    /// The same, or for a parked group what it has in RAM.
    pub fn size(&self) -> Option<u64> {
        self.parked
            .as_ref()
            .map_or(&self.memory, |parked| &parked.memory)
            .iter()
            .map(|share| share.bytes)
            .sum()
    }

    /// `size`, for a person. It is `None` also where 0 would only mean that nothing could be booked to it.
    pub fn known_size(&self) -> Option<u64> {
        let may_pin = self.reason == Some(Reason::DeadAllocator) && !self.holds_only_mappings();
        self.size()
            .filter(|bytes| *bytes > 0 || !may_pin && self.verdict != Verdict::Unknown)
    }

    /// "chen's active job", "chen's orphan".
    pub fn title(&self) -> String {
        let owner = &self.owner;
        match self.verdict {
            Verdict::Orphan => format!("{owner}'s orphan"),
            Verdict::Suspect => format!("{owner}'s suspected orphan"),
            Verdict::System => format!("{owner}'s system program"),
            Verdict::Unknown => format!("{owner}'s job of unknown state"),
            verdict => format!("{owner}'s {verdict} job"),
        }
    }

    /// "slurm:42", "pod:NAMESPACE/POD/CONTAINER".
    pub fn job_label(&self) -> Option<String> {
        self.job.as_ref().map(|job| job.label(&self.job_names))
    }

    /// Whether a scheduler has placed it, or its environment says so and the site believes that.
    pub fn is_scheduled(&self) -> bool {
        self.job
            .as_ref()
            .is_some_and(|job| matches!(job.kind, JobKind::Slurm | JobKind::Pod))
    }

    /// As an heir does once it is unpinned. Mappings keep the device open, but pin no memory.
    pub fn holds_only_mappings(&self) -> bool {
        let members = || self.processes.iter();
        members().all(|member| member.descriptors.is_empty())
            && members().any(|member| !member.mappings.is_empty())
            && self.allocations.iter().all(|it| !it.alive)
            && self.memory.iter().all(|it| it.bytes.unwrap_or(0) == 0)
    }

    pub fn share(&self, uuid: &str) -> Option<&Share> {
        self.memory.iter().find(|share| share.uuid == uuid)
    }

    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.processes.iter().map(|member| member.pid)
    }

    /// Whether `pid` is a member, or an allocator, living or dead.
    pub fn involves(&self, pid: Pid) -> bool {
        self.pids()
            .chain(self.allocations.iter().map(|allocation| allocation.pid))
            .any(|own| own == pid)
    }

    /// Whether a person's `--job` means this group's job, by any of its names.
    pub fn is_of_job(&self, name: &str) -> bool {
        self.job.as_ref().is_some_and(|job| {
            let bare = name.strip_prefix(&format!("{}:", job.kind)).unwrap_or(name);
            job.is_named(name) || self.job_names.iter().any(|other| other == bare)
        })
    }

    /// Whether it claims this Slurm job, and nothing bears that out.
    pub fn claims_job(&self, name: &str) -> bool {
        let id = name.strip_prefix("slurm:").unwrap_or(name);
        self.claimed_jobs.iter().any(|claimed| claimed == id)
    }

    pub fn is_surely_of_job(&self, name: &str) -> bool {
        self.is_of_job(name) && !self.claims_job(name)
    }

    /// Whether every process runs as this user. Only this grants rights; `owner` merely attributes.
    pub fn runs_as(&self, uid: u32) -> bool {
        self.processes.iter().all(|member| member.uid == Some(uid))
    }

    /// Whether this user owns it, or every process runs as them. In a pod, a uid may be a stranger's.
    pub fn is_of_user(&self, user: &str) -> bool {
        let mut members = self.processes.iter();
        self.owner == user
            || self.pod.is_none() && members.len() > 0 && members.all(|member| member.user == user)
    }

    /// A lookup has failed, or it is in a pod that no runtime has named. It may then be anybody's.
    pub fn may_be_anybodys(&self) -> bool {
        self.owner_unsure
            || self.pod.is_none()
                && self
                    .job
                    .as_ref()
                    .is_some_and(|job| job.kind == JobKind::Pod)
    }

    /// Whether a policy's `job` could be a name of its pod or container that is not known.
    pub fn may_have_name(&self, pattern: &str) -> bool {
        let is_in_its_pod = |Pod {
                                 namespace, name, ..
                             }: &Pod| {
            let prefix = format!("{namespace}/{name}/");
            pattern.trim_start_matches("pod:").starts_with(&prefix)
                && !self
                    .job_names
                    .iter()
                    .any(|known| known.starts_with(&prefix))
        };
        self.pod.as_ref().is_some_and(is_in_its_pod)
            || self.job_names.is_empty()
                && self
                    .job
                    .as_ref()
                    .is_some_and(|job| job.may_be_named(pattern))
    }

    /// For a reader whose group it is not. `is_theirs` picks the members that they may see all the same.
    pub fn hide_commands(&mut self, is_theirs: impl Fn(&Member) -> bool) {
        const HIDDEN: &str = "(another user's)";
        self.command = HIDDEN.to_owned();
        for member in self.processes.iter_mut().filter(|it| !is_theirs(it)) {
            member.command = HIDDEN.to_owned();
        }
    }

    /// The group as it stands `observed_ms` later, given that the node has reported no change.
    pub fn aged(mut self, observed_ms: u64) -> Self {
        self.verdict_ms += observed_ms;
        self.idle_ms += if self.idle_ms > 0 { observed_ms } else { 0 };
        self.stalled_ms = self.stalled_ms.map(|stalled| stalled + observed_ms);
        self.quiet_ms += if self.busy == Some(false) {
            observed_ms
        } else {
            0
        };
        self
    }
}
