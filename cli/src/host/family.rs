//! Who descends from whom, and how our children end.

use janitor_domain::observe::{Pid, ProcessId};
use procfs::process::{Process, Stat};
use rustix::process::{WaitId, WaitIdOptions, waitid};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};

/// A walk up the tree is not atomic, so it could go in a circle.
const MOST_GENERATIONS: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
}

impl std::fmt::Display for Ending {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Exited(code) => write!(out, "exited with {code}"),
            Self::Signalled(signal) => write!(out, "was ended by signal {signal}"),
        }
    }
}

pub fn descends(pid: Pid, ancestor: Pid) -> bool {
    let parent = |pid: &i32| Some(Process::new(*pid).ok()?.stat().ok()?.ppid);
    std::iter::successors(Some(pid as i32), parent)
        .take(MOST_GENERATIONS)
        .any(|pid| pid as Pid == ancestor)
}

/// The living processes below us, but for our children with these names and all below those.
pub fn descendants(but: &[&str]) -> anyhow::Result<BTreeSet<ProcessId>> {
    let mut children = HashMap::<i32, Vec<Stat>>::new();
    for stat in procfs::process::all_processes()?.filter_map(|it| it.ok()?.stat().ok()) {
        children.entry(stat.ppid).or_default().push(stat);
    }
    let mut pending = children
        .remove(&(std::process::id() as i32))
        .unwrap_or_default();
    pending.retain(|child| !but.contains(&child.comm.as_str()));
    let mut found = BTreeSet::new();
    while let Some(stat) = pending.pop() {
        // A "child" that is older than its parent belonged to an earlier process with that pid.
        let below = children.remove(&stat.pid).unwrap_or_default();
        pending.extend(
            below
                .into_iter()
                .filter(|it| it.starttime >= stat.starttime),
        );
        if stat.state != 'Z' || stat.num_threads > 1 {
            found.insert(ProcessId {
                pid: stat.pid as Pid,
                start_ticks: stat.starttime,
            });
        }
    }
    Ok(found)
}

/// Reaps the children that have ended, and returns how `command` ended if it is one of them. That one stays a
/// zombie, so that no other process can take its pid while signals may still be sent to it.
pub fn reap_all_but(command: Pid) -> Option<Ending> {
    loop {
        let (pid, ending) = ended_child()?;
        if pid == command {
            return Some(ending);
        }
        reap(pid);
    }
}

pub fn reap(child: Pid) {
    if let Some(child) = rustix::process::Pid::from_raw(child as i32) {
        let _ = waitid(WaitId::Pid(child), WaitIdOptions::EXITED);
    }
}

/// Neither nix nor rustix will do: one knows no real-time signal, and the other does not give the pid.
#[allow(unsafe_code)]
fn ended_child() -> Option<(Pid, Ending)> {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: zeroes are a valid `siginfo_t`, and `waitid` fills in the fields that are read, or leaves them 0.
    let (pid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &raw mut info, options);
        (info.si_pid(), info.si_code, info.si_status())
    };
    let ending = match code {
        libc::CLD_EXITED => Ending::Exited(status),
        _ => Ending::Signalled(status),
    };
    (pid > 0).then_some((pid as Pid, ending))
}
