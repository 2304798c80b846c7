//! Judging is a pure fold: (lineage, snapshot, agent's state) -> (lineage, report, needs).
//!
//! The steps, in order:
//!
//! 1. `node_view`: who is whose parent (`tree`, `parentage`, `containers`), whom the driver charges (`allocators`),
//!    and which programs are the system's (`system`).
//! 2. `grouping`: which processes are one job.
//! 3. `heirs`: which groups pin a dead allocator's memory.
//! 4. `identity`: an id for each group that lasts.
//! 5. `activity` and `rules`: whether it is busy, and its verdict.
//! 6. `describe`, `owner` and `books`: whose it is, and how much it holds.
//! 7. `agent_state`: parked groups and keeps.

mod activity;
pub mod agent_state;
mod allocators;
mod books;
mod containers;
mod describe;
mod grouping;
mod heirs;
mod identity;
mod inheritance;
pub mod lineage;
pub mod marks;
mod needs;
mod node_view;
mod owner;
mod parentage;
mod rules;
pub mod site;
mod slurm;
mod system;
mod tree;

pub use activity::{FULL_WINDOW_MS, SHORTEST_WINDOW_MS};
pub use agent_state::AgentState;
pub use needs::Needs;

use crate::observe::Snapshot;
use crate::report::{Group, Report};
use grouping::DraftGroup;
use lineage::{Lineage, Seen};
use node_view::NodeView;
use site::Site;

pub struct Judgement {
    /// To pass in with the next snapshot.
    pub lineage: Lineage,
    pub report: Report,
    /// What the snapshot must have had, for the report to be acted on.
    pub needs: Needs,
}

/// [`assess`] for a node where nothing is kept or parked.
pub fn judge(site: &Site, earlier: &Lineage, snapshot: &Snapshot) -> (Lineage, Report) {
    let judgement = assess(site, earlier, snapshot, &AgentState::default());
    (judgement.lineage, judgement.report)
}

pub fn assess(
    site: &Site,
    earlier: &Lineage,
    snapshot: &Snapshot,
    agent: &AgentState,
) -> Judgement {
    let blank = Lineage::default();
    let earlier = if earlier.boot_id == snapshot.boot_id {
        earlier
    } else {
        &blank
    };
    let node = NodeView::new(site, earlier, snapshot);
    let mut drafts = heirs::match_to_dead(&node, grouping::drafts(&node));
    identity::name(&node, &mut drafts, &agent.parked);

    let (mut lineage, mut needs) = (remember(&node, &drafts), Needs::default());
    let mut groups: Vec<_> = drafts
        .iter()
        .map(|draft| judge_group(&node, draft, &mut lineage, &mut needs))
        .collect();
    let gpus = books::balance(&node, &drafts, &mut groups);
    let problems = describe::problems(&node);
    let mut report = Report {
        boot_id: snapshot.boot_id.clone(),
        at: snapshot.at,
        uptime_ms: snapshot.uptime_ms,
        observed_ms: lineage.observed_ms,
        driver: snapshot.driver.clone(),
        partial: !problems.is_empty(),
        problems,
        gpus,
        groups,
        ..Report::default()
    };
    needs.note_doubts(&report);
    agent.apply(&mut report);
    Judgement {
        lineage,
        report,
        needs,
    }
}

fn judge_group(
    node: &NodeView,
    draft: &DraftGroup,
    lineage: &mut Lineage,
    needs: &mut Needs,
) -> Group {
    let mut timers = draft
        .continues
        .as_ref()
        .and_then(|id| node.earlier.groups.get(id))
        .cloned()
        .unwrap_or_default();
    let busy = activity::measure(node, draft, &mut timers, needs);
    needs.note_tethers(node, draft);
    let finding = rules::verdict(node, draft, &mut timers, needs);
    needs
        .jobs
        .extend(slurm::job_to_ask_about(node, draft, finding.verdict));
    let verdict = Some((finding.verdict, finding.reason));
    timers.verdict_ms = if timers.verdict == verdict {
        timers.verdict_ms + node.step_ms
    } else {
        0
    };
    timers.verdict = verdict;
    let group = describe::group(node, draft, finding, busy, &timers);
    lineage.groups.insert(draft.id.clone(), timers);
    group
}

fn remember(node: &NodeView, drafts: &[DraftGroup]) -> Lineage {
    let now = node.snapshot.uptime_ms;
    let mut lineage = Lineage {
        boot_id: node.snapshot.boot_id.clone(),
        uptime_ms: now,
        observed_ms: node.earlier.observed_ms + node.step_ms,
        allocators: heirs::allocators_to_remember(node, drafts),
        listed: node.ledger.whole_list(),
        ..Lineage::default()
    };
    for process in node.tree.all() {
        let since = node
            .earlier
            .seen(process)
            .and_then(|seen| seen.holder_since_ms);
        let seen = Seen {
            start_ticks: process.start_ticks,
            image: process.image,
            holder_since_ms: since.or(process.is_holder().then_some(now)),
            mark: node.mark(process).map(|mark| mark.name.clone()),
            parentage: node.parentage(process).clone(),
            heir_of: node.heirs.get(&process.pid).copied(),
            group: None,
            samples: activity::samples(node, process),
        };
        lineage.processes.insert(process.pid, seen);
    }
    for draft in drafts {
        for member in &draft.members {
            lineage
                .processes
                .entry(member.pid)
                .and_modify(|seen| seen.group = Some(draft.id.clone()));
        }
    }
    lineage
}
