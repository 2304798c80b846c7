//! Reads certificates, and makes those of CAs.

use crate::store::certificates::Validity;
use anyhow::{Context, Result, bail};
use janitor_proto::{credentials::new_key, secret};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, DnValue, IsCa, Issuer,
    KeyIdMethod, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use x509_parser::der_parser::asn1_rs::Tag;
use x509_parser::extensions::ParsedExtension;
use x509_parser::{time::ASN1Time, x509::X509Name};

/// What the controller needs to know of a certificate.
pub struct Summary {
    pub key_digest: Vec<u8>,
    pub validity: Validity,
}

impl Summary {
    pub fn of_der(certificate: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        // The date that means "never" in a certificate is a day past the last that a `Timestamp` holds.
        let time = |at: ASN1Time| {
            Timestamp::from_second(at.timestamp().min(Timestamp::MAX.as_second())).ok()
        };
        Some(Self {
            key_digest: secret::digest(&parsed.public_key().subject_public_key.data),
            validity: Validity {
                from: time(parsed.validity().not_before)?,
                until: time(parsed.validity().not_after)?,
            },
        })
    }

    pub fn of_pem(certificate: &str) -> Result<Self> {
        Self::of_der(&der(certificate)?).context("a certificate cannot be read")
    }
}

/// SHA-256 in hex: the digits of `openssl x509 -fingerprint -sha256`.
pub fn fingerprint(certificate: &str) -> Result<String> {
    let digest = secret::digest(&der(certificate)?);
    Ok(digest.iter().map(|byte| format!("{byte:02x}")).collect())
}

pub(super) fn der(pem: &str) -> Result<CertificateDer<'static>> {
    CertificateDer::from_pem_slice(pem.as_bytes()).context("a certificate is not in PEM")
}

pub(super) fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(
        secret::digest(secret::random().as_bytes())[..16]
            .to_vec()
            .into(),
    );
    params
}

/// Every CA of our own has the same name. A bridge between two of them then counts as self-issued, and
/// OpenSSL does not hold it against the old CA's path length of 0.
fn for_a_ca() -> CertificateParams {
    let mut params = named("GPU Janitor CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// Returns its certificate and its key.
pub(super) fn new_ca() -> Result<(String, String)> {
    let key = KeyPair::from_pem(&new_key()?)?;
    Ok((for_a_ca().self_signed(&key)?.pem(), key.serialize_pem()))
}

/// The new CA's name and public key, signed by the old CA. With it, whoever trusts only the old CA accepts
/// what the new one signs.
pub(super) fn bridge(certificate: &str, key: &str, old: &Issuer<'_, KeyPair>) -> Result<String> {
    let der = der(certificate)?;
    let (_, new) = x509_parser::parse_x509_certificate(&der)?;
    let mut params = for_a_ca();
    params.distinguished_name = copy_name(new.subject())?;
    params.use_authority_key_identifier_extension = true;
    for extension in new.extensions() {
        if let ParsedExtension::SubjectKeyIdentifier(id) = extension.parsed_extension() {
            params.key_identifier_method = KeyIdMethod::PreSpecified(id.0.to_vec());
        }
    }
    Ok(params.signed_by(&KeyPair::from_pem(key)?, old)?.pem())
}

/// With each value's type of string, since TLS compares names byte for byte.
fn copy_name(name: &X509Name) -> Result<DistinguishedName> {
    let mut copy = DistinguishedName::new();
    for attribute in name.iter_attributes() {
        let oid = attribute.attr_type().iter();
        let oid: Vec<_> = oid
            .context("the new CA's subject cannot be read")?
            .collect();
        let value = match (attribute.attr_value().tag(), attribute.as_str()) {
            (Tag::Utf8String, Ok(text)) => DnValue::Utf8String(text.to_owned()),
            (Tag::PrintableString, Ok(text)) => DnValue::PrintableString(text.try_into()?),
            (Tag::Ia5String, Ok(text)) => DnValue::Ia5String(text.try_into()?),
            _ => bail!("the new CA's subject has an outdated type of string: make it in UTF-8"),
        };
        copy.push(DnType::from_oid(&oid), value);
    }
    Ok(copy)
}
