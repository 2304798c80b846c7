//! The verdicts. The first that fits applies, and any proof outweighs any mere sign.

mod crashed_parent;
mod dead_allocator;
mod doubts;
mod ended_container;
mod ended_job;
mod lost_fork;
mod lost_launcher;
mod unknown;
mod wanted;

use super::grouping::DraftGroup;
use super::lineage::Timers;
use super::needs::Needs;
use super::node_view::NodeView;
use crate::report::{Reason, Verdict};

pub struct Finding {
    pub verdict: Verdict,
    pub reason: Option<Reason>,
    pub evidence: Vec<String>,
    /// The sign is so weak that only a person who names a pid may act on it.
    pub only_by_pid: bool,
}

impl Finding {
    fn plain(verdict: Verdict, evidence: String) -> Self {
        Self {
            verdict,
            reason: None,
            evidence: vec![evidence],
            only_by_pid: false,
        }
    }

    /// An orphan, unless there is any doubt.
    fn leak(reason: Reason, mut evidence: Vec<String>, doubts: Vec<String>) -> Self {
        let verdict = if doubts.is_empty() {
            Verdict::Orphan
        } else {
            Verdict::Suspect
        };
        evidence.extend(
            doubts
                .into_iter()
                .take(3)
                .map(|doubt| format!("no proof: {doubt}")),
        );
        Self {
            verdict,
            reason: Some(reason),
            evidence,
            only_by_pid: false,
        }
    }
}

pub fn verdict(
    node: &NodeView,
    draft: &DraftGroup,
    timers: &mut Timers,
    needs: &mut Needs,
) -> Finding {
    if let Some(executable) = draft
        .members
        .iter()
        .find(|member| node.is_system(member))
        .and_then(|member| member.executable.as_ref())
    {
        return Finding::plain(
            Verdict::System,
            format!("{} is a system program", executable.path),
        );
    }
    if let Some(missing) = unknown::check(node, draft) {
        return missing;
    }
    let signs = [
        dead_allocator::check(node, draft, timers, needs),
        lost_launcher::check(node, draft, timers, needs),
        ended_job::check(node, draft),
        ended_container::check(node, draft),
        lost_fork::check(node, draft),
        crashed_parent::check(node, draft, timers, needs),
    ];
    // A scheduler that does not answer leaves a group unknown only if nothing else proves it an orphan.
    let strongest = signs.into_iter().flatten().min_by_key(|finding| {
        (
            finding.verdict != Verdict::Orphan,
            finding.only_by_pid,
            finding.verdict,
        )
    });
    strongest.unwrap_or_else(|| wanted::check(node, draft, timers))
}
