//! The process table, kept from scan to scan so that little is read again. New and young processes are
//! watched closely, holders and their relatives have their counters read, and the rest are swept a slice
//! at a time. A process that has not run is not read at all.
//!
//! Safety rests on these invariants, each of which has a test in `table/tests.rs`:
//!
//! 1. **A wanted pid is accounted for.** It is in the scan's sightings or among its hidden pids, or it
//!    does not exist. The judge takes a pid that is in neither for dead.
//! 2. **A holder comes with its relatives**: all its ancestors and descendants. The judge takes a
//!    missing parent for a dead one.
//! 3. **Nothing passes to a newcomer with the same pid.** Facts are carried over only while the start
//!    time and the image are the same.
//! 4. **Nobody is accused on old facts.** From `Quick` on, nothing in the sightings is carried over. A
//!    `Recheck` carries over nothing of the doubted and their relatives, and no holder's descriptors.
//! 5. **A `Full` scan finds every holder.** A shallower one may miss an old process that has opened the
//!    device without making a context, or one that has only a private mapping of it, until the sweep
//!    reaches it.

use super::Depth;
use super::sweep::Sweep;
use super::tree::Tree;
use crate::host::census::{Census, Count};
use crate::host::folder::{Folder, cpu_time_ns};
use crate::host::process::{Extent, Reader, Sighting, outline};
use crate::host::survey::Surveyor;
use crate::host::{open_files, view};
use janitor_domain::observe::{Pid, Process};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Most programs that open the GPU do so soon after they start.
const YOUNG_MS: u64 = 20_000;

#[derive(Default)]
pub struct Table {
    known: BTreeMap<Pid, KnownProcess>,
    /// Those that the last scan had in its snapshot.
    relevant: BTreeSet<Pid>,
    census: Census,
    sweep: Sweep,
    surveyor: Surveyor,
}

struct KnownProcess {
    /// Of its `/proc` folder, or 0 until a listing has shown it.
    inode: u64,
    sighting: Box<Sighting>,
}

impl KnownProcess {
    /// False if its pid has passed to another.
    fn still_lives(&self) -> bool {
        Folder::of_process(self.sighting.process.id()).is_some()
    }
}

#[derive(Default)]
pub struct Found {
    pub sightings: BTreeMap<Pid, Sighting>,
    pub hidden: BTreeSet<Pid>,
    pub blocked: BTreeSet<Pid>,
}

/// What a scan must cover besides the holders.
pub struct Wanted<'a> {
    pub depth: Depth,
    pub pids: &'a BTreeSet<Pid>,
    /// Those that are to be read whole if they have run.
    pub doubted: &'a BTreeSet<Pid>,
    /// Our own NVML child.
    pub ignored: Option<Pid>,
}

impl Table {
    /// Reads every holder, every wanted pid, and their relatives.
    pub fn scan(&mut self, reader: &Arc<Reader>, wanted: &Wanted) -> std::io::Result<Found> {
        let mut found = Found::default();
        if wanted.depth > Depth::Glance || !self.known.is_empty() {
            found.blocked = self.list(reader, wanted, true)?.blocked;
        }
        let (mut tried, mut must_number) = (BTreeSet::from([0]), wanted.depth >= Depth::Recheck);
        tried.extend(wanted.ignored);
        let mut read_whole = tried.clone();
        loop {
            let tree = Tree::of(self.processes());
            let in_question = match wanted.depth {
                Depth::Recheck => tree.relatives(wanted.doubted.iter().copied()),
                _ => BTreeSet::new(),
            };
            let holders = self
                .processes()
                .filter(|it| it.is_holder())
                .map(|it| it.pid);
            let relatives =
                &tree.relatives(holders.chain(wanted.pids.iter().copied())) | &in_question;
            // What is read can show that a process that was only brought up to date is in question after all.
            let is_due = |pid: &Pid| {
                (in_question.contains(pid) && read_whole.insert(*pid)) | tried.insert(*pid)
            };
            let extent = |pid| match in_question.contains(&pid) {
                true => Extent::Whole,
                false => self.extent(pid, wanted),
            };
            let jobs: Vec<_> = relatives
                .into_iter()
                .filter(is_due)
                .map(|pid| (pid, extent(pid)))
                .collect();
            if jobs.is_empty() {
                break;
            }
            let pids: Vec<_> = jobs.iter().map(|(pid, _)| *pid).collect();
            pids.iter()
                .for_each(|pid| drop(found.sightings.remove(pid)));
            self.read(reader, jobs, &mut found);
            for pid in pids {
                match found.sightings.get_mut(&pid) {
                    Some(sighting) => must_number |= self.note_whole(sighting),
                    None => drop(self.known.remove(&pid)),
                }
            }
        }
        if must_number {
            open_files::number(found.sightings.values_mut());
            for (pid, sighting) in &found.sightings {
                self.known.entry(*pid).and_modify(|it| {
                    it.sighting
                        .process
                        .open_files
                        .clone_from(&sighting.process.open_files)
                });
            }
        }
        self.relevant = found.sightings.keys().copied().collect();
        self.add_unread_forks(&mut found);
        Ok(found)
    }

