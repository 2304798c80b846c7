//! Replays stored history through [`decide`], as if every rule had been enforced.
//!
//! History has no keeps, pauses or MPS clients, and nodes have the labels that they have now. A
//! tripped breaker is counted, and re-armed at once. Nor does history say which suspects were surely heirs,
//! so an unpin rule takes all whose reason is `dead-allocator`, and that pin memory. A group counts as idle
//! only while it is quiet, and as parked until it is next busy. Nothing is known of its libraries.

use super::decide::{Past, Situation, Step, decide};
use super::{Mode, Policy};
use crate::act::outcome::Status;
use crate::observe::Pid;
use crate::report::capability::Capabilities;
use crate::report::holding::{Gap, Holding, Segment};
use crate::report::{Allocation, Gpu, Group, Node, Reason, Report, Share, Verdict};
use jiff::Timestamp;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

pub struct Record {
    pub since: Timestamp,
    pub until: Timestamp,
    pub nodes: Vec<Node>,
    pub holdings: Vec<Holding>,
    /// By node. They include the present silence of a node that is offline.
    pub gaps: BTreeMap<String, Vec<Gap>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Backtest {
    pub kills: Vec<Kill>,
    /// These would have run on.
    pub unpins: Vec<Kill>,
    /// Each until it next went to work.
    pub parks: Vec<Kill>,
    pub breaker_trips: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Kill {
    pub at: Timestamp,
    pub node: String,
    pub rule: String,
    pub verdict: Verdict,
    pub owner: String,
    pub command: String,
    pub pids: Vec<Pid>,
    pub bytes: Option<u64>,
    /// The memory that it went on holding, times how long it was seen to.
    pub saved_gib_hours: f64,
    /// It was later busy or active: killing it would have cost somebody work.
    pub went_back_to_work: bool,
}

/// One group's holdings, and its node's gaps. Times are in milliseconds.
struct Life<'a> {
    holdings: Vec<&'a Holding>,
    gaps: &'a [Gap],
    start: i64,
    end: i64,
    /// The replay has it parked until then.
    parked_until: i64,
}

pub fn backtest(policy: &Policy, record: &Record) -> Backtest {
    let mut policy = Policy {
        mode: Mode::Enforce,
        ..policy.clone()
    };
    policy
        .rule
        .iter_mut()
        .for_each(|rule| rule.get_mut().mode = None);
    let (mut unborn, mut alive) = (lives(record), Vec::new());
    let mut moments = moments(&policy, record);
    let (mut result, mut past, mut armed_at) =
        (Backtest::default(), Vec::<Past>::new(), Timestamp::MIN);
    while let Some(ms) = moments
        .pop_first()
        .filter(|ms| *ms <= record.until.as_millisecond())
    {
        let now = Timestamp::from_millisecond(ms).unwrap_or(record.until);
        alive.extend(std::iter::from_fn(|| {
            unborn.pop_if(|life| life.start <= ms)
        }));
        alive.retain(|life| life.end > ms);
        let nodes = nodes_at(record, &alive, ms);
        let decisions = decide(
            &policy,
            &Situation {
                now,
                nodes: &nodes,
                past: &past,
                paused: false,
                tripped: false,
                armed_at,
            },
        );
        if decisions.trips {
            (result.breaker_trips, armed_at) = (result.breaker_trips + 1, now);
            moments.insert(ms + 1);
        }
        let mut taken = Vec::new();
        for decision in decisions.all {
            let again = if decision.step == Step::Warn {
                decision.rule.warn.map(|warn| warn.0)
            } else {
                decision.again_in_ms
            };
            moments.extend(again.map(|wait| ms + wait.max(1) as i64));
            taken.extend((decision.step != Step::Wait).then(|| Past {
                status: Some(Status::Freed),
                ..decision.record(now)
            }));
            let is_it = |life: &mut Life| {
                decision.step.makes_order()
                    && life.holdings[0].node == decision.node.name
                    && life.id() == decision.group.id
            };
            if decision.step == Step::Park {
                for life in alive
                    .iter_mut()
                    .filter_map(|life| is_it(life).then_some(life))
                {
                    life.parked_until = life.next_work(now).unwrap_or(life.end);
                    result.parks.push(life.kill(
                        now,
                        life.parked_until,
                        &decision.rule.name,
                        decision.group,
                    ));
                }
                continue;
            }
            let list = match decision.step {
                Step::Unpin => &mut result.unpins,
                _ => &mut result.kills,
            };
            list.extend(
                alive
                    .extract_if(.., is_it)
                    .map(|life| life.kill(now, life.end, &decision.rule.name, decision.group)),
            );
        }
        past.extend(taken);
    }
    result
}

/// The latest to start come first.
fn lives(record: &Record) -> Vec<Life<'_>> {
    let mut groups = BTreeMap::<_, Vec<&Holding>>::new();
    for holding in &record.holdings {
        groups
            .entry((&holding.node, &holding.boot_id, &holding.group))
            .or_default()
            .push(holding);
    }
    let life = |((node, _, _), holdings): ((&String, _, _), Vec<_>)| {
        let start = holdings
            .iter()
            .map(|holding: &&Holding| holding.started_at)
            .min()
            .unwrap_or(record.until);
        let end = holdings
            .iter()
            .map(|holding| holding.ended_at.unwrap_or(record.until))
            .max()
            .unwrap_or(start);
        Life {
            holdings,
            gaps: record.gaps.get(node).map_or(&[][..], Vec::as_slice),
            start: start.as_millisecond(),
            end: end.as_millisecond(),
            parked_until: i64::MIN,
        }
    };
    let mut lives: Vec<_> = groups.into_iter().map(life).collect();
    lives.sort_by_key(|life| std::cmp::Reverse(life.start));
    lives
}

