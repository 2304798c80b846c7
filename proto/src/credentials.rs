//! Where the controller is, whom to trust, and who we are: `admin.toml`, and an agent's identity.

use crate::v1::enrolment_client::EnrolmentClient;
use crate::{Wire, v1};
use anyhow::{Context, Result, anyhow, ensure};
use janitor_domain::text::settings;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{path::Path, time::Duration};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

/// Every controller's certificate bears this name, so its address can change and nobody enrols again.
pub const CONTROLLER_NAME: &str = "janitor-controller";
const CONNECT_DEADLINE: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Controller {
    /// `host:port`, tried in turn.
    pub addresses: Vec<String>,
    pub ca: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    #[serde(deserialize_with = "settings::one_or_many")]
    pub addresses: Vec<String>,
    /// In PEM. There are two while the CA is being rotated.
    pub ca: String,
    pub certificate: String,
    pub key: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renew_after: Option<Timestamp>,
}

/// No address led to the controller.
#[derive(Debug, thiserror::Error)]
#[error("cannot reach the controller at {tried}")]
pub struct Unreachable {
    tried: String,
    /// Every address answered with a certificate that the pinned CA did not sign.
    pub wrong_pin: bool,
}

/// In PEM. It never leaves the machine that made it.
pub fn new_key() -> Result<String> {
    // With rcgen's default, P-384, handshakes take most of a controller's time when a fleet comes back.
    Ok(rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?.serialize_pem())
}

pub fn signing_request(key: &str) -> Result<String> {
    Ok(rcgen::CertificateParams::default()
        .serialize_request(&rcgen::KeyPair::from_pem(key)?)?
        .pem()?)
}

/// For `--advertise` and `--controller`.
pub fn parse_address(text: &str) -> Result<String, &'static str> {
    let has_port = text
        .parse::<tonic::codegen::http::uri::Authority>()
        .is_ok_and(|address| address.port().is_some());
    if has_port {
        Ok(text.to_owned())
    } else {
        Err("it is not HOST:PORT")
    }
}

/// The CAs that the controller trusts. One of the first release cannot say.
pub async fn ask_for_trust(channel: Channel) -> Result<v1::Trust> {
    answer(EnrolmentClient::new(channel).show_trust(v1::ShowTrustRequest {})).await
}

async fn answer<T>(call: impl Future<Output = tonic::Result<tonic::Response<T>>>) -> Result<T> {
    let answered = tokio::time::timeout(CONNECT_DEADLINE, call).await?;
    Ok(answered
        .map_err(|status| anyhow!(crate::cause(&status)))?
        .into_inner())
}

/// rustls has many words for it, by how the CAs differ. A clock that is not set yet will pass.
fn is_wrong_pin(cause: &str) -> bool {
    cause.contains("invalid peer certificate") && !cause.contains("not valid yet")
        || cause.contains("Error parsing TLS certificate")
}

impl Controller {
    pub async fn dial(&self, identity: Option<Identity>) -> Result<Channel, Unreachable> {
        let mut tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(&self.ca))
            .domain_name(CONTROLLER_NAME);
        if let Some(identity) = identity {
            tls = tls.identity(identity);
        }
        let mut tried = Vec::new();
        for address in &self.addresses {
            let attempt = async {
                let endpoint = Endpoint::from_shared(format!("https://{address}"))?
                    .tls_config(tls.clone())?
                    .connect_timeout(CONNECT_DEADLINE);
                let pinging = endpoint
                    .http2_keep_alive_interval(Duration::from_secs(10))
                    .keep_alive_timeout(Duration::from_secs(8));
                pinging.connect().await
            };
            let cause = match tokio::time::timeout(CONNECT_DEADLINE, attempt).await {
                Ok(Ok(channel)) => return Ok(channel),
                Ok(Err(error)) => crate::cause(&error),
                Err(_) => format!("no answer in {} s", CONNECT_DEADLINE.as_secs()),
            };
            tried.push(format!(
                "{} ({cause})",
                janitor_domain::text::line(address, 300)
            ));
        }
        let wrong_pin = tried.iter().all(|cause| is_wrong_pin(cause));
        Err(Unreachable {
            tried: tried.join(" or "),
            wrong_pin,
        })
    }
}

