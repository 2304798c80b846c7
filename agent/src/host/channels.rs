//! Lists a process's pipes and sockets, and finds who else has the ends of a pipe.

use super::folder::{Folder, inode};
use janitor_domain::observe::Pid;
use janitor_domain::observe::channel::{Channel, End, PipeHolder};
use janitor_domain::text;
use rustix::fs::{AtFlags, FileType, StatxFlags};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;

/// Everyone who has an end of the pipes that were last asked about.
#[derive(Default)]
pub struct PipeSearch(BTreeMap<u64, Vec<PipeHolder>>);

/// `connection` says where a socket leads, if it is connected.
pub fn of(task: Pid, mut connection: impl FnMut(u64) -> Option<End>) -> io::Result<Vec<Channel>> {
    let mut channels = Vec::new();
    Folder::of(task)?.for_each_descriptor(|table, name, link| {
        let found = if let Some(inode) = inode(link, "pipe:[") {
            ends(table, name)
                .into_iter()
                .map(|end| (inode, end))
                .collect()
        } else if let Some(inode) = inode(link, "socket:[") {
            Vec::from_iter(connection(inode).map(|end| (inode, end)))
        } else {
            Vec::from_iter(named_pipe(table, name, link).map(|inode| (inode, End::ReadsNamedPipe)))
        };
        let is_standard = ["0", "1", "2"].contains(&name);
        channels.extend(found.into_iter().map(|(inode, end)| Channel {
            inode,
            end,
            is_standard,
        }));
    })?;
    Ok(channels)
}

impl PipeSearch {
    /// A pipe's ends spread by fork. So the whole node is searched only for a new pipe, or once a holder
    /// has let go, and may have left its end to a child.
    pub fn holders(&mut self, pipes: &BTreeSet<u64>) -> io::Result<BTreeMap<u64, Vec<PipeHolder>>> {
        self.0.retain(|inode, _| pipes.contains(inode));
        let known: BTreeSet<_> = self.0.values().flatten().map(|holder| holder.pid).collect();
        if self.0.len() < pipes.len() || search(known, pipes) != self.0 {
            // Listed again, for a daemon that forked and exited while we searched.
            let first = all_pids()?;
            let mut found = search(first.iter().copied(), pipes);
            for (inode, late) in search(&all_pids()? - &first, pipes) {
                found.entry(inode).or_default().extend(late);
            }
            self.0 = found;
        }
        Ok(self.0.clone())
    }
}

fn all_pids() -> io::Result<BTreeSet<Pid>> {
    Ok(std::fs::read_dir("/proc")?
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect())
}

fn search(
    pids: impl IntoIterator<Item = Pid>,
    pipes: &BTreeSet<u64>,
) -> BTreeMap<u64, Vec<PipeHolder>> {
    let mut holders: BTreeMap<_, Vec<_>> = pipes.iter().map(|inode| (*inode, Vec::new())).collect();
    for pid in pids {
        // It may have exited, or be another user's while we are not root.
        let Ok(folder) = Folder::of(pid) else {
            continue;
        };
        let _ = folder.for_each_descriptor(|table, descriptor, link| {
            if let Some(holders) = inode(link, "pipe:[").and_then(|inode| holders.get_mut(&inode)) {
                let name = text::line(folder.line("comm").unwrap_or_default().trim(), 64);
                holders.extend(ends(table, descriptor).into_iter().map(|end| PipeHolder {
                    pid,
                    name: name.clone(),
                    end,
                }));
            }
        });
    }
    holders
}

/// The permissions of a descriptor's link say how it was opened.
fn ends(table: &File, name: &str) -> Vec<End> {
    let mode =
        rustix::fs::statat(table, name, AtFlags::SYMLINK_NOFOLLOW).map_or(0, |stat| stat.st_mode);
    [(libc::S_IRUSR, End::Reads), (libc::S_IWUSR, End::Writes)]
        .into_iter()
        .filter(|(bit, _)| mode & bit != 0)
        .map(|(_, end)| end)
        .collect()
}

fn named_pipe(table: &File, name: &str, link: &[u8]) -> Option<u64> {
    if !link.starts_with(b"/") || link.ends_with(b" (deleted)") {
        return None;
    }
    // From the kernel's cache, since the file may be on a dead file server.
    let stat = rustix::fs::statx(
        table,
        name,
        AtFlags::STATX_DONT_SYNC,
        StatxFlags::TYPE | StatxFlags::INO,
    )
    .ok()?;
    let is_pipe = FileType::from_raw_mode(stat.stx_mode.into()) == FileType::Fifo;
    (is_pipe && ends(table, name).contains(&End::Reads)).then_some(stat.stx_ino)
}
