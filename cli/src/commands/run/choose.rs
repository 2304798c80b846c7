//! Waits until there are GPUs for a job, and claims them.

use crate::connect::{self, Place};
use crate::host::claims::{Claims, Held};
use anyhow::{Context, Result, bail};
use janitor_domain::act::room::{Need, Room, When, rooms};
use janitor_domain::observe::Device;
use janitor_domain::report::{Gpu, Node};
use janitor_proto::v1;
use rustix::{fs::Access, io::Errno};
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::time::Duration;

const PAUSE: Duration = Duration::from_secs(1);

pub struct Chosen {
    pub uuids: Vec<String>,
    _claims: Vec<Held>,
}

enum Attempt {
    Won(Chosen),
    /// Another job went for the same room at the same moment.
    Collided,
    NoRoom,
}

/// `None` if this machine can never meet the need, which has been said.
pub fn gpus(place: &Place, need: Need) -> Result<Option<Chosen>> {
    // The end of this runtime closes the connection. Otherwise an agent that was started for the choice would
    // keep the driver open for as long as the job runs.
    let choose = || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(wait_for(place, need))
    };
    std::thread::scope(|scope| scope.spawn(choose).join())
        .unwrap_or_else(|it| std::panic::resume_unwind(it))
}

async fn wait_for(place: &Place, need: Need) -> Result<Option<Chosen>> {
    let (mut control, claims) = (place.control().await?, Claims::under(place.dev_root()));
    let request = v1::ListRequest {
        at_once: true,
        ..Default::default()
    };
    let (mut has_looked, mut has_said) = (false, false);
    loop {
        let node = match connect::only_node(&mut control, request.clone()).await {
            Ok(node) => node,
            Err(error) if !has_looked && !is_busy(&error) => return Err(error),
            // The agent may be restarting, and a wait may be hours long.
            Err(_) => {
                tokio::time::sleep(PAUSE).await;
                control = place.control().await.unwrap_or(control);
                continue;
            }
        };
        let allowed = allowed(&node, place.dev_root());
        if !std::mem::replace(&mut has_looked, true) && !is_possible(&node, &allowed, need)? {
            return Ok(None);
        }
        let pause = match attempt(&node, &allowed, need, &claims)? {
            Attempt::Won(chosen) => return Ok(Some(chosen)),
            Attempt::Collided => PAUSE / 1000 * (RandomState::new().hash_one(0) % 500) as u32,
            Attempt::NoRoom => {
                if !std::mem::replace(&mut has_said, true) {
                    remark!(
                        "janitorctl: waiting for {need}; `janitorctl --local free` shows what is in the way"
                    );
                }
                PAUSE
            }
        };
        tokio::time::sleep(pause).await;
    }
}

/// One user's calls are limited, and a sweep starts many jobs at once.
fn is_busy(error: &anyhow::Error) -> bool {
    let status = error.downcast_ref::<tonic::Status>();
    status.is_some_and(|status| status.code() == tonic::Code::ResourceExhausted)
}

fn is_possible(node: &Node, allowed: &[&str], need: Need) -> Result<bool> {
    if node.report.maintenance {
        return Ok(true);
    }
    let (all, left_out) = rooms(node, &[]);
    if let (true, Some(why)) = (all.is_empty(), left_out.first()) {
        bail!("{why}");
    }
    let (count, allowed) = (all.len(), only(allowed, all));
    if need.could_ever_fit(&allowed) {
        return Ok(true);
    }
    let sizes = allowed
        .iter()
        .map(|it| janitor_domain::text::units::Size(it.total_bytes).to_string());
    let have = match (allowed.len(), count) {
        (0, _) => "CUDA_VISIBLE_DEVICES or the scheduler allows none of its GPUs".to_owned(),
        (some, all) if some < all => format!(
            "the GPUs that this job may use have {}",
            Vec::from_iter(sizes).join(", ")
        ),
        _ => format!("its GPUs have {}", Vec::from_iter(sizes).join(", ")),
    };
    remark!("janitorctl: this machine can never give {need}: {have}");
    left_out.iter().for_each(|why| remark!("janitorctl: {why}"));
    Ok(false)
}

/// The UUIDs of the GPUs that the job may use. A scheduler or the user may have narrowed the choice already.
fn allowed<'a>(node: &'a Node, dev_root: &Path) -> Vec<&'a str> {
    // In a device cgroup, as under Slurm's `ConstrainDevices`, CUDA numbers only the GPUs that can be opened.
    let can_open = |gpu: &&Gpu| {
        let file = gpu
            .minor
            .map(|minor| dev_root.join(Device::Gpu(minor).file_name()));
        let access = file.map(|file| rustix::fs::access(file, Access::READ_OK | Access::WRITE_OK));
        !matches!(access, Some(Err(Errno::PERM | Errno::ACCESS)))
    };
    let list = std::env::var("CUDA_VISIBLE_DEVICES").ok();
    let is_listed = |(number, gpu): &(usize, &Gpu)| {
        let names = |name: &str| {
            name.parse() == Ok(*number) || name.starts_with("GPU-") && gpu.uuid.starts_with(name)
        };
        list.as_ref()
            .is_none_or(|list| list.split(',').any(|name| names(name.trim())))
    };
    let numbered = node.report.gpus.iter().filter(can_open).enumerate();
    numbered
        .filter(is_listed)
        .map(|(_, gpu)| &*gpu.uuid)
        .collect()
}

fn only(allowed: &[&str], mut rooms: Vec<Room>) -> Vec<Room> {
    rooms.retain(|room| allowed.contains(&&*room.uuid));
    rooms
}

/// It claims first and checks afterwards, so of two that overlap at least one sees the other.
fn attempt(node: &Node, allowed: &[&str], need: Need, claims: &Claims) -> Result<Attempt> {
    let fitting = || -> Result<Vec<Room>> {
        let rooms = only(allowed, rooms(node, &claims.of_others(&node.report)?).0);
        Ok(need
            .met_by(&rooms, When::Now)
            .into_iter()
            .cloned()
            .collect())
    };
    let mut picked = fitting()?;
    picked.truncate(need.count);
    if picked.is_empty() {
        return Ok(Attempt::NoRoom);
    }
    let held = picked
        .iter()
        .map(|room| claims.make(&room.uuid, need.bytes));
    let held = held
        .collect::<Result<_>>()
        .context("cannot set the GPUs aside")?;
    let still = fitting()?;
    if !picked
        .iter()
        .all(|room| still.iter().any(|it| it.uuid == room.uuid))
    {
        return Ok(Attempt::Collided);
    }
    picked.sort_by_key(|room| room.index);
    let indexes: Vec<_> = picked.iter().map(|room| room.index.to_string()).collect();
    remark!("janitorctl: running on GPU {}", indexes.join(", "));
    Ok(Attempt::Won(Chosen {
        uuids: picked.into_iter().map(|room| room.uuid).collect(),
        _claims: held,
    }))
}
