//! How a group is put to a person, on a terminal or on the web page.

use super::permit::Permit;
use super::reclaim::objection;
use super::request::{Include, Request};
use super::unpin;
use crate::report::{Group, Report, Verdict};
use crate::text::units::Span;

/// Anything shorter is not worth a mention.
const NOTABLE_MS: u64 = 5000;
const NOTABLY_IDLE_MS: u64 = 60_000;

/// "orphan for 2h", "active, busy".
pub fn standing(group: &Group) -> String {
    let is_timed = group.verdict.is_reclaimable() && group.verdict_ms >= NOTABLE_MS;
    let time = if is_timed {
        format!(" for {}", Span(group.verdict_ms).rough())
    } else {
        String::new()
    };
    let busy = match group.busy {
        // The verdict is about the GPU, and `busy` about the processes.
        Some(true) if group.verdict == Verdict::Idle => {
            return format!("no GPU work{time}, CPU busy");
        }
        Some(true) if group.stalled_ms.is_some() => ", stalled",
        Some(true) => ", busy",
        _ => "",
    };
    format!("{}{time}{busy}", group.verdict)
}

pub fn activity(group: &Group) -> String {
    let activity = match group.busy {
        Some(true) if group.stalled_ms.is_some() => "busy (stalled)".to_owned(),
        Some(true) => "busy".to_owned(),
        Some(false) if group.quiet_ms >= NOTABLE_MS => {
            format!("quiet {}", Span(group.quiet_ms).rough())
        }
        Some(false) => "quiet".to_owned(),
        None => "?".to_owned(),
    };
    if group.idle_ms >= NOTABLY_IDLE_MS && group.busy == Some(true) {
        format!(
            "{activity} (no GPU work for {})",
            Span(group.idle_ms).rough()
        )
    } else if group.idle_ms >= NOTABLY_IDLE_MS {
        format!("{activity} (idle {})", Span(group.idle_ms).rough())
    } else {
        activity
    }
}

/// For a group that a plain reclaim spares, and that can be unpinned: a few words, and the flags of
/// `janitorctl unpin`.
pub fn unpin_offer(report: &Report, group: &Group) -> Option<(&'static str, String)> {
    let is_spared = group.verdict != Verdict::Orphan || group.busy != Some(false);
    let pid = group.pids().next()?;
    (is_spared && unpin::is_possible(report, group)).then(|| {
        (
            "to free the memory and let it run on",
            format!("--pid {pid}"),
        )
    })
}

/// What to do about a group: a few words, and the command's flags if there is a command.
pub fn next_step(report: &Report, group: &Group) -> (String, Option<String>) {
    next_step_for(report, group, false)
}

/// The same, for a reader who may be the group's owner.
pub fn next_step_for(report: &Report, group: &Group, is_owner: bool) -> (String, Option<String>) {
    if let Some(why) = objection(
        &Permit {
            busy: true,
            force: true,
            ..Permit::default()
        },
        report,
        group,
    ) {
        return (format!("cannot be reclaimed: {why}"), None);
    }
    let pid = format!("--pid {}", group.pids().next().unwrap_or_default());
    if group.parked.is_some() {
        return (
            format!(
                "next: nothing; its owner or an admin can restore it, by `janitorctl unpark` with {pid}"
            ),
            None,
        );
    }
    if group.holds_only_mappings() && group.verdict.is_reclaimable() {
        let words = "next: nothing; it holds only mappings, which pin no memory, but block a reset";
        return (words.to_owned(), None);
    }
    let verdict = (group.verdict != Verdict::Orphan).then(|| group.verdict.word());
    let include: Vec<_> = verdict
        .into_iter()
        .chain(
            (group.busy != Some(false)).then_some(if group.stalled_ms.is_some() {
                "stalled"
            } else {
                "busy"
            }),
        )
        .collect();
    let owner = &group.owner;
    let needs_force =
        !group.verdict.is_reclaimable() || group.keep.is_some() || group.exemption.is_some();
    let words = match (is_owner, needs_force) {
        (_, false) if include.is_empty() => return ("next".to_owned(), Some(pid)),
        (true, _) => "next, if you no longer need it".to_owned(),
        (false, false) => format!("next, if {owner} agrees"),
        (false, true) => format!("next: ask {owner}; to kill it all the same"),
    };
    let flags = match needs_force {
        true => format!("{pid} --force"),
        false => format!("{pid} --include {}", include.join(",")),
    };
    (words, Some(flags))
}

/// For a group that a reclaim spares for more than one cause: all the causes, and every flag that it takes.
/// `barred` is the planner's own reason to leave it alone.
pub(super) fn all_obstacles(
    request: &Request,
    report: &Report,
    group: &Group,
    barred: Option<&str>,
) -> Option<String> {
    let any_flags = Permit {
        busy: true,
        force: true,
        ..Permit::default()
    };
    let is_exempt = barred.is_some_and(|why| why.ends_with("--force"));
    if group.verdict == Verdict::System || request.job_is_over {
        return None;
    } else if let Some(why) = barred.filter(|_| !is_exempt) {
        return Some(why.to_owned());
    } else if let Some(why) = objection(&any_flags, report, group) {
        return Some(barred.map_or(why.to_string(), |exempt| format!("{why}; also, {exempt}")));
    } else if !group.verdict.is_reclaimable() || request.force && !request.pids.is_empty() {
        return None;
    }
    let lacks = |include: &Include| !request.include.contains(include);
    let activity = if group.stalled_ms.is_some() {
        "stalled"
    } else {
        "busy"
    };
    let is_at_work = group.busy != Some(false)
        && lacks(&Include::Busy)
        && !(request.include_stalled && activity == "stalled");
    let included: Vec<_> = (Include::of(group.verdict)
        .filter(lacks)
        .map(Include::word)
        .into_iter())
    .chain(is_at_work.then_some(activity))
    .collect();
    let protected = [
        (group.keep.is_some() && !request.force, "kept"),
        (is_exempt, "exempt"),
    ];
    let protected: Vec<_> = protected
        .iter()
        .filter(|(is, _)| *is)
        .map(|(_, word)| *word)
        .collect();
    let causes = [&included[..], &protected].concat();
    let needs_pid = group.only_by_pid && request.pids.is_empty();
    let flags = [
        needs_pid.then(|| format!("--pid {}", group.pids().next().unwrap_or_default())),
        (!included.is_empty()).then(|| format!("--include {}", included.join(","))),
        (!protected.is_empty()).then(|| "--force".to_owned()),
    ];
    let flags = Vec::from_iter(flags.into_iter().flatten()).join(" ");
    (causes.len() > 1).then(|| format!("it is {}: only with {flags}", causes.join(" and ")))
}
