//! Finds the processes that have come and gone. Listing `/proc` costs more than all else in a scan, so
//! between listings only the pids that the kernel has given out since are tried.

use super::{folder, view};
use janitor_domain::observe::Pid;
use std::collections::BTreeMap;
use std::os::unix::fs::DirEntryExt;

const LISTING_MS: u64 = 30_000;
/// Enough for two counts, a second apart, on a node that starts thousands of commands a second.
const MOST_TRIED: Pid = 10_000;

#[derive(Default)]
pub struct Census {
    listed_at_ms: u64,
    /// The kernel's last pid, at the last count and at the one before.
    last_pids: [Option<Pid>; 2],
}

pub enum Count {
    /// Every process, with the inode of its folder. A newcomer with the same pid gets another.
    All(BTreeMap<Pid, u64>),
    /// Those among the pids given out since the last count, and those that were being born during it.
    /// An older process can be among the first, if the kernel has passed over its pid.
    Born { since: Vec<Pid>, before: Vec<Pid> },
}

impl Census {
    pub fn count(&mut self, in_full: bool) -> std::io::Result<Count> {
        let (now, [last, earlier]) = (view::last_pid(), self.last_pids);
        self.last_pids = [now, last];
        // A sandbox may have no such clocks.
        let is_due =
            in_full || !folder::is_process(1) || view::uptime_ms() - self.listed_at_ms > LISTING_MS;
        if let (false, Some(now), Some(last), Some(earlier)) = (is_due, now, last, earlier.or(last))
            && (earlier..=now).contains(&last)
            && now - earlier < MOST_TRIED
        {
            let born = |from: Pid, to| {
                (from + 1..=to)
                    .filter(|pid| folder::is_process(*pid))
                    .collect()
            };
            return Ok(Count::Born {
                since: born(last, now),
                before: born(earlier, last),
            });
        }
        self.listed_at_ms = view::uptime_ms();
        let numbered = |entry: std::fs::DirEntry| {
            Some((entry.file_name().to_str()?.parse().ok()?, entry.ino()))
        };
        Ok(Count::All(
            std::fs::read_dir("/proc")?
                .flatten()
                .filter_map(numbered)
                .collect(),
        ))
    }
}
