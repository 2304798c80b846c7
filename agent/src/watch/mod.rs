//! Watches the node: the `scanner` takes a snapshot and has it judged, and the `observer` decides when.

mod details;
mod event_log;
mod gpus;
mod memory;
pub mod observer;
mod park_facts;
pub mod recording;
mod reporter;
mod reset_facts;
pub mod scanner;
mod sweep;
mod table;
mod tree;
pub mod witness;

pub use event_log::EventLog;
use janitor_domain::judge::AgentState;
use janitor_domain::report::Report;

/// What watching must know of the rest of the agent.
pub trait Agent: Send + Sync {
    fn state(&self) -> AgentState;

    /// Whether NVML must stay closed, for maintenance or a reset.
    fn is_driver_released(&self) -> bool;

    /// Is called with each new report.
    fn note(&self, report: &Report);
}

/// How much a scan reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// As `Routine`, but a first scan reads only whom the driver lists, unless that shows a leak.
    Glance,
    /// Reads again only what is likely to have changed. It never accuses anyone: that takes a deeper scan.
    Routine,
    /// Reads afresh the processes in doubt and their relatives, and every other holder's descriptors.
    Recheck,
    /// Reads afresh every known holder and its relatives, whoever the driver lists, and new processes.
    Quick,
    /// Every process.
    Full,
}
