//! Picks out what the controller needs to hear, so that a node where nothing happens sends nothing.

use super::event::Change;
use crate::report::{Gpu, Group, Report};
use crate::text::units::MIB;

/// A group is reported quiet only after this long, and busy at once.
const QUIET_DEBOUNCE_MS: u64 = 10_000;
const LEAST_DRIFT_BYTES: u64 = 64 * MIB;

/// The report as the controller has it.
#[derive(Default)]
pub struct ChangeTracker(Option<Report>);

impl ChangeTracker {
    pub fn baseline(&mut self, report: &Report) -> Change {
        self.0 = Some(report.clone());
        Change {
            report: report.clone(),
            baseline: true,
            ended: Vec::new(),
        }
    }

    pub fn change(&mut self, now: &Report) -> Option<Change> {
        let Some(sent) = &mut self.0 else {
            return Some(self.baseline(now));
        };
        let ended: Vec<_> = sent
            .groups
            .iter()
            .map(|group| group.id.clone())
            .filter(|id| now.groups.iter().all(|group| group.id != *id))
            .collect();
        let known = |group: &Group| sent.groups.iter().find(|old| old.id == group.id);
        let is_news = |group: &&Group| known(group).is_none_or(|old| differs(old, group));
        if ended.is_empty()
            && !now.groups.iter().any(|group| is_news(&group))
            && !node_differs(sent, now)
        {
            return None;
        }
        // The GPUs' figures go out exact, so those of the groups must too, or the books would not balance.
        let goes_out = |group: &&Group| {
            is_news(group) || known(group).is_some_and(|old| old.memory != group.memory)
        };
        let groups: Vec<_> = now.groups.iter().filter(goes_out).cloned().collect();
        let mut all = std::mem::take(&mut sent.groups);
        all.retain(|old| !ended.contains(&old.id) && groups.iter().all(|new| new.id != old.id));
        all.extend(groups.iter().cloned());
        *sent = Report {
            groups: all,
            ..now.clone()
        };
        Some(Change {
            report: Report {
                groups,
                ..now.clone()
            },
            baseline: false,
            ended,
        })
    }
}

/// Whether a figure has moved by more than 64 MiB and a twentieth.
pub fn has_drifted(old: Option<u64>, new: Option<u64>) -> bool {
    match old.zip(new) {
        Some((old, new)) => {
            old.abs_diff(new) > LEAST_DRIFT_BYTES.max(old / 20) || (old == 0) != (new == 0)
        }
        None => old != new,
    }
}

fn differs(old: &Group, new: &Group) -> bool {
    let busy_changed = old.busy != new.busy
        && (new.busy != Some(false) || old.busy.is_none() || new.quiet_ms >= QUIET_DEBOUNCE_MS);
    let idle_changed = if old.idle_ms == 0 {
        new.idle_ms >= QUIET_DEBOUNCE_MS
    } else {
        new.idle_ms == 0
    };
    let same_gpus = old
        .memory
        .iter()
        .map(|share| &share.uuid)
        .eq(new.memory.iter().map(|share| &share.uuid));
    busy_changed
        || idle_changed
        || (old.stalled_ms.is_some(), old.only_by_pid)
            != (new.stalled_ms.is_some(), new.only_by_pid)
        || (old.surely_heirs, old.holds_only_mappings())
            != (new.surely_heirs, new.holds_only_mappings())
        || !same_gpus
        || old
            .memory
            .iter()
            .zip(&new.memory)
            .any(|(old, new)| has_drifted(old.bytes, new.bytes))
        || (
            old.verdict,
            old.reason,
            &old.keep,
            &old.command,
            &old.parked,
        ) != (
            new.verdict,
            new.reason,
            &new.keep,
            &new.command,
            &new.parked,
        )
        || (
            &old.owner,
            old.owner_unsure,
            &old.unfit_claim,
            old.has_parent,
        ) != (
            &new.owner,
            new.owner_unsure,
            &new.unfit_claim,
            new.has_parent,
        )
        || (&old.unix_groups, old.unix_groups_known) != (&new.unix_groups, new.unix_groups_known)
        || (&old.pod, old.container_init) != (&new.pod, new.container_init)
        || (&old.job, &old.job_names, &old.claimed_jobs)
            != (&new.job, &new.job_names, &new.claimed_jobs)
        || !old
            .processes
            .iter()
            .map(|member| member.id())
            .eq(new.processes.iter().map(|member| member.id()))
}

fn node_differs(old: &Report, new: &Report) -> bool {
    let gpu_differs = |(old, new): (&Gpu, &Gpu)| {
        (old.index, &old.uuid, &old.problem, old.recovery, old.mig)
            != (new.index, &new.uuid, &new.problem, new.recovery, new.mig)
            || has_drifted(old.unexplained_bytes, new.unexplained_bytes)
    };
    (&old.driver, &old.problems, old.maintenance, old.gpus.len())
        != (&new.driver, &new.problems, new.maintenance, new.gpus.len())
        || old.cannot_write != new.cannot_write
        || old.gpus.iter().zip(&new.gpus).any(gpu_differs)
}
