//! Adds history up. Time in which a node was not watched is counted apart, and charged to nobody.

use crate::report::Verdict;
use crate::text::units::GIB;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

const HOUR_MS: f64 = 3_600_000.0;

/// From and to, in milliseconds since 1970.
pub type Interval = (i64, i64);

crate::words! {
    By as "grouping" {
        User = "user",
        Node = "node",
        Job = "job",
    }
}

crate::words! {
    /// What a report can be broken down by. Only those of `By` have stored sums.
    Key as "grouping" {
        User = "user",
        Team = "team",
        Node = "node",
        Gpu = "gpu",
        Job = "job",
    }
}

/// One user's, node's or job's. Those of two times add up.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub name: String,
    /// A GPU counts once while any of their groups has memory on it.
    pub gpu_hours: f64,
    pub idle_gpu_hours: f64,
    pub orphaned_gpu_hours: f64,
    pub gib_hours: f64,
    pub idle_gib_hours: f64,
    pub orphaned_gib_hours: f64,
    /// The GPU memory that parked jobs gave back, times how long.
    #[serde(default)]
    pub parked_gib_hours: f64,
    pub reclaimed_bytes: u64,
    /// Of a node's own time; for a user or a job, of its GPU-hours.
    pub observed_hours: f64,
    pub unobserved_hours: f64,
    /// The parts of `name`, one for each key.
    #[serde(default)]
    pub names: Vec<String>,
    /// For people, if the job is a pod or a container with a name: "pod:NAMESPACE/POD".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_label: Option<String>,
    /// `gpu_hours`, as a part of what there was to give.
    #[serde(default)]
    pub share_of_capacity: Option<f64>,
}

/// One segment of a holding.
pub struct Stretch<'a> {
    pub name: &'a str,
    pub node: &'a str,
    pub gpu: &'a str,
    pub verdict: Verdict,
    pub bytes: Option<u64>,
    pub time: Interval,
}

pub struct Tally<'a> {
    window: Interval,
    /// By node, merged.
    gaps: &'a HashMap<String, Vec<Interval>>,
    accounts: HashMap<String, Account>,
}

#[derive(Default)]
struct Account {
    usage: Usage,
    /// By node and GPU.
    held: HashMap<(String, String), Vec<(Verdict, Interval)>>,
}

impl Usage {
    pub fn observed_share(&self) -> Option<f64> {
        let all = self.observed_hours + self.unobserved_hours;
        (all > 0.0).then(|| self.observed_hours / all)
    }

    pub fn add(&mut self, other: &Self) {
        self.gpu_hours += other.gpu_hours;
        self.idle_gpu_hours += other.idle_gpu_hours;
        self.orphaned_gpu_hours += other.orphaned_gpu_hours;
        self.gib_hours += other.gib_hours;
        self.idle_gib_hours += other.idle_gib_hours;
        self.orphaned_gib_hours += other.orphaned_gib_hours;
        self.parked_gib_hours += other.parked_gib_hours;
        self.reclaimed_bytes = self.reclaimed_bytes.saturating_add(other.reclaimed_bytes);
        self.observed_hours += other.observed_hours;
        self.unobserved_hours += other.unobserved_hours;
    }
}

impl<'a> Tally<'a> {
    pub fn new(window: Interval, gaps: &'a HashMap<String, Vec<Interval>>) -> Self {
        Self {
            window,
            gaps,
            accounts: HashMap::new(),
        }
    }

    fn account(&mut self, name: &str) -> &mut Account {
        self.accounts.entry(name.to_owned()).or_default()
    }

