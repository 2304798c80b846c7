//! Lists, plans and orders for the fleet.

use super::gate::Caller;
use super::{Answer, Api, trouble};
use crate::store::plans::Approved;
use crate::store::{nodes, orders, plans, policies, sessions};
use futures_util::{StreamExt, TryStreamExt, stream};
use janitor_domain::act::order::Progress;
use janitor_domain::act::plan;
use janitor_domain::act::plan::{NodePlan, Plan};
use janitor_domain::policy::Policy;
use janitor_domain::report::{Node, Verdict};
use janitor_proto::{Stream, Wire, secret, v1};
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tonic::{Request, Response, Status};

/// Longer than an agent waits for a hung driver.
const LOOK_DEADLINE: Duration = Duration::from_secs(12);
const OFFLINE_PATIENCE: Duration = Duration::from_secs(20);
const PAGES_AHEAD: usize = 2;

impl Api {
    /// The named nodes, or all.
    async fn names(&self, asked: &[String]) -> Result<Vec<String>, Status> {
        self.check_nodes(asked).await?;
        if asked.is_empty() {
            nodes::names(&self.pool).await.map_err(trouble)
        } else {
            Ok(asked.to_vec())
        }
    }

    /// Has the nodes look again, and returns those that did in time.
    pub(super) async fn look(
        &self,
        names: &[String],
        full: bool,
        deadline: Duration,
    ) -> Result<HashSet<String>, Status> {
        let asked = sessions::ask_to_look(&self.pool, names, full)
            .await
            .map_err(trouble)?;
        // A large fleet needs longer to answer.
        let (started, deadline) = (
            Instant::now(),
            deadline + Duration::from_millis(3) * asked.len() as u32,
        );
        let mut waiting = asked.clone();
        while !waiting.is_empty() && started.elapsed() < deadline {
            sleep(poll_pause(started)).await;
            waiting = sessions::still_looking(&self.pool, &waiting)
                .await
                .map_err(trouble)?;
        }
        let silent: HashSet<_> = waiting.into_iter().map(|(name, _)| name).collect();
        Ok(asked
            .into_iter()
            .map(|(name, _)| name)
            .filter(|name| !silent.contains(name))
            .collect())
    }

    pub(super) async fn nodes(
        &self,
        caller: Caller,
        request: v1::ListRequest,
    ) -> Result<Stream<Node>, Status> {
        let api = self.clone();
        let v1::ListRequest {
            nodes,
            fresh,
            verdicts,
            skip_empty,
            brief,
            ..
        } = request;
        let verdicts = if verdicts.is_empty() {
            Verdict::ALL.to_vec()
        } else {
            Vec::from_wire(verdicts)?
        };
        let mut names = self.names(&Vec::from_wire(nodes)?).await?;
        if fresh {
            self.look(&names, false, LOOK_DEADLINE).await?;
        }
        if skip_empty {
            let having: HashSet<_> = nodes::having(&self.pool, &verdicts)
                .await
                .map_err(trouble)?
                .into_iter()
                .collect();
            names.retain(|name| having.contains(name));
        }
        // A policy that this controller cannot read must not hide the fleet.
        let policy = Arc::new(policies::in_force(&self.pool).await.unwrap_or_default());
        let pages = stream::iter(names)
            .chunks(nodes::AT_ONCE)
            .map(move |names| {
                let (api, caller, verdicts) = (api.clone(), caller.clone(), verdicts.clone());
                let policy = policy.clone();
                async move {
                    caller.is_still_known(&api).await?;
                    let nodes = match brief {
                        true => nodes::load_brief(&api.pool, &names, &verdicts).await,
                        false => nodes::load(&api.pool, &names, &verdicts).await,
                    };
                    let mut nodes = nodes.map_err(trouble)?;
                    for node in &mut nodes {
                        policy
                            .terms(node)
                            .show_in(&mut node.report, jiff::Timestamp::now());
                    }
                    Ok::<_, Status>(stream::iter(nodes).map(Ok))
                }
            });
        // Postgres reads the next page while this one is sent. A slow reader holds no connection, since each
        // page is a task that runs to its end.
        let pages = pages.map(tokio::spawn).buffered(PAGES_AHEAD);
        Ok(Box::pin(
            pages.map(|page| page.map_err(trouble)?).try_flatten(),
        ))
    }

    async fn follow(
        &self,
        caller: &Caller,
        id: u64,
        updates: &mpsc::Sender<Result<v1::Progress, Status>>,
    ) -> Result<(), Status> {
        let (started, mut online_at, mut told) = (Instant::now(), Instant::now(), None::<Progress>);
        while !updates.is_closed() && told.as_ref().is_none_or(|told| told.outcome.is_none()) {
            caller.is_still_known(self).await?;
            let found = orders::progress(&self.pool, id).await.map_err(trouble)?;
            let (progress, online) =
                found.ok_or_else(|| Status::not_found(format!("there is no order {id}")))?;
            if online || progress.outcome.is_some() {
                online_at = Instant::now();
            } else if online_at.elapsed() > OFFLINE_PATIENCE {
                return Err(Status::aborted(format!(
                    "{} went offline: `janitorctl audit` will show how order {id} ended",
                    progress.node
                )));
            }
            if told.as_ref() != Some(&progress) {
                let _ = updates.send(Ok(progress.clone().into_wire())).await;
                told = Some(progress);
            }
            sleep(poll_pause(started)).await;
        }
        Ok(())
    }
}

