//! Who is related to whom, among all the known processes.

use janitor_domain::observe::{Pid, Process};
use std::collections::BTreeSet;

pub struct Tree {
    /// Each pid with its parent, and the leaders of its process group and session.
    above: Vec<(Pid, [Pid; 3])>,
    /// Pairs of a parent and a child, sorted.
    children: Vec<(Pid, Pid)>,
}

impl Tree {
    /// The processes must come in the order of their pids.
    pub fn of<'a>(processes: impl Iterator<Item = &'a Process>) -> Self {
        let above =
            Vec::from_iter(processes.map(|it| (it.pid, [it.parent, it.process_group, it.session])));
        let mut children = Vec::from_iter(above.iter().map(|(pid, [parent, ..])| (*parent, *pid)));
        children.sort_unstable();
        Self { above, children }
    }

    /// These pids, with all that are below and above them.
    pub fn relatives(&self, pids: impl Iterator<Item = Pid>) -> BTreeSet<Pid> {
        let below = |pid| {
            let first = self.children.partition_point(|(parent, _)| *parent < pid);
            let pairs = self.children[first..]
                .iter()
                .take_while(|(parent, _)| *parent == pid);
            pairs.map(|(_, child)| *child).collect()
        };
        let above = |pid| {
            let place = self.above.binary_search_by_key(&pid, |(pid, _)| *pid);
            place.map_or(Vec::new(), |place| self.above[place].1.to_vec())
        };
        let seeds: Vec<_> = pids.filter(|pid| *pid != 0).collect();
        &closure(seeds.clone(), below) | &closure(seeds, above)
    }
}

/// These pids, and all that `next` leads to from them.
fn closure(mut pending: Vec<Pid>, next: impl Fn(Pid) -> Vec<Pid>) -> BTreeSet<Pid> {
    let mut all = BTreeSet::new();
    while let Some(pid) = pending.pop() {
        if all.insert(pid) {
            pending.extend(next(pid));
        }
    }
    all
}
