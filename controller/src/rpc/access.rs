//! Tokens, nodes' removal, and logins to the web page. The calls about people are in `people`.

use super::gate::Caller;
use super::tokens::{new_token, record};
use super::{Answer, Api, trouble};
use crate::store::audit::AuditRow;
use crate::store::{identities, logins, nodes, tokens};
use janitor_domain::access::OpenToken;
use janitor_domain::record::history::AuditAction;
use janitor_domain::text;
use janitor_proto::{Wire, v1};
use tonic::{Request, Response, Status};

#[tonic::async_trait]
impl v1::access_server::Access for Api {
    async fn create_token(
        &self,
        request: Request<v1::CreateTokenRequest>,
    ) -> Answer<v1::CreateTokenResponse> {
        let v1::CreateTokenRequest {
            lifetime_ms,
            uses,
            replace,
        } = *request.get_ref();
        let token = OpenToken {
            uses_left: uses.map(u64::from),
            may_replace: replace,
            ..new_token(&Caller::of(&request)?, lifetime_ms)?
        };
        let whom = uses.map_or("any number of nodes".to_owned(), |uses| {
            text::count(uses as usize, "node")
        });
        let signer = self.signer().await?;
        let db = self.pool.begin().await.map_err(trouble)?;
        let made = self.add_token(db, &signer, &token, &whom).await?;
        Ok(Response::new(made))
    }

    async fn list_tokens(
        &self,
        _: Request<v1::ListTokensRequest>,
    ) -> Answer<v1::ListTokensResponse> {
        Ok(Response::new(v1::ListTokensResponse {
            tokens: tokens::open(&self.pool).await.map_err(trouble)?.into_wire(),
        }))
    }

    async fn revoke_token(
        &self,
        request: Request<v1::RevokeTokenRequest>,
    ) -> Answer<v1::RevokeTokenResponse> {
        let (by, id) = (Caller::of(&request)?, request.get_ref().id);
        let mut db = self.pool.begin().await.map_err(trouble)?;
        if !tokens::remove(&mut db, id).await.map_err(trouble)? {
            return Err(Status::not_found(format!(
                "there is no token {id}: see `janitorctl token list`"
            )));
        }
        record(
            db,
            AuditRow::new(
                &by.name,
                AuditAction::TokenRevoke.word(),
                &format!("token {id}"),
            ),
        )
        .await?;
        Ok(Response::new(v1::RevokeTokenResponse {}))
    }

    async fn add_user(
        &self,
        request: Request<v1::AddUserRequest>,
    ) -> Answer<v1::CreateTokenResponse> {
        let made = self.add_person(Caller::of(&request)?, request.into_inner());
        Ok(Response::new(made.await?))
    }

    async fn list_users(&self, _: Request<v1::ListUsersRequest>) -> Answer<v1::ListUsersResponse> {
        Ok(Response::new(v1::ListUsersResponse {
            users: identities::users(&self.pool)
                .await
                .map_err(trouble)?
                .into_wire(),
        }))
    }

    async fn revoke_user(
        &self,
        request: Request<v1::RevokeUserRequest>,
    ) -> Answer<v1::RevokeUserResponse> {
        self.revoke_person(Caller::of(&request)?, request.into_inner())
            .await?;
        Ok(Response::new(v1::RevokeUserResponse {}))
    }

    async fn limit_user(
        &self,
        request: Request<v1::LimitUserRequest>,
    ) -> Answer<v1::LimitUserResponse> {
        let changed = self.limit_person(Caller::of(&request)?, request.into_inner());
        Ok(Response::new(changed.await?))
    }

    async fn grant(&self, request: Request<v1::GrantRequest>) -> Answer<v1::GrantResponse> {
        self.grant_parking(Caller::of(&request)?, request.into_inner())
            .await?;
        Ok(Response::new(v1::GrantResponse {}))
    }

    async fn remove_nodes(
        &self,
        request: Request<v1::RemoveNodesRequest>,
    ) -> Answer<v1::RemoveNodesResponse> {
        let by = Caller::of(&request)?;
        let v1::RemoveNodesRequest { nodes, reason } = request.into_inner();
        let (names, reason) = (Vec::from_wire(nodes)?, String::from_wire(reason)?);
        self.check_nodes(&names).await?;
        by.may_act_on(self, &names).await?;
        for node in &names {
            let mut db = self.pool.begin().await.map_err(trouble)?;
            nodes::remove(&mut db, node).await.map_err(trouble)?;
            let entry = AuditRow::new(
                &by.name,
                AuditAction::NodeRemove.word(),
                "its key is revoked, and its history stays",
            );
            record(
                db,
                AuditRow {
                    node: Some(node),
                    reason: &reason,
                    ..entry
                },
            )
            .await?;
        }
        Ok(Response::new(v1::RemoveNodesResponse {}))
    }

    async fn who_am_i(&self, request: Request<v1::WhoAmIRequest>) -> Answer<v1::WhoAmIResponse> {
        let caller = Caller::of(&request)?;
        Ok(Response::new(v1::WhoAmIResponse {
            name: caller.name,
            role: caller.role.into_wire(),
            limits: caller.limits.into_wire(),
            may_park: caller.may_park,
            certificate_until: caller.certificate_until.into_wire(),
        }))
    }

    async fn open_web(&self, request: Request<v1::OpenWebRequest>) -> Answer<v1::OpenWebResponse> {
        let link = logins::add_link(&self.pool, &Caller::of(&request)?.key_digest)
            .await
            .map_err(trouble)?;
        Ok(Response::new(v1::OpenWebResponse {
            url: format!("{}/login?link={link}", self.web_url),
        }))
    }
}