/// When anything changed, or a quiet spell grew long enough for a rule.
fn moments(policy: &Policy, record: &Record) -> BTreeSet<i64> {
    let segments = record
        .holdings
        .iter()
        .flat_map(|holding| &holding.segments)
        .flat_map(|segment| {
            let spells = policy
                .rules()
                .filter_map(|rule| rule.idle_for)
                .filter(|_| segment.busy == Some(false));
            let ends =
                spells.filter_map(|spell| segment.started_at.checked_add(spell.duration()).ok());
            ends.chain([segment.started_at])
        });
    let gap_ends = record.gaps.values().flatten().map(|gap| gap.to);
    segments
        .chain(gap_ends)
        .map(|at| at.max(record.since).as_millisecond())
        .collect()
}

fn nodes_at(record: &Record, alive: &[Life], ms: i64) -> Vec<Node> {
    let mut nodes = BTreeMap::new();
    for life in alive {
        let name = &life.holdings[0].node;
        let node = nodes
            .entry(name)
            .or_insert_with(|| empty_node_at(record, life, ms));
        let Some(group) = life.group_at(ms).filter(|_| life.parked_until <= ms) else {
            continue;
        };
        for gpu in &mut node.report.gpus {
            let held = group.share(&gpu.uuid).and_then(|share| share.bytes);
            gpu.free_bytes = gpu
                .free_bytes
                .map(|free| free.saturating_sub(held.unwrap_or(0)));
        }
        node.report.groups.push(group);
    }
    nodes.into_values().collect()
}

/// The life's node, with today's labels, driver and GPUs, and nothing on them.
fn empty_node_at(record: &Record, life: &Life, ms: i64) -> Node {
    let name = &life.holdings[0].node;
    let today = record.nodes.iter().find(|node| node.name == *name);
    Node {
        name: name.clone(),
        online: !life
            .gaps
            .iter()
            .any(|gap| (gap.from.as_millisecond()..gap.to.as_millisecond()).contains(&ms)),
        labels: today.map(|node| node.labels.clone()).unwrap_or_default(),
        report: Report {
            observed_ms: life.observed(0, ms),
            driver: today.and_then(|node| node.report.driver.clone()),
            gpus: today
                .iter()
                .flat_map(|node| &node.report.gpus)
                .map(emptied)
                .collect(),
            ..Report::default()
        },
        capabilities: Capabilities::ours(),
        ..Node::default()
    }
}

fn emptied(gpu: &Gpu) -> Gpu {
    Gpu {
        free_bytes: gpu
            .free_bytes
            .zip(gpu.used_bytes)
            .map(|(free, used)| free + used),
        ..gpu.clone()
    }
}

