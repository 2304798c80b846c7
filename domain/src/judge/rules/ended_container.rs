//! `ended-job` for a container: every member is in the cgroup of one that its runtime says has exited, or
//! no longer knows. A runtime needs a moment to end a container's processes, so the proof is two such
//! answers over a minute apart. The first must be younger than the processes, because a restarted Docker
//! container keeps its id.

use super::Finding;
use crate::judge::containers;
use crate::judge::grouping::DraftGroup;
use crate::judge::node_view::NodeView;
use crate::observe::container::Placement;
use crate::report::Reason;

const PROOF_MS: u64 = 60_000;

pub fn check(node: &NodeView, draft: &DraftGroup) -> Option<Finding> {
    let eldest = draft.members[0];
    let over = containers::of(node.snapshot, eldest)?.over.as_ref()?;
    // A leftover may go on forking, so it is the roots that must be older than the answer.
    if node.start_ms(draft.roots().last()?) > over.first_asked_ms {
        return None;
    }
    let evidence = match over.is_forgotten {
        true => "it belongs to a container that its runtime no longer knows",
        false => "it belongs to a container that its runtime says has exited",
    };
    let (placement, mut doubts) = (Placement::of_cgroup(&eldest.cgroup), Vec::new());
    if over.last_asked_ms.saturating_sub(over.first_asked_ms) <= PROOF_MS {
        doubts.push("the runtime has not yet said so for a minute".to_owned());
    }
    let mut members = draft.members.iter();
    if let Some(other) = members.find(|it| Placement::of_cgroup(&it.cgroup) != placement) {
        doubts.push(format!("pid {} is not in that container", other.pid));
    }
    Some(Finding::leak(
        Reason::EndedJob,
        vec![evidence.to_owned()],
        doubts,
    ))
}
