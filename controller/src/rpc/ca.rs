//! Shows the CA, rotates it, and retires the old one. `access::authority` explains the steps.

use super::gate::Caller;
use super::tokens::record;
use super::{Answer, Api, trouble};
use crate::access::authority::{FilesAreBehind, expiry};
use crate::access::certificate::fingerprint;
use crate::access::signer::Signer;
use crate::store::audit::AuditRow;
use crate::store::certificates::OnOldCa;
use crate::store::{authority, certificates};
use janitor_domain::access::{CaStatus, LeftBehind, Role};
use janitor_domain::record::history::AuditAction;
use janitor_domain::report::capability::Capability;
use janitor_domain::text;
use janitor_proto::{Wire, v1};
use std::sync::Arc;
use tonic::{Request, Response, Status};

fn with_remedy(key: OnOldCa) -> LeftBehind {
    let name = key.name;
    let is_too_old = key
        .capabilities
        .is_some_and(|it| !it.has(Capability::CaRotation));
    let remedy = match (key.role, key.admin_file) {
        (Role::Agent, _) if is_too_old => {
            "its agent is too old to learn a new CA: upgrade it".to_owned()
        }
        (Role::Agent, _) if key.is_online => {
            "it moves by itself in a moment; if not, see its agent's log".to_owned()
        }
        (Role::Agent, _) => {
            format!("it is offline: start its agent, or `janitorctl node remove {name}`")
        }
        (_, Some(file)) => {
            format!("run `janitorctl whoami` with {file}, or `janitorctl user revoke {name}`")
        }
        (_, None) => format!(
            "{name} runs `janitorctl whoami` with an up-to-date janitorctl, or `janitorctl user revoke {name}`"
        ),
    };
    LeftBehind {
        role: key.role,
        name,
        remedy,
    }
}

/// Such as "node7, node8, alice".
fn names(left: &[OnOldCa]) -> String {
    let names = Vec::from_iter(left.iter().map(|key| key.name.as_str()));
    text::line(&names.join(", "), 200)
}

fn may_cut_off(left: &[OnOldCa], force: bool) -> Result<(), Status> {
    let why = if left.iter().any(|key| key.is_callers) {
        "your own credentials still need the old CA: make their file writable, and run this again"
            .to_owned()
    } else if !left.is_empty() && !force {
        format!(
            "the old CA is still needed by {}: see `janitorctl ca status`, or give --force to revoke their keys",
            names(left)
        )
    } else {
        return Ok(());
    };
    Err(Status::permission_denied(why))
}

impl Api {
    /// The CA as the database has it now. Nothing is signed with one that has been replaced.
    pub(super) async fn signer(&self) -> Result<Arc<Signer>, Status> {
        let refreshed = self.authority.refresh(&self.pool).await;
        refreshed.map_err(|error| match error.is::<FilesAreBehind>() {
            true => Status::unavailable(FilesAreBehind.to_string()),
            false => trouble(error),
        })
    }

    async fn ca_status(&self, by: &Caller) -> anyhow::Result<v1::CaStatus> {
        let ca = authority::read(&self.pool).await?;
        let rotation = certificates::unfinished_rotation(&self.pool).await?;
        let left = match &rotation {
            Some(rotation) if rotation.left > 0 => {
                certificates::on_old_ca(&self.pool, &by.key_digest).await?
            }
            _ => Vec::new(),
        };
        let lifetime = self.config.certificate_lifetime;
        let status = CaStatus {
            fingerprint: fingerprint(&ca.certificate)?,
            is_sites_own: ca.key.is_none(),
            expires_at: expiry(&ca)?,
            rotated_at: rotation.as_ref().map(|rotation| rotation.since),
            old_fingerprint: ca.old_certificate.as_deref().map(fingerprint).transpose()?,
            left: left.into_iter().map(with_remedy).collect(),
            old_tokens: rotation.map_or(0, |rotation| rotation.old_tokens),
            near_their_end: certificates::near_their_end(&self.pool, lifetime).await?,
        };
        Ok(status.into_wire())
    }
}

