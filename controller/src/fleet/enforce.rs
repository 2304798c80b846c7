//! The policy loop. One round reads, decides, and writes its orders, audit entries and notices in one
//! transaction under a lock, so neither a crash nor a second controller can repeat or lose a step.

use crate::store::{Connection, Pool, audit, countdowns, nodes, notices, orders, policies};
use anyhow::Result;
use janitor_domain::act::action::Action;
use janitor_domain::act::order::{Approval, Order};
use janitor_domain::act::plan::NodePlan;
use janitor_domain::act::request::DEFAULT_GRACE;
use janitor_domain::policy::Policy;
use janitor_domain::policy::decide::{Decision, Past, Situation, Step, decide};
use janitor_domain::record::history::AuditAction;
use janitor_domain::record::notice::{Kind, Notice};
use janitor_domain::report::{Group, Node};
use janitor_domain::text;
use janitor_domain::text::units::size_or_unknown;
use jiff::Timestamp;
use std::collections::BTreeMap;

/// What `decide` needs to know, read at one time.
pub struct FleetState {
    nodes: Vec<Node>,
    past: Vec<Past>,
    switches: policies::Switches,
}

impl FleetState {
    pub async fn read(db: &mut Connection, policy: &Policy) -> Result<Self> {
        let nodes = nodes::for_policy(db, policy).await?;
        let past = if nodes.is_empty() {
            Vec::new()
        } else {
            policies::steps(db).await?
        };
        Ok(Self {
            nodes,
            past,
            switches: policies::switches(db).await?,
        })
    }

    pub fn situation(&self) -> Situation<'_> {
        let policies::Switches {
            paused,
            tripped_at,
            armed_at,
            now,
        } = self.switches;
        Situation {
            now,
            nodes: &self.nodes,
            past: &self.past,
            paused,
            tripped: tripped_at.is_some(),
            armed_at,
        }
    }
}

pub async fn round(pool: &Pool) -> Result<()> {
    let mut db = pool.begin().await?;
    policies::lock(&mut db).await?;
    let policy = policies::in_force(&mut *db).await?;
    let facts = FleetState::read(&mut db, &policy).await?;
    let decisions = decide(&policy, &facts.situation());
    for decision in decisions
        .all
        .iter()
        .filter(|decision| decision.step != Step::Wait)
    {
        take(&mut db, &policy, decision, facts.switches.now).await?;
    }
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    let is_armed = facts.switches.tripped_at.is_none() && !decisions.trips;
    for decision in decisions
        .all
        .iter()
        .filter(|it| is_armed && it.step != Step::Due)
    {
        if let Some(countdown) = decision.countdown() {
            by_node
                .entry(&*decision.node.name)
                .or_default()
                .push(countdown);
        }
    }
    countdowns::replace(&mut db, by_node).await?;
    if decisions.trips {
        let limits = &policy.limits;
        let why = format!(
            "more than {} came due within {}",
            text::count(limits.breaker, "reclaim"),
            limits.breaker_window
        );
        policies::trip(&mut db).await?;
        audit::AuditRow::new("policy", AuditAction::BreakerTrip.word(), &why)
            .write(&mut db)
            .await?;
        let words = [
            "the breaker has tripped, and policy reclaims nothing".to_owned(),
            why,
            "janitorctl policy rearm".to_owned(),
        ];
        notices::add(
            &mut db,
            &Notice::for_admins(Kind::BreakerTrip, None, words, facts.switches.now),
        )
        .await?;
    }
    Ok(db.commit().await?)
}

async fn take(
    db: &mut Connection,
    policy: &Policy,
    decision: &Decision<'_>,
    now: Timestamp,
) -> Result<()> {
    let Decision {
        node,
        group,
        rule,
        step,
        ..
    } = decision;
    let target = Group {
        pending: None,
        ..(*group).clone()
    };
    let (by, groups) = (format!("rule:{}", rule.name), vec![target]);
    let reason = rule.ground(group);
    let mut order = None;
    match step {
        Step::Reclaim | Step::Unpin | Step::Park => {
            let mut plan = NodePlan {
                targets: groups,
                requires: rule.requires().into_iter().collect(),
                ..NodePlan::empty(node, policy.permit(rule))
            };
            if *step == Step::Unpin {
                plan.action = Action::Unpin;
            } else if *step == Step::Park {
                plan.action = Action::Park;
            } else if let Some(uuid) = rule.escalates_to(node, group)
                && orders::has_room_for_reset(db, &policy.limits).await?
            {
                (plan.action, plan.permit.gpus) = (Action::ReclaimThenReset, vec![uuid.to_owned()]);
            }
            let approval = Approval {
                by,
                reason,
                grace_ms: rule.grace.unwrap_or(DEFAULT_GRACE).0,
                plan_age_ms: 0,
            };
            order = Some(
                orders::add(
                    db,
                    &Order::new(janitor_proto::secret::random(), plan, &approval),
                )
                .await?,
            );
        }
        Step::Notify | Step::Warn | Step::WouldReclaim | Step::WouldUnpin | Step::WouldPark => {
            let summary = format!(
                "{} ({}, {})",
                group.title(),
                text::pids(group.pids()),
                size_or_unknown(group.bytes())
            );
            audit::AuditRow {
                node: Some(&node.name),
                reason: &reason,
                groups: &groups,
                ..audit::AuditRow::new(&by, step.word(), &summary)
            }
            .write(db)
            .await?;
        }
        Step::Due | Step::Kept | Step::Wait | Step::Mailed | Step::Posted => {}
    }
    let record = decision.record(now);
    if let Some(notice) = Notice::of_decision(decision, policy.limits.longest_keep, now) {
        let warning = (*step == Step::Warn).then(|| notices::Warning {
            group_id: group.id.clone(),
            episode: record.episode.clone(),
            rule: rule.name.clone(),
            warn_ms: record.warn_ms,
            waits_for: rule.wait_for_delivery.clone(),
        });
        notices::add_with(db, &notice, warning).await?;
    }
    policies::add_step(db, &group.id, &record, order).await
}
