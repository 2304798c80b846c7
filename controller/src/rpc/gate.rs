//! Authorisation, all of it. A call that is not listed here is refused.

use super::trouble;
use crate::access::authority;
use crate::fleet::Fleet;
use crate::fleet::counts::Refusal;
use crate::store::{audit, identities};
use futures_util::future::BoxFuture;
use janitor_domain::access::Role;
use janitor_domain::record::history::AuditAction;
use janitor_proto::connection::Peer;
use std::task::{Context, Poll};
use std::{net::IpAddr, sync::Arc};
use tonic::transport::server::TlsConnectInfo;
use tonic::{Status, body::Body};

/// Who is calling, by the certificate.
#[derive(Clone)]
pub struct Caller {
    pub name: String,
    pub role: Role,
    pub key_digest: Vec<u8>,
}

enum Open {
    ToAnyone,
    ToAnyKey,
    /// A person's role also admits those above it.
    To(Role),
    /// To an agent that asks for one of its users, if the config allows that.
    ToNodeUsers,
}

fn open(path: &str) -> Option<Open> {
    let (service, method) = path.strip_prefix('/')?.split_once('/')?;
    Some(
        match (
            service.strip_prefix("janitor.v1.").unwrap_or(service),
            method,
        ) {
            (
                "grpc.health.v1.Health"
                | "grpc.reflection.v1.ServerReflection"
                | "grpc.reflection.v1alpha.ServerReflection",
                _,
            )
            | ("Enrolment", "Join") => Open::ToAnyone,
            ("Enrolment", "Renew") => Open::ToAnyKey,
            ("Agent", "Link" | "Identify") => Open::To(Role::Agent),
            ("Oversight", "Concerns" | "CheckNames" | "Deliveries") => Open::To(Role::Viewer),
            ("Oversight", "TestNotice") => Open::To(Role::Admin),
            ("Relay", "List" | "Losses" | "Usage" | "ShowPolicy") => Open::ToNodeUsers,
            ("Control", "List" | "Watch")
            | ("History", "Holdings" | "Audit" | "Usage")
            | ("Policy", "Show" | "Versions" | "Preview" | "Backtest")
            | ("Access", "OpenWeb" | "WhoAmI") => Open::To(Role::Viewer),
            // Only the key that made a plan can approve it, so `may_plan` covers both.
            ("Control", "MakePlan" | "Approve") => Open::To(Role::Operator),
            ("Policy", "Apply" | "Pause" | "Rearm" | "Label")
            | (
                "Access",
                "CreateToken" | "ListTokens" | "RevokeToken" | "AddUser" | "ListUsers"
                | "RevokeUser" | "Grant" | "RemoveNodes",
            ) => Open::To(Role::Admin),
            _ => return None,
        },
    )
}

impl Caller {
    pub fn of<T>(request: &tonic::Request<T>) -> Result<Self, Status> {
        request
            .extensions()
            .get::<Self>()
            .cloned()
            .ok_or_else(no_certificate)
    }

    pub async fn may_plan(
        &self,
        fleet: &Fleet,
        request: &janitor_domain::act::request::Request,
    ) -> Result<(), Status> {
        match request.action {
            _ if request.force || request.job_is_over => {
                self.needs(fleet, Role::Admin, "--force").await
            }
            action if action.only_frees() => Ok(()),
            action
                if action.moves_memory()
                    && identities::may_park(&fleet.pool, &self.key_digest)
                        .await
                        .map_err(trouble)? =>
            {
                Ok(())
            }
            action => self.needs(fleet, Role::Admin, action.word()).await,
        }
    }

    /// A stream asks this as it goes, so that a revocation ends it.
    pub async fn is_still_known(&self, fleet: &Fleet) -> Result<(), Status> {
        identities::find(&fleet.pool, &self.key_digest)
            .await
            .map_err(trouble)?
            .map(drop)
            .ok_or_else(revoked)
    }

