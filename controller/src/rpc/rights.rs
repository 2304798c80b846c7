//! Whether a caller may do what a request asks: this action, on these nodes, to these groups.

use super::gate::Caller;
use super::trouble;
use crate::fleet::Fleet;
use crate::store::rights;
use janitor_domain::access::Role;
use janitor_domain::act::action::Action;
use janitor_domain::act::plan::NodePlan;
use janitor_domain::act::request::{Include, Request};
use janitor_domain::report::{Group, Verdict};
use tonic::Status;

/// To begin a refusal with.
fn in_words(action: Action) -> &'static str {
    match action {
        Action::Reclaim => "reclaiming",
        Action::Unpin => "unpinning",
        Action::Keep => "keeping a job",
        Action::Reset | Action::ReclaimThenReset => "resetting a GPU",
        Action::MaintenanceOn | Action::MaintenanceOff => "changing maintenance",
        Action::Park => "parking",
        Action::Unpark => "unparking",
    }
}

impl Caller {
    pub async fn may_plan(&self, fleet: &Fleet, request: &Request) -> Result<(), Status> {
        let (action, doing) = (request.action, in_words(request.action));
        let is_an_operators = action.only_frees() || action == Action::Keep;
        if request.force {
            self.needs(fleet, Role::Admin, "--force").await?;
        } else if request.job_is_over {
            self.needs(fleet, Role::Admin, "saying that a job is over")
                .await?;
        } else if !(is_an_operators || action.moves_memory() && self.may_park) {
            self.needs(fleet, Role::Admin, doing).await?;
        }
        // A busy orphan is still an orphan.
        let wider = request.include.iter().find(|it| **it != Include::Busy);
        let beyond_orphans = match wider {
            _ if !is_an_operators => Some(doing.to_owned()),
            wider => wider.map(|include| format!("--include {include}")),
        };
        match beyond_orphans.filter(|_| self.limits.only_orphans) {
            Some(what) => Err(self.refuse_for_limits(fleet, &what).await),
            None => Ok(()),
        }
    }

    /// Asks it all again, since rights and labels may have changed after the plan was made.
    pub async fn may_approve(
        &self,
        fleet: &Fleet,
        request: &Request,
        parts: &[NodePlan],
    ) -> Result<(), Status> {
        self.may_plan(fleet, request).await?;
        let nodes = Vec::from_iter(parts.iter().map(|part| part.node.clone()));
        self.may_act_on(fleet, &nodes).await?;
        let barred = parts
            .iter()
            .flat_map(|part| part.targets.iter().chain(&part.unpins))
            .find(|group| self.barred_from(group).is_some());
        if let Some(group) = barred {
            let what = format!("acting on a job that is {}", group.verdict);
            return Err(self.refuse_for_limits(fleet, &what).await);
        }
        Ok(())
    }

    /// Why the caller's plan must spare the group. The node's guard then sees that no verdict has changed.
    pub fn barred_from(&self, group: &Group) -> Option<String> {
        (self.limits.only_orphans && group.verdict != Verdict::Orphan)
            .then(|| format!("{} may act only on orphans", self.name))
    }

    pub async fn may_act_on(&self, fleet: &Fleet, nodes: &[String]) -> Result<(), Status> {
        let own = self.own_nodes(fleet, nodes.to_vec()).await?;
        // `own` keeps the order, so the first difference is a node that was left out.
        let outside = (0..nodes.len()).find(|at| own.get(*at) != Some(&nodes[*at]));
        match outside {
            Some(at) => Err(self
                .refuse_for_limits(fleet, &format!("acting on {}", nodes[at]))
                .await),
            None => Ok(()),
        }
    }

    /// Those of `nodes` that the caller may act on.
    pub async fn own_nodes(
        &self,
        fleet: &Fleet,
        mut nodes: Vec<String>,
    ) -> Result<Vec<String>, Status> {
        if !self.limits.covers_every_node() && !nodes.is_empty() {
            let within = rights::nodes_within(&fleet.pool, &self.limits).await;
            let within = within.map_err(trouble)?;
            nodes.retain(|node| within.contains(node));
        }
        Ok(nodes)
    }
}