    /// Between scans: reads new and young processes. Returns whether one of them calls for a scan.
    pub fn has_news(&mut self, reader: &Arc<Reader>, ignored: Option<Pid>) -> bool {
        let young_from = young_from();
        let is_stirring = |it: &Sighting| {
            it.process.start_ticks >= young_from && has_run(it.process.pid, it.mappings_at_ns)
        };
        // A worker sets its title and session early, and must be seen with them while its launcher lives.
        if self
            .relevant
            .iter()
            .filter_map(|pid| self.known.get(pid))
            .any(|entry| is_stirring(&entry.sighting))
        {
            return true;
        }
        let wanted = Wanted {
            depth: Depth::Routine,
            pids: &BTreeSet::new(),
            doubted: &BTreeSet::new(),
            ignored,
        };
        let Ok(glanced) = self.list(reader, &wanted, false) else {
            return true;
        };
        // A holder's child must be seen while that holder lives.
        let is_in_job = |pid: Pid| {
            self.known
                .get(&pid)
                .is_some_and(|it| it.sighting.process.is_holder())
        };
        let matters =
            |Sighting { process, .. }: &Sighting| process.is_holder() || is_in_job(process.parent);
        glanced.sightings.values().any(matters)
    }

    /// Forgets the processes that have gone, and returns the new ones with their inodes.
    fn count(&mut self, in_full: bool) -> std::io::Result<BTreeMap<Pid, u64>> {
        let mut born = match self.census.count(in_full || self.known.is_empty())? {
            Count::Born { since, before } => {
                // Once pids have wrapped, the kernel passes over those that are taken.
                for pid in &since {
                    if self
                        .known
                        .get(pid)
                        .is_some_and(|entry| !entry.still_lives())
                    {
                        self.known.remove(pid);
                    }
                }
                since
                    .into_iter()
                    .chain(before)
                    .map(|pid| (pid, 0))
                    .collect()
            }
            Count::All(listed) => {
                // The inode also changes when the kernel drops the folder from its cache.
                self.known.retain(|pid, entry| {
                    listed.get(pid).is_some_and(|inode| {
                        std::mem::replace(&mut entry.inode, *inode) == *inode || entry.still_lives()
                    })
                });
                listed
            }
        };
        born.retain(|pid, _| !self.known.contains_key(pid));
        self.relevant.retain(|pid| self.known.contains_key(pid));
        Ok(born)
    }

    /// Reads what the processes hold that are due and not in every scan anyway.
    fn list(
        &mut self,
        reader: &Arc<Reader>,
        wanted: &Wanted,
        sweeps: bool,
    ) -> std::io::Result<Found> {
        let mut born = self.count(wanted.depth >= Depth::Quick)?;
        born.retain(|pid, _| Some(*pid) != wanted.ignored);
        let mut glanced = Found::default();
        if reader.devices.is_empty() {
            return Ok(glanced);
        }
        let swept = if sweeps {
            self.sweep.advance(view::uptime_ms(), &self.known)
        } else {
            BTreeMap::new()
        };
        let young_from = young_from();
        let due = |pid: &Pid, seen: &Sighting| {
            if wanted.depth == Depth::Full {
                return Some(Extent::Holdings);
            }
            let is_young = seen.process.start_ticks >= young_from && !self.relevant.contains(pid);
            let with_mappings = swept
                .get(pid)
                .copied()
                .or(is_young.then_some(wanted.depth >= Depth::Recheck))?;
            let (extent, read_at) = match with_mappings {
                true if self.relevant.contains(pid) => (Extent::Whole, seen.mappings_at_ns),
                true => (Extent::Holdings, seen.mappings_at_ns),
                false => (
                    Extent::Descriptors(Box::new(seen.clone())),
                    seen.descriptors_at_ns,
                ),
            };
            has_run(*pid, read_at).then_some(extent)
        };
        let new = born
            .keys()
            .filter(|pid| !wanted.pids.contains(pid))
            .map(|pid| match wanted.depth {
                Depth::Full => (*pid, Extent::Holdings),
                _ => (*pid, Extent::FirstLook),
            });
        let jobs: Vec<_> = self
            .known
            .iter()
            .filter_map(|(pid, it)| Some((*pid, due(pid, &it.sighting)?)))
            .chain(new)
            .collect();
        let pids: Vec<_> = jobs.iter().map(|(pid, _)| *pid).collect();
        self.read(reader, jobs, &mut glanced);
        pids.iter()
            .filter(|pid| !glanced.sightings.contains_key(pid))
            .for_each(|gone| drop(self.known.remove(gone)));
        for (pid, sighting) in &glanced.sightings {
            let mut sighting = Box::new(sighting.clone());
            if !sighting.is_whole {
                sighting.sockets.clear();
            }
            let same = self.known.get(pid).map(|old| &old.sighting).filter(|old| {
                old.is_whole
                    && old.process.image == sighting.process.image
                    && old.descriptors == sighting.descriptors
            });
            sighting.is_whole &= same.is_some();
            sighting.process.open_files = same.and_then(|old| old.process.open_files.clone());
            let inode = born
                .get(pid)
                .or(self.known.get(pid).map(|old| &old.inode))
                .copied()
                .unwrap_or(0);
            self.known.insert(*pid, KnownProcess { inode, sighting });
        }
        Ok(glanced)
    }

