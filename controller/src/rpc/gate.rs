//! Who may make which call. A call that is not listed here is refused. What depends on a call's
//! arguments, such as its nodes, is in `rights`.

pub use super::caller::Caller;

use super::caller::{no_certificate, revoked};
use super::trouble;
use crate::access::certificate::Summary;
use crate::fleet::Fleet;
use crate::fleet::counts::Refusal;
use crate::store::{certificates, identities};
use futures_util::future::BoxFuture;
use janitor_domain::access::{Limits, Role};
use janitor_proto::connection::Peer;
use std::task::{Context, Poll};
use std::{net::IpAddr, sync::Arc};
use tonic::transport::server::TlsConnectInfo;
use tonic::{Status, body::Body};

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
            | ("Enrolment", "Join" | "ShowTrust") => Open::ToAnyone,
            ("Enrolment", "Renew" | "ConfirmTrust") => Open::ToAnyKey,
            ("Agent", "Link" | "Identify") => Open::To(Role::Agent),
            ("Oversight", "Concerns" | "CheckNames" | "Deliveries") => Open::To(Role::Viewer),
            ("Oversight", "TestNotice") => Open::To(Role::Admin),
            ("Relay", "List" | "Losses" | "Usage" | "ShowPolicy") => Open::ToNodeUsers,
            ("Control", "List" | "Watch")
            | ("History", "Holdings" | "Audit" | "Usage")
            | ("Policy", "Show" | "Versions" | "Preview" | "Backtest")
            | ("Access", "OpenWeb" | "WhoAmI") => Open::To(Role::Viewer),
            ("Control", "MakePlan" | "Approve") => Open::To(Role::Operator),
            ("Policy", "Apply" | "Pause" | "Rearm" | "Label")
            | ("Ca", "Show" | "Rotate" | "Retire")
            | (
                "Access",
                "CreateToken" | "ListTokens" | "RevokeToken" | "AddUser" | "ListUsers"
                | "RevokeUser" | "LimitUser" | "Grant" | "RemoveNodes",
            ) => Open::To(Role::Admin),
            _ => return None,
        },
    )
}

/// Whether an admin with these limits may make an admin's call. Unless it is listed here, such a call
/// counts as acting on the whole fleet.
fn is_open_despite(limits: &Limits, call: &str) -> bool {
    match call {
        "Access/ListTokens" | "Access/ListUsers" | "Ca/Show" => true,
        // Their handlers check the limits against the person or the nodes that are named.
        "Access/AddUser" | "Access/RevokeUser" | "Access/LimitUser" | "Access/Grant" => true,
        "Access/RemoveNodes" | "Policy/Pause" => !limits.only_orphans,
        // A retirement can revoke anybody.
        "Ca/Rotate" | "Ca/Retire" => limits.is_none(),
        _ => !limits.only_orphans && limits.covers_every_node(),
    }
}

/// What a call does, to begin a refusal with.
fn in_words(call: &str) -> &'static str {
    match call.split_once('/').unwrap_or_default() {
        ("Agent" | "Relay", _) => "speaking for a node",
        ("Control", "MakePlan" | "Approve") => "acting on a node",
        ("Control", _) => "looking at the fleet",
        ("Oversight", "TestNotice") => "sending a test notice",
        ("Oversight", _) => "looking at the fleet",
        ("History", _) => "reading the record",
        ("Policy", "Apply") => "changing the policy",
        ("Policy", "Pause") => "pausing or resuming policy",
        ("Policy", "Rearm") => "rearming the breaker",
        ("Policy", "Label") => "labelling a node",
        ("Policy", _) => "reading the policy",
        ("Access", "CreateToken") => "making a token",
        ("Access", "ListTokens") => "listing the tokens",
        ("Access", "RevokeToken") => "revoking a token",
        ("Access", "AddUser") => "adding a person",
        ("Access", "ListUsers") => "listing people",
        ("Access", "RevokeUser") => "revoking a person",
        ("Access", "LimitUser" | "Grant") => "changing a person's rights",
        ("Access", "RemoveNodes") => "removing a node",
        ("Access", "OpenWeb") => "opening the web page",
        ("Ca", "Show") => "looking at the CA",
        ("Ca", _) => "changing the CA",
        _ => "this command",
    }
}

impl Caller {
    async fn may_call(&self, fleet: &Fleet, needed: Role, call: &str) -> Result<(), Status> {
        // One whose rights have ended may still learn that.
        if call != "Access/WhoAmI" {
            self.is_in_time(fleet, &self.limits).await?;
        }
        self.needs(fleet, needed, in_words(call)).await?;
        if needed == Role::Admin && !is_open_despite(&self.limits, call) {
            return Err(self.refuse_for_limits(fleet, in_words(call)).await);
        }
        Ok(())
    }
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
    let presented = connection
        .peer_certs()
        .and_then(|chain| Summary::of_der(chain.first()?));
    match &presented {
        Some(it) => fleet
            .limiter
            .by_key
            .check_key(&it.key_digest)
            .map_err(too_fast)?,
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
    let presented = presented.ok_or_else(|| refuse(Refusal::Identity, no_certificate()))?;
    // A returning fleet waits its turn here, and not in front of people.
    let turn = if needed == Some(Role::Agent) {
        fleet.limiter.links.acquire().await.ok()
    } else {
        None
    };
    let found = identify(fleet, presented).await.map_err(trouble)?;
    drop(turn);
    let caller = found.ok_or_else(|| refuse(Refusal::Identity, revoked()))?;
    if caller.role == Role::Agent {
        let limit = match open {
            Open::ToNodeUsers => &fleet.limiter.by_nodes_users,
            _ => &fleet.limiter.by_node,
        };
        limit.check_key(&caller.name).map_err(too_fast)?;
    }
    if let Some(needed) = needed {
        let call = path.trim_start_matches("/janitor.v1.");
        caller.may_call(fleet, needed, call).await?;
    }
    Ok(Some(caller))
}

/// Also records a certificate that is newer than the database knows, as after an upgrade or a restore.
async fn identify(fleet: &Fleet, presented: Summary) -> anyhow::Result<Option<Caller>> {
    let Some(identity) = identities::find(&fleet.pool, &presented.key_digest).await? else {
        return Ok(None);
    };
    let Summary {
        key_digest,
        validity,
    } = presented;
    if identity.certificate_from < Some(validity.from) {
        // A database that takes no writes must still serve reads. The next call tries again.
        let _ = certificates::record(&fleet.pool, &key_digest, validity).await;
    }
    Ok(Some(Caller {
        name: identity.name,
        role: identity.role,
        limits: identity.limits,
        may_park: identity.may_park,
        certificate_until: validity.until,
        key_digest,
    }))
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
            super::upward::set_aside(&mut request);
            tower::ServiceExt::oneshot(services, request).await
        })
    }
}
