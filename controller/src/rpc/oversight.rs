//! What needs a person, whether a name is known, and what has become of notices.

use super::gate::Caller;
use super::{Answer, Api, trouble};
use crate::fleet::concerns;
use crate::notify;
use crate::store::{names, outages, policies, receipts};
use janitor_domain::record::receipt::Receipt;
use janitor_proto::{Wire, v1};
use tonic::{Request, Response, Status};

fn answer(receipts: Vec<Receipt>) -> Answer<v1::DeliveriesResponse> {
    Ok(Response::new(v1::DeliveriesResponse {
        receipts: receipts.into_wire(),
    }))
}

#[tonic::async_trait]
impl v1::oversight_server::Oversight for Api {
    async fn concerns(&self, _: Request<v1::ConcernsRequest>) -> Answer<v1::ConcernsResponse> {
        let both = tokio::try_join!(concerns::gather(self), outages::online(&self.reports));
        let (concerns, (nodes_online, gpus)) = both.map_err(trouble)?;
        Ok(Response::new(v1::ConcernsResponse {
            concerns: concerns.into_wire(),
            nodes_online,
            gpus,
        }))
    }

    async fn check_names(
        &self,
        request: Request<v1::CheckNamesRequest>,
    ) -> Answer<v1::CheckNamesResponse> {
        let v1::CheckNamesRequest { user, team } = request.into_inner();
        let (user, team) = (
            Option::<String>::from_wire(user)?,
            Option::<String>::from_wire(team)?,
        );
        let known = names::known(&self.reports).await.map_err(trouble)?;
        let policy = policies::in_force(&self.reports).await.map_err(trouble)?;
        let of_user = user.and_then(|user| known.doubt_of_user(&user));
        let of_team = team.and_then(|team| policy.doubt_of_team(&team, &known));
        Ok(Response::new(v1::CheckNamesResponse {
            warnings: of_user.into_iter().chain(of_team).collect(),
        }))
    }

    async fn deliveries(
        &self,
        request: Request<v1::DeliveriesRequest>,
    ) -> Answer<v1::DeliveriesResponse> {
        let v1::DeliveriesRequest { user, limit } = request.into_inner();
        let user = Option::<String>::from_wire(user)?;
        let mut all = receipts::list(&self.reports, user.as_deref(), limit)
            .await
            .map_err(trouble)?;
        all.iter_mut()
            .for_each(|it| it.channel = self.config.channel_name(&it.channel));
        answer(all)
    }

    async fn test_notice(
        &self,
        request: Request<v1::TestNoticeRequest>,
    ) -> Answer<v1::DeliveriesResponse> {
        let by = Caller::of(&request)?.name;
        let user = Option::<String>::from_wire(request.into_inner().user)?;
        match notify::test(&self.config, &by, user).await {
            all if all.is_empty() => Err(Status::failed_precondition(
                "the controller's config has no [mail] and no [[webhook]] for such a notice",
            )),
            all => answer(all),
        }
    }
}
