//! Sets or ends a keep on an order, as `janitorctl keep` does on the node itself.

use super::context::ActionContext;
use crate::watch::Depth;
use anyhow::Result;
use janitor_domain::act::order::Order;
use janitor_domain::act::outcome::{Outcome, Status};
use janitor_domain::report::{Group, Keep};
use janitor_domain::text::{self, units::Span};
use jiff::Timestamp;

pub async fn carry_out(context: &ActionContext, order: &Order) -> Outcome {
    let look = context.observer.look(Depth::Quick).await;
    let planned = || order.targets.iter().flat_map(|target| &target.processes);
    let is_meant = |group: &&Group| {
        let mut members = group.processes.iter();
        members.any(|member| planned().any(|it| it.id() == member.id()))
    };
    let groups = look.report.groups.iter().filter(is_meant);
    let notes: Result<Vec<_>> = groups.map(|group| set(context, order, group)).collect();
    // The report that shows the keep then reaches the controller before this outcome.
    context.observer.look(Depth::Quick).await;
    match notes {
        Ok(notes) if notes.is_empty() => {
            Outcome::undone(Status::Refused, "the job no longer holds a GPU")
        }
        Ok(notes) => Outcome::undone(Status::Done, notes.join("; ")),
        Err(error) => Outcome::undone(Status::Refused, format!("cannot keep it: {error:#}")),
    }
}

/// Returns what was done, in words.
fn set(context: &ActionContext, order: &Order, group: &Group) -> Result<String> {
    let for_ms = order
        .keep_ms
        .min(context.restraints.terms().longest_keep_ms);
    let keep = Keep {
        by: order.by.clone(),
        until: Timestamp::now().checked_add(Span(for_ms).duration())?,
        reason: text::line(&order.reason, 200),
    };
    context.restraints.keep(group, keep, for_ms)?;
    let pids = text::pids(group.pids());
    Ok(match for_ms {
        0 => format!("not keeping {pids}"),
        _ => format!("keeping {pids} for {}", Span(for_ms)),
    })
}