impl Life<'_> {
    fn id(&self) -> String {
        format!("{}/{}", self.holdings[0].boot_id, self.holdings[0].group)
    }

    /// The time between two moments, without the gaps.
    fn observed(&self, from: i64, to: i64) -> u64 {
        let unseen = self.gaps.iter().map(|gap| {
            (gap.to.as_millisecond().min(to) - gap.from.as_millisecond().max(from)).max(0)
        });
        (to - from - unseen.sum::<i64>()).max(0) as u64
    }

    fn group_at(&self, ms: i64) -> Option<Group> {
        let so_far = |holding: &Holding| {
            holding
                .segments
                .partition_point(|segment| segment.started_at.as_millisecond() <= ms)
        };
        let open = || {
            self.holdings.iter().filter(|it| {
                it.ended_at.is_none_or(|end| end.as_millisecond() > ms) && so_far(it) > 0
            })
        };
        let holding = open().next()?;
        let (segments, last) = (
            &holding.segments[..so_far(holding)],
            &holding.segments[so_far(holding) - 1],
        );
        let unbroken = |same: &dyn Fn(&Segment) -> bool| {
            segments
                .iter()
                .rev()
                .take_while(|it| same(it))
                .last()
                .map_or(0, |first| {
                    self.observed(first.started_at.as_millisecond(), ms)
                })
        };
        let quiet_ms = unbroken(&|it| it.busy == Some(false));
        Some(Group {
            id: self.id(),
            verdict: last.verdict,
            reason: last.reason,
            surely_heirs: last.reason == Some(Reason::DeadAllocator) && last.bytes != Some(0),
            busy: last.busy,
            quiet_ms,
            idle_ms: quiet_ms,
            allocations: Vec::from_iter((last.reason != Some(Reason::DeadAllocator)).then(|| {
                Allocation {
                    pid: 0,
                    alive: true,
                    uuid: holding.uuid.clone(),
                    bytes: last.bytes,
                    mig_instance: None,
                }
            })),
            verdict_ms: unbroken(&|it| (it.verdict, it.reason) == (last.verdict, last.reason)),
            started_at: holding.started_at,
            owner: holding.owner.clone(),
            job: holding.job.clone(),
            job_names: holding.job_names.clone(),
            command: holding.command.clone(),
            memory: open()
                .map(|it| Share {
                    gpu: it.gpu,
                    uuid: it.uuid.clone(),
                    bytes: it.segments[so_far(it) - 1].bytes,
                })
                .collect(),
            ..Group::default()
        })
    }

    fn next_work(&self, after: Timestamp) -> Option<i64> {
        let segments = self.holdings.iter().flat_map(|holding| &holding.segments);
        let busy = segments.filter(|it| it.started_at > after && it.busy == Some(true));
        busy.map(|it| it.started_at.as_millisecond()).min()
    }

    /// What its memory is saved for counts up to `until`.
    fn kill(&self, at: Timestamp, until: i64, rule: &str, group: &Group) -> Kill {
        let (mut byte_ms, mut went_back_to_work) = (0.0, false);
        for holding in &self.holdings {
            let last_end = holding
                .ended_at
                .map_or(self.end, |end| end.as_millisecond());
            let ends = holding
                .segments
                .iter()
                .skip(1)
                .map(|next| next.started_at.as_millisecond())
                .chain([last_end]);
            for (segment, end) in holding.segments.iter().zip(ends) {
                byte_ms += segment.bytes.unwrap_or(0) as f64
                    * self.observed(segment.started_at.max(at).as_millisecond(), end.min(until))
                        as f64;
                went_back_to_work |= segment.started_at > at
                    && (segment.busy == Some(true) || segment.verdict == Verdict::Active);
            }
        }
        Kill {
            at,
            node: self.holdings[0].node.clone(),
            rule: rule.to_owned(),
            verdict: group.verdict,
            owner: group.owner.clone(),
            command: group.command.clone(),
            pids: self.holdings[0].pids.clone(),
            bytes: group.bytes(),
            saved_gib_hours: byte_ms / crate::text::units::GIB as f64 / 3_600_000.0,
            went_back_to_work,
        }
    }
}
