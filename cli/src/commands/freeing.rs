//! What `reclaim` and `unpin` share: show the plan, ask, and carry it out.

use super::orders::{self, Consent};
use crate::connect::Place;
use crate::exit::Exit;
use crate::show;
use crate::show::ask::confirm;
use anyhow::Result;
use janitor_domain::act::action::Action;
use janitor_domain::act::plan::{NodePlan, Plan};
use janitor_domain::act::request::Request;
use janitor_domain::report::{Group, Verdict};
use janitor_domain::text::units::size_or_unknown;

pub async fn run(place: &Place, mut request: Request, consent: Consent) -> Result<Exit> {
    request.check().map_err(crate::exit::BadUsage)?;
    let place = &super::own_jobs::route(place, &mut request).await?;
    let (action, may_offer) = (request.action, request.action.reclaims() && !request.unpin);
    let forces_no_pid = request.action.reclaims() && request.force && request.pids.is_empty();
    let (control, plan) = orders::make_plan(place, request).await?;
    if !consent.json {
        show::plan::print(&plan);
        if may_offer {
            offer_to_unpin(place, &plan);
        }
    }
    let mut spared = plan
        .nodes
        .iter()
        .flat_map(|node| &node.spared)
        .map(|it| &it.group);
    let is_live =
        |group: &&Group| !group.verdict.is_reclaimable() && group.verdict != Verdict::System;
    if let Some(pid) = spared
        .find(is_live)
        .and_then(|it| it.pids().next())
        .filter(|_| forces_no_pid)
    {
        remark!(
            "--force alone only overrides keeps and exemptions: to kill a live job it needs --pid too, such as --pid {pid}"
        );
    }
    let held_back = !plan.skipped.is_empty()
        || plan
            .nodes
            .iter()
            .flat_map(|node| &node.spared)
            .any(|spared| spared.asked_for);
    let partly = if held_back { Exit::Refused } else { Exit::Done };
    let deeds = show::plan::deeds(&plan);
    let (exit, results) = if !plan.nodes.iter().any(NodePlan::has_work) {
        remark!("nothing to {}", show::plan::aim(action));
        if held_back && !consent.dry_run {
            // It touches nothing, and puts the refusal on record.
            orders::carry_out(place, control, &plan, true).await?;
        }
        (
            if consent.dry_run { Exit::Done } else { partly },
            Vec::new(),
        )
    } else if consent.dry_run {
        remark!("dry run: would {deeds}");
        (Exit::Done, Vec::new())
    } else if confirm(&as_question(&deeds), consent.yes)? {
        let (exit, results) = orders::carry_out(place, control, &plan, consent.json).await?;
        (if exit == Exit::Done { partly } else { exit }, results)
    } else {
        (Exit::Refused, Vec::new())
    };
    consent.print_json(&plan, &results);
    Ok(exit)
}

fn as_question(deeds: &str) -> String {
    format!("{}{}?", deeds[..1].to_uppercase(), &deeds[1..])
}

fn offer_to_unpin(place: &Place, plan: &Plan) {
    for node in &plan.nodes {
        let heirs: Vec<_> = node
            .spared
            .iter()
            .filter(|spared| spared.can_be_unpinned)
            .map(|spared| &spared.group)
            .collect();
        if heirs.is_empty() {
            continue;
        }
        let pids = heirs.iter().filter_map(|group| group.pids().next());
        let instead = match node.action {
            Action::Reclaim => "add --unpin, or run",
            _ => "run",
        };
        remark!(
            "{} of what is spared can be freed without a kill: {instead} `{} --pid {}`",
            size_or_unknown(heirs.iter().copied().map(Group::bytes).sum()),
            place.command_for("unpin", &node.node),
            pids.map(|pid| pid.to_string())
                .collect::<Vec<_>>()
                .join(",")
        );
    }
}
