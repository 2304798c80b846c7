//! The policy, its switches, and the labels that its rules select by.

use super::gate::Caller;
use super::{Answer, Api, trouble};
use crate::fleet::enforce::FleetState;
use crate::store::audit::AuditRow;
use crate::store::{Transaction, history, names, nodes, policies};
use janitor_domain::policy::Policy;
use janitor_domain::policy::backtest::{Record, backtest};
use janitor_domain::policy::decide::{Forecast, Step, decide};
use janitor_domain::policy::warning::Channel;
use janitor_domain::record::history::AuditAction;
use janitor_domain::text::settings;
use janitor_proto::{Wire, v1};
use std::collections::BTreeMap;
use tonic::{Request, Response, Status};

fn parse(text: &str) -> Result<(Policy, String), Status> {
    let parsed =
        settings::decode(text.as_bytes()).and_then(|text| Ok((Policy::parse(&text)?, text)));
    parsed.map_err(|flaw| Status::failed_precondition(format!("the policy is refused at {flaw}")))
}

fn check_label(text: &str) -> Result<(), Status> {
    let is_sound = (1..=63).contains(&text.len())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    if is_sound {
        Ok(())
    } else {
        Err(Status::invalid_argument(format!(
            "`{text}` will not do in a label: use 1 to 63 letters, digits, `-`, `_`, `.` and `/`"
        )))
    }
}

impl Api {
    /// Once a change made in this transaction is committed, no round of the old state is still running.
    async fn between_rounds(&self) -> Result<Transaction, Status> {
        let mut db = self.pool.begin().await.map_err(trouble)?;
        policies::lock(&mut db).await.map_err(trouble)?;
        Ok(db)
    }

    async fn doubts(&self, policy: &Policy) -> Result<Vec<String>, Status> {
        let mut doubts = policy.doubts_in(&names::known(&self.pool).await.map_err(trouble)?);
        let exists = |channel: &Channel| match channel {
            Channel::Mail => self.config.mail.is_some(),
            Channel::Webhook => !self.config.webhook.is_empty(),
        };
        let stuck = policy.rules().filter(|it| {
            !it.wait_for_delivery.is_empty() && !it.wait_for_delivery.iter().any(exists)
        });
        doubts.extend(stuck.map(|rule| {
            format!("rule `{}`: it will never act, since the controller's config has no receiver of the kind that it waits for", rule.name)
        }));
        Ok(doubts)
    }

    async fn switches(&self) -> Result<v1::Switches, Status> {
        let switches = policies::switches(&self.pool).await.map_err(trouble)?;
        Ok(v1::Switches {
            paused: switches.paused,
            tripped_at: switches.tripped_at.into_wire(),
        })
    }
}

#[tonic::async_trait]
impl v1::policy_server::Policy for Api {
    async fn show(&self, request: Request<v1::ShowRequest>) -> Answer<v1::ShowResponse> {
        let found = policies::find(&self.pool, request.into_inner().version)
            .await
            .map_err(trouble)?;
        let (version, text) = found.ok_or_else(|| {
            Status::not_found("there is no such version: see `janitorctl policy history`")
        })?;
        Ok(Response::new(v1::ShowResponse {
            version: version.into_wire(),
            text,
            switches: Some(self.switches().await?),
        }))
    }

    async fn versions(&self, _: Request<v1::VersionsRequest>) -> Answer<v1::VersionsResponse> {
        Ok(Response::new(v1::VersionsResponse {
            versions: policies::versions(&self.pool)
                .await
                .map_err(trouble)?
                .into_wire(),
        }))
    }

    async fn preview(&self, request: Request<v1::PreviewRequest>) -> Answer<v1::PreviewResponse> {
        let (policy, _) = parse(&request.get_ref().text)?;
        let facts = FleetState::read(&mut self.pool.acquire().await.map_err(trouble)?, &policy)
            .await
            .map_err(trouble)?;
        let decisions = decide(&policy, &facts.situation());
        let forecasts: Vec<_> = decisions
            .all
            .into_iter()
            .filter(|decision| decision.step != Step::Due)
            .map(Forecast::from)
            .collect();
        Ok(Response::new(v1::PreviewResponse {
            forecasts: forecasts.into_wire(),
            trips: decisions.trips,
            warnings: self.doubts(&policy).await?,
        }))
    }

    async fn apply(&self, request: Request<v1::ApplyRequest>) -> Answer<v1::PolicyVersion> {
        let by = Caller::of(&request)?.name;
        let v1::ApplyRequest {
            text,
            reason,
            replaces,
        } = request.into_inner();
        let ((policy, text), reason) = (parse(&text)?, String::from_wire(reason)?);
        let mut db = self.between_rounds().await?;
        if policies::find(&mut *db, None)
            .await
            .map_err(trouble)?
            .is_none_or(|(current, _)| current.version != replaces)
        {
            return Err(Status::aborted(
                "somebody has changed the policy meanwhile: run the command again",
            ));
        }
        let added = policies::add(&mut db, replaces + 1, &by, &reason, &text)
            .await
            .map_err(trouble)?;
        let summary = format!("version {}: {}", added.version, policy.summary());
        AuditRow {
            reason: &reason,
            ..AuditRow::new(&by, AuditAction::PolicyApply.word(), &summary)
        }
        .write(&mut db)
        .await
        .map_err(trouble)?;
        db.commit().await.map_err(trouble)?;
        Ok(Response::new(added.into_wire()))
    }

