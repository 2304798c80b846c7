//! Has the agent free what a job has left on the GPUs, by ordinary orders, so that it is on record.
//!
//! A group is the job's only if every process of it descends from us. That is proof, so its verdict does not
//! matter. An heir that is at work may be saving a checkpoint, so it is unpinned; the rest are killed.

use crate::commands::orders;
use crate::connect::{self, Place};
use crate::exit;
use crate::host::family::{self, Ending};
use anyhow::{Result, bail};
use janitor_domain::act::action::Action;
use janitor_domain::act::plan::{NodePlan, Plan};
use janitor_domain::act::request::Request;
use janitor_domain::act::unpin;
use janitor_domain::observe::ProcessId;
use janitor_domain::report::capability::Capability;
use janitor_domain::report::{Group, Node, Verdict};
use janitor_domain::text;
use janitor_proto::v1::control_client::ControlClient;
use janitor_proto::{Wire, v1};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use tonic::{Code, Status, transport::Channel};

/// A leftover may fork, or change its verdict, between a plan and its order.
const ROUNDS: usize = 6;
const DEADLINE: Duration = Duration::from_secs(120);
/// A worker that was still loading its libraries when the job failed takes a GPU within this time.
const LATECOMERS_WITHIN: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_secs(1);

type Control = ControlClient<Channel>;

#[derive(Serialize, Deserialize)]
pub struct Cleanup {
    pub place: Place,
    pub grace_ms: u64,
}

/// What the running agent has said. An agent of our own cannot read its records.
#[derive(Default)]
struct Restraints {
    kept: BTreeSet<ProcessId>,
    observe_only: bool,
}

impl Restraints {
    fn learn(&mut self, node: &Node) {
        let kept = node
            .report
            .groups
            .iter()
            .filter(|group| group.keep.is_some());
        self.kept.extend(
            kept.flat_map(|group| &group.processes)
                .map(|member| member.id()),
        );
        self.observe_only |= node.report.observe_only;
    }

    fn keeps(&self, group: &Group) -> bool {
        group.keep.is_some()
            || group
                .processes
                .iter()
                .any(|member| self.kept.contains(&member.id()))
    }
}

pub fn leftovers() -> Result<BTreeSet<ProcessId>> {
    family::descendants(&["janitor-agent", super::ear::NAME])
}

impl Cleanup {
    /// It never fails, since the job's own exit status must come through.
    pub async fn after(&self, ending: Ending) {
        let cleaned = tokio::time::timeout(DEADLINE, self.through_any_agent(ending)).await;
        let why = match cleaned {
            Ok(Ok(())) => return,
            Ok(Err(error)) => exit::describe(&error).1,
            Err(_) => format!("no answer in {} s", DEADLINE.as_secs()),
        };
        remark!(
            "janitorctl: the job may have left GPU memory behind ({why}): see `janitorctl --local ps`"
        );
    }

    /// Ends as soon as nothing of the job is left.
    pub async fn watch_for_latecomers(&self, ending: Ending) {
        let (started, mut control, mut restraints) = (Instant::now(), None, Restraints::default());
        while started.elapsed() < LATECOMERS_WITHIN && leftovers().is_ok_and(|it| !it.is_empty()) {
            tokio::time::sleep(PAUSE.max(started.elapsed() / 4)).await;
            family::reap_all_but(0);
            if control.is_none() {
                control = self.place.control().await.ok();
            }
            if let Some(it) = &mut control
                && self.through(it, ending, &mut restraints).await.is_err()
            {
                control = None;
            }
        }
    }

    async fn through_any_agent(&self, ending: Ending) -> Result<()> {
        if leftovers()?.is_empty() {
            return Ok(());
        }
        let mut restraints = Restraints::default();
        let usual = async {
            self.through(&mut self.place.control().await?, ending, &mut restraints)
                .await
        };
        match usual.await {
            // The running agent has gone, or has had enough of this user's orders for now.
            Err(error) if !exit::is_final(&error) => {
                self.through(
                    &mut self.place.private_control().await?,
                    ending,
                    &mut restraints,
                )
                .await
            }
            ended => ended,
        }
    }

