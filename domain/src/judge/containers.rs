//! Tells the processes that a container's runtime has started from those that have lost their parent.
//! Both hang below a program that only supervises.

use super::lineage::Parentage;
use super::tree::Tree;
use crate::observe::container::{Container, Placement};
use crate::observe::{Process, Snapshot};

/// These stay outside the container. The kernel cuts a name to 15 characters.
const MONITORS: [&str; 2] = ["containerd-shim", "conmon"];
/// As a container's pid 1, each of these starts one command, and ends when that does.
const INIT_WRAPPERS: [&str; 5] = [
    "tini",
    "tini-static",
    "docker-init",
    "dumb-init",
    "catatonit",
];
/// Five seconds.
const WRAPPER_START_TICKS: u64 = 500;

pub fn of<'a>(snapshot: &'a Snapshot, process: &Process) -> Option<&'a Container> {
    let placement = Placement::of_cgroup(&process.cgroup)?;
    snapshot.containers.get(placement.key())
}

/// A container's main process, or the command of a `kubectl exec` or `docker exec`.
pub fn is_started_by_runtime(
    tree: &Tree,
    process: &Process,
    parentage: &Parentage,
    has_mark: bool,
) -> bool {
    is_below_monitor(tree, process, parentage, has_mark)
        || is_wrapped_main(tree, process, parentage)
}

/// Whether the container ends with this process.
pub fn is_init(tree: &Tree, process: &Process, parentage: &Parentage) -> bool {
    Placement::of_cgroup(&process.cgroup).is_some()
        && (process.namespace_init || is_wrapped_main(tree, process, parentage))
}

fn is_below_monitor(tree: &Tree, process: &Process, parentage: &Parentage, has_mark: bool) -> bool {
    let Some(monitor) = tree.parent(process).filter(|parent| {
        MONITORS.iter().any(|name| parent.name.starts_with(name)) && parent.cgroup != process.cgroup
    }) else {
        return false;
    };
    // An orphan is adopted within its parent's pid namespace, so only the runtime can have put it here.
    if process.pid_depth > monitor.pid_depth {
        return true;
    }
    // With the host's pids, the monitor adopts the container's orphans too. A runtime gives each command
    // a session of its own, and so do some launchers, whose workers have a mark.
    Placement::of_cgroup(&process.cgroup).is_some()
        && process.session == process.pid
        && !process.forked
        && !has_mark
        && !parentage.parent_held_gpu
        && !parentage.ending.is_some_and(|ending| ending.is_crash())
}

fn is_wrapped_main(tree: &Tree, process: &Process, parentage: &Parentage) -> bool {
    tree.parent(process).is_some_and(|init| {
        let is_older = |other: &&Process| other.start_ticks < process.start_ticks;
        init.namespace_init
            && INIT_WRAPPERS.contains(&init.name.as_str())
            && process.process_group == process.pid
            && !process.forked
            && !parentage.adopted
            && process.start_ticks - init.start_ticks < WRAPPER_START_TICKS
            && !tree.children(init).iter().any(is_older)
    })
}
