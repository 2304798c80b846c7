//! Metrics by user, team and job. They are off by default, since every name is a new series, and bounded.

use crate::fleet::Fleet;
use crate::store::{nodes, policies};
use anyhow::Result;
use janitor_domain::record::usage::Key;
use janitor_domain::report::{Group, Node, Verdict};
use janitor_program::metrics::{Scrape, label};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Stands for all that are past the bound.
const OTHERS: &str = "(others)";

#[derive(Default)]
struct Held {
    gpus: BTreeSet<(String, u32)>,
    bytes: u64,
    orphaned_bytes: u64,
    idle_bytes: u64,
}

#[derive(Default)]
pub struct Holders(BTreeMap<Key, BTreeMap<String, Held>>);

impl Held {
    fn of(node: &Node, group: &Group) -> Self {
        let shares = || group.memory.iter().filter(|share| share.bytes != Some(0));
        let bytes = shares()
            .filter_map(|share| share.bytes)
            .fold(0, u64::saturating_add);
        Self {
            gpus: shares()
                .map(|share| (node.name.clone(), share.gpu))
                .collect(),
            bytes,
            orphaned_bytes: if group.verdict == Verdict::Orphan {
                bytes
            } else {
                0
            },
            idle_bytes: if group.verdict == Verdict::Idle {
                bytes
            } else {
                0
            },
        }
    }

    fn add(&mut self, other: Self) {
        self.gpus.extend(other.gpus);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.orphaned_bytes = self.orphaned_bytes.saturating_add(other.orphaned_bytes);
        self.idle_bytes = self.idle_bytes.saturating_add(other.idle_bytes);
    }
}

impl Holders {
    pub async fn read(fleet: &Fleet) -> Result<Self> {
        let (pool, keys) = (&fleet.reports, &fleet.config.metrics.by);
        let mut all = Self::default();
        if keys.is_empty() {
            return Ok(all);
        }
        let policy = policies::in_force(pool).await?;
        let names = |key, group: &Group| match key {
            Key::Team => Vec::from_iter(policy.teams.of(&group.owner, &group.unix_groups)),
            Key::Job => group.job_label().into_iter().collect(),
            _ => vec![group.owner.clone()],
        };
        let add = |node: Node| {
            let counts =
                |it: &&Group| node.online && it.verdict != Verdict::System && it.bytes() != Some(0);
            for group in node.report.groups.iter().filter(counts) {
                for key in keys.iter().collect::<BTreeSet<_>>() {
                    for name in names(*key, group) {
                        all.0
                            .entry(*key)
                            .or_default()
                            .entry(name)
                            .or_default()
                            .add(Held::of(&node, group));
                    }
                }
            }
        };
        nodes::visit(
            pool,
            &nodes::having(pool, Verdict::ALL).await?,
            Verdict::ALL,
            add,
        )
        .await?;
        Ok(all)
    }

    /// Those with the most memory get series of their own.
    pub fn add_to(self, scrape: &mut Scrape, most: usize) {
        for (key, by_name) in self.0 {
            let mut all = Vec::from_iter(by_name);
            all.sort_by_key(|(_, held)| Reverse(held.bytes));
            if all.len() > most {
                let mut others = Held::default();
                all.drain(most..).for_each(|(_, held)| others.add(held));
                all.push((OTHERS.to_owned(), others));
            }
            // Prometheus gives every series a `job` of its own.
            let label_name = if key == Key::Job {
                "gpu_job"
            } else {
                key.word()
            };
            let mut add = |name: &str, help: &str, figure: fn(&Held) -> u64| {
                let series = all
                    .iter()
                    .map(|(name, held)| (label(label_name, quotable(name)), figure(held)));
                scrape.gauges(
                    &format!("{key}_{name}"),
                    &format!("{help}, by {key}"),
                    series,
                );
            };
            add("gpus", "GPUs on which memory is held", |it| {
                it.gpus.len() as u64
            });
            add("held_bytes", "GPU memory that is held", |it| it.bytes);
            add("orphaned_bytes", "GPU memory that orphans hold", |it| {
                it.orphaned_bytes
            });
            add("idle_bytes", "GPU memory that idle jobs hold", |it| {
                it.idle_bytes
            });
        }
    }
}

/// A user can choose their owner's name, and it must not be able to end its label.
fn quotable(name: &str) -> String {
    name.replace(['"', '\\'], "_")
}
