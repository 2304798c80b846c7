//! Reports over time: who held a GPU from when to when, what nobody held, and when nobody was watching.

use super::verdict::{Reason, Verdict};
use crate::observe::Pid;
use crate::observe::job::Job;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A group's time on one GPU.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub id: u64,
    pub node: String,
    pub boot_id: String,
    pub group: String,
    pub gpu: u32,
    pub uuid: String,
    pub owner: String,
    pub job: Option<Job>,
    /// As a group has them.
    #[serde(default)]
    pub job_names: Vec<String>,
    pub command: String,
    /// Every member that was seen, up to a hundred.
    pub pids: Vec<Pid>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub peak_bytes: Option<u64>,
    pub ending: Option<Ending>,
    /// The order that reclaimed or unpinned it.
    pub order: Option<u64>,
    pub ordered_by: Option<String>,
    pub order_reason: Option<String>,
    pub segments: Vec<Segment>,
}

/// A stretch of a holding in which nothing much changed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub started_at: Timestamp,
    pub verdict: Verdict,
    pub reason: Option<Reason>,
    pub busy: Option<bool>,
    pub bytes: Option<u64>,
}

crate::words! {
    Ending as "ending" {
        Released = "released",
        Reclaimed = "reclaimed",
        Rebooted = "rebooted",
        NodeRemoved = "node-removed",
        /// Its processes were made to let go, and ran on.
        Unpinned = "unpinned",
    }
}

impl Holding {
    pub fn job_label(&self) -> Option<String> {
        self.job.as_ref().map(|job| job.label(&self.job_names))
    }

    /// "active > orphan".
    pub fn verdicts(&self) -> String {
        let mut verdicts: Vec<_> = self
            .segments
            .iter()
            .map(|segment| segment.verdict.word())
            .collect();
        verdicts.dedup();
        verdicts.join(" > ")
    }

    /// The memory that it gave back while it was parked, times how long. An open holding counts up to `now`.
    pub fn parked_gib_hours(&self, now: Timestamp) -> f64 {
        let ends = self.segments.iter().skip(1).map(|next| next.started_at);
        let (mut held, mut byte_hours) = (0, 0.0);
        for (segment, end) in self
            .segments
            .iter()
            .zip(ends.chain([self.ended_at.unwrap_or(now)]))
        {
            let bytes = segment.bytes.unwrap_or(0);
            match segment.verdict {
                Verdict::Parked => {
                    let hours = end
                        .duration_since(segment.started_at)
                        .as_secs_f64()
                        .max(0.0)
                        / 3600.0;
                    byte_hours += u64::saturating_sub(held, bytes) as f64 * hours;
                }
                Verdict::Unknown => {}
                _ => held = bytes,
            }
        }
        byte_hours / crate::text::units::GIB as f64
    }

    /// "reclaimed by admin (order 7)".
    pub fn how_it_ended(&self) -> Option<String> {
        let order = self.order.zip(self.ordered_by.as_ref());
        Some(format!(
            "{}{}",
            self.ending?,
            order.map_or(String::new(), |(id, by)| format!(" by {by} (order {id})"))
        ))
    }
}

/// A time in which the node was not watched, or whose events were dropped.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub from: Timestamp,
    pub to: Timestamp,
}

/// A time in which a GPU had memory that no process explains, or in which its memory could not be read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub id: u64,
    pub node: String,
    pub kind: ConditionKind,
    /// Both are absent if it is of the whole node.
    pub gpu: Option<u32>,
    pub uuid: Option<String>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// These two are of unexplained memory only.
    pub peak_bytes: Option<u64>,
    pub sizes: Vec<SizeStep>,
}

/// A size that lasts until the next one starts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SizeStep {
    pub started_at: Timestamp,
    pub bytes: u64,
}

crate::words! {
    ConditionKind as "condition" {
        Unexplained = "unexplained",
        Maintenance = "maintenance",
        NoFigures = "no-figures",
    }
}

impl ConditionKind {
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Unexplained => "no process explains this memory",
            Self::Maintenance => "the agent had let go of the driver",
            Self::NoFigures => "the driver gave no figures",
        }
    }
}
