//! A CA that the site brings in two files. They are read again for a rotation.

use super::certificate::named;
use anyhow::{Context, Result, anyhow, ensure};
use rcgen::{Issuer, KeyPair, PublicKeyData};
use std::path::PathBuf;

#[derive(clap::Args, Clone)]
pub struct SiteCa {
    /// Sign with the site's CA, and make none: its certificate, in PEM. Needed from the first start on
    #[arg(
        long,
        env = "JANITOR_CA_CERT",
        requires = "ca_key",
        value_name = "FILE"
    )]
    ca_cert: Option<PathBuf>,
    /// That CA's key, in PKCS#8 PEM. It is not stored in the database
    #[arg(
        long,
        env = "JANITOR_CA_KEY",
        requires = "ca_cert",
        value_name = "FILE"
    )]
    ca_key: Option<PathBuf>,
}

impl SiteCa {
    /// The first certificate of the file, and the key.
    pub(super) fn read(&self) -> Result<Option<(String, String)>> {
        const END: &str = "-----END CERTIFICATE-----";
        let Some((certificate_file, key_file)) = self.ca_cert.as_ref().zip(self.ca_key.as_ref())
        else {
            return Ok(None);
        };
        let read = |file: &PathBuf| {
            std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
        };
        let (chain, key) = (read(certificate_file)?, read(key_file)?);
        let unsound = || format!("{} is not a certificate in PEM", certificate_file.display());
        let start = chain.find("-----BEGIN CERTIFICATE").with_context(unsound)?;
        let certificate = format!(
            "{}{END}\n",
            chain[start..].split_once(END).with_context(unsound)?.0
        );
        let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.as_bytes())
            .ok()
            .with_context(unsound)?;
        let parsed = pem.parse_x509().ok().with_context(unsound)?;
        ensure!(
            parsed.is_ca(),
            "{} is not a CA's certificate",
            certificate_file.display()
        );
        let pair = KeyPair::from_pem(&key).map_err(|_| {
            anyhow!(
                "{} is not an unencrypted PKCS#8 key: see `openssl pkcs8 -topk8 -nocrypt`",
                key_file.display()
            )
        })?;
        let fits = *parsed.public_key().subject_public_key.data == *pair.der_bytes();
        ensure!(
            fits,
            "{} is not the key of {}",
            key_file.display(),
            certificate_file.display()
        );
        ensure!(
            issuer_as_written(&certificate, &pair)
                .is_some_and(|name| name == parsed.subject().as_raw()),
            "the subject of {} cannot be copied exactly, as when DC or OU occurs twice: use an intermediate CA with a plain name",
            certificate_file.display()
        );
        Ok(Some((certificate, key)))
    }
}

/// rcgen keeps one value for each attribute of a name, and TLS compares names byte for byte.
fn issuer_as_written(ca: &str, key: &KeyPair) -> Option<Vec<u8>> {
    let sample = named("sample")
        .signed_by(key, &Issuer::from_ca_cert_pem(ca, key).ok()?)
        .ok()?;
    Some(
        x509_parser::parse_x509_certificate(sample.der())
            .ok()?
            .1
            .issuer()
            .as_raw()
            .to_vec(),
    )
}
