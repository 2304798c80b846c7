//! What the policy wants done now. The live loop, the preview and the backtest all call [`decide`].
//!
//! Waiting times run on each node's own clock of observed time, which stands still while the node is
//! silent. The controller's clock is used only for limits and expiry dates.

pub use super::decision::{Decision, Decisions, Forecast, Past, Situation, Step};

use super::decision::{episode, life};
use super::parking::Room;
use super::restraint::{is_empty, is_within, restrain};
use super::warning::{self, Warning};
use super::{Action, Policy};
use crate::act::outcome::Status;
use crate::act::permit::Permit;
use crate::act::{park, reclaim, unpin};
use crate::report::{Group, Node};
use crate::text::units::Span;
use jiff::Timestamp;
use std::cmp::Reverse;
use std::collections::HashMap;

/// An order that signalled nothing is tried again after each of these. Its cause has often passed at once,
/// as when the state folder was full for a moment.
const RETRY_AFTER: [Span; MOST_TRIES - 1] = [Span::seconds(20), Span::minutes(20)];
const MOST_TRIES: usize = 3;
/// A group that forks while it is reclaimed leaves processes that were not in the plan. Each order
/// takes those that the one before it left.
const MOST_ROUNDS: usize = 5;

/// Every notify rule that selects a group applies to it. Of the rules that act, only the first does.
pub fn decide<'a>(policy: &'a Policy, situation: &Situation<'a>) -> Decisions<'a> {
    let mut lives = HashMap::<_, Vec<&Past>>::new();
    for past in situation.past {
        let life = past.episode.rsplit_once('/').map_or("", |(life, _)| life);
        lives
            .entry((past.node.as_str(), life))
            .or_default()
            .push(past);
    }
    let mut all = Vec::new();
    for node in situation.nodes {
        let (terms, mut room) = (policy.terms(node), Room::of(node));
        let mut groups: Vec<_> = node.report.groups.iter().collect();
        if policy.rules().any(|rule| rule.when_free_below.is_some()) {
            groups.sort_by_key(|group| Reverse(group.idle_ms));
        }
        for group in groups {
            let (name, episode) = (life(node, group), episode(node, group));
            let life = lives
                .get(&(node.name.as_str(), name.as_str()))
                .map_or(&[][..], Vec::as_slice);
            let past: Vec<_> = life
                .iter()
                .copied()
                .filter(|it| it.episode == episode)
                .collect();
            let past = past.as_slice();
            let selecting = |acts| {
                policy
                    .rules()
                    .filter(move |rule| rule.acts() == acts && rule.selects(node, group))
            };
            for rule in selecting(false).chain(selecting(true).take(1)) {
                let decision = Decision {
                    node,
                    group,
                    rule,
                    step: Step::Wait,
                    why: String::new(),
                    again_in_ms: None,
                    acts_in_ms: None,
                };
                let decision = match hold(situation, node, group)
                    .or_else(|| terms.exempts(group, situation.now))
                {
                    Some(why) if group.keep.is_some() && warning::last(past, rule).is_some() => {
                        Decision {
                            step: Step::Kept,
                            why,
                            ..decision
                        }
                    }
                    Some(why) => decision.wait(why, None),
                    None if rule.action == Action::Park => {
                        match wait_to_park(policy, situation, &decision, life, &mut room) {
                            Some((why, again_in_ms)) => decision.wait(why, again_in_ms),
                            None => next_step(policy, situation, decision, past),
                        }
                    }
                    None => next_step(policy, situation, decision, past),
                };
                let is_due =
                    decision.step.makes_order() || decision.step == Step::Warn && situation.tripped;
                if is_due && !is_empty(group) && past.iter().all(|past| past.step != Step::Due) {
                    all.push(Decision {
                        step: Step::Due,
                        ..decision.clone()
                    });
                }
                all.push(decision);
            }
        }
    }
    restrain(policy, situation, all)
}

fn hold(situation: &Situation, node: &Node, group: &Group) -> Option<String> {
    let reasons = [
        (!node.online, "the node is offline"),
        (situation.paused || node.paused, "policy is paused"),
        (node.report.maintenance, "the node is in maintenance"),
        (group.keep.is_some(), "its owner asked to keep it"),
        (
            node.report.cannot_write.is_some(),
            "the node's agent cannot write to its state folder",
        ),
    ];
    reasons
        .into_iter()
        .find(|(applies, _)| *applies)
        .map(|(_, why)| why.to_owned())
}

