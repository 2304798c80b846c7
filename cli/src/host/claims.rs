//! The room that `janitorctl run` has picked for jobs, so that no other picks it too.
//!
//! A claim is the name of a socket in the kernel's abstract namespace. Any user can make one and see all the
//! others, with no agent and no shared folder, and it ends with its process however that ends.

use super::family;
use anyhow::{Context, Result};
use janitor_domain::act::room::Claim;
use janitor_domain::observe::Pid;
use janitor_domain::report::{Group, Report};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

const WHOLE: &str = "whole";

/// The claims on the GPUs of one folder of device files.
pub struct Claims {
    prefix: String,
}

/// The claim stands until this is dropped.
pub struct Held {
    _socket: UnixDatagram,
}

impl Claims {
    pub fn under(dev_root: &Path) -> Self {
        let folder = dev_root.canonicalize().unwrap_or(dev_root.to_owned());
        let digest = janitor_proto::secret::short_digest(&folder.to_string_lossy());
        Self {
            prefix: format!("gpu-janitor/{digest:.8}/"),
        }
    }

    /// `None` claims the whole GPU.
    pub fn make(&self, uuid: &str, bytes: Option<u64>) -> Result<Held> {
        let size = bytes.map_or(WHOLE.to_owned(), |bytes| bytes.to_string());
        let name = format!("{}{}/{size}/{uuid}", self.prefix, std::process::id());
        let socket =
            SocketAddr::from_abstract_name(name).and_then(|it| UnixDatagram::bind_addr(&it));
        Ok(Held {
            _socket: socket.with_context(|| format!("cannot claim {uuid}"))?,
        })
    }

    /// Those of other processes, each less what its job has in the report already.
    pub fn of_others(&self, report: &Report) -> Result<Vec<Claim>> {
        let table = std::fs::read("/proc/net/unix").context("cannot read /proc/net/unix")?;
        let marker = format!(" @{}", self.prefix);
        let parse = |line: &str| {
            let mut fields = line.split_once(&marker)?.1.splitn(3, '/');
            let (pid, size, uuid) = (fields.next()?, fields.next()?, fields.next()?);
            let pid: Pid = pid.parse().ok().filter(|pid| *pid != std::process::id())?;
            let bytes = match size {
                WHOLE => None,
                size => Some(
                    size.parse::<u64>()
                        .ok()?
                        .saturating_sub(taken(report, uuid, pid)),
                ),
            };
            let uuid = uuid.to_owned();
            Some(Claim { uuid, bytes })
        };
        Ok(String::from_utf8_lossy(&table)
            .lines()
            .filter_map(parse)
            .collect())
    }
}

/// What the job below the process `run` has on a GPU, or has parked from it.
fn taken(report: &Report, uuid: &str, run: Pid) -> u64 {
    let is_its = |group: &&Group| group.pids().any(|pid| family::descends(pid, run));
    let shares = report.groups.iter().filter(is_its).flat_map(|group| {
        let parked = group.parked.as_ref();
        parked.map_or(&group.memory, |parked| &parked.memory)
    });
    shares
        .filter(|share| share.uuid == uuid)
        .filter_map(|share| share.bytes)
        .sum()
}