    async fn needs(&self, fleet: &Fleet, needed: Role, what: &str) -> Result<(), Status> {
        if self.role == needed || needed != Role::Agent && self.role > needed {
            return Ok(());
        }
        fleet.counts.refused(Refusal::Role);
        let why = format!(
            "{what} needs the role {needed}, and {} has {}",
            self.name, self.role
        );
        let by = if self.role == Role::Agent {
            format!("agent@{}", self.name)
        } else {
            self.name.clone()
        };
        if fleet.limiter.audited_refusals.check_key(&by).is_ok() {
            let mut db = fleet.pool.acquire().await.map_err(trouble)?;
            audit::AuditRow::new(&by, AuditAction::Refusal.word(), &why)
                .write(&mut db)
                .await
                .map_err(trouble)?;
        }
        Err(Status::permission_denied(why))
    }
}

fn no_certificate() -> Status {
    Status::unauthenticated("this call needs a certificate")
}

fn revoked() -> Status {
    Status::unauthenticated("this certificate has been revoked, or was never issued here")
}

async fn admit(
    fleet: &Fleet,
    path: &str,
    connection: Option<TlsConnectInfo<Peer<IpAddr>>>,
) -> Result<Option<Caller>, Status> {
    let refuse = |cause, status| {
        fleet.counts.refused(cause);
        status
    };
    let too_fast = |_| {
        refuse(
            Refusal::Rate,
            Status::resource_exhausted("too many calls: wait a moment, and try again"),
        )
    };
    let connection = connection.ok_or_else(no_certificate)?;
    if let Some(excess) = connection.get_ref().excess {
        return Err(refuse(
            Refusal::Connections,
            Status::resource_exhausted(fleet.limiter.explain(excess)),
        ));
    }
    let key_digest = connection
        .peer_certs()
        .and_then(|chain| authority::key_digest(chain.first()?));
    match &key_digest {
        Some(key) => fleet.limiter.by_key.check_key(key).map_err(too_fast)?,
        None => fleet
            .limiter
            .by_address
            .check_key(&connection.get_ref().who)
            .map_err(too_fast)?,
    }
    let open = open(path)
        .ok_or_else(|| Status::unimplemented("this controller has no such call: is it older?"))?;
    let needed = match open {
        Open::ToAnyone => return Ok(None),
        Open::ToAnyKey => None,
        Open::To(role) => Some(role),
        Open::ToNodeUsers if fleet.config.open_to_node_users => Some(Role::Agent),
        Open::ToNodeUsers => {
            return Err(Status::unauthenticated(
                "this controller is not open to users with no certificate",
            ));
        }
    };
    let key_digest = key_digest.ok_or_else(|| refuse(Refusal::Identity, no_certificate()))?;
    // A returning fleet waits its turn here, and not in front of people.
    let turn = if needed == Some(Role::Agent) {
        fleet.limiter.links.acquire().await.ok()
    } else {
        None
    };
    let found = identities::find(&fleet.pool, &key_digest)
        .await
        .map_err(trouble)?;
    drop(turn);
    let (role, name) = found.ok_or_else(|| refuse(Refusal::Identity, revoked()))?;
    if role == Role::Agent {
        let limit = match open {
            Open::ToNodeUsers => &fleet.limiter.by_nodes_users,
            _ => &fleet.limiter.by_node,
        };
        limit.check_key(&name).map_err(too_fast)?;
    }
    let caller = Caller {
        name,
        role,
        key_digest,
    };
    if let Some(needed) = needed {
        caller
            .needs(fleet, needed, path.trim_start_matches("/janitor.v1."))
            .await?;
    }
    Ok(Some(caller))
}

#[derive(Clone)]
pub struct Gate(pub Arc<Fleet>);

#[derive(Clone)]
pub struct Gated<S>(Arc<Fleet>, S);

impl<S> tower::Layer<S> for Gate {
    type Service = Gated<S>;
    fn layer(&self, services: S) -> Gated<S> {
        Gated(self.0.clone(), services)
    }
}

impl<S> tower::Service<http::Request<Body>> for Gated<S>
where
    S: tower::Service<http::Request<Body>, Response = http::Response<Body>, Future: Send>
        + Clone
        + Send
        + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let Self(fleet, services) = self.clone();
        let connection = request.extensions().get().cloned();
        let path = request.uri().path().to_owned();
        Box::pin(async move {
            match admit(&fleet, &path, connection).await {
                Ok(Some(caller)) => drop(request.extensions_mut().insert(caller)),
                Ok(None) => {}
                Err(refusal) => return Ok(refusal.into_http()),
            }
            tower::ServiceExt::oneshot(services, request).await
        })
    }
}
