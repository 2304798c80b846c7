//! What any user of the node can do about their own jobs, with no certificate.

use super::Local;
use crate::watch::Depth;
use janitor_domain::judge::SHORTEST_WINDOW_MS;
use janitor_domain::record::event::AuditNote;
use janitor_domain::record::history::{AuditAction, Loss};
use janitor_domain::report::{Group, Keep};
use janitor_domain::text;
use janitor_domain::text::OTHERS_NOT_SHOWN;
use janitor_domain::text::units::Span;
use janitor_proto::{Wire, v1};
use jiff::Timestamp;
use tonic::{Request, Response, Status};

impl Local {
    async fn losses_elsewhere(
        &self,
        user: String,
        request: v1::MineRequest,
    ) -> Result<Vec<Loss>, Status> {
        let request = v1::RelayedLosses {
            user,
            request: Some(request),
        };
        let answer = self.relay().await?.client.losses(request).await?;
        Ok(Vec::from_wire(answer.into_inner().losses)?)
    }
}

#[tonic::async_trait]
impl v1::owner_server::Owner for Local {
    type UsageStream = janitor_proto::Stream<v1::UsageResponse>;

    async fn mine(
        &self,
        request: Request<v1::MineRequest>,
    ) -> Result<Response<v1::MineResponse>, Status> {
        let caller = self.admit(&request)?;
        let user = caller.user().await;
        let is_mine = |group: &Group| group.runs_as(caller.uid) || group.owner == user;
        let mut node = self.node(&[], Depth::Routine, SHORTEST_WINDOW_MS).await?;
        node.report.groups.retain(is_mine);
        caller.redact(&mut node);

        let since = Option::<Timestamp>::from_wire(request.get_ref().since)?;
        let entries = if since.is_some() {
            tokio::task::block_in_place(|| self.executor.past_orders())
        } else {
            Vec::new()
        };
        let mut losses = Vec::new();
        for entry in entries.into_iter().filter(|entry| Some(entry.at) >= since) {
            if let Some(outcome) = &entry.outcome {
                losses.extend(Loss::of_order(entry.order, outcome, entry.at));
            }
        }
        let sees_all = request.get_ref().of_everybody && caller.is_root();
        losses.retain(|loss| sees_all || is_mine(&loss.group));
        losses
            .iter_mut()
            .for_each(|loss| caller.redact_group(&mut loss.group));

        let mut has_fleet = false;
        if request.get_ref().with_fleet && since.is_some() && self.contact.is_open_to_users() {
            match self.losses_elsewhere(user, request.into_inner()).await {
                Ok(elsewhere) => {
                    losses.extend(elsewhere);
                    losses.sort_by_key(|loss| loss.at);
                    has_fleet = true;
                }
                Err(status) => node
                    .report
                    .problems
                    .push(format!("{OTHERS_NOT_SHOWN}: {}", status.message())),
            }
        }
        Ok(Response::new(v1::MineResponse {
            node: node.into_wire(),
            losses: losses.into_wire(),
            has_fleet,
        }))
    }

    async fn usage(
        &self,
        request: Request<v1::UsageRequest>,
    ) -> Result<Response<Self::UsageStream>, Status> {
        let (user, mut relay) = (self.admit(&request)?.user().await, self.relay().await?);
        let request = v1::RelayedUsage {
            user,
            request: Some(request.into_inner()),
        };
        let parts = relay.client.usage(request).await?.into_inner();
        Ok(Response::new(relay.pass_on(parts)))
    }

    async fn show_policy(
        &self,
        request: Request<v1::ShowRequest>,
    ) -> Result<Response<v1::ShowResponse>, Status> {
        self.admit(&request)?;
        let mut relay = self.relay().await?;
        let shown = relay.client.show_policy(request.into_inner()).await?;
        Ok(Response::new(shown.into_inner()))
    }

    async fn keep(
        &self,
        request: Request<v1::KeepRequest>,
    ) -> Result<Response<v1::KeepResponse>, Status> {
        let caller = self.admit_keep(&request)?;
        let v1::KeepRequest {
            pid,
            for_ms,
            reason,
        } = request.into_inner();
        let (by, reason) = (caller.name(&self.name).await, text::line(&reason, 200));
        let look = self.observer.look(Depth::Quick).await;
        // A member comes before a dead allocator that had the same pid.
        let found = look
            .report
            .groups
            .iter()
            .filter(|group| group.involves(pid))
            .max_by_key(|group| group.pids().any(|own| own == pid));
        let mut group = found.cloned().ok_or_else(|| {
            Status::not_found(format!(
                "pid {pid} holds no GPU here: see `janitorctl mine`, or give --node for another machine's"
            ))
        })?;
        // The owner of a job that runs as root, in a container say, may keep it too. That kills nothing.
        if caller.barred_from(&group).is_some() && group.owner != caller.user().await {
            let why = format!("pid {pid} is another user's: only they or root may keep it");
            return Err(self.refuse(caller, why, &reason, vec![group]).await);
        }
        self.admit_deed(caller)?;
        let for_ms = for_ms.min(self.restraints.terms().longest_keep_ms);
        let until = Timestamp::now()
            .checked_add(Span(for_ms).duration())
            .map_err(|_| Status::invalid_argument("that is too long"))?;
        let keep = Keep {
            by: by.clone(),
            until,
            reason: reason.clone(),
        };
        self.restraints
            .keep(&group, keep.clone(), for_ms)
            .map_err(|error| Status::failed_precondition(format!("cannot keep it: {error:#}")))?;
        group.keep = (for_ms > 0).then_some(keep);

        let summary = format!(
            "{} ({}) for {}",
            group.title(),
            text::pids(group.pids()),
            Span(for_ms)
        );
        tracing::info!(by, reason, "keep {summary}");
        self.audit(AuditNote {
            by,
            action: AuditAction::Keep.to_string(),
            reason,
            summary,
            groups: vec![group.clone()],
        });
        self.observer.look(Depth::Quick).await;
        caller.redact_group(&mut group);
        Ok(Response::new(v1::KeepResponse {
            group: group.into_wire(),
            for_ms,
        }))
    }
}
