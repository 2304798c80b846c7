//! A process's `/proc` folder, opened once, so that reads cannot slip over to a newcomer with its pid.

use janitor_domain::observe::{Pid, ProcessId};
use procfs::{FromRead, process::Stat};
use rustix::fs::{Dir, Mode, OFlags, RawDir, SeekFrom};
use rustix::io::Errno;
use std::fmt::Write;
use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

pub struct Folder(pub OwnedFd);

impl Folder {
    pub fn of(pid: Pid) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(
            format!("/proc/{pid}"),
            OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )?))
    }

    /// `None` if that very process has ended, whoever has its pid now.
    pub fn of_process(id: ProcessId) -> Option<Self> {
        let folder = Self::of(id.pid).ok()?;
        (folder.stat().ok()?.starttime == id.start_ticks).then_some(folder)
    }

    pub fn open(&self, name: &str) -> io::Result<File> {
        Ok(rustix::fs::openat(
            &self.0,
            name,
            OFlags::RDONLY | OFlags::CLOEXEC,
            Mode::empty(),
        )?
        .into())
    }

    pub fn read(&self, name: &str, most_bytes: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(1024);
        self.open(name)?.take(most_bytes).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn text(&self, name: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.read(name, 1 << 20)?).into_owned())
    }

    /// A short file, which the kernel gives whole in one read.
    pub fn line(&self, name: &str) -> io::Result<String> {
        let mut bytes = [0; 2048];
        let length = self.open(name)?.read(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes[..length]).into_owned())
    }

    /// The number on the line of a file, such as `status`, that starts with this key.
    pub fn number_in(&self, name: &str, key: &str) -> Option<u64> {
        let text = self.text(name).ok()?;
        let (_, value) = text
            .lines()
            .filter_map(|line| line.split_once(':'))
            .find(|(own, _)| *own == key)?;
        value.trim().parse().ok()
    }

    /// The entries of `task` or `fd`.
    pub fn numbers_in(&self, name: &str) -> io::Result<Vec<u32>> {
        let entries = Dir::new(self.open(name)?)?.flatten();
        Ok(entries
            .filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok())
            .collect())
    }

    /// Hands over the folder `fd`, and each descriptor's name there and where it leads.
    pub fn for_each_descriptor(&self, mut visit: impl FnMut(&File, &str, &[u8])) -> io::Result<()> {
        let table = self.open("fd")?;
        let (mut name, mut link) = (String::new(), [0; libc::PATH_MAX as usize]);
        let mut is_open = |number: u32| {
            name.clear();
            let _ = write!(name, "{number}");
            match rustix::fs::readlinkat_raw(&table, name.as_str(), &mut link[..]) {
                Ok(length) => visit(&table, &name, &link[..length]),
                Err(Errno::NOENT) => return Ok(false),
                Err(Errno::NAMETOOLONG) => {}
                Err(error) => return Err(error),
            }
            Ok(true)
        };
        // Listing a descriptor costs nearly as much as reading it, and most are numbered from 0 with no gap.
        let mut first_gap = 0;
        while is_open(first_gap)? {
            first_gap += 1;
        }
        // The listing begins with `.` and `..`. If it cannot skip ahead, it only takes longer.
        let _ = rustix::fs::seek(&table, SeekFrom::Start(u64::from(first_gap) + 2));
        let mut room = [MaybeUninit::uninit(); 8192];
        let mut entries = RawDir::new(&table, &mut room);
        while let Some(entry) = entries.next() {
            let number = entry?
                .file_name()
                .to_str()
                .ok()
                .and_then(|it| it.parse().ok());
            if let Some(number) = number.filter(|number| *number >= first_gap) {
                is_open(number)?;
            }
        }
        Ok(())
    }

    pub fn link(&self, name: &str) -> io::Result<Vec<u8>> {
        Ok(rustix::fs::readlinkat(&self.0, name, Vec::new())?.into_bytes())
    }

    pub fn stat(&self) -> io::Result<Stat> {
        Stat::from_read(self.line("stat")?.as_bytes())
            .map_err(|error| io::Error::other(error.to_string()))
    }

    /// Its threads other than the leader.
    pub fn other_threads(&self, pid: Pid) -> impl Iterator<Item = (Self, Stat)> {
        let tids = self.numbers_in("task").unwrap_or_default();
        let tids = tids.into_iter().filter(move |tid| *tid != pid);
        // `/proc/TID` is not listed, but unlike `task/TID` it has `map_files`.
        tids.filter_map(|tid| {
            Self::of(tid)
                .and_then(|folder| folder.stat().map(|stat| (folder, stat)))
                .ok()
        })
    }
}

/// The number in a descriptor's link such as `pipe:[7]`, if that begins with the prefix.
pub fn inode(link: &[u8], prefix: &str) -> Option<u64> {
    str::from_utf8(link)
        .ok()?
        .strip_prefix(prefix)?
        .strip_suffix(']')?
        .parse()
        .ok()
}

/// Of all its threads. While this stands still, a process has opened, mapped and changed nothing.
/// It costs one system call, and needs no privilege.
pub fn cpu_time_ns(pid: Pid) -> Option<u64> {
    cpu_clock(pid)
        .ok()
        .map(|time| std::time::Duration::from(time).as_nanos() as u64)
        .filter(|time| *time > 0)
}

/// Whether a thread runs, or waits only for its turn on a CPU.
pub fn is_runnable(thread: Pid) -> bool {
    Folder::of(thread)
        .and_then(|it| it.stat())
        .is_ok_and(|it| it.state == 'R')
}

/// False for a pid that is free, or only a thread's.
pub fn is_process(pid: Pid) -> bool {
    cpu_clock(pid).is_ok()
}

fn cpu_clock(pid: Pid) -> nix::Result<nix::sys::time::TimeSpec> {
    const SCHEDULER_CLOCK: i32 = 2;
    nix::time::ClockId::from_raw(!(pid as i32) << 3 | SCHEDULER_CLOCK).now()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::BufRead;
    use std::process::{Command, Stdio};

    #[test]
    fn each_descriptor_is_visited_once_wherever_the_gaps_are() {
        for gaps in [
            "",
            "5</dev/null 9</dev/null",
            "3</dev/null 4</dev/null 6</dev/null",
            "2>&-",
        ] {
            let mut shell = Command::new("sh")
                .args(["-c", &format!("exec {gaps}; echo; read line")])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            io::BufReader::new(shell.stdout.as_mut().unwrap())
                .skip_until(b'\n')
                .unwrap();
            let (folder, mut visited) = (Folder::of(shell.id()).unwrap(), Vec::<u32>::new());
            folder
                .for_each_descriptor(|_, name, _| visited.push(name.parse().unwrap()))
                .unwrap();
            assert_eq!(visited, folder.numbers_in("fd").unwrap(), "{gaps}");
            shell.wait().unwrap();
        }
    }
}
