//! Adds people, changes their rights, and revokes them.
//!
//! An admin with limits manages only people who are within those limits, both before and after a change.
//! So they can neither widen their own rights, nor make a wider person, nor take a wider one's name.

use super::gate::Caller;
use super::tokens::{new_token, record};
use super::{Api, trouble};
use crate::store::audit::AuditRow;
use crate::store::{Transaction, identities, rights, tokens};
use janitor_domain::access::{Lift, Limits, OpenToken, Role, User, check_user_name};
use janitor_domain::record::history::AuditAction;
use janitor_proto::{Wire, v1};
use jiff::Timestamp;
use tonic::Status;

fn no_such_person(name: &str) -> Status {
    Status::not_found(format!(
        "{name} has no certificate: see `janitorctl user list`, and `janitorctl token list` for those who have yet to log in"
    ))
}

/// Somebody must remain who can undo every limit. An admin with limits cannot have touched such a person.
async fn check_an_admin_remains(
    db: &mut Transaction,
    by: &Caller,
    name: &str,
) -> Result<(), Status> {
    let is_full_admin = |user: &User| {
        user.role == Role::Admin && user.revoked_at.is_none() && user.limits.is_none()
    };
    let users = identities::users(&mut **db).await.map_err(trouble)?;
    if by.limits.is_none() && !users.iter().any(is_full_admin) {
        return Err(Status::permission_denied(format!(
            "{name} is the last admin without limits: add another first"
        )));
    }
    Ok(())
}

impl Api {
    /// Begins a change to a person. Returns their limits, as `rights::limits_of` does.
    async fn manage(&self, by: &Caller, name: &str) -> Result<(Transaction, Vec<Limits>), Status> {
        let mut db = self.pool.begin().await.map_err(trouble)?;
        rights::lock(&mut db).await.map_err(trouble)?;
        let caller = identities::find(&mut *db, &by.key_digest)
            .await
            .map_err(trouble)?;
        if caller.is_none_or(|now| now.limits != by.limits) {
            return Err(Status::aborted(
                "your own rights have just changed: run the command again",
            ));
        }
        let theirs = rights::limits_of(&mut db, name).await.map_err(trouble)?;
        if !theirs.iter().all(|limits| limits.is_within(&by.limits)) {
            drop(db);
            let what = format!("managing {name}, who has wider rights,");
            return Err(by.refuse_for_limits(self, &what).await);
        }
        Ok((db, theirs))
    }

    async fn may_give(&self, by: &Caller, name: &str, limits: &Limits) -> Result<(), Status> {
        if limits.is_within(&by.limits) {
            return Ok(());
        }
        let what = format!("giving {name} wider rights ({limits})");
        Err(by.refuse_for_limits(self, &what).await)
    }

    async fn fits_no_node(&self, limits: &Limits) -> bool {
        !limits.covers_every_node()
            && rights::nodes_within(&self.pool, limits)
                .await
                .is_ok_and(|nodes| nodes.is_empty())
    }

    pub(super) async fn add_person(
        &self,
        by: Caller,
        request: v1::AddUserRequest,
    ) -> Result<v1::CreateTokenResponse, Status> {
        let (name, role) = (&request.name, Role::from_wire(request.role)?);
        check_user_name(name).map_err(Status::invalid_argument)?;
        if role == Role::Agent {
            return Err(Status::invalid_argument(
                "a person is a viewer, an operator or an admin",
            ));
        }
        let (asked, signer) = (Limits::from_wire(request.limits)?, self.signer().await?);
        let (mut db, earlier) = self.manage(&by, name).await?;
        let is_taken = identities::is_taken(&mut db, role, name).await;
        if is_taken.map_err(trouble)? && !request.replace {
            return Err(Status::already_exists(format!(
                "{name} has a certificate: give --replace for a new key or role"
            )));
        }
        // A new key must not shed limits just because nobody repeated them.
        let limits = earlier.first().unwrap_or(&by.limits).changed(&asked, &[]);
        limits
            .check(Timestamp::now())
            .map_err(Status::invalid_argument)?;
        self.may_give(&by, name, &limits).await?;
        let whom = match limits.is_none() {
            true => format!("{name}, with the role {role}"),
            false => format!("{name}, with the role {role} ({limits})"),
        };
        let token = OpenToken {
            role,
            user: Some(name.clone()),
            uses_left: Some(1),
            may_replace: request.replace,
            limits,
            ..new_token(&by, request.lifetime_ms)?
        };
        let mut made = self.add_token(db, &signer, &token, &whom).await?;
        made.fits_no_node = self.fits_no_node(&token.limits).await;
        Ok(made)
    }

