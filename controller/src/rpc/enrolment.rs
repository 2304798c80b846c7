//! Admits a node or a person who brings a valid token, renews certificates, and says which CAs to trust.

use super::gate::Caller;
use super::{Answer, Api, trouble};
use crate::access::signer::{Issued, Signer};
use crate::store::audit::AuditRow;
use crate::store::identities::NewKey;
use crate::store::{Connection, certificates, identities, nodes, orders, tokens};
use janitor_domain::access::Role;
use janitor_domain::record::history::AuditAction;
use janitor_proto::{Wire, v1};
use tonic::{Request, Response, Status};

fn grant(issued: Issued, name: String, role: Role) -> Response<v1::Grant> {
    Response::new(v1::Grant {
        certificate: issued.certificate,
        renew_after: issued.renew_after.into_wire(),
        ca: issued.ca,
        name,
        role: role.into_wire(),
    })
}

fn issue(signer: &Signer, signing_request: &str, name: &str) -> Result<Issued, Status> {
    signer
        .issue(signing_request, name)
        .map_err(|_| Status::invalid_argument("the signing request is not valid"))
}

#[tonic::async_trait]
impl v1::enrolment_server::Enrolment for Api {
    async fn join(&self, request: Request<v1::JoinRequest>) -> Answer<v1::Grant> {
        let v1::JoinRequest {
            secret,
            node,
            signing_request,
        } = request.into_inner();
        let _turn = self.limiter.writers.acquire().await;
        let signer = self.signer().await?;
        let mut db = self.pool.begin().await.map_err(trouble)?;
        let found = tokens::lock(&mut db, &secret).await.map_err(trouble)?;
        let found = found.ok_or_else(|| refusal("the token is not known here"))?;
        let token = &found.token;
        let name = match (&token.user, node.is_empty()) {
            (Some(user), true) => user.clone(),
            (None, false) => janitor_domain::text::hostlist::check_name(&node)
                .map(|()| node)
                .map_err(Status::invalid_argument)?,
            (Some(_), false) => {
                return Err(refusal("this token is a person's, for `janitorctl login`"));
            }
            (None, true) => {
                return Err(refusal(
                    "this token is for nodes, and `janitorctl user add` makes a person's",
                ));
            }
        };
        let issued = issue(&signer, &signing_request, &name)?;
        let node = Some(name.as_str()).filter(|_| token.role == Role::Agent);
        let admitted = admit(&mut db, &found, &name, &issued)
            .await
            .map_err(trouble)?;
        let (action, summary) = match &admitted {
            Ok(None) => return Ok(grant(issued, name, token.role)),
            Ok(Some(summary)) => (AuditAction::Join.word(), summary.clone()),
            Err(refused) => (
                AuditAction::Refusal.word(),
                format!("{name} may not join: {}", refused.message()),
            ),
        };
        if admitted.is_ok()
            || self
                .limiter
                .audited_refusals
                .check_key(&format!("token {}", token.id))
                .is_ok()
        {
            let reason = format!("token {}", token.id);
            AuditRow {
                node,
                reason: &reason,
                ..AuditRow::new(&token.created_by, action, &summary)
            }
            .write(&mut db)
            .await
            .map_err(trouble)?;
        }
        db.commit().await.map_err(trouble)?;
        admitted.map(|_| grant(issued, name, token.role))
    }

    async fn renew(&self, request: Request<v1::RenewRequest>) -> Answer<v1::Grant> {
        let caller = Caller::of(&request)?;
        // A rotation has the whole fleet renew at once, and people must still find a connection.
        let _turn = match caller.role {
            Role::Agent => self.limiter.links.acquire().await.ok(),
            _ => None,
        };
        let signer = self.signer().await?;
        let issued = issue(&signer, &request.get_ref().signing_request, &caller.name)?;
        if issued.key_digest != caller.key_digest {
            return Err(Status::invalid_argument(
                "a renewal is for the key that is calling",
            ));
        }
        // If this fails, the gate records the certificate when it sees it.
        let _ = certificates::record(&self.pool, &issued.key_digest, issued.validity).await;
        Ok(grant(issued, caller.name, caller.role))
    }

    /// From memory, since `janitorctl` asks before every command.
    async fn show_trust(&self, _: Request<v1::ShowTrustRequest>) -> Answer<v1::Trust> {
        Ok(Response::new(self.authority.signer().trust()))
    }

    async fn confirm_trust(
        &self,
        request: Request<v1::ConfirmTrustRequest>,
    ) -> Answer<v1::ConfirmTrustResponse> {
        let (caller, signer) = (Caller::of(&request)?, self.signer().await?);
        if !request.get_ref().ca.contains(signer.ca.certificate.trim()) {
            return Err(Status::failed_precondition(
                "the CA that signs now is not among these: renew first",
            ));
        }
        certificates::has_moved(&self.pool, &caller.key_digest, signer.ca.generation)
            .await
            .map_err(trouble)?;
        Ok(Response::new(v1::ConfirmTrustResponse {}))
    }
}

fn refusal(why: &str) -> Status {
    Status::permission_denied(format!("{why}: ask for another"))
}

/// Returns what to record, which is nothing for one who never got our first answer and asks again.
/// A refusal changes nothing.
async fn admit(
    db: &mut Connection,
    found: &tokens::Found,
    name: &str,
    issued: &Issued,
) -> anyhow::Result<Result<Option<String>, Status>> {
    let token = &found.token;
    let is_taken = identities::is_taken(db, token.role, name).await?;
    let known = identities::find(&mut *db, &issued.key_digest).await?;
    if known.is_some_and(|known| known.role == token.role && known.name == name) {
        return Ok(Ok(None));
    } else if found.expired {
        return Ok(Err(refusal("the token has expired")));
    } else if token.uses_left == Some(0) {
        return Ok(Err(refusal("the token has been used up")));
    } else if is_taken && !token.may_replace {
        let why = "that name is taken: choose another, or use a token that was made with --replace";
        return Ok(Err(Status::already_exists(why)));
    } else if identities::was_used(db, &issued.key_digest).await? {
        return Ok(Err(Status::permission_denied(
            "this key has been used before: start from an empty state folder",
        )));
    }
    if token.role == Role::Agent {
        nodes::ensure(db, name).await?;
        // Its journal is gone, so an order that was sent again could run twice.
        orders::abandon(db, name).await?;
        nodes::close_silence(db, name).await?;
    } else {
        tokens::remove_outdated(db, name, token).await?;
    }
    tokens::spend(db, token.id).await?;
    identities::revoke(db, token.role, name).await?;
    let key = NewKey {
        digest: &issued.key_digest,
        role: token.role,
        name,
        limits: &token.limits,
        // Whoever joins trusts the CA that the token pins.
        ca_generation: found.ca_generation,
        admin_file: None,
    };
    identities::add(db, key).await?;
    certificates::record(&mut *db, &issued.key_digest, issued.validity).await?;
    let again = if is_taken {
        " again, and the earlier key is revoked"
    } else {
        ""
    };
    Ok(Ok(Some(format!("{name} joined as {}{again}", token.role))))
}