    async fn through(
        &self,
        control: &mut Control,
        ending: Ending,
        restraints: &mut Restraints,
    ) -> Result<()> {
        let mut has_tried_unpinning = false;
        for _ in 0..ROUNDS {
            let fresh = v1::ListRequest {
                fresh: true,
                ..Default::default()
            };
            let (node, ours) = (connect::only_node(control, fresh).await?, leftovers()?);
            restraints.learn(&node);
            let (kept, left): (Vec<_>, Vec<_>) =
                left_behind(&node, &ours).partition(|it| restraints.keeps(it));
            if left.is_empty() {
                for group in kept {
                    remark!(
                        "janitorctl: left {} alone, as you asked with `keep`",
                        text::pids(group.pids())
                    );
                }
                return Ok(());
            }
            if restraints.observe_only {
                return Err(Status::permission_denied("this machine's agent only observes").into());
            }
            let may_unpin = !has_tried_unpinning && node.capabilities.has(Capability::Unpin);
            let is_working_heir = |it: &&Group| {
                may_unpin && it.busy == Some(true) && unpin::is_possible(&node.report, it)
            };
            let heirs: Vec<_> = left.iter().copied().filter(is_working_heir).collect();
            let request = match heirs.is_empty() {
                true => self.request(Action::Reclaim, &left, ending),
                false => self.request(Action::Unpin, &heirs, ending),
            };
            match self.order(control, request, &ours).await {
                Ok(()) => has_tried_unpinning |= !heirs.is_empty(),
                Err(error) => match error.downcast_ref::<Status>().map(Status::code) {
                    // One has ended by itself meanwhile.
                    Some(Code::NotFound) => {}
                    // Another job of this user's has ended at the same time.
                    Some(Code::ResourceExhausted) => tokio::time::sleep(PAUSE).await,
                    _ => return Err(error),
                },
            }
        }
        bail!("it is still there after {ROUNDS} tries")
    }

    fn request(&self, action: Action, groups: &[&Group], ending: Ending) -> Request {
        Request {
            action,
            pids: groups
                .iter()
                .filter_map(|group| group.pids().next())
                .collect(),
            force: action == Action::Reclaim,
            grace_ms: Some(self.grace_ms),
            reason: format!("left behind by a job of `janitorctl run`, which {ending}"),
            ..Request::default()
        }
    }

    async fn order(
        &self,
        control: &mut Control,
        request: Request,
        ours: &BTreeSet<ProcessId>,
    ) -> Result<()> {
        let (action, request): (_, v1::PlanRequest) = (request.action, request.into_wire());
        let plan = Plan::from_wire(control.make_plan(request).await?.into_inner())?;
        let targets: Vec<_> = plan.nodes.iter().flat_map(|node| &node.targets).collect();
        // It was made from a later scan. A pid may also fit another group, as that of its dead allocator.
        let ours: BTreeSet<_> = ours.union(&leftovers()?).copied().collect();
        if !targets
            .iter()
            .all(|group| is_ours(group, &ours) && group.keep.is_none())
        {
            return Ok(());
        }
        if action == Action::Reclaim && !plan.nodes.iter().any(NodePlan::has_work) {
            let spared = plan.nodes.iter().flat_map(|node| &node.spared).next();
            let why = spared.map_or("the agent refuses", |spared| &spared.why);
            return Err(Status::permission_denied(why).into());
        }
        let (_, results) = orders::carry_out(&self.place, control.clone(), &plan, true).await?;
        let pids = text::pids(targets.iter().flat_map(|group| group.pids()));
        for outcome in results
            .iter()
            .filter_map(|progress| progress.outcome.as_ref())
        {
            remark!(
                "janitorctl: the job left {pids} on the GPU: {}",
                outcome.summary()
            );
            outcome.notes.iter().for_each(|note| remark!("  {note}"));
        }
        Ok(())
    }
}

fn is_ours(group: &Group, ours: &BTreeSet<ProcessId>) -> bool {
    let mut members = group.processes.iter();
    members.len() > 0 && members.all(|member| ours.contains(&member.id()))
}

fn left_behind<'a>(
    node: &'a Node,
    ours: &'a BTreeSet<ProcessId>,
) -> impl Iterator<Item = &'a Group> {
    node.report.groups.iter().filter(|group| {
        group.verdict != Verdict::System && !group.holds_only_mappings() && is_ours(group, ours)
    })
}
