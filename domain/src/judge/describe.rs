//! Puts a judged group into the report's form, and says what the snapshot could not show.

use super::containers;
use super::grouping::DraftGroup;
use super::lineage::Timers;
use super::node_view::NodeView;
use super::owner::{self, user_name};
use super::rules::Finding;

use crate::observe::Process;
use crate::report::{Group, Member};
use crate::text;
use std::collections::BTreeSet;

/// The books add its memory later.
pub fn group(
    node: &NodeView,
    draft: &DraftGroup,
    finding: Finding,
    busy: Option<bool>,
    timers: &Timers,
) -> Group {
    let eldest = draft.members[0];
    let mut group = Group {
        id: draft.id.clone(),
        verdict: finding.verdict,
        reason: finding.reason,
        evidence: finding.evidence,
        busy,
        quiet_ms: timers.quiet_ms,
        idle_ms: timers.gpu_idle_ms,
        stalled_ms: timers
            .spinning_ms
            .checked_sub(node.site.stalled_after.0.max(1)),
        only_by_pid: finding.only_by_pid,
        surely_heirs: are_surely_heirs(node, draft),
        verdict_ms: timers.verdict_ms,
        started_at: node.started_at(eldest),
        has_parent: draft.roots().any(|root| node.has_parent(root)),
        container_init: draft
            .members
            .iter()
            .find(|member| containers::is_init(&node.tree, member, node.parentage(member)))
            .map(|member| member.pid),
        command: eldest.command(),
        processes: draft
            .members
            .iter()
            .map(|process| member(node, process))
            .collect(),
        mps_client: draft
            .members
            .iter()
            .any(|member| node.ledger.charges(member).any(|charge| charge.mps)),
        ..Group::default()
    };
    if group.stalled_ms.is_some() {
        group.evidence.push(format!("stalled: for at least {} it has kept the GPU full without touching memory, as a rank does that waits for a peer", node.site.stalled_after));
    }
    owner::attribute(node, draft, &mut group);
    group.evidence.extend(group.unfit_claim.clone());
    group
}

/// A group is matched by its eldest, so the others may be anything that an heir has started.
fn are_surely_heirs(node: &NodeView, draft: &DraftGroup) -> bool {
    let is_plain_heir = |member: &&Process| {
        let source = node.heirs.get(&member.pid);
        member.forked
            && !node.ledger.has_context(member)
            && source.is_none_or(|allocator| !node.ledger.is_living(*allocator))
    };
    let is_proved = draft
        .heir_match
        .as_ref()
        .is_some_and(|it| it.doubt.is_none());
    is_proved && draft.members.iter().all(is_plain_heir)
}

fn member(node: &NodeView, process: &Process) -> Member {
    Member {
        pid: process.pid,
        start_ticks: process.start_ticks,
        parent: process.parent,
        uid: process.uid,
        user: user_name(node, process.uid),
        command: process.command(),
        state: process.state,
        descriptors: process
            .descriptors
            .iter()
            .map(|device| device.file_name())
            .collect(),
        mappings: process
            .mappings
            .difference(&process.descriptors)
            .map(|device| device.file_name())
            .collect(),
    }
}

pub fn problems(node: &NodeView) -> Vec<String> {
    let snapshot = node.snapshot;
    let mut problems = snapshot.problems.clone();
    problems
        .extend(super::slurm::problem(node).filter(|problem| !snapshot.problems.contains(problem)));
    problems.extend(
        snapshot
            .gpus
            .iter()
            .filter_map(|gpu| Some(format!("GPU {}: {}", gpu.index, gpu.problem.as_ref()?))),
    );
    if !snapshot.view.privileged {
        problems
            .push("not running as root, so other users' processes cannot be examined".to_owned());
    }
    if !snapshot.view.host_pids {
        problems.push(
            "inside a container's pid namespace, so processes outside it are not seen".to_owned(),
        );
    }
    if snapshot.driver.is_some() && !snapshot.pids_agree() {
        problems.push(
            "this driver gives the host's pids to a container: run on the host, or upgrade to 535.113.01"
                .to_owned(),
        );
    }
    let listed = snapshot
        .gpus
        .iter()
        .flat_map(|gpu| gpu.contexts.iter().flatten())
        .map(|context| context.pid);
    let hidden: BTreeSet<_> = listed.filter(|pid| snapshot.hidden.contains(pid)).collect();
    if !hidden.is_empty() {
        problems.push(format!(
            "the driver charges memory to {}, which could not be read",
            text::pids(hidden)
        ));
    }
    problems
}