#[tonic::async_trait]
impl v1::ca_server::Ca for Api {
    async fn show(&self, request: Request<v1::ShowCaRequest>) -> Answer<v1::CaStatus> {
        let status = self.ca_status(&Caller::of(&request)?).await;
        Ok(Response::new(status.map_err(trouble)?))
    }

    async fn rotate(&self, request: Request<v1::RotateCaRequest>) -> Answer<v1::CaStatus> {
        let (by, old) = (Caller::of(&request)?, self.signer().await?);
        let reason = String::from_wire(request.into_inner().reason)?;
        let under_way = || {
            Status::failed_precondition(
                "a rotation is under way: finish it with `janitorctl ca retire`",
            )
        };
        if old.ca.old_certificate.is_some() {
            return Err(under_way());
        }
        let new = self.authority.successor(&old);
        let new = new.map_err(|error| Status::failed_precondition(format!("{error:#}")))?;
        let mut db = self.pool.begin().await.map_err(trouble)?;
        let rotated = authority::rotate(&mut db, &new, expiry(&new).map_err(trouble)?).await;
        if !rotated.map_err(trouble)? {
            return Err(under_way());
        }
        let summary = format!(
            "the CA {} signs in place of {}",
            fingerprint(&new.certificate).map_err(trouble)?,
            fingerprint(&old.ca.certificate).map_err(trouble)?
        );
        let entry = AuditRow::new(&by.name, AuditAction::CaRotate.word(), &summary);
        record(
            db,
            AuditRow {
                reason: &reason,
                ..entry
            },
        )
        .await?;
        self.signer().await?;
        Ok(Response::new(self.ca_status(&by).await.map_err(trouble)?))
    }

    async fn retire(&self, request: Request<v1::RetireCaRequest>) -> Answer<v1::RetireCaResponse> {
        let by = Caller::of(&request)?;
        let v1::RetireCaRequest { force, reason } = request.into_inner();
        let reason = String::from_wire(reason)?;
        // A controller that lacks the new CA must not shut itself out.
        self.signer().await?;
        let mut db = self.pool.begin().await.map_err(trouble)?;
        let tokens_revoked = authority::retire(&mut db).await.map_err(trouble)?;
        let tokens_revoked = tokens_revoked.ok_or_else(|| {
            Status::failed_precondition("there is no old CA: `janitorctl ca rotate` comes first")
        })?;
        let left = certificates::on_old_ca(&mut *db, &by.key_digest).await;
        let left = left.map_err(trouble)?;
        may_cut_off(&left, force)?;
        let mut summary = "the old CA is no longer trusted".to_owned();
        if !left.is_empty() {
            certificates::revoke_on_old_ca(&mut db)
                .await
                .map_err(trouble)?;
            summary += &format!(
                "; revoked {}: {}",
                text::count(left.len(), "key"),
                names(&left)
            );
        }
        let entry = AuditRow::new(&by.name, AuditAction::CaRetire.word(), &summary);
        record(
            db,
            AuditRow {
                reason: &reason,
                ..entry
            },
        )
        .await?;
        self.signer().await?;
        let revoked = Vec::from_iter(left.into_iter().map(cut_off)).into_wire();
        Ok(Response::new(v1::RetireCaResponse {
            revoked,
            tokens_revoked,
        }))
    }
}

/// With the way back in.
fn cut_off(OnOldCa { role, name, .. }: OnOldCa) -> LeftBehind {
    let remedy = match role {
        Role::Agent => {
            "restart its agent with a token from `janitorctl token create --replace`".to_owned()
        }
        _ => format!(
            "`janitorctl user add {name} --role {role}`, with the limits that `user list` shows"
        ),
    };
    LeftBehind { role, name, remedy }
}
