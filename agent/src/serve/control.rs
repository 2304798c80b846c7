//! Lists, plans and orders for this node.

use super::Local;
use super::caller::Caller;

use crate::watch::Depth;
use janitor_domain::act::order::{Approval, Order, Progress};
use janitor_domain::act::plan;
use janitor_domain::act::plan::{NodePlan, Plan};
use janitor_domain::judge::{FULL_WINDOW_MS, SHORTEST_WINDOW_MS};
use janitor_domain::report::capability::Capabilities;
use janitor_domain::report::{Node, Verdict, bounds};
use janitor_domain::text::OTHERS_NOT_SHOWN;
use janitor_domain::text::units::Span;
use janitor_proto::{Stream, Wire, secret, v1};

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_stream::StreamExt;
use tonic::{Request, Response, Status};

const LONGEST_USER_GRACE: Span = Span::seconds(30);
const MOST_PLANS_PER_USER: usize = 32;

#[derive(Default)]
pub(super) struct Plans {
    stored: Vec<Stored>,
    last_order: u64,
}

struct Stored {
    id: String,
    caller: Caller,
    made: Instant,
    request: janitor_domain::act::request::Request,
    plan: NodePlan,
    order: Option<watch::Receiver<Progress>>,
}

impl Local {
    pub(super) async fn node(
        &self,
        asked: &[String],
        depth: Depth,
        window_ms: u64,
    ) -> Result<Node, Status> {
        if let Some(other) = asked.iter().find(|name| **name != self.name) {
            return Err(Status::not_found(format!(
                "this is {}, not {other}: leave the name out, or give --config to reach a controller",
                self.name
            )));
        }
        let mut report = bounds::bound(
            self.observer
                .measured(depth, window_ms)
                .await
                .report
                .clone(),
        );
        let now = report.at;
        self.restraints.terms().show_in(&mut report, now);
        report.show_pending(&self.contact.countdowns(), report.at);
        Ok(Node {
            name: self.name.clone(),
            online: true,
            last_seen: Some(report.at),
            agent_version: crate::VERSION.to_owned(),
            capabilities: Capabilities::ours(),
            report,
            ..Node::default()
        })
    }

    /// This node, unless the request leaves it out.
    async fn listed(
        &self,
        caller: Caller,
        request: v1::ListRequest,
    ) -> Result<Option<Node>, Status> {
        let (depth, window_ms) = match (request.at_once, request.fresh) {
            (true, _) => (Depth::Glance, 0),
            (_, true) => (Depth::Quick, SHORTEST_WINDOW_MS),
            _ => (Depth::Routine, SHORTEST_WINDOW_MS),
        };
        let mut node = self
            .node(&Vec::from_wire(request.nodes)?, depth, window_ms)
            .await?;
        let verdicts = Vec::<Verdict>::from_wire(request.verdicts)?;
        node.report
            .groups
            .retain(|group| verdicts.is_empty() || verdicts.contains(&group.verdict));
        caller.redact(&mut node);
        Ok(Some(node).filter(|node| !request.skip_empty || !node.report.groups.is_empty()))
    }

    async fn other_nodes(
        &self,
        caller: Caller,
        request: v1::ListRequest,
    ) -> Result<Stream<v1::Node>, Status> {
        let (user, mut relay) = (caller.user().await, self.relay().await?);
        let request = v1::RelayedList {
            user,
            request: Some(request),
        };
        let nodes = relay.client.list(request).await?.into_inner();
        Ok(relay.pass_on(nodes))
    }
}

impl Stored {
    fn is_running(&self) -> bool {
        self.order
            .as_ref()
            .is_some_and(|order| order.borrow().outcome.is_none())
    }
}

#[tonic::async_trait]
impl v1::control_server::Control for Local {
    type ListStream = Stream<v1::Node>;
    type WatchStream = Stream<v1::Progress>;

    async fn list(
        &self,
        request: Request<v1::ListRequest>,
    ) -> Result<Response<Self::ListStream>, Status> {
        let caller = self.admit(&request)?;
        let mut request = request.into_inner();
        let asks_only_this = request.nodes == [self.name.as_str()];
        let with_fleet = request.with_fleet && self.contact.is_open_to_users() && !asks_only_this;
        let others = match with_fleet {
            true => Some(self.other_nodes(caller, request.clone()).await),
            false => None,
        };
        let (others, failure) = match others.transpose() {
            Ok(others) => (others, None),
            Err(status) if request.nodes.is_empty() => (None, Some(status)),
            Err(status) => return Err(status),
        };
        let is_asked = request.nodes.is_empty() || request.nodes.contains(&self.name);
        if with_fleet {
            request.nodes.clear();
        }
        let mut own = match is_asked || !with_fleet {
            true => self.listed(caller, request).await?,
            false => None,
        };
        if let (Some(own), Some(status)) = (&mut own, failure) {
            own.report
                .problems
                .push(format!("{OTHERS_NOT_SHOWN}: {}", status.message()));
        }
        let own = tokio_stream::iter(own.map(|node| Ok(node.into_wire())));
        Ok(Response::new(match others {
            Some(others) => Box::pin(own.chain(others)),
            None => Box::pin(own),
        }))
    }

