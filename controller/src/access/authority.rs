//! The fleet's certificate authority: our own, or one that the site brings. The database says which CA
//! signs, and each controller follows it while it runs.
//!
//! A rotation has three steps:
//!
//! 1. The old CA signs a *bridge* to the new one, and from then on the new CA signs everything. The
//!    controller sends the bridge with its certificate, so a client that pins the old CA still connects.
//! 2. Each client renews, saves both CAs, and confirms that. A client of the first release cannot.
//! 3. Retirement drops the old CA and the bridge. Each client then drops the old CA too.

use super::certificate::{self, Summary};
use super::signer::Signer;
use super::site_ca::SiteCa;
use crate::store::authority::Ca;
use crate::store::{self, Pool};
use anyhow::{Context, Result, ensure};
use janitor_domain::text::units::Span;
use jiff::Timestamp;
use std::{sync::Arc, time::Duration};

pub struct Authority {
    site: SiteCa,
    lifetime: Duration,
    signer: parking_lot::Mutex<Arc<Signer>>,
    /// So that what was read earlier never replaces what was read later.
    replacing: tokio::sync::Mutex<()>,
}

/// The database has a site's CA whose key this controller cannot get from its files.
#[derive(Debug, thiserror::Error)]
#[error(
    "the CA has been rotated, and this controller lacks the new one: put it in the files of --ca-cert and --ca-key"
)]
pub struct FilesAreBehind;

impl Authority {
    /// The first controller on a database settles which CA it has.
    pub async fn load(pool: &Pool, site: &SiteCa, lifetime: Span) -> Result<Self> {
        let sites = site.read()?;
        match &sites {
            Some((certificate, _)) => store::authority::add(pool, certificate, None).await?,
            None => {
                let (certificate, key) = certificate::new_ca()?;
                store::authority::add(pool, &certificate, Some(&key)).await?
            }
        }
        let ca = store::authority::read(pool).await?;
        let key = match sites {
            Some((certificate, key)) => {
                ensure!(
                    ca.certificate == certificate,
                    "this database has another CA, with the fingerprint {}: start with that one. \
                     A site's CA changes by `janitorctl ca rotate`, while the controller runs",
                    certificate::fingerprint(&ca.certificate)?
                );
                key
            }
            None => (ca.key.clone())
                .context("this database uses the site's CA: give --ca-cert and --ca-key")?,
        };
        store::authority::record_expiry(pool, ca.generation, expiry(&ca)?).await?;
        let lifetime = lifetime.duration();
        Ok(Self {
            signer: Arc::new(Signer::new(ca, &key, lifetime)?).into(),
            site: site.clone(),
            replacing: Default::default(),
            lifetime,
        })
    }

    /// As of the last `refresh`.
    pub fn signer(&self) -> Arc<Signer> {
        self.signer.lock().clone()
    }

    /// As the database has it now.
    pub async fn refresh(&self, pool: &Pool) -> Result<Arc<Signer>> {
        let known = self.signer();
        if store::authority::read(pool).await? == known.ca {
            return Ok(known);
        }
        let _turn = self.replacing.lock().await;
        let (ca, known) = (store::authority::read(pool).await?, self.signer());
        if ca != known.ca {
            let key = match &ca.key {
                Some(key) => key.clone(),
                None if ca.certificate == known.ca.certificate => known.key(),
                None => self.sites_key(&ca)?,
            };
            *self.signer.lock() = Arc::new(Signer::new(ca, &key, self.lifetime)?);
        }
        Ok(self.signer())
    }

    fn sites_key(&self, ca: &Ca) -> Result<String> {
        let files = self.site.read().context(FilesAreBehind)?;
        let fitting = files.filter(|(certificate, _)| *certificate == ca.certificate);
        Ok(fitting.ok_or(FilesAreBehind)?.1)
    }

    /// The CA to rotate to: the one that is now in the site's files, or else a new one of our own.
    pub fn successor(&self, old: &Signer) -> Result<Ca> {
        let sites = self.site.read()?;
        let is_sites = sites.is_some();
        let (certificate, key) = sites.map_or_else(certificate::new_ca, Ok)?;
        ensure!(
            certificate != old.ca.certificate,
            "this fleet has the site's own CA: on every controller, put the new CA in the files of \
             --ca-cert and --ca-key, restart nothing, and run this again"
        );
        let ca = Ca {
            bridge: Some(old.bridge_to(&certificate, &key)?),
            old_certificate: Some(old.ca.certificate.clone()),
            generation: old.ca.generation + 1,
            key: (!is_sites).then(|| key.clone()),
            certificate,
        };
        let until = expiry(&ca)?;
        ensure!(until > Timestamp::now(), "the new CA ran out at {until:.0}");
        // No CA may reach the database that a controller could not serve with.
        Signer::new(ca.clone(), &key, self.lifetime)?;
        Ok(ca)
    }
}

pub fn expiry(ca: &Ca) -> Result<Timestamp> {
    Ok(Summary::of_pem(&ca.certificate)?.validity.until)
}
