//! Reads one process.

use super::devices::Devices;
use super::folder::{Folder, cpu_time_ns, inode};
use super::mappings;
use super::mappings::{OtherFiles, Scope};
use janitor_domain::observe::witness::Ending;
use janitor_domain::observe::{Device, Executable, Pid, Process, State, job};
use janitor_domain::text;
use janitor_domain::text::command;
use procfs::process::Stat;
use rustix::fs::AtFlags;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

const PF_EXITING: u32 = 0x4;
const PF_FORKNOEXEC: u32 = 0x40;
const PF_KTHREAD: u32 = 0x20_0000;
const MOST_ENVIRONMENT_BYTES: u64 = 1 << 20;

/// What every read needs to know.
pub struct Reader {
    pub devices: Devices,
    pub other_files: OtherFiles,
    pub environment_keys: BTreeSet<String>,
    pub system_names: BTreeSet<String>,
    /// The device and inode of our own executable.
    pub janitor: Option<(u64, u64)>,
}

#[derive(Clone, Default)]
pub struct Sighting {
    pub process: Process,
    /// A living thread: the leader, unless that has exited.
    pub task: Pid,
    pub descriptors: Vec<(i32, Device)>,
    pub sockets: BTreeSet<u64>,
    /// Its CPU time just before its descriptors were read, and before its mappings were.
    pub descriptors_at_ns: Option<u64>,
    pub mappings_at_ns: Option<u64>,
    /// Who it is has been read too, and not only what it holds.
    pub is_whole: bool,
}

/// How much of a process to read. What is left out is taken from the earlier sighting.
pub enum Extent {
    /// Its parent, state and counters.
    Counters(Box<Sighting>),
    Descriptors(Box<Sighting>),
    /// Its descriptors and its shared mappings.
    FirstLook,
    /// Its descriptors and all its mappings.
    Holdings,
    Whole,
}

pub fn is_exiting(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') || stat.flags & PF_EXITING != 0
}

/// For a process that is exiting. The status is set as that begins, and is 0 to those who may not trace it.
pub fn ending(stat: &Stat) -> Option<Ending> {
    stat.exit_code
        .filter(|status| *status != 0 || super::view::view().privileged)
        .map(|status| Ending::of_status(status as u32))
}

/// What `stat` alone tells. Reading it takes none of the process's locks.
pub fn outline(stat: &Stat) -> Process {
    Process {
        pid: stat.pid as Pid,
        start_ticks: stat.starttime,
        parent: stat.ppid as Pid,
        process_group: stat.pgrp as Pid,
        session: stat.session as Pid,
        name: text::line(&stat.comm, 64),
        forked: stat.flags & PF_FORKNOEXEC != 0 && stat.flags & PF_KTHREAD == 0,
        ignores_hangup: stat.sigignore & 1 << (libc::SIGHUP - 1) != 0,
        page_faults: stat.minflt + stat.majflt,
        cpu_ticks: stat.utime
            + stat.stime
            + stat.cutime.unsigned_abs()
            + stat.cstime.unsigned_abs(),
        ..Process::default()
    }
}

impl Reader {
    pub fn read(&self, pid: Pid, extent: Extent) -> io::Result<Sighting> {
        let (leader, at_ns) = (Folder::of(pid)?, cpu_time_ns(pid));
        let in_detail = matches!(extent, Extent::Counters(_) | Extent::Whole);
        let scope = match extent {
            Extent::FirstLook => Scope::Shared,
            _ => Scope::All,
        };
        let updated = match extent {
            Extent::Counters(earlier) => update(&leader, *earlier, |sighting| {
                if at_ns.is_none() || at_ns != sighting.descriptors_at_ns {
                    sighting.process.io_bytes = io_bytes(&leader);
                }
                Ok(())
            }),
            Extent::Descriptors(earlier) => update(&leader, *earlier, |sighting| {
                (
                    sighting.descriptors,
                    sighting.sockets,
                    sighting.process.descriptors,
                ) = Default::default();
                sighting.descriptors_at_ns = at_ns;
                self.descriptors(&leader, sighting)
            }),
            Extent::FirstLook | Extent::Holdings | Extent::Whole => None,
        };
        if let Some(updated) = updated {
            return Ok(updated);
        }
        let sighting = self.read_steadily(&leader, pid, in_detail, scope)?;
        Ok(Sighting {
            descriptors_at_ns: at_ns,
            mappings_at_ns: at_ns.filter(|_| scope == Scope::All),
            is_whole: in_detail,
            ..sighting
        })
    }

