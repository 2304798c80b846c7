//! One node at one moment, including what could not be read. `None` means unread, never zero.
//!
//! The scanner's side of the contract: a snapshot has every holder that it knows of, with its ancestors
//! and descendants, and it has looked for every pid that the driver lists, that the lineage remembers, or
//! that leads a holder's process group or session. Such a pid that is in neither `processes` nor `hidden`
//! does not exist.

use super::channel::PipeHolder;
use super::container::Container;
use super::gpu::{Context, DriverVersion, GpuReading};
use super::job::JobAnswer;
use super::process::ProcessId;
use super::process::{Pid, Process};
use super::witness::{Ending, Witness};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub boot_id: String,
    pub at: Timestamp,
    /// The boot clock, which setting the time does not move.
    pub uptime_ms: u64,
    pub ticks_per_second: u64,
    pub view: View,
    pub driver: Option<String>,
    pub gpus: Vec<GpuReading>,
    pub processes: Vec<Process>,
    /// Pids that exist, though not even their `stat` could be read.
    pub hidden: BTreeSet<Pid>,
    pub witness: Witness,
    /// How processes of recent snapshots have ended.
    pub endings: Vec<(ProcessId, Ending)>,
    /// Everyone who has an end of each pipe that the judge asked about, by inode.
    pub pipe_holders: BTreeMap<u64, Vec<PipeHolder>>,
    pub jobs: BTreeMap<String, JobAnswer>,
    /// The number of each Slurm job that was asked for by its SLUID.
    pub job_numbers: BTreeMap<String, String>,
    pub user_names: BTreeMap<u32, String>,
    /// Of those who may be a holder's owner, by name. One who is missing could not be looked up.
    pub unix_groups: BTreeMap<String, Vec<String>>,
    /// What the runtimes say of the holders' containers, by `Placement::key`.
    pub containers: BTreeMap<String, Container>,
    /// The configured owner label or annotation, by container id or pod uid.
    pub container_owners: BTreeMap<String, String>,
    /// Those whose name or label was asked for in vain, which is not to have none.
    pub unanswered_uids: BTreeSet<u32>,
    pub unanswered_containers: BTreeSet<String>,
    pub problems: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct View {
    /// The scanner is in the host's pid namespace.
    pub host_pids: bool,
    /// It may read other users' descriptors.
    pub privileged: bool,
    /// `/proc` leaves other users' processes out.
    pub hides_processes: bool,
}

impl Snapshot {
    /// How a process has ended, if that was seen. A `start_ticks` of 0 fits any unreaped one with that pid.
    pub fn ending_of(&self, id: ProcessId) -> Option<Ending> {
        let witnessed = self.endings.iter().find(|(ended, _)| *ended == id);
        witnessed.map(|(_, ending)| *ending).or_else(|| {
            let is_it =
                |it: &&Process| it.pid == id.pid && [0, it.start_ticks].contains(&id.start_ticks);
            self.processes.iter().find(is_it)?.ending
        })
    }

    pub fn driver_version(&self) -> DriverVersion {
        DriverVersion::of(self.driver.as_deref())
    }

    /// The driver's process list, if it was read and its pids mean what ours do.
    pub fn contexts<'a>(&self, gpu: &'a GpuReading) -> Option<&'a [Context]> {
        gpu.contexts.as_deref().filter(|_| self.pids_agree())
    }

    /// Before 535.113.01 the driver gives the host's pids to a caller in any namespace.
    pub fn pids_agree(&self) -> bool {
        self.view.host_pids
            || self.driver_version()
                >= DriverVersion {
                    major: 535,
                    minor: 113,
                }
    }
}
