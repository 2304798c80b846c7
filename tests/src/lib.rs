//! Runs the real programs for the end-to-end tests. Each test has its own device files, sockets, state
//! and Postgres, so it can never see a real job, and it signals only what it started.

mod cgroup;
mod controller;
mod disk;
pub mod fetch;
mod node;
mod parking;
mod pod;
mod program;
mod receivers;

pub use cgroup::Cgroup;
pub use controller::Controller;
pub use disk::SmallDisk;
pub use node::{Node, Process};
pub use parking::{give_room_to_park, limit_cgroup};
pub use pod::run_beside_a_pod;
pub use program::{Daemon, Ran, program, run, scratch, with_programs_from};
pub use receivers::Receiver;

use janitor_domain::report::{Group, Report};
use std::time::{Duration, Instant};

/// Waits for a condition. The deadline only keeps a failure from hanging.
#[track_caller]
pub fn until<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(
            started.elapsed() < Duration::from_secs(120),
            "gave up waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Whether the text has this whole number: 4243 is not in "pid 24243".
pub fn has_number(text: &str, number: impl ToString) -> bool {
    let number = number.to_string();
    text.split(|it: char| !it.is_ascii_digit())
        .any(|digits| digits == number)
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

#[track_caller]
pub fn group_of<'a>(report: &'a Report, process: &Process) -> &'a Group {
    let group = report
        .groups
        .iter()
        .find(|group| group.pids().any(|pid| pid == process.pid));
    group.unwrap_or_else(|| panic!("pid {} is in no group of {report:#?}", process.pid))
}

/// Such as "orphan/dead-allocator 2p 4096M on 0".
pub fn summary(group: &Group) -> String {
    let reason = group
        .reason
        .map_or(String::new(), |reason| format!("/{reason}"));
    let size = group
        .bytes()
        .map_or("?".to_owned(), |bytes| (bytes >> 20).to_string());
    let gpus: Vec<_> = group
        .memory
        .iter()
        .map(|share| share.gpu.to_string())
        .collect();
    format!(
        "{}{reason} {}p {size}M on {}",
        group.verdict,
        group.processes.len(),
        gpus.join(",")
    )
}
