//! Where a new job would fit: now, or after a reclaim or a parking.

use super::outcome::UNEXPLAINED_FLOOR_BYTES;
use super::permit::Permit;
use super::{park, reclaim, unpin};
use crate::report::{Gpu, Group, Node, Report, Share, Verdict};
use serde::Serialize;
use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;

/// The default of an agent's `idle_after`.
const LEAST_IDLE_MS: u64 = 60 * 60_000;

/// What a job asks for. Its GPUs must all be on one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Need {
    /// On each GPU. Without it, each must be whole: used by nobody else.
    pub bytes: Option<u64>,
    pub count: usize,
}

/// Room that `janitorctl run` has picked for a job, which may not have taken it yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub uuid: String,
    /// What the job has yet to take. `None` claims the whole GPU.
    pub bytes: Option<u64>,
}

crate::words! {
    /// Each counts on what the one before it frees, too.
    When as "time" {
        Now = "now",
        AfterReclaim = "after-reclaim",
        AfterParking = "after-parking",
    }
}

/// What one GPU has to offer. This is also the `--json` of `janitorctl free`.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Room {
    pub node: String,
    pub index: u32,
    pub uuid: String,
    pub name: String,
    pub total_bytes: u64,
    /// What the driver has free, less `parked_bytes` and `claimed_bytes`.
    pub free_bytes: u64,
    /// What parked jobs will want back.
    pub parked_bytes: u64,
    pub claimed_bytes: u64,
    /// Once the orphans have been reclaimed or unpinned.
    pub free_after_reclaim_bytes: u64,
    /// Once the idle jobs have been parked as well. They will want it back.
    pub free_after_parking_bytes: u64,
    /// From when nobody else would be on it. `None` if somebody works there.
    pub whole: Option<When>,
    /// The owners of the jobs that are on it, or parked from it.
    pub users: Vec<String>,
}

/// The GPUs of a node that can take a job, and why each of the others cannot.
pub fn rooms(node: &Node, claims: &[Claim]) -> (Vec<Room>, Vec<String>) {
    let (name, report) = (&node.name, &node.report);
    let trouble = match () {
        () if !node.online => Some("is offline".to_owned()),
        () if report.maintenance => Some("is in maintenance".to_owned()),
        () if report.gpus.is_empty() => Some(
            report
                .problems
                .first()
                .map_or("has no GPU".to_owned(), |it| format!("shows no GPU: {it}")),
        ),
        () => None,
    };
    if let Some(trouble) = trouble {
        return (Vec::new(), vec![format!("{name} {trouble}")]);
    }
    let (mut rooms, mut left_out) = (Vec::new(), Vec::new());
    for gpu in &report.gpus {
        match room(node, gpu, claims) {
            Ok(room) => rooms.push(room),
            Err(why) => left_out.push(format!("{name} GPU {} {why}", gpu.index)),
        }
    }
    (rooms, left_out)
}

fn room(node: &Node, gpu: &Gpu, claims: &[Claim]) -> Result<Room, &'static str> {
    let Some((total_bytes, unused)) = gpu.total_bytes.zip(gpu.free_bytes) else {
        return Err("gives no memory figures");
    };
    if gpu.recovery.is_some() {
        return Err("needs a recovery action");
    } else if gpu.mig {
        return Err("is split by MIG");
    }
    let claims: Vec<_> = claims.iter().filter(|it| it.uuid == gpu.uuid).collect();
    let claimed = claims.iter().map(|it| it.bytes.unwrap_or(total_bytes));
    let claimed = claimed.fold(0, u64::saturating_add);
    let tenants = tenants(&node.report, gpu);
    let parked_bytes = tenants.iter().map(|it| it.parked_bytes).sum();
    let free_at = |when| {
        let leaving = tenants.iter().filter(|it| it.has_left_by(when));
        let freed: u64 = leaving.map(|it| it.bytes).sum();
        (unused + freed).saturating_sub(claimed.saturating_add(parked_bytes))
    };
    // Where the view is partial, unexplained memory is another user's job.
    let has_strangers = !claims.is_empty()
        || !gpu.unified_memory && gpu.unexplained_bytes.unwrap_or(0) > UNEXPLAINED_FLOOR_BYTES;
    let is_whole = |when: &When| !has_strangers && tenants.iter().all(|it| it.has_left_by(*when));
    let mut users: Vec<_> = tenants.iter().map(|it| it.owner.to_owned()).collect();
    users.sort();
    users.dedup();
    Ok(Room {
        node: node.name.clone(),
        index: gpu.index,
        uuid: gpu.uuid.clone(),
        name: gpu.name.clone(),
        total_bytes,
        free_bytes: free_at(When::Now),
        parked_bytes,
        claimed_bytes: claimed.min(unused),
        free_after_reclaim_bytes: free_at(When::AfterReclaim),
        free_after_parking_bytes: free_at(When::AfterParking),
        whole: When::ALL.iter().copied().find(is_whole),
        users,
    })
}

