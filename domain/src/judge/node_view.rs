//! The facts about single processes that every rule starts from.

use super::allocators::Ledger;
use super::inheritance;
use super::lineage::{LONGEST_STEP_MS, Lineage, Parentage};
use super::marks::Mark;
use super::site::Site;
use super::tree::{Tree, is_shell};
use super::{containers, parentage, system};
use crate::observe::program::JOB_KEEPER;
use crate::observe::{Pid, Process, ProcessId, Snapshot};
use std::collections::BTreeMap;

const MOST_WRAPPERS: usize = 32;

pub struct NodeView<'a> {
    pub site: &'a Site,
    pub earlier: &'a Lineage,
    pub snapshot: &'a Snapshot,
    /// The time since the last snapshot, or 0 across a gap.
    pub step_ms: u64,
    pub after_gap: bool,
    pub tree: Tree<'a>,
    pub ledger: Ledger,
    /// The allocator, living or dead, whose descriptors each forked holder is known to have inherited.
    pub heirs: BTreeMap<Pid, ProcessId>,
    marks: BTreeMap<Pid, &'a Mark>,
    parentage: BTreeMap<Pid, Parentage>,
}

impl<'a> NodeView<'a> {
    pub fn new(site: &'a Site, earlier: &'a Lineage, snapshot: &'a Snapshot) -> Self {
        let step = snapshot
            .uptime_ms
            .checked_sub(earlier.uptime_ms)
            .filter(|step| *step <= LONGEST_STEP_MS && !earlier.boot_id.is_empty());
        let tree = Tree::new(snapshot);
        let marks: BTreeMap<_, _> = tree
            .all()
            .filter_map(|process| Some((process.pid, find_mark(site, earlier, process)?)))
            .collect();
        let parentage = tree
            .all()
            .map(|process| {
                (
                    process.pid,
                    parentage::update(
                        &tree,
                        snapshot,
                        earlier,
                        process,
                        marks.get(&process.pid).copied(),
                    ),
                )
            })
            .collect();
        let ledger = Ledger::new(&tree, earlier, snapshot);
        let heirs = inheritance::trace(&tree, earlier, &ledger);
        Self {
            site,
            earlier,
            snapshot,
            step_ms: step.unwrap_or(0),
            after_gap: step.is_none(),
            tree,
            ledger,
            heirs,
            marks,
            parentage,
        }
    }

    pub fn mark(&self, process: &Process) -> Option<&'a Mark> {
        self.marks.get(&process.pid).copied()
    }

    pub fn is_system(&self, process: &Process) -> bool {
        system::is_system(self.site, &self.ledger, process)
    }

    pub fn parentage(&self, process: &Process) -> &Parentage {
        &self.parentage[&process.pid]
    }

    pub fn is_started_by_runtime(&self, process: &Process) -> bool {
        let has_mark = self.mark(process).is_some();
        containers::is_started_by_runtime(&self.tree, process, self.parentage(process), has_mark)
    }

    /// Whether its parent is known to have died, or is a program that only ever adopts or supervises.
    pub fn is_parentless(&self, process: &Process) -> bool {
        let adopter = |parent| self.tree.adopts(parent, process, self.mark(process));
        !process.namespace_init
            && (self.parentage(process).adopted || self.tree.parent(process).is_some_and(adopter))
            && !self.is_started_by_runtime(process)
    }

    /// Whether a living process has started it, or the script that it runs in.
    pub fn has_parent(&self, process: &'a Process) -> bool {
        !self.is_parentless(self.wrappers(process).last().unwrap_or(process))
    }

    /// The scripts that a process runs in, innermost first. A script shares its process group with what it
    /// starts, and an interactive shell does not. `janitorctl run` and its keeper count as scripts.
    pub fn wrappers(&self, process: &'a Process) -> impl Iterator<Item = &'a Process> {
        let wrapper = move |inner: &&'a Process| {
            let parent = self
                .tree
                .parent(inner)
                .filter(|_| !self.parentage(inner).adopted)?;
            (is_shell(parent, inner) && parent.process_group == inner.process_group
                || [parent, inner].iter().any(|it| it.name == JOB_KEEPER))
            .then_some(parent)
        };
        std::iter::successors(wrapper(&process), wrapper).take(MOST_WRAPPERS)
    }

    /// A process and the ancestors that it works for, nearest first. The line ends with one that has lost
    /// its parent, or that a person or a service manager started as a job of its own.
    pub fn line(&self, process: &'a Process) -> impl Iterator<Item = &'a Process> {
        let above = move |inner: &&'a Process| {
            let parentage = self.parentage(inner);
            let is_own_job = parentage.by_hand
                || inner.namespace_init
                || self.is_started_by_runtime(inner)
                || self.mark(inner).is_some_and(|mark| mark.separate_jobs);
            let is_last = is_own_job || parentage.replaced || self.is_parentless(inner);
            self.tree
                .parent(inner)
                .filter(|parent| !is_last && parent.cgroup == inner.cgroup)
        };
        std::iter::successors(Some(process), above).take(MOST_WRAPPERS)
    }

    /// When a process started, on the boot clock.
    pub fn start_ms(&self, process: &Process) -> u64 {
        process.start_ticks.saturating_mul(1000) / self.snapshot.ticks_per_second.max(1)
    }

    pub fn started_at(&self, process: &Process) -> jiff::Timestamp {
        let age = self
            .snapshot
            .uptime_ms
            .saturating_sub(self.start_ms(process));
        self.snapshot
            .at
            .checked_sub(std::time::Duration::from_millis(age))
            .unwrap_or(self.snapshot.at)
    }
}

/// Setting a title overwrites the arguments and the environment, so a mark is remembered until exec.
fn find_mark<'a>(site: &'a Site, earlier: &Lineage, process: &Process) -> Option<&'a Mark> {
    site.marks
        .iter()
        .find(|mark| mark.fits(process))
        .or_else(|| {
            let name = earlier
                .seen(process)
                .filter(|seen| seen.image == process.image)?
                .mark
                .as_ref()?;
            site.marks.iter().find(|mark| mark.name == *name)
        })
}
