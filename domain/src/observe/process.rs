//! One process, as `/proc` shows it.

use super::device::Device;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

use super::channel::Channel;
pub use super::pid::Pid;
use super::witness::{Ending, Forebear};

/// Lower uids are the system's.
pub const FIRST_PERSONAL_UID: u32 = 1000;

/// A process within one boot. A bare pid is never an identity.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ProcessId {
    pub pid: Pid,
    pub start_ticks: u64,
}

crate::words! {
    #[derive(Default)]
    State as "state" {
        #[default]
        Alive = "alive",
        Stopped = "stopped",
        /// In an uninterruptible wait, where not even SIGKILL reaches it.
        Blocked = "blocked",
        /// Exited and not yet reaped. A zombie leader with a live thread is not dead.
        Dead = "dead",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: Pid,
    pub start_ticks: u64,
    pub parent: Pid,
    pub process_group: Pid,
    pub session: Pid,
    pub state: State,
    pub name: String,
    /// Forked, and has not called exec since.
    pub forked: bool,
    /// A digest of where the stack starts. Fork keeps it and exec draws a new one, so it tells a
    /// forked process's real parent from one that adopted it.
    pub image: Option<u32>,
    /// With those of the children that it has reaped.
    pub cpu_ticks: u64,
    pub io_bytes: Option<u64>,
    pub uid: Option<u32>,
    pub login_uid: Option<u32>,
    /// Pid 1 of a pid namespace below the scanner's.
    pub namespace_init: bool,
    /// How many pid namespaces below the scanner's it is.
    pub pid_depth: u32,
    pub executable: Option<Executable>,
    /// It runs a container's own file, and not the host's file of that path. Looked up only for a
    /// system program's name.
    pub container_executable: bool,
    pub arguments: Vec<String>,
    /// Only the listed keys. `None` also when a process title has overwritten it.
    pub environment: Option<BTreeMap<String, String>>,
    pub cgroup: String,
    pub descriptors: BTreeSet<Device>,
    pub mappings: BTreeSet<Device>,
    /// Its device descriptors, numbered so that one open file has one number within a snapshot.
    pub open_files: Option<BTreeSet<u32>>,
    /// What it listens on. Read only for groups that would otherwise be orphans.
    pub services: Vec<Service>,
    pub ignores_hangup: bool,
    pub page_faults: u64,
    /// For one that is dead and not yet reaped.
    pub ending: Option<Ending>,
    /// The dead that it was seen to descend from, its parent first. Empty while that parent lives.
    pub forebears: Vec<Forebear>,
    /// Read only where the judge asks, as are the next.
    pub channels: Option<Vec<Channel>>,
    /// For each client, a figure that changes when it is served. 0 stands for all that are not in the
    /// snapshot.
    pub traffic: Option<BTreeMap<Pid, u64>>,
    /// Why the above is incomplete.
    pub unread: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Executable {
    pub path: String,
    /// Root owns it, and nobody else may write it. Looked up only for a system program's name.
    pub root_owned: bool,
    /// The very file that the scanner runs from.
    pub janitor: bool,
}

/// A listening socket.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    pub address: String,
    /// At an address that somebody chose, so that clients can find it.
    pub well_known: bool,
    /// The other end of each connection: a process of the snapshot, or `None` for any other.
    pub clients: Vec<Option<Pid>>,
}

impl Process {
    pub fn id(&self) -> ProcessId {
        ProcessId {
            pid: self.pid,
            start_ticks: self.start_ticks,
        }
    }

    pub fn is_holder(&self) -> bool {
        !self.descriptors.is_empty() || !self.mappings.is_empty()
    }

    pub fn devices(&self) -> impl Iterator<Item = Device> {
        self.descriptors.union(&self.mappings).copied()
    }

    pub fn variable(&self, key: &str) -> Option<&str> {
        self.environment.as_ref()?.get(key).map(String::as_str)
    }

    pub fn shares_open_file(&self, other: &Self) -> Option<bool> {
        Some(
            !self
                .open_files
                .as_ref()?
                .is_disjoint(other.open_files.as_ref()?),
        )
    }

    /// Its command line, with the program's folder left out.
    pub fn command(&self) -> String {
        let Some((program, rest)) = self.arguments.split_first() else {
            return format!("[{}]", self.name);
        };
        let program = if program.contains(' ') {
            program
        } else {
            file_name(program)
        };
        let words: Vec<_> = [program]
            .into_iter()
            .chain(rest.iter().map(String::as_str))
            .collect();
        crate::text::line(&words.join(" "), 300)
    }
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
