//! Chooses the exact processes of an action, and says what is spared and why.

use super::action::Action;
use super::advice;
use super::keep::{self, Keep};
use super::maintenance::Maintenance;
use super::order::{self, Approval, Order};
use super::park::{Park, Unpark};
use super::permit::Permit;
use super::preflight::Preflight;
use super::reclaim::Reclaim;
use super::request::{Include, LONGEST_GRACE, Request};
use super::reset::{ReclaimThenReset, Reset};
use super::rules::ActionRules;
use super::unpin::{self, Unpin};
use crate::observe::Pid;
use crate::report::capability::Capabilities;
use crate::report::{Gpu, Group, Node, Verdict};
use crate::text::units::Span;
use serde::{Deserialize, Serialize};

/// A plan that is not approved in this time must be made again.
pub const LIFETIME: Span = Span::minutes(10);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub id: String,
    pub nodes: Vec<NodePlan>,
    /// Nodes that were asked for and could not be planned, each with the cause.
    pub skipped: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodePlan {
    pub node: String,
    pub boot_id: String,
    pub uptime_ms: u64,
    /// The GPUs that were asked for, or all.
    pub gpus: Vec<Gpu>,
    pub permit: Permit,
    pub targets: Vec<Group>,
    /// Groups that a reclaim unpins, besides killing its targets.
    pub unpins: Vec<Group>,
    pub spared: Vec<Spared>,
    pub action: Action,
    pub preflight: Option<Preflight>,
    pub problems: Vec<String>,
    /// What the node must be able to do. It also shows the caller that the planner understood the request.
    pub requires: Capabilities,
    /// Of a keep: how long, which the policy may have capped. 0 ends one.
    pub keep_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spared {
    pub group: Group,
    pub why: String,
    /// The request meant this group, so its sparing leaves the request partly undone.
    pub asked_for: bool,
    /// An unpin would take it.
    #[serde(default)]
    pub can_be_unpinned: bool,
}

fn rules(action: Action) -> &'static dyn ActionRules {
    match action {
        Action::Reclaim => &Reclaim,
        Action::ReclaimThenReset => &ReclaimThenReset,
        Action::Reset => &Reset,
        Action::MaintenanceOn => &Maintenance::On,
        Action::MaintenanceOff => &Maintenance::Off,
        Action::Park => &Park,
        Action::Unpark => &Unpark,
        Action::Unpin => &Unpin,
        Action::Keep => &Keep,
    }
}

impl Request {
    /// Refuses a request that no plan could be made of.
    pub fn check(&self) -> Result<(), String> {
        let is_for_several = self.all || self.nodes.len() > 1;
        if self.all && !self.nodes.is_empty() {
            Err("give node names or --all, not both".to_owned())
        } else if !self.pids.is_empty() && is_for_several {
            Err("a pid means something on one node only: name that node".to_owned())
        } else if !self.action.only_frees() && is_for_several {
            Err(format!("{} is for one node at a time", self.action))
        } else if self.unpin && self.action != Action::Reclaim {
            Err(
                "--unpin goes with a plain reclaim: an unpinned process still blocks a reset"
                    .to_owned(),
            )
        } else if self.job.is_none() && (self.job_is_over || !self.job_aliases.is_empty()) {
            Err("name the job that is over".to_owned())
        } else if self.grace() > LONGEST_GRACE {
            Err(format!("--grace may be at most {LONGEST_GRACE}"))
        } else if self.reason.chars().count() > 500 {
            Err("--reason may be at most 500 characters".to_owned())
        } else {
            rules(self.action).check(self)
        }
    }
}

