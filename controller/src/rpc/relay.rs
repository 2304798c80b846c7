//! What a node's users may read of the fleet with no certificate. Their agent asks for them.

use super::gate::Caller;
use super::{Answer, Api, trouble};
use crate::store::losses;
use futures_util::TryStreamExt;
use janitor_domain::report::Group;
use janitor_proto::v1::history_server::History;
use janitor_proto::v1::policy_server::Policy;
use janitor_proto::{Stream, Wire, v1};
use jiff::Timestamp;
use tonic::{Request, Response, Status};

fn hide_others_commands(group: &mut Group, user: &str) {
    if !group.is_of_user(user) {
        // In a pod, a uid may be a stranger's.
        let is_pod = group.pod.is_some();
        group.hide_commands(|member| member.user == user && !is_pod);
    }
}

#[tonic::async_trait]
impl v1::relay_server::Relay for Api {
    type ListStream = Stream<v1::Node>;
    type UsageStream = Stream<v1::UsageResponse>;

    async fn list(&self, request: Request<v1::RelayedList>) -> Answer<Self::ListStream> {
        let caller = Caller::of(&request)?;
        let v1::RelayedList { user, request } = request.into_inner();
        // Nobody without a certificate may make the fleet scan.
        let request = v1::ListRequest {
            fresh: false,
            ..request.unwrap_or_default()
        };
        let own_node = caller.name.clone();
        let nodes = self.nodes(caller, request).await?;
        let others = nodes.try_filter(move |node| std::future::ready(node.name != own_node));
        Ok(Response::new(Box::pin(others.map_ok(move |mut node| {
            for group in &mut node.report.groups {
                hide_others_commands(group, &user);
            }
            node.report.reset_facts = None;
            node.report.park_facts.clear();
            node.is_relayed = true;
            node.into_wire()
        }))))
    }

    async fn losses(
        &self,
        request: Request<v1::RelayedLosses>,
    ) -> Answer<v1::RelayedLossesResponse> {
        let own_node = Caller::of(&request)?.name;
        let v1::RelayedLosses { user, request } = request.into_inner();
        let since = Timestamp::from_wire(request.unwrap_or_default().since)?;
        let user = String::from_wire(user)?;
        let losses = losses::of(&self.reports, &user, since, &own_node);
        Ok(Response::new(v1::RelayedLossesResponse {
            losses: losses.await.map_err(trouble)?.into_wire(),
        }))
    }

    async fn usage(&self, request: Request<v1::RelayedUsage>) -> Answer<Self::UsageStream> {
        let v1::RelayedUsage { user, request } = request.into_inner();
        let request = request.unwrap_or_default();
        if request.user.as_ref().is_some_and(|asked| *asked != user) {
            return Err(Status::permission_denied(
                "with no certificate you see only your own usage: leave out --user",
            ));
        }
        let user = Some(user);
        History::usage(self, Request::new(v1::UsageRequest { user, ..request })).await
    }

    async fn show_policy(&self, request: Request<v1::ShowRequest>) -> Answer<v1::ShowResponse> {
        Policy::show(self, request).await
    }
}