    pub(super) async fn limit_person(
        &self,
        by: Caller,
        request: v1::LimitUserRequest,
    ) -> Result<v1::LimitUserResponse, Status> {
        let (name, reason) = (
            String::from_wire(request.name)?,
            String::from_wire(request.reason)?,
        );
        let lift: Result<Vec<Lift>, _> = request.lift.iter().map(|word| word.parse()).collect();
        let (lift, set) = (
            lift.map_err(Status::invalid_argument)?,
            Limits::from_wire(request.set)?,
        );
        set.check(Timestamp::now())
            .map_err(Status::invalid_argument)?;
        let (mut db, theirs) = self.manage(&by, &name).await?;
        let earlier = theirs.first().ok_or_else(|| no_such_person(&name))?;
        let limits = earlier.changed(&set, &lift);
        self.may_give(&by, &name, &limits).await?;
        rights::set_limits(&mut db, &name, &limits)
            .await
            .map_err(trouble)?;
        check_an_admin_remains(&mut db, &by, &name).await?;
        // A token from before would be a way back to what they have just lost.
        let tokens_revoked = match theirs.iter().all(|it| it.is_within(&limits)) {
            true => 0,
            false => rights::remove_tokens_made_by(&mut db, &name)
                .await
                .map_err(trouble)?,
        };
        let summary = format!("{name}: {limits} (before: {earlier})");
        let entry = AuditRow::new(&by.name, AuditAction::UserLimit.word(), &summary);
        record(
            db,
            AuditRow {
                reason: &reason,
                ..entry
            },
        )
        .await?;
        Ok(v1::LimitUserResponse {
            fits_no_node: self.fits_no_node(&limits).await,
            limits: limits.into_wire(),
            tokens_revoked,
        })
    }

    pub(super) async fn revoke_person(
        &self,
        by: Caller,
        request: v1::RevokeUserRequest,
    ) -> Result<(), Status> {
        let (name, reason) = (
            String::from_wire(request.name)?,
            String::from_wire(request.reason)?,
        );
        let (mut db, _) = self.manage(&by, &name).await?;
        let had_token = tokens::remove_of(&mut db, &name).await.map_err(trouble)?;
        let had_key = identities::revoke(&mut db, Role::Viewer, &name).await;
        if !had_key.map_err(trouble)? && !had_token {
            return Err(no_such_person(&name));
        }
        check_an_admin_remains(&mut db, &by, &name).await?;
        let entry = AuditRow::new(&by.name, AuditAction::UserRevoke.word(), &name);
        record(
            db,
            AuditRow {
                reason: &reason,
                ..entry
            },
        )
        .await
    }

    pub(super) async fn grant_parking(
        &self,
        by: Caller,
        request: v1::GrantRequest,
    ) -> Result<(), Status> {
        let (name, reason) = (
            String::from_wire(request.name)?,
            String::from_wire(request.reason)?,
        );
        let (mut db, _) = self.manage(&by, &name).await?;
        let is_operator = identities::set_may_park(&mut db, &name, request.may_park).await;
        if !is_operator.map_err(trouble)? {
            return Err(Status::not_found(format!(
                "{name} is not an operator who has logged in: see `janitorctl user list`"
            )));
        }
        let still = if request.may_park { "" } else { "no longer " };
        let summary = format!("{name} may {still}park and unpark");
        let entry = AuditRow::new(&by.name, AuditAction::UserGrant.word(), &summary);
        record(
            db,
            AuditRow {
                reason: &reason,
                ..entry
            },
        )
        .await
    }
}
