//! The CA as it stands at one moment: it issues certificates, and settles whom TLS trusts.

use super::certificate::{self, Summary, der, named};
use crate::store::authority::Ca;
use crate::store::certificates::Validity;
use anyhow::Result;
use janitor_proto::credentials::{CONTROLLER_NAME, new_key};
use janitor_proto::v1;
use jiff::Timestamp;
use rcgen::{CertificateSigningRequestParams, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{RootCertStore, ServerConfig, server::WebPkiClientVerifier};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// A certificate is valid from this long before it is made, since the controllers' clocks may differ.
const SKEW: Duration = Duration::from_secs(86_400);

pub struct Signer {
    pub ca: Ca,
    pub tls: Arc<ServerConfig>,
    issuer: Issuer<'static, KeyPair>,
    lifetime: Duration,
}

pub struct Issued {
    /// During a rotation the bridge follows it, so a controller that knows only the old CA takes it too.
    /// That is one that has not caught up, or one that was restored from before the rotation.
    pub certificate: String,
    /// The CAs that its holder is to trust.
    pub ca: String,
    pub key_digest: Vec<u8>,
    pub validity: Validity,
    pub renew_after: Timestamp,
}

impl Signer {
    pub(super) fn new(ca: Ca, key: &str, lifetime: Duration) -> Result<Self> {
        let issuer = Issuer::from_ca_cert_pem(&ca.certificate, KeyPair::from_pem(key)?)?;
        Ok(Self {
            tls: Arc::new(server_tls(&ca, &issuer)?),
            ca,
            issuer,
            lifetime,
        })
    }

    pub(super) fn key(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    pub(super) fn bridge_to(&self, certificate: &str, key: &str) -> Result<String> {
        certificate::bridge(certificate, key, &self.issuer)
    }

    pub fn trust(&self) -> v1::Trust {
        v1::Trust {
            ca: self.ca.trusted().collect(),
            is_rotating: self.ca.old_certificate.is_some(),
        }
    }

    /// Takes only the public key from the request. The result cannot pass for a controller's.
    pub fn issue(&self, signing_request: &str, name: &str) -> Result<Issued> {
        let public_key = CertificateSigningRequestParams::from_pem(signing_request)?.public_key;
        let (mut params, now) = (named(name), SystemTime::now());
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        (params.not_before, params.not_after) = ((now - SKEW).into(), (now + self.lifetime).into());
        let certificate = params.signed_by(&public_key, &self.issuer)?.pem();
        let Summary {
            key_digest,
            validity,
        } = Summary::of_pem(&certificate)?;
        Ok(Issued {
            certificate: certificate + self.ca.bridge.as_deref().unwrap_or_default(),
            ca: self.trust().ca,
            key_digest,
            validity,
            renew_after: Timestamp::now() + self.lifetime / 10,
        })
    }
}

/// With a key that is made here and never stored.
fn server_tls(ca: &Ca, issuer: &Issuer<'_, KeyPair>) -> Result<ServerConfig> {
    let (key, mut params) = (KeyPair::from_pem(&new_key()?)?, named(CONTROLLER_NAME));
    params.subject_alt_names = vec![rcgen::SanType::DnsName(CONTROLLER_NAME.try_into()?)];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // The old CA and the new may have the same name.
    params.use_authority_key_identifier_extension = true;
    let mut chain = vec![params.signed_by(&key, issuer)?.der().clone()];
    chain.extend(ca.bridge.as_deref().map(der).transpose()?);

    let mut roots = RootCertStore::empty();
    for certificate in ca.trusted() {
        roots.add(der(certificate)?)?;
    }
    #[allow(deprecated, reason = "tonic and sqlx use ring too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    // A node has no certificate until it has joined. The gate refuses every other call without one.
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
        .allow_unauthenticated()
        .build()?;
    let mut tls = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
    tls.alpn_protocols = vec![b"h2".to_vec()];
    Ok(tls)
}