    fn read_steadily(
        &self,
        leader: &Folder,
        pid: Pid,
        in_detail: bool,
        scope: Scope,
    ) -> io::Result<Sighting> {
        let first = self.read_from(leader, pid, in_detail, scope)?;
        // A process that exits or calls exec meanwhile leaves a mixture of before and after.
        let now = leader.stat()?;
        let changed = first.task == pid
            && first.process.state != State::Dead
            && (is_exiting(&now) || image(&now) != first.process.image);
        if changed {
            self.read_from(leader, pid, in_detail, scope)
        } else {
            Ok(first)
        }
    }

    fn read_from(
        &self,
        leader: &Folder,
        pid: Pid,
        in_detail: bool,
        scope: Scope,
    ) -> io::Result<Sighting> {
        let stat = leader.stat()?;
        let mut sighting = Sighting {
            process: outline(&stat),
            task: pid,
            ..Sighting::default()
        };
        if stat.flags & PF_KTHREAD != 0 {
            return Ok(sighting);
        }
        // A leader that has exited shows no descriptors, though its threads may hold the GPU for days.
        let survivor = is_exiting(&stat)
            .then(|| {
                leader
                    .other_threads(pid)
                    .find(|(_, stat)| !is_exiting(stat))
            })
            .flatten();
        let (folder, stat) = survivor
            .as_ref()
            .map_or((leader, &stat), |(folder, stat)| (folder, stat));
        sighting.task = stat.pid as Pid;
        sighting.process.image = image(stat);
        sighting.process.state = state(stat);
        if sighting.process.state == State::Dead {
            sighting.process.ending = ending(stat);
            return Ok(sighting);
        }
        let holdings = self
            .descriptors(folder, &mut sighting)
            .and_then(|()| mappings::find(folder, &self.devices, &self.other_files, scope))
            .map(|found| sighting.process.mappings = found);
        let detail = if in_detail {
            self.detail(leader, folder, &mut sighting.process)
        } else {
            Ok(())
        };
        sighting.process.unread = holdings
            .and(detail)
            .err()
            .map(|error| error.kind().to_string());
        Ok(sighting)
    }

    fn descriptors(&self, folder: &Folder, sighting: &mut Sighting) -> io::Result<()> {
        folder.for_each_descriptor(|table, name, link| {
            if let Some(inode) = inode(link, "socket:[") {
                sighting.sockets.insert(inode);
            } else if self.devices.is_candidate(link)
                && let Ok(Some(device)) = self.devices.behind(table, name)
                && let Ok(number) = name.parse()
            {
                sighting.descriptors.push((number, device));
                sighting.process.descriptors.insert(device);
            }
        })
    }

    fn detail(&self, leader: &Folder, folder: &Folder, process: &mut Process) -> io::Result<()> {
        let status = leader.text("status")?;
        process.uid = field(&status, "Uid:")
            .next()
            .and_then(|uid| uid.try_into().ok());
        process.namespace_init = field(&status, "NSpid:").skip(1).last() == Some(1);
        process.pid_depth = field(&status, "NSpid:").skip(1).count() as u32;
        process.login_uid = folder
            .text("loginuid")
            .ok()
            .and_then(|uid| uid.trim().parse().ok())
            .filter(|uid| *uid != u32::MAX);
        process.cgroup = text::line(
            job::telling_cgroup(&folder.text("cgroup").unwrap_or_default()),
            1024,
        );
        process.io_bytes = io_bytes(folder);
        process.executable = self.executable(folder);
        process.container_executable = process
            .executable
            .as_ref()
            .is_some_and(|it| it.root_owned && is_containers_own(folder, &it.path));
        process.arguments =
            command::arguments(&folder.read("cmdline", command::MOST_BYTES as u64)?);
        process.environment = self.environment(&folder.read("environ", MOST_ENVIRONMENT_BYTES)?);
        Ok(())
    }

