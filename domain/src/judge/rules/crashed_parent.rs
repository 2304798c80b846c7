//! `lost-launcher` with no mark: what started the job was seen to crash or to restart itself by
//! exec, and a channel to it is dead.
//!
//! It is asked of the top of each root's line, whether or not that holds a GPU. A channel counts only if
//! the parent was seen to hold its other end. Without one, or with any doubt, the group is a `suspect` that
//! takes `--pid`. A job that a person started in a shell never fits, however that shell ended.
//!
//! Known false positive: a job that was meant to outlive its submitter, in the submitter's process group and with
//! a forgotten pipe to it, when that submitter crashes.

use super::{Finding, doubts};
use crate::judge::grouping::DraftGroup;
use crate::judge::lineage::Timers;
use crate::judge::needs::Needs;
use crate::judge::node_view::NodeView;
use crate::observe::Process;
use crate::observe::channel::{Channel, End};
use crate::report::{Reason, Verdict};

/// Work that was already under way may start for a little while after the crash.
const LATE_START_MS: u64 = 60_000;

pub fn check(
    node: &NodeView,
    draft: &DraftGroup,
    timers: &mut Timers,
    needs: &mut Needs,
) -> Option<Finding> {
    // Proved heirs are judged by their allocator.
    if draft
        .heir_match
        .as_ref()
        .is_some_and(|it| it.doubt.is_none())
    {
        return None;
    }
    let mut tops: Vec<_> = draft
        .roots()
        .filter_map(|root| node.line(root).last())
        .collect();
    tops.sort_by_key(|top| top.pid);
    tops.dedup_by_key(|top| top.pid);
    let mut evidence: Vec<_> = tops
        .iter()
        .map(|top| crash(node, top))
        .collect::<Option<_>>()?;
    evidence.truncate(2);

    let inside = node.tree.with_descendants(&tops);
    let mut doubts = Vec::from_iter(doubts::users(node, &inside, timers, needs));
    let has_dead_channel = |top: &&&Process| dead_channels(node, &inside, top).next().is_some();
    if tops
        .iter()
        .any(|top| !node.parentage(top).adopted && !has_dead_channel(&top))
    {
        return None;
    }
    doubts.extend(doubts::waits_for_clients(&inside));
    doubts.extend(tops.iter().find_map(|top| doubt(node, &inside, top)));
    doubts.extend(
        inside
            .iter()
            .find_map(|process| means_to_stay(node, &tops, process)),
    );
    if let Some(top) = tops.iter().find(has_dead_channel) {
        evidence.push(format!(
            "a pipe or socket of pid {} led to that parent, and now leads nowhere",
            top.pid
        ));
    }

    let finding = Finding::leak(Reason::LostLauncher, evidence, doubts);
    Some(Finding {
        only_by_pid: finding.verdict != Verdict::Orphan,
        ..finding
    })
}

fn crash(node: &NodeView, top: &Process) -> Option<String> {
    let parentage = node.parentage(top);
    let pid = parentage
        .parent
        .filter(|_| !parentage.by_hand && !top.namespace_init)
        .filter(|_| !node.is_started_by_runtime(top))?
        .pid;
    let name = if parentage.name.is_empty() {
        String::new()
    } else {
        format!(" ({})", parentage.name)
    };
    let what = match parentage.ending.filter(|_| parentage.adopted) {
        Some(ending) if ending.is_crash() => format!("{ending}{}", doubts::source(node)),
        None if parentage.replaced && !parentage.adopted => {
            "has replaced itself by exec".to_owned()
        }
        _ => return None,
    };
    Some(format!(
        "pid {} was started by pid {pid}{name}, which {what}",
        top.pid
    ))
}

/// The channels to its parent of which nobody outside the job has the other end.
fn dead_channels<'a>(
    node: &NodeView,
    inside: &[&Process],
    top: &'a Process,
) -> impl Iterator<Item = &'a Channel> {
    let is_dead = move |channel: &&Channel| match node.snapshot.pipe_holders.get(&channel.inode) {
        Some(holders) if channel.is_pipe() => holders.iter().all(|holder| {
            holder.end == channel.end || inside.iter().any(|process| process.pid == holder.pid)
        }),
        _ => channel.end == End::HungUp,
    };
    top.channels
        .iter()
        .flatten()
        .filter(move |channel| node.parentage(top).tethers.contains(&channel.inode))
        .filter(is_dead)
}

fn doubt(node: &NodeView, inside: &[&Process], top: &Process) -> Option<String> {
    let (parentage, dead) = (
        node.parentage(top),
        Vec::from_iter(dead_channels(node, inside, top)),
    );
    let has_only_lost_streams = dead.iter().all(|channel| channel.is_standard);
    let is_restart = parentage.parent_held_gpu
        && !has_only_lost_streams
        && node
            .tree
            .parent(top)
            .is_some_and(|parent| parent.name == parentage.name);
    let is_late = |process: &&&Process| {
        process.is_holder() && node.start_ms(process) > parentage.parent_seen_ms + LATE_START_MS
    };
    if dead.is_empty() {
        Some(format!(
            "no pipe or socket shows that pid {} needed that parent",
            top.pid
        ))
    } else if !parentage.adopted && !is_restart {
        Some("that parent lives on as another program".to_owned())
    } else if top.process_group == top.pid && has_only_lost_streams {
        Some(format!(
            "pid {} has lost only its standard streams, and was started as a job of its own, as a service is",
            top.pid
        ))
    } else if top.session == top.pid && top.forked {
        Some(format!(
            "pid {} leads a session of its own, as if detached on purpose",
            top.pid
        ))
    } else {
        let late = inside.iter().find(is_late)?;
        Some(format!(
            "pid {} was started long after that, so the job goes on",
            late.pid
        ))
    }
}

fn means_to_stay(node: &NodeView, tops: &[&Process], process: &Process) -> Option<String> {
    let mark = node.mark(process);
    let left_session = tops.iter().any(|top| top.session != process.session)
        && !mark.is_some_and(|mark| mark.own_session);
    // A marked worker ignores hang-ups because its launcher did.
    let why = if process.ignores_hangup
        && !mark.is_some_and(|mark| mark.is_own(process) && !mark.by_hand)
    {
        "ignores hang-ups, as under nohup"
    } else if mark.is_some_and(|mark| mark.unsaved_work) {
        "may hold work that was never saved"
    } else if left_session && process.is_holder() {
        "left the job's session, as a daemon does on purpose"
    } else {
        return None;
    };
    Some(format!("pid {} {why}", process.pid))
}
