//! Who is calling, and how they are told no.

use super::trouble;
use crate::fleet::Fleet;
use crate::fleet::counts::Refusal;
use crate::store::{audit, identities};
use janitor_domain::access::{Limits, Role};
use janitor_domain::record::history::AuditAction;
use jiff::Timestamp;
use tonic::Status;

/// Who is calling, by the certificate.
#[derive(Clone)]
pub struct Caller {
    pub name: String,
    pub role: Role,
    pub key_digest: Vec<u8>,
    pub limits: Limits,
    pub may_park: bool,
    pub certificate_until: Timestamp,
}

impl Caller {
    pub fn of<T>(request: &tonic::Request<T>) -> Result<Self, Status> {
        request
            .extensions()
            .get::<Self>()
            .cloned()
            .ok_or_else(no_certificate)
    }

    /// A stream asks this as it goes, so that it ends with the caller's key or rights.
    pub async fn is_still_known(&self, fleet: &Fleet) -> Result<(), Status> {
        let found = identities::find(&fleet.pool, &self.key_digest).await;
        let limits = found.map_err(trouble)?.ok_or_else(revoked)?.limits;
        self.is_in_time(fleet, &limits).await
    }

    pub(super) async fn is_in_time(&self, fleet: &Fleet, limits: &Limits) -> Result<(), Status> {
        let Some(until) = limits.ended(Timestamp::now()) else {
            return Ok(());
        };
        let name = &self.name;
        let why = format!(
            "{name}'s rights ended at {until:.0}: ask an admin for `janitorctl user limit {name} --until TIME`"
        );
        Err(self.refuse(fleet, why).await)
    }

    pub(super) async fn needs(
        &self,
        fleet: &Fleet,
        needed: Role,
        what: &str,
    ) -> Result<(), Status> {
        if self.role == needed || needed != Role::Agent && self.role > needed {
            return Ok(());
        }
        let why = format!(
            "{what} needs the role {needed}, and {} has {}",
            self.name, self.role
        );
        Err(self.refuse(fleet, why).await)
    }

    pub(super) async fn refuse_for_limits(&self, fleet: &Fleet, what: &str) -> Status {
        let why = format!("{what} is beyond {}'s limits ({})", self.name, self.limits);
        self.refuse(fleet, why).await
    }

    /// Counts the refusal, and puts it in the audit log.
    async fn refuse(&self, fleet: &Fleet, why: String) -> Status {
        fleet.counts.refused(Refusal::Role);
        let by = if self.role == Role::Agent {
            format!("agent@{}", self.name)
        } else {
            self.name.clone()
        };
        if fleet.limiter.audited_refusals.check_key(&by).is_ok() {
            let entry = audit::AuditRow::new(&by, AuditAction::Refusal.word(), &why);
            let write = async { entry.write(&mut fleet.pool.acquire().await?).await };
            if let Err(error) = write.await {
                return trouble(error);
            }
        }
        Status::permission_denied(why)
    }
}

pub fn no_certificate() -> Status {
    Status::unauthenticated("this call needs a certificate")
}

pub fn revoked() -> Status {
    Status::unauthenticated("this certificate has been revoked, or was never issued here")
}
