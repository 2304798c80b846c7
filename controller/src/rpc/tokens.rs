//! Makes tokens, for nodes and for people.

use super::gate::Caller;
use super::{Api, trouble};
use crate::access::signer::Signer;
use crate::store::audit::AuditRow;
use crate::store::{Transaction, tokens};
use janitor_domain::access::{Limits, OpenToken, Role};
use janitor_domain::record::history::AuditAction;
use janitor_proto::credentials::Controller;
use janitor_proto::token::Token;
use janitor_proto::{Wire, secret, v1};
use std::time::Duration;
use tonic::Status;

/// Commits the change together with its record.
pub async fn record(mut db: Transaction, entry: AuditRow<'_>) -> Result<(), Status> {
    entry.write(&mut db).await.map_err(trouble)?;
    db.commit().await.map_err(trouble)
}

/// For any number of new nodes. It does not outlast its maker's rights.
pub fn new_token(by: &Caller, lifetime_ms: u64) -> Result<OpenToken, Status> {
    let asked = jiff::Timestamp::now().checked_add(Duration::from_millis(lifetime_ms));
    let asked = asked.map_err(|_| Status::invalid_argument("the lifetime is too long"))?;
    Ok(OpenToken {
        id: 0,
        role: Role::Agent,
        user: None,
        created_by: by.name.clone(),
        expires_at: by.limits.until.map_or(asked, |until| until.min(asked)),
        uses_left: None,
        may_replace: false,
        limits: Limits::default(),
    })
}

impl Api {
    /// Commits `db`. The token pins only the newest CA, so whoever joins with it never needs an old one.
    pub(super) async fn add_token(
        &self,
        mut db: Transaction,
        signer: &Signer,
        token: &OpenToken,
        whom: &str,
    ) -> Result<v1::CreateTokenResponse, Status> {
        let secret = secret::random();
        let added = tokens::add(&mut db, &secret, token, signer.ca.generation).await;
        let id = added.map_err(trouble)?;
        let replaces = match token.may_replace {
            true => ", which may replace a key",
            false => "",
        };
        let action = match token.user {
            Some(_) => AuditAction::UserAdd,
            None => AuditAction::TokenCreate,
        };
        let summary = format!(
            "token {id} for {whom}, until {:.0}{replaces}",
            token.expires_at
        );
        record(
            db,
            AuditRow::new(&token.created_by, action.word(), &summary),
        )
        .await?;
        let controller = Controller {
            addresses: self.addresses.clone(),
            ca: signer.ca.certificate.clone(),
        };
        Ok(v1::CreateTokenResponse {
            token: Token { controller, secret }.encode(),
            expires_at: token.expires_at.into_wire(),
            limits: token.limits.clone().into_wire(),
            fits_no_node: false,
        })
    }
}