/// Plans one node's part. `barred` gives the caller's own reasons to leave a group alone.
pub fn plan(
    request: &Request,
    node: &Node,
    barred: impl Fn(&Group) -> Option<String>,
) -> Result<NodePlan, String> {
    let requires = request.requires();
    if let Some(why) = requires.unmet_by(&node.capabilities, &format!("{}'s agent", node.name)) {
        return Err(why);
    }
    let report = &node.report;
    let gpus = request
        .gpus
        .iter()
        .map(|name| Ok(report.find_gpu(&node.name, name)?.uuid.clone()));
    let permit = Permit {
        gpus: gpus.collect::<Result<_, String>>()?,
        busy: request.include.contains(&Include::Busy) || request.force && !request.pids.is_empty(),
        force: request.force,
        waited_ms: 0,
        job_is_over: request.job_is_over,
        stalled: request.include_stalled,
        by_pid: !request.pids.is_empty(),
        idle_ms: 0,
        parking: None,
    };
    if let (true, Some(problem)) = (report.gpus.is_empty(), report.problems.first())
        && request.pids.is_empty()
        && (request.action.only_frees() || request.action.may_reset())
    {
        return Err(format!("{} shows no GPU: {problem}", node.name));
    }
    let mut plan = NodePlan {
        action: request.action,
        requires,
        keep_ms: request.keep_ms,
        ..NodePlan::empty(node, permit)
    };
    let rules = rules(request.action);
    let is_selected =
        |group: &&Group| rules.concerns(group) && request.fits(group, &plan.permit.gpus);
    let selected: Vec<_> = report.groups.iter().filter(is_selected).collect();
    for group in selected.iter().copied() {
        let out_of_reach = rules.out_of_reach(request, group).map(|it| it.to_string());
        let asked_for = out_of_reach.is_none() || !request.pids.is_empty();
        let objection = || Some(rules.objection(&plan.permit, report, group)?.to_string());
        let Some(why) = out_of_reach.or_else(|| barred(group)).or_else(objection) else {
            plan.targets.push(group.clone());
            continue;
        };
        let in_full = || advice::all_obstacles(request, report, group, barred(group).as_deref());
        let why = request
            .action
            .reclaims()
            .then(in_full)
            .flatten()
            .unwrap_or(why);
        let is_heir = request.action.reclaims() && unpin::unfit(group).is_none();
        let unpin_objection = || Some(unpin::objection(&plan.permit, report, group)?.to_string());
        let no_unpin = is_heir.then(|| barred(group).or_else(unpin_objection));
        let can_be_unpinned = no_unpin == Some(None);
        if request.unpin && can_be_unpinned {
            plan.unpins.push(group.clone());
        } else {
            plan.spared.push(Spared {
                group: group.clone(),
                why: no_unpin.flatten().filter(|_| request.unpin).unwrap_or(why),
                asked_for: asked_for || request.unpin && is_heir,
                can_be_unpinned,
            });
        }
    }
    plan.preflight = rules.preflight(report, &plan.gpus, &plan.targets);

    let is_found = |pid: &&Pid| selected.iter().any(|group| group.involves(**pid));
    match request.pids.iter().find(|pid| !is_found(pid)) {
        Some(pid) if request.action == Action::Unpark => Err(format!(
            "pid {pid} is not parked on {}: see `janitorctl ps`",
            node.name
        )),
        Some(pid) => Err(format!(
            "pid {pid} is in no group on {} that fits the request: see `janitorctl ps`",
            node.name
        )),
        None => Ok(plan),
    }
}

impl NodePlan {
    pub fn empty(node: &Node, permit: Permit) -> Self {
        let report = &node.report;
        let gpus = report
            .gpus
            .iter()
            .filter(|gpu| permit.gpus.is_empty() || permit.gpus.contains(&gpu.uuid));
        Self {
            node: node.name.clone(),
            boot_id: report.boot_id.clone(),
            uptime_ms: report.uptime_ms,
            gpus: gpus.cloned().collect(),
            permit,
            problems: if report.partial {
                report.problems.clone()
            } else {
                Vec::new()
            },
            ..Self::default()
        }
    }

    /// For the audit log: why groups that the request meant are spared, and those groups.
    pub fn refusal(&self) -> Option<(String, Vec<Group>)> {
        let meant = self.spared.iter().filter(|spared| spared.asked_for);
        let (whys, groups): (Vec<_>, Vec<_>) = meant
            .map(|it| {
                (
                    format!("spared {}: {}", crate::text::pids(it.group.pids()), it.why),
                    it.group.clone(),
                )
            })
            .unzip();
        (!groups.is_empty()).then(|| (crate::text::line(&whys.join("; "), 500), groups))
    }

    /// In a plan for many nodes, those with only healthy jobs would bury the rest.
    pub fn is_noteworthy(&self) -> bool {
        self.has_work()
            || self
                .spared
                .iter()
                .any(|spared| spared.asked_for || spared.group.verdict == Verdict::Suspect)
    }

    pub fn has_work(&self) -> bool {
        rules(self.action).has_work(&self.gpus, &self.targets) || !self.unpins.is_empty()
    }
}

impl Order {
    pub fn new(key: String, plan: NodePlan, approval: &Approval) -> Self {
        Self {
            id: 0,
            key,
            action: plan.action,
            node: plan.node,
            boot_id: plan.boot_id,
            expires_uptime_ms: plan.uptime_ms + approval.plan_age_ms + order::LIFETIME.0,
            by: approval.by.clone(),
            reason: crate::text::line(&approval.reason, 500),
            grace_ms: approval.grace_ms,
            keep_ms: plan.keep_ms,
            permit: plan.permit,
            targets: plan.targets,
            unpins: plan.unpins,
            requires: plan.requires,
        }
    }

    /// One line for the audit log.
    pub fn summary(&self) -> String {
        let target = |group: &Group| {
            let gpus: Vec<_> = group
                .memory
                .iter()
                .map(|share| share.gpu.to_string())
                .collect();
            let size = crate::text::units::size_or_unknown(group.size());
            let pids = crate::text::pids(group.pids());
            format!(
                "{} ({pids}, {size} on GPU {})",
                group.title(),
                gpus.join(",")
            )
        };
        let part = |action, groups: &[Group]| {
            let targets: Vec<_> = groups.iter().map(target).collect();
            rules(action).summary(&targets.join("; "), &self.permit.gpus.join(","))
        };
        let (own, unpins) = (
            part(self.action, &self.targets),
            part(Action::Unpin, &self.unpins),
        );
        let summary = match (self.targets.is_empty(), self.unpins.is_empty()) {
            _ if self.action == Action::Keep => keep::with_length(&own, self.keep_ms),
            (_, true) => own,
            (true, false) => unpins,
            (false, false) => format!("{own}; {unpins}"),
        };
        crate::text::line(&summary, 500)
    }
}