/// Quick at first, when the answer usually comes.
fn poll_pause(started: Instant) -> Duration {
    (started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(500))
}

fn plan_node(
    by: &Caller,
    request: &janitor_domain::act::request::Request,
    policy: &Policy,
    node: &Node,
    looked: bool,
) -> Result<NodePlan, String> {
    if !node.online {
        let since = node
            .last_seen
            .map_or(String::new(), |at| format!(" since {at:.0}"));
        return Err(format!(
            "{} is offline{since}: check its janitor-agent, or run `janitorctl --local` there",
            node.name
        ));
    }
    if !looked {
        return Err(format!(
            "{} did not answer in {} s: check its janitor-agent",
            node.name,
            LOOK_DEADLINE.as_secs()
        ));
    }
    let terms = policy.terms(node);
    let mut plan = plan::plan(request, node, |group| {
        let exempt = terms.exempts(group, jiff::Timestamp::now());
        by.barred_from(group)
            .or(exempt.filter(|_| request.heeds_exemptions()))
    })?;
    plan.keep_ms = plan.keep_ms.min(terms.longest_keep_ms);
    Ok(plan)
}

#[tonic::async_trait]
impl v1::control_server::Control for Api {
    type ListStream = Stream<v1::Node>;
    type WatchStream = Stream<v1::Progress>;

    async fn list(&self, request: Request<v1::ListRequest>) -> Answer<Self::ListStream> {
        let nodes = self.nodes(Caller::of(&request)?, request.into_inner());
        Ok(Response::new(Box::pin(
            nodes.await?.map_ok(Wire::into_wire),
        )))
    }

    async fn make_plan(
        &self,
        request: Request<v1::PlanRequest>,
    ) -> Result<Response<v1::Plan>, Status> {
        let by = Caller::of(&request)?;
        let request = janitor_domain::act::request::Request::from_wire(request.into_inner())?;
        request.check().map_err(Status::invalid_argument)?;
        if request.nodes.is_empty() && !request.all {
            return Err(Status::invalid_argument(
                "name a node, or give --all for the fleet or --local for this machine",
            ));
        }
        by.may_plan(self, &request).await?;
        let policy = policies::in_force(&self.pool).await.map_err(trouble)?;
        let mut plan = Plan {
            id: secret::random(),
            ..Plan::default()
        };
        let names = self.names(&request.nodes).await?;
        by.may_act_on(self, &request.nodes).await?;
        let names = by.own_nodes(self, names).await?;
        let looked = self
            .look(&names, request.action.needs_full_scan(), LOOK_DEADLINE)
            .await?;
        for some in names.chunks(nodes::AT_ONCE) {
            for node in nodes::load(&self.pool, some, Verdict::ALL)
                .await
                .map_err(trouble)?
            {
                match plan_node(&by, &request, &policy, &node, looked.contains(&node.name)) {
                    Ok(part) if names.len() == 1 || part.is_noteworthy() => plan.nodes.push(part),
                    Ok(part) => plan.nodes.push(NodePlan {
                        gpus: Vec::new(),
                        spared: Vec::new(),
                        ..part
                    }),
                    Err(why) if request.nodes.len() == 1 => {
                        return Err(Status::failed_precondition(why));
                    }
                    Err(why) => plan.skipped.push(why),
                }
            }
        }
        plans::add(&self.pool, &by.key_digest, &request, &plan)
            .await
            .map_err(trouble)?;
        Ok(Response::new(plan.into_wire()))
    }

    async fn approve(
        &self,
        request: Request<v1::ApproveRequest>,
    ) -> Result<Response<v1::ApproveResponse>, Status> {
        let by = Caller::of(&request)?;
        let id = String::from_wire(request.into_inner().plan)?;
        let waiting = plans::waiting(&self.pool, &by.key_digest, &id).await;
        if let Some((request, parts)) = waiting.map_err(trouble)? {
            by.may_approve(self, &request, &parts).await?;
        }
        let orders = plans::approve(&self.pool, &by.name, &by.key_digest, &id)
            .await
            .map_err(trouble)?;
        let orders = match orders {
            Approved::Orders(orders) => orders,
            Approved::Expired => {
                return Err(Status::failed_precondition(
                    "the plan has expired: run the command again",
                ));
            }
            Approved::TooManyResets => {
                return Err(Status::permission_denied(
                    "the fleet is at its limit of resets: wait, or raise `resets_per_fleet` in the policy",
                ));
            }
        };
        Ok(Response::new(v1::ApproveResponse { orders }))
    }

    async fn watch(
        &self,
        request: Request<v1::WatchRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let (api, caller, id) = (
            self.clone(),
            Caller::of(&request)?,
            u64::from_wire(request.get_ref().order)?,
        );
        let (updates, stream) = mpsc::channel(4);
        tokio::spawn(async move {
            if let Err(status) = api.follow(&caller, id, &updates).await {
                let _ = updates.send(Err(status)).await;
            }
        });
        Ok(Response::new(Box::pin(
            tokio_stream::wrappers::ReceiverStream::new(stream),
        )))
    }
}