    async fn make_plan(
        &self,
        request: Request<v1::PlanRequest>,
    ) -> Result<Response<v1::Plan>, Status> {
        let caller = self.admit(&request)?;
        let request = janitor_domain::act::request::Request::from_wire(request.into_inner())?;
        request.check().map_err(Status::invalid_argument)?;
        if !caller.is_root() && request.grace() > LONGEST_USER_GRACE {
            return Err(Status::invalid_argument(format!(
                "only root may give a --grace over {LONGEST_USER_GRACE}, since other orders wait meanwhile"
            )));
        }
        if request.job_is_over && !caller.is_root() {
            return Err(Status::permission_denied(
                "only root may say that a job is over",
            ));
        }
        let depth = if request.action.needs_full_scan() || request.job_is_over {
            Depth::Full
        } else {
            Depth::Quick
        };
        if depth == Depth::Full {
            self.admit_full_scan(caller)?;
        }
        let mut node = self.node(&request.nodes, depth, FULL_WINDOW_MS).await?;
        caller.redact(&mut node);
        let terms = self.restraints.terms();
        let exempt = |group: &_| {
            terms
                .exempts(group, node.report.at)
                .filter(|_| request.heeds_exemptions())
        };
        let plan = plan::plan(&request, &node, |group| {
            caller.barred_from(group).or_else(|| exempt(group))
        })
        .map_err(Status::not_found)?;

        let plans = &mut self.plans.lock().await.stored;
        plans.retain(|stored| {
            stored.is_running() || stored.made.elapsed() < plan::LIFETIME.duration()
        });
        if plans
            .iter()
            .filter(|stored| stored.caller == caller)
            .count()
            >= MOST_PLANS_PER_USER
        {
            let oldest = plans
                .iter()
                .position(|stored| stored.caller == caller && !stored.is_running());
            plans.remove(oldest.ok_or_else(|| {
                Status::resource_exhausted("too many of your orders are waiting: let them finish")
            })?);
        }
        let id = secret::random();
        plans.push(Stored {
            id: id.clone(),
            caller,
            made: Instant::now(),
            request,
            plan: plan.clone(),
            order: None,
        });
        Ok(Response::new(
            Plan {
                id,
                nodes: vec![plan],
                skipped: Vec::new(),
            }
            .into_wire(),
        ))
    }

    async fn approve(
        &self,
        request: Request<v1::ApproveRequest>,
    ) -> Result<Response<v1::ApproveResponse>, Status> {
        let caller = self.admit(&request)?;
        let by = caller.name(&self.name).await;
        let plans = &mut *self.plans.lock().await;
        let is_waiting = plans
            .stored
            .iter()
            .any(|stored| stored.caller == caller && stored.is_running());
        let is_it = |stored: &&mut Stored| {
            stored.id == request.get_ref().plan
                && stored.caller == caller
                && stored.made.elapsed() < plan::LIFETIME.duration()
        };
        let stored = plans.stored.iter_mut().find(is_it).ok_or_else(|| {
            Status::failed_precondition("the plan has expired: run the command again")
        })?;
        if !stored.plan.action.only_frees()
            && !stored.plan.action.moves_memory()
            && !caller.is_root()
        {
            let why = "only root may reset a GPU, or change maintenance".to_owned();
            return Err(self
                .refuse(caller, why, &stored.request.reason, Vec::new())
                .await);
        }
        if let Some((summary, groups)) = stored.plan.refusal() {
            self.refuse(caller, summary, &stored.request.reason, groups)
                .await;
            stored.plan.spared.clear();
        }
        if stored.order.is_none() && stored.plan.has_work() {
            if is_waiting && !caller.is_root() {
                return Err(Status::resource_exhausted(
                    "an order of yours is still running: let it finish",
                ));
            }
            self.admit_deed(caller)?;
            plans.last_order += 1;
            let approval = Approval {
                by,
                reason: stored.request.reason.clone(),
                grace_ms: stored.request.grace().0,
                plan_age_ms: stored.made.elapsed().as_millis() as u64,
            };
            let order = Order {
                id: plans.last_order,
                ..Order::new(secret::random(), stored.plan.clone(), &approval)
            };
            stored.order = Some(self.executor.submit(order));
        }
        Ok(Response::new(v1::ApproveResponse {
            orders: stored
                .order
                .iter()
                .map(|order| order.borrow().order)
                .collect(),
        }))
    }

    async fn watch(
        &self,
        request: Request<v1::WatchRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let caller = self.admit(&request)?;
        let plans = self.plans.lock().await;
        let mut orders = plans
            .stored
            .iter()
            .filter(|stored| stored.caller == caller)
            .filter_map(|stored| stored.order.clone());
        let order = orders
            .find(|order| order.borrow().order == request.get_ref().order)
            .ok_or_else(|| Status::not_found("you have no such order on this node"))?;
        Ok(Response::new(Box::pin(
            tokio_stream::wrappers::WatchStream::new(order)
                .map(|progress| Ok(progress.into_wire())),
        )))
    }
}