    fn extent(&self, pid: Pid, wanted: &Wanted) -> Extent {
        let seen = self.known.get(&pid).map(|entry| &entry.sighting);
        let Some(seen) = seen.filter(|seen| seen.is_whole && wanted.depth < Depth::Quick) else {
            return Extent::Whole;
        };
        let is_watched = wanted.doubted.contains(&pid) || seen.process.start_ticks >= young_from();
        if is_watched && has_run(pid, seen.mappings_at_ns) {
            Extent::Whole
        } else if wanted.depth == Depth::Recheck && has_run(pid, seen.descriptors_at_ns) {
            Extent::Descriptors(seen.clone())
        } else {
            Extent::Counters(seen.clone())
        }
    }

    /// Returns whether its open files must be numbered anew.
    fn note_whole(&mut self, sighting: &mut Sighting) -> bool {
        let old = self.known.remove(&sighting.process.pid);
        let is_same = |old: &&KnownProcess| {
            old.sighting.is_whole
                && old.sighting.process.id() == sighting.process.id()
                && old.sighting.process.image == sighting.process.image
                && old.sighting.descriptors == sighting.descriptors
        };
        let same = old
            .as_ref()
            .filter(is_same)
            .filter(|_| self.relevant.contains(&sighting.process.pid));
        sighting.process.open_files = same.and_then(|old| old.sighting.process.open_files.clone());
        let entry = KnownProcess {
            inode: old.as_ref().map_or(0, |old| old.inode),
            sighting: Box::new(sighting.clone()),
        };
        self.known.insert(sighting.process.pid, entry);
        same.is_none() && !sighting.descriptors.is_empty()
    }

    pub fn read(&self, reader: &Arc<Reader>, jobs: Vec<(Pid, Extent)>, found: &mut Found) {
        let (reader, pids): (_, Vec<_>) =
            (reader.clone(), jobs.iter().map(|(pid, _)| *pid).collect());
        let mut results = self.surveyor.read(jobs, move |pid, extent| {
            reader.read(pid, extent).map(Box::new)
        });
        for pid in pids {
            let sighting = results.remove(&pid).unwrap_or_else(|| {
                found.blocked.insert(pid);
                let process = Process {
                    unread: Some("reading it blocks".to_owned()),
                    ..outline(&Folder::of(pid)?.stat()?)
                };
                Ok(Box::new(Sighting {
                    process,
                    task: pid,
                    ..Sighting::default()
                }))
            });
            match sighting {
                Ok(sighting) => drop(found.sightings.insert(pid, *sighting)),
                Err(_) if exists(pid) => drop(found.hidden.insert(pid)),
                Err(_) => {}
            }
        }
    }

    fn processes(&self) -> impl Iterator<Item = &Process> {
        self.known.values().map(|entry| &entry.sighting.process)
    }

    /// The processes whose holdings are not known, up to a hundred.
    pub fn unread(&self) -> Vec<Pid> {
        self.processes()
            .filter(|process| process.unread.is_some())
            .map(|process| process.pid)
            .take(100)
            .collect()
    }

    /// A fork that we may not read could be a dead allocator's real heir.
    fn add_unread_forks(&self, found: &mut Found) {
        for fork in self
            .processes()
            .filter(|process| process.unread.is_some() && process.forked)
        {
            for process in [fork].into_iter().chain(
                self.known
                    .get(&fork.parent)
                    .map(|entry| &entry.sighting.process),
            ) {
                let bare = || Process {
                    descriptors: BTreeSet::new(),
                    mappings: BTreeSet::new(),
                    ..process.clone()
                };
                found
                    .sightings
                    .entry(process.pid)
                    .or_insert_with(|| Sighting {
                        process: bare(),
                        ..Sighting::default()
                    });
            }
        }
    }
}

fn young_from() -> u64 {
    view::uptime_ms().saturating_sub(YOUNG_MS) * procfs::ticks_per_second() / 1000
}

fn has_run(pid: Pid, since_ns: Option<u64>) -> bool {
    since_ns.is_none() || cpu_time_ns(pid) != since_ns
}

/// `hidepid` hides a process from `/proc`, but not from `getpgid`.
fn exists(pid: Pid) -> bool {
    nix::unistd::getpgid(Some(nix::unistd::Pid::from_raw(pid as i32)))
        != Err(nix::errno::Errno::ESRCH)
}

#[cfg(test)]
mod tests;
