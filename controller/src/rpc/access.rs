//! Tokens, people, nodes' removal, and logins to the web page.

use super::gate::Caller;
use super::{Answer, Api, trouble};
use crate::store::audit::AuditRow;
use crate::store::{Transaction, identities, logins, nodes, tokens};
use janitor_domain::access::{OpenToken, Role, check_user_name};
use janitor_domain::record::history::AuditAction;
use janitor_domain::text;
use janitor_proto::credentials::Controller;
use janitor_proto::token::Token;
use janitor_proto::{Wire, secret, v1};
use std::time::Duration;
use tonic::{Request, Response, Status};

/// Commits the change together with its record.
async fn record(mut db: Transaction, entry: AuditRow<'_>) -> Result<(), Status> {
    entry.write(&mut db).await.map_err(trouble)?;
    db.commit().await.map_err(trouble)
}

fn for_nodes(
    by: Caller,
    lifetime_ms: u64,
    uses_left: Option<u64>,
    may_replace: bool,
) -> Result<OpenToken, Status> {
    let expires_at = jiff::Timestamp::now().checked_add(Duration::from_millis(lifetime_ms));
    let expires_at =
        expires_at.map_err(|_| Status::invalid_argument("the lifetime is too long"))?;
    Ok(OpenToken {
        id: 0,
        role: Role::Agent,
        user: None,
        created_by: by.name,
        expires_at,
        uses_left,
        may_replace,
    })
}

impl Api {
    async fn add_token(
        &self,
        token: OpenToken,
        action: &str,
        whom: String,
    ) -> Answer<v1::CreateTokenResponse> {
        let (mut db, secret) = (self.pool.begin().await.map_err(trouble)?, secret::random());
        let id = tokens::add(&mut db, &secret, &token)
            .await
            .map_err(trouble)?;
        let replaces = if token.may_replace {
            ", which may replace a key"
        } else {
            ""
        };
        let summary = format!(
            "token {id} for {whom}, until {:.0}{replaces}",
            token.expires_at
        );
        record(db, AuditRow::new(&token.created_by, action, &summary)).await?;
        let controller = Controller {
            addresses: self.addresses.clone(),
            ca: self.authority.certificate.clone(),
        };
        let expires_at = token.expires_at.into_wire();
        Ok(Response::new(v1::CreateTokenResponse {
            token: Token { controller, secret }.encode(),
            expires_at,
        }))
    }
}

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
        let token = for_nodes(
            Caller::of(&request)?,
            lifetime_ms,
            uses.map(u64::from),
            replace,
        )?;
        let whom = uses.map_or("any number of nodes".to_owned(), |uses| {
            text::count(uses as usize, "node")
        });
        self.add_token(token, AuditAction::TokenCreate.word(), whom)
            .await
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
        let by = Caller::of(&request)?;
        let v1::AddUserRequest {
            name,
            role,
            lifetime_ms,
            replace,
        } = request.into_inner();
        check_user_name(&name).map_err(Status::invalid_argument)?;
        let role = Some(Role::from_wire(role)?).filter(|role| *role != Role::Agent);
        let role = role.ok_or_else(|| {
            Status::invalid_argument("a person is a viewer, an operator or an admin")
        })?;
        let is_taken = identities::is_taken(
            &mut self.pool.acquire().await.map_err(trouble)?,
            role,
            &name,
        )
        .await;
        if is_taken.map_err(trouble)? && !replace {
            return Err(Status::already_exists(format!(
                "{name} has a certificate: give --replace for a new key or role"
            )));
        }
        let token = OpenToken {
            role,
            user: Some(name.clone()),
            ..for_nodes(by, lifetime_ms, Some(1), replace)?
        };
        self.add_token(
            token,
            AuditAction::UserAdd.word(),
            format!("{name}, with the role {role}"),
        )
        .await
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
        let by = Caller::of(&request)?;
        let v1::RevokeUserRequest { name, reason } = request.into_inner();
        let (name, reason) = (String::from_wire(name)?, String::from_wire(reason)?);
        let mut db = self.pool.begin().await.map_err(trouble)?;
        let had_token = tokens::remove_of(&mut db, &name).await.map_err(trouble)?;
        if !identities::revoke(&mut db, Role::Viewer, &name)
            .await
            .map_err(trouble)?
            && !had_token
        {
            return Err(Status::not_found(format!(
                "{name} has no certificate: see `janitorctl user list`"
            )));
        }
        let users = identities::users(&mut *db).await.map_err(trouble)?;
        if !users
            .iter()
            .any(|user| user.role == Role::Admin && user.revoked_at.is_none())
        {
            return Err(Status::permission_denied(format!(
                "{name} is the last admin: add another first"
            )));
        }
        record(
            db,
            AuditRow {
                reason: &reason,
                ..AuditRow::new(&by.name, AuditAction::UserRevoke.word(), &name)
            },
        )
        .await?;
        Ok(Response::new(v1::RevokeUserResponse {}))
    }

    async fn grant(&self, request: Request<v1::GrantRequest>) -> Answer<v1::GrantResponse> {
        let by = Caller::of(&request)?;
        let v1::GrantRequest {
            name,
            may_park,
            reason,
        } = request.into_inner();
        let (name, reason) = (String::from_wire(name)?, String::from_wire(reason)?);
        let mut db = self.pool.begin().await.map_err(trouble)?;
        if !identities::set_may_park(&mut db, &name, may_park)
            .await
            .map_err(trouble)?
        {
            return Err(Status::not_found(format!(
                "{name} is not an operator who has logged in: see `janitorctl user list`"
            )));
        }
        let summary = format!(
            "{name} may {}park and unpark",
            if may_park { "" } else { "no longer " }
        );
        let entry = AuditRow::new(&by.name, AuditAction::UserGrant.word(), &summary);
        record(
            db,
            AuditRow {
                reason: &reason,
                ..entry
            },
        )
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
        let Caller { name, role, .. } = Caller::of(&request)?;
        Ok(Response::new(v1::WhoAmIResponse {
            name,
            role: role.into_wire(),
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