impl Credentials {
    pub fn granted(controller: Controller, key: String, grant: v1::Grant) -> Result<Self> {
        let (Controller { addresses, ca }, renew_after) =
            (controller, Wire::from_wire(grant.renew_after)?);
        Ok(Self {
            addresses,
            ca,
            certificate: grant.certificate,
            key,
            renew_after,
        })
    }

    /// Gets a new certificate if it is time, and returns whether it did. The old one stays valid meanwhile.
    pub async fn renew(&mut self, channel: Channel) -> Result<bool> {
        if self.renew_after.is_some_and(|due| Timestamp::now() < due) {
            return Ok(false);
        }
        let grant = self.ask_for_grant(channel).await?;
        (self.certificate, self.renew_after) =
            (grant.certificate, Wire::from_wire(grant.renew_after)?);
        Ok(true)
    }

    async fn ask_for_grant(&self, channel: Channel) -> Result<v1::Grant> {
        let request = v1::RenewRequest {
            signing_request: signing_request(&self.key)?,
        };
        answer(EnrolmentClient::new(channel).renew(request)).await
    }

    /// Follows a change of CA: takes the CAs that the controller trusts, and a certificate from the
    /// newest. The controller hears of it only once `save` has succeeded, since it may then retire the old CA.
    pub async fn follow(
        &mut self,
        channel: Channel,
        trust: &v1::Trust,
        save: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        if !self.ca.split_whitespace().eq(trust.ca.split_whitespace()) {
            let grant = self.ask_for_grant(channel.clone()).await?;
            ensure!(
                x509_parser::pem::parse_x509_pem(grant.ca.as_bytes()).is_ok(),
                "the controller has sent no CA"
            );
            let controller = Controller {
                addresses: self.addresses.clone(),
                ca: grant.ca.clone(),
            };
            let moved = Self::granted(controller, self.key.clone(), grant)?;
            save(&moved)?;
            *self = moved;
        }
        if trust.is_rotating {
            let request = v1::ConfirmTrustRequest {
                ca: self.ca.clone(),
            };
            answer(EnrolmentClient::new(channel).confirm_trust(request)).await?;
        }
        Ok(())
    }

    /// By this machine's clock, so it only explains a failure. TLS's own alert is often lost in the hang-up.
    pub fn has_run_out(&self) -> bool {
        let Ok((_, pem)) = x509_parser::pem::parse_x509_pem(self.certificate.as_bytes()) else {
            return false;
        };
        pem.parse_x509()
            .is_ok_and(|it| it.validity().not_after.timestamp() < Timestamp::now().as_second())
    }

    pub fn load(path: &Path) -> Result<Self> {
        let bytes =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        // The parser's own message could quote the key.
        let parsed = settings::decode(&bytes).and_then(|text| settings::parse(&text));
        parsed.map_err(|flaw| {
            anyhow!(
                "{}, line {}: this is not a file of credentials as the controller writes them",
                path.display(),
                flaw.line
            )
        })
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let text = format!(
            "# GPU Janitor credentials. They include a private key: keep this file secret.\n{}",
            toml::to_string(self)?
        );
        crate::private_file::write(path, text.as_bytes())
    }

    pub async fn dial(&self) -> Result<Channel, Unreachable> {
        self.dial_at(self.addresses.clone()).await
    }

    /// Of several controllers, the first whose database answers, or else the first that is there.
    pub async fn dial_serving(&self, addresses: &[String]) -> Result<Channel, Unreachable> {
        use tonic_health::pb::{
            HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
        };
        for address in addresses.iter().filter(|_| addresses.len() > 1) {
            let Ok(channel) = self.dial_at(vec![address.clone()]).await else {
                continue;
            };
            let health = tokio::time::timeout(
                CONNECT_DEADLINE,
                HealthClient::new(channel.clone()).check(HealthCheckRequest::default()),
            )
            .await;
            if matches!(health, Ok(Ok(health)) if health.get_ref().status() == ServingStatus::Serving)
            {
                return Ok(channel);
            }
        }
        self.dial_at(addresses.to_vec()).await
    }

    pub async fn dial_at(&self, addresses: Vec<String>) -> Result<Channel, Unreachable> {
        let controller = Controller {
            addresses,
            ca: self.ca.clone(),
        };
        controller
            .dial(Some(Identity::from_pem(&self.certificate, &self.key)))
            .await
    }
}