    async fn backtest(
        &self,
        request: Request<v1::BacktestRequest>,
    ) -> Answer<v1::BacktestResponse> {
        let (policy, _) = parse(&request.get_ref().text)?;
        let policy = policy.for_history(&names::users(&self.reports).await.map_err(trouble)?);
        let until = jiff::Timestamp::now();
        let since = jiff::Timestamp::from_wire(request.get_ref().since)?.min(until);
        // A GPU's free memory is known only from all that was on it.
        let verdicts: Vec<_> = match policy.rules().any(|rule| rule.when_free_below.is_some()) {
            true => janitor_domain::report::Verdict::ALL.to_vec(),
            false => policy
                .rules()
                .filter(|rule| rule.acts())
                .flat_map(|rule| rule.verdict.iter().copied())
                .collect(),
        };
        let record = Record {
            since,
            until,
            nodes: nodes::load(
                &self.reports,
                &nodes::names(&self.reports).await.map_err(trouble)?,
                &[],
            )
            .await
            .map_err(trouble)?,
            holdings: history::that_were(&self.reports, &verdicts, since)
                .await
                .map_err(trouble)?,
            gaps: history::all_gaps(&self.reports, until)
                .await
                .map_err(trouble)?,
        };
        Ok(Response::new(
            tokio::task::spawn_blocking(move || backtest(&policy, &record))
                .await
                .map_err(trouble)?
                .into_wire(),
        ))
    }

    async fn pause(&self, request: Request<v1::PauseRequest>) -> Answer<v1::Switches> {
        let caller = Caller::of(&request)?;
        let v1::PauseRequest {
            nodes,
            paused,
            reason,
        } = request.into_inner();
        let (nodes, reason) = (Vec::from_wire(nodes)?, String::from_wire(reason)?);
        self.check_nodes(&nodes).await?;
        if nodes.is_empty() && !caller.limits.covers_every_node() {
            let what = "pausing or resuming policy for the whole fleet";
            return Err(caller.refuse_for_limits(self, what).await);
        }
        caller.may_act_on(self, &nodes).await?;
        let (by, mut db) = (caller.name, self.between_rounds().await?);
        policies::pause(&mut db, &nodes, paused)
            .await
            .map_err(trouble)?;
        for node in nodes
            .iter()
            .map(|node| Some(node.as_str()))
            .chain(nodes.is_empty().then_some(None))
        {
            let summary = format!("policy for {}", node.unwrap_or("the fleet"));
            AuditRow {
                node,
                reason: &reason,
                ..AuditRow::new(
                    &by,
                    if paused {
                        AuditAction::Pause.word()
                    } else {
                        AuditAction::Resume.word()
                    },
                    &summary,
                )
            }
            .write(&mut db)
            .await
            .map_err(trouble)?;
        }
        db.commit().await.map_err(trouble)?;
        Ok(Response::new(self.switches().await?))
    }

    async fn rearm(&self, request: Request<v1::RearmRequest>) -> Answer<v1::Switches> {
        let (by, reason) = (
            Caller::of(&request)?.name,
            String::from_wire(request.into_inner().reason)?,
        );
        let mut db = self.between_rounds().await?;
        if policies::rearm(&mut db).await.map_err(trouble)? {
            AuditRow {
                reason: &reason,
                ..AuditRow::new(
                    &by,
                    AuditAction::BreakerRearm.word(),
                    "policy may reclaim again",
                )
            }
            .write(&mut db)
            .await
            .map_err(trouble)?;
        }
        db.commit().await.map_err(trouble)?;
        Ok(Response::new(self.switches().await?))
    }

    async fn label(&self, request: Request<v1::LabelRequest>) -> Answer<v1::LabelResponse> {
        let by = Caller::of(&request)?.name;
        let v1::LabelRequest { nodes, set, remove } = request.into_inner();
        let (nodes, set, remove) = (
            Vec::from_wire(nodes)?,
            BTreeMap::from_wire(set)?,
            Vec::<String>::from_wire(remove)?,
        );
        set.keys()
            .chain(set.values())
            .chain(&remove)
            .try_for_each(|text| check_label(text))?;
        self.check_nodes(&nodes).await?;
        let changes: Vec<_> = set
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .chain(remove.iter().map(|key| format!("{key}-")))
            .collect();
        let mut db = self.between_rounds().await?;
        for node in &nodes {
            policies::label(&mut db, node, &set, &remove)
                .await
                .map_err(trouble)?;
            AuditRow {
                node: Some(node),
                ..AuditRow::new(&by, AuditAction::NodeLabel.word(), &changes.join(" "))
            }
            .write(&mut db)
            .await
            .map_err(trouble)?;
        }
        db.commit().await.map_err(trouble)?;
        Ok(Response::new(v1::LabelResponse {}))
    }
}