/// A group that has memory on a GPU, or will want it back.
struct Tenant<'a> {
    owner: &'a str,
    bytes: u64,
    parked_bytes: u64,
    leaves: Option<When>,
}

impl Tenant<'_> {
    fn has_left_by(&self, when: When) -> bool {
        self.leaves.is_some_and(|leaves| leaves <= when)
    }
}

fn tenants<'a>(report: &'a Report, gpu: &'a Gpu) -> Vec<Tenant<'a>> {
    let on_gpu = |shares: &[Share]| {
        let share = shares.iter().find(|share| share.uuid == gpu.uuid);
        share.and_then(|share| share.bytes).unwrap_or(0)
    };
    let tenant = |group: &'a Group| {
        let bytes = on_gpu(&group.memory);
        let had = group.parked.as_ref().map_or(0, |it| on_gpu(&it.memory));
        let has_context = group.allocations.iter().any(|it| it.uuid == gpu.uuid);
        (bytes > 0 || had > 0 || has_context).then(|| Tenant {
            owner: &group.owner,
            bytes,
            parked_bytes: had.saturating_sub(bytes),
            leaves: leaves(report, group),
        })
    };
    // An active group never leaves, so its size plays no part.
    let left_out = gpu.active_users.iter().map(|owner| Tenant {
        owner,
        bytes: 0,
        parked_bytes: 0,
        leaves: None,
    });
    let jobs = report.groups.iter();
    jobs.filter(|group| group.verdict != Verdict::System)
        .filter_map(tenant)
        .chain(left_out)
        .collect()
}

fn leaves(report: &Report, group: &Group) -> Option<When> {
    let permit = Permit::default();
    let is_reclaimed =
        group.verdict == Verdict::Orphan && reclaim::objection(&permit, report, group).is_none();
    // A detached job never gets the verdict `idle`, however long it does nothing.
    let is_idle = group.verdict == Verdict::Idle
        || group.verdict == Verdict::Detached && group.idle_ms >= LEAST_IDLE_MS;
    if is_reclaimed || unpin::is_possible(report, group) {
        Some(When::AfterReclaim)
    } else {
        (is_idle && park::objection_at_a_glance(&permit, report, group).is_none())
            .then_some(When::AfterParking)
    }
}

impl Room {
    pub fn free_at(&self, when: When) -> u64 {
        match when {
            When::Now => self.free_bytes,
            When::AfterReclaim => self.free_after_reclaim_bytes,
            When::AfterParking => self.free_after_parking_bytes,
        }
    }

    /// Sorts the GPU with the most free memory first.
    pub fn best_first(&self, other: &Self) -> Ordering {
        self.rank().cmp(&other.rank())
    }

    fn rank(&self) -> impl Ord {
        (
            Reverse(self.free_bytes),
            self.users.len(),
            Reverse(self.free_after_reclaim_bytes),
            &self.node,
            self.index,
        )
    }
}

impl Need {
    fn fits(self, room: &Room, when: When) -> bool {
        match self.bytes {
            Some(bytes) => room.free_at(when) >= bytes,
            None => room.whole.is_some_and(|whole| whole <= when),
        }
    }

    /// The GPUs that fit at that time, on the nodes that have enough of them. The best node comes first,
    /// and on it the best GPU.
    pub fn met_by(self, rooms: &[Room], when: When) -> Vec<&Room> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for room in rooms.iter().filter(|room| self.fits(room, when)) {
            by_node.entry(&room.node).or_default().push(room);
        }
        let mut nodes: Vec<_> = by_node.into_values().collect();
        nodes.retain(|rooms| rooms.len() >= self.count);
        if self.count <= 1 {
            nodes = nodes.concat().into_iter().map(|it| vec![it]).collect();
        }
        for rooms in &mut nodes {
            rooms.sort_by(|a, b| a.best_first(b));
        }
        // A job is held up by the worst of the GPUs that it gets.
        let last = self.count.saturating_sub(1);
        nodes.sort_by(|a, b| a[last].best_first(b[last]));
        nodes.concat()
    }

    /// Whether any node would do if nobody used it.
    pub fn could_ever_fit(self, rooms: &[Room]) -> bool {
        let mut counts = BTreeMap::<_, usize>::new();
        for room in rooms {
            *counts.entry(&room.node).or_default() +=
                usize::from(room.total_bytes > self.bytes.unwrap_or(0));
        }
        counts.values().any(|count| *count >= self.count)
    }
}

/// "2 whole GPUs", "1 GPU with 40.0 GiB free".
impl std::fmt::Display for Need {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        use crate::text::{count, units::Size};
        match self.bytes {
            Some(bytes) => write!(
                out,
                "{} with {} free",
                count(self.count, "GPU"),
                Size(bytes)
            ),
            None => write!(out, "{}", count(self.count, "whole GPU")),
        }
    }
}