    /// System programs, and holders without memory such as monitors, count for nothing.
    pub fn add(&mut self, stretch: &Stretch) {
        let time = (
            stretch.time.0.max(self.window.0),
            stretch.time.1.min(self.window.1),
        );
        if time.0 >= time.1 || stretch.verdict == Verdict::System || stretch.bytes == Some(0) {
            return;
        }
        let gib_hours = self.observed_hours(stretch.node, time) * stretch.bytes.unwrap_or(0) as f64
            / GIB as f64;
        let Account { usage, held } = self.account(stretch.name);
        usage.gib_hours += gib_hours;
        match stretch.verdict {
            Verdict::Idle => usage.idle_gib_hours += gib_hours,
            Verdict::Orphan => usage.orphaned_gib_hours += gib_hours,
            _ => {}
        }
        held.entry((stretch.node.to_owned(), stretch.gpu.to_owned()))
            .or_default()
            .push((stretch.verdict, time));
    }

    /// The stretch's bytes are what waited in RAM.
    pub fn add_parked(&mut self, stretch: &Stretch) {
        let time = (
            stretch.time.0.max(self.window.0),
            stretch.time.1.min(self.window.1),
        );
        if time.0 < time.1 {
            let gib = stretch.bytes.unwrap_or(0) as f64 / GIB as f64;
            self.account(stretch.name).usage.parked_gib_hours +=
                self.observed_hours(stretch.node, time) * gib;
        }
    }

    pub fn add_reclaimed(&mut self, name: &str, bytes: u64) {
        self.account(name).usage.reclaimed_bytes += bytes;
    }

    /// In no order. By node, every node that has gaps or an empty list of them gets a row.
    pub fn finish(mut self, by: By) -> Vec<Usage> {
        let gaps = self.gaps;
        if by == By::Node {
            gaps.keys().for_each(|node| _ = self.account(node));
        }
        let accounts = std::mem::take(&mut self.accounts);
        accounts
            .into_iter()
            .map(|(name, account)| self.settle(by, name, account))
            .collect()
    }

    fn settle(&self, by: By, name: String, Account { mut usage, held }: Account) -> Usage {
        let mut all_hours = 0.0;
        for ((node, _), stretches) in held {
            let times = |only: Option<Verdict>| {
                merge(
                    stretches
                        .iter()
                        .filter(|it| only.is_none_or(|only| it.0 == only))
                        .map(|it| it.1)
                        .collect(),
                )
            };
            let observed = |times: &[Interval]| {
                times
                    .iter()
                    .fold(0.0, |sum, it| sum + self.observed_hours(&node, *it))
            };
            let all = times(None);
            all_hours += all.iter().copied().map(hours).sum::<f64>();
            usage.gpu_hours += observed(&all);
            usage.idle_gpu_hours += observed(&times(Some(Verdict::Idle)));
            usage.orphaned_gpu_hours += observed(&times(Some(Verdict::Orphan)));
        }
        let (observed_hours, all_hours) = match by {
            By::Node => (self.observed_hours(&name, self.window), hours(self.window)),
            By::User | By::Job => (usage.gpu_hours, all_hours),
        };
        Usage {
            name,
            observed_hours,
            unobserved_hours: (all_hours - observed_hours).max(0.0),
            ..usage
        }
    }

    fn observed_hours(&self, node: &str, (from, to): Interval) -> f64 {
        let gaps = self.gaps.get(node).into_iter().flatten();
        hours((
            from,
            to - gaps
                .map(|gap| (gap.1.min(to) - gap.0.max(from)).max(0))
                .sum::<i64>(),
        ))
    }
}

fn hours((from, to): Interval) -> f64 {
    (to - from) as f64 / HOUR_MS
}

/// The same time, in intervals that do not overlap.
pub fn merge(mut intervals: Vec<Interval>) -> Vec<Interval> {
    intervals.sort_unstable();
    intervals.dedup_by(|next, kept| {
        let overlaps = next.0 <= kept.1;
        if overlaps {
            kept.1 = kept.1.max(next.1);
        }
        overlaps
    });
    intervals
}

/// Rounded down, so that "100%" means all; and "0%" means none.
pub fn percent(share: Option<f64>) -> String {
    match share {
        None => "-".to_owned(),
        Some(share) if share > 0.0 && share < 0.001 => "<0.1%".to_owned(),
        Some(share) => format!("{}%", (share * 1000.0 + 1e-6).floor() / 10.0),
    }
}