fn next_step<'a>(
    policy: &Policy,
    situation: &Situation,
    decision: Decision<'a>,
    past: &[&Past],
) -> Decision<'a> {
    let Decision {
        node, group, rule, ..
    } = decision;
    let taken = |step| {
        past.iter()
            .filter(move |past| past.step == step && past.rule == rule.name)
    };
    let (after_ms, warn_ms) = (rule.after.0, rule.warn.unwrap_or_default().0);
    let (act, would_act) = match rule.action {
        Action::Notify => {
            return decision.after(after_ms, Step::Notify, taken(Step::Notify).count() > 0);
        }
        Action::Reclaim => (Step::Reclaim, Step::WouldReclaim),
        Action::Unpin => (Step::Unpin, Step::WouldUnpin),
        Action::Park => (Step::Park, Step::WouldPark),
    };
    if !policy.enforces(rule) || node.report.observe_only {
        return decision.after(after_ms + warn_ms, would_act, taken(would_act).count() > 0);
    }
    // Parking has been through its own checks, and backs off in place of giving up.
    let obstacle =
        || objection(policy, &decision).or_else(|| tried_already(situation.now, past, act));
    if let Some(why) = (act != Step::Park).then(obstacle).flatten() {
        return decision.wait(why, None);
    }
    // A change of policy does not shorten what an owner was promised, by whichever rule.
    let promised = past
        .iter()
        .filter(|it| it.step == Step::Warn)
        .map(|it| it.observed_ms + it.warn_ms)
        .max();
    if let Some(left) = promised
        .and_then(|until| until.checked_sub(node.report.observed_ms))
        .filter(|left| *left > warn_ms)
    {
        let why = format!("its owner was promised {} more", Span(left).rough());
        return decision.wait(why, Some(left)).then_acts_in(0);
    }
    if warn_ms == 0 {
        return decision.after(after_ms, act, false).then_acts_in(0);
    }
    let waited_ms = rule.waited_ms(group);
    match warning::state(past, rule, node.report.observed_ms, waited_ms) {
        Warning::Needed => decision
            .after(after_ms, Step::Warn, false)
            .then_acts_in(warn_ms),
        Warning::Undelivered => decision.wait("its warning has not been delivered yet", None),
        Warning::Stands { left_ms } => decision
            .after(waited_ms + left_ms, act, false)
            .then_acts_in(0),
    }
}

/// Why a group is not on its way to being parked, and when that may change.
fn wait_to_park(
    policy: &Policy,
    situation: &Situation,
    decision: &Decision,
    life: &[&Past],
    room: &mut Room,
) -> Option<(String, Option<u64>)> {
    if life
        .iter()
        .any(|it| it.step == Step::Park && it.status.is_none())
    {
        room.takes(decision);
        return Some(("its order is under way".to_owned(), None));
    }
    if let Some(left) = policy.parking.back_off_ms(situation.now, life) {
        let why = format!(
            "it was parked or tried lately, and is left for {} more",
            Span(left + 999).rough()
        );
        return Some((why, Some(left)));
    }
    let enough = "parking those that have been idle for longer frees enough";
    let why = objection(policy, decision)
        .or_else(|| (!room.takes(decision)).then(|| enough.to_owned()))?;
    Some((why, None))
}

/// Why the node would refuse the order, however long the group has waited.
fn objection(policy: &Policy, decision: &Decision) -> Option<String> {
    let Decision { node, group, .. } = decision;
    if let Some(lacking) = decision
        .rule
        .requires()
        .filter(|it| !node.capabilities.has(*it))
    {
        return Some(format!(
            "the node's agent is too old to {}",
            lacking.meaning()
        ));
    }
    let permit = Permit {
        waited_ms: 0,
        idle_ms: 0,
        ..policy.permit(decision.rule)
    };
    let refusal = match decision.rule.action {
        Action::Unpin => unpin::objection(&permit, &node.report, group),
        // An observing node records what it would do.
        Action::Park if node.report.observe_only => return None,
        Action::Park => park::objection_at_a_glance(&permit, &node.report, group),
        _ => reclaim::objection(&permit, &node.report, group),
    };
    refusal.map(|refusal| refusal.to_string())
}

fn tried_already(now: Timestamp, past: &[&Past], act: Step) -> Option<String> {
    let tries: Vec<_> = past.iter().filter(|past| past.step == act).collect();
    let last = tries.iter().max_by_key(|past| past.at)?;
    match last.status {
        None => Some("its order is under way".to_owned()),
        // The group is still there, so the crash came before the KILL.
        Some(Status::Interrupted) if tries.len() < MOST_TRIES => None,
        Some(Status::PartlyFreed) if tries.len() < MOST_ROUNDS => None,
        Some(Status::Refused | Status::Expired)
            if tries.len() < MOST_TRIES
                && !is_within(RETRY_AFTER[tries.len() - 1], last.at, now) =>
        {
            None
        }
        Some(status) => Some(format!("its last order ended as {status}")),
    }
}