    fn executable(&self, folder: &Folder) -> Option<Executable> {
        let link = rustix::fs::readlinkat(&folder.0, "exe", Vec::new()).ok()?;
        let path = text::line(link.to_string_lossy().trim_end_matches(" (deleted)"), 512);
        // Any other program may be in a home folder on a dead file server, where `stat` hangs.
        let may_be_system = path
            .rsplit('/')
            .next()
            .is_some_and(|name| self.system_names.contains(name));
        let stat = may_be_system
            .then(|| rustix::fs::statat(&folder.0, "exe", AtFlags::empty()).ok())
            .flatten();
        Some(Executable {
            path,
            root_owned: stat.is_some_and(|stat| stat.st_uid == 0 && stat.st_mode & 0o022 == 0),
            janitor: stat.is_some_and(|stat| self.janitor == Some((stat.st_dev, stat.st_ino))),
        })
    }

    fn environment(&self, environ: &[u8]) -> Option<BTreeMap<String, String>> {
        let environ = String::from_utf8_lossy(environ);
        let mut variables = environ
            .split('\0')
            .filter_map(|entry| entry.split_once('='))
            .peekable();
        let overwritten = !environ.is_empty() && variables.peek().is_none();
        let listed = variables.filter(|(key, _)| self.environment_keys.contains(*key));
        (!overwritten).then(|| {
            listed
                .map(|(key, value)| (key.to_owned(), text::line(value, 128)))
                .collect()
        })
    }
}

/// Whether the process has a root folder of its own, and runs a file that the host has not lent it.
fn is_containers_own(folder: &Folder, path: &str) -> bool {
    let identity = |stat: rustix::fs::Stat| (stat.st_dev, stat.st_ino);
    let own = |link| rustix::fs::statat(&folder.0, link, AtFlags::empty()).map(identity);
    let hosts = |path: &str| rustix::fs::stat(format!("/proc/1/root{path}")).map(identity);
    matches!((own("root"), hosts("/")), (Ok(own), Ok(hosts)) if own != hosts)
        && own("exe") != hosts(path)
}

/// Brings a sighting up to date. `None` if the process has changed too much for that.
fn update(
    folder: &Folder,
    mut sighting: Sighting,
    more: impl FnOnce(&mut Sighting) -> io::Result<()>,
) -> Option<Sighting> {
    let stat = folder.stat().ok()?;
    let (now, was) = (outline(&stat), &mut sighting.process);
    let is_same = (now.start_ticks, &now.name, now.forked, image(&stat))
        == (was.start_ticks, &was.name, was.forked, was.image);
    if !is_same || is_exiting(&stat) || was.unread.is_some() || stat.flags & PF_KTHREAD != 0 {
        return None;
    }
    (was.parent, was.process_group, was.session) = (now.parent, now.process_group, now.session);
    (was.cpu_ticks, was.state) = (now.cpu_ticks, state(&stat));
    (was.page_faults, was.ignores_hangup) = (now.page_faults, now.ignores_hangup);
    more(&mut sighting).ok().map(|()| sighting)
}

fn state(stat: &Stat) -> State {
    match stat.state {
        'D' => State::Blocked,
        _ if is_exiting(stat) => State::Dead,
        'T' => State::Stopped,
        _ => State::Alive,
    }
}

fn io_bytes(folder: &Folder) -> Option<u64> {
    folder
        .line("io")
        .ok()
        .map(|io| field(&io, "rchar:").chain(field(&io, "wchar:")).sum())
}

/// Short, so that a recording does not give the address away.
pub fn image(stat: &Stat) -> Option<u32> {
    (stat.startstack != 0).then_some(((stat.startstack >> 4) % 1_048_573) as u32)
}

fn field<'a>(file: &'a str, name: &str) -> impl Iterator<Item = u64> + use<'a> {
    let rest = file
        .lines()
        .find_map(|line| line.strip_prefix(name))
        .unwrap_or_default();
    rest.split_whitespace()
        .filter_map(|number| number.parse().ok())
}
