//! `admin.toml`. Whoever can write the data folder and reach the database is the admin already.

use super::signer::{Issued, Signer};
use crate::store::audit::AuditRow;
use crate::store::identities::NewKey;
use crate::store::{Connection, Pool, certificates, identities, tokens};
use anyhow::{Context, Result};
use janitor_domain::access::{Limits, Role};
use janitor_domain::record::history::AuditAction;
use janitor_proto::credentials;
use janitor_proto::credentials::Credentials;
use std::collections::BTreeSet;
use std::path::Path;

const NAME: &str = "admin";
pub const FILE: &str = "admin.toml";

/// Makes the file if it is missing, and keeps its certificate from running out. With `is_shared`, every
/// controller's file has the same key, until that is revoked.
pub async fn ensure(
    pool: &Pool,
    signer: &Signer,
    addresses: &[String],
    folder: &Path,
    is_shared: bool,
) -> Result<()> {
    let file = folder.join(FILE);
    if file.exists() {
        renew(pool, signer, Some(addresses), folder).await;
        return Ok(());
    }
    let mut db = pool.begin().await?;
    let credentials = match is_shared {
        true => shared(&mut db, signer, addresses.to_vec()).await?,
        false => add(&mut db, signer, addresses.to_vec(), folder).await?,
    };
    db.commit().await?;
    tracing::info!("writing {}", file.display());
    credentials.save(&file)
}

/// Gives the file a new certificate, today's CAs, and perhaps other addresses. A failure is only logged:
/// the fleet needs its controller more than the admin needs this file.
pub async fn renew(pool: &Pool, signer: &Signer, addresses: Option<&[String]>, folder: &Path) {
    let file = folder.join(FILE);
    let attempt = async {
        let old = Credentials::load(&file)?;
        let request = credentials::signing_request(&old.key)?;
        let key_digest = signer.issue(&request, NAME)?.key_digest;
        let identity = identities::find(pool, &key_digest).await?;
        let identity = identity.with_context(|| {
            format!("{} is revoked, or is for another database", file.display())
        })?;
        let issued = signer.issue(&request, &identity.name)?;
        let (addresses, validity) = (addresses.map_or(old.addresses, Vec::from), issued.validity);
        credentials_from(issued, addresses, old.key).save(&file)?;
        certificates::record(pool, &key_digest, validity).await?;
        certificates::has_moved(pool, &key_digest, signer.ca.generation).await
    };
    if let Err(error) = attempt.await {
        tracing::warn!("{error:#}; `janitor-controller recover-admin` replaces it");
    }
}

async fn shared(
    db: &mut Connection,
    signer: &Signer,
    addresses: Vec<String>,
) -> Result<Credentials> {
    if let Some(key) = identities::shared_admin_key(db).await? {
        let request = credentials::signing_request(&key)?;
        let key_digest = signer.issue(&request, NAME)?.key_digest;
        if let Some(identity) = identities::find(&mut *db, &key_digest).await? {
            let issued = signer.issue(&request, &identity.name)?;
            certificates::record(&mut *db, &key_digest, issued.validity).await?;
            certificates::has_moved(&mut *db, &key_digest, signer.ca.generation).await?;
            return Ok(credentials_from(issued, addresses, key));
        }
    }
    let credentials = add_at(db, signer, addresses, format!("every controller's {FILE}")).await?;
    identities::set_shared_admin_key(db, &credentials.key).await?;
    Ok(credentials)
}

pub async fn add(
    db: &mut Connection,
    signer: &Signer,
    addresses: Vec<String>,
    folder: &Path,
) -> Result<Credentials> {
    add_at(db, signer, addresses, place(folder)).await
}

async fn add_at(
    db: &mut Connection,
    signer: &Signer,
    addresses: Vec<String>,
    place: String,
) -> Result<Credentials> {
    let (name, key) = (free_name(db).await?, credentials::new_key()?);
    let issued = signer.issue(&credentials::signing_request(&key)?, &name)?;
    let new = NewKey {
        digest: &issued.key_digest,
        role: Role::Admin,
        name: &name,
        limits: &Limits::default(),
        ca_generation: signer.ca.generation,
        admin_file: Some(&place),
    };
    identities::add(db, new).await?;
    certificates::record(&mut *db, &issued.key_digest, issued.validity).await?;
    let summary = format!("{name}, with the role admin, in {place}");
    let entry = AuditRow::new("controller", AuditAction::UserAdd.word(), &summary);
    entry.write(db).await?;
    Ok(credentials_from(issued, addresses, key))
}

/// Revokes the keys and tokens of `admin`, and of every other controller's `admin.toml`.
pub async fn revoke_all(db: &mut Connection) -> Result<()> {
    let users = identities::users(&mut *db).await?.into_iter();
    let others = users.filter(|user| user.admin_file.is_some() && user.revoked_at.is_none());
    let names = BTreeSet::from_iter(others.map(|user| user.name).chain([NAME.to_owned()]));
    for name in names {
        identities::revoke(db, Role::Admin, &name).await?;
        tokens::remove_of(db, &name).await?;
        let summary = format!("{name}, whose file is being replaced");
        let entry = AuditRow::new("controller", AuditAction::UserRevoke.word(), &summary);
        entry.write(db).await?;
    }
    Ok(())
}

/// `admin`, or else `admin-2` and so on. A second controller or a restore makes a second file, and the
/// audit log and `user revoke` must be able to tell the two apart.
async fn free_name(db: &mut Connection) -> Result<String> {
    let (mut name, mut number) = (NAME.to_owned(), 1);
    while identities::is_taken(db, Role::Admin, &name).await? {
        number += 1;
        name = format!("{NAME}-{number}");
    }
    Ok(name)
}

/// As `HOST:PATH`.
fn place(folder: &Path) -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    let file = std::path::absolute(folder.join(FILE)).unwrap_or_default();
    janitor_domain::text::line(&format!("{}:{}", host.display(), file.display()), 300)
}

fn credentials_from(issued: Issued, addresses: Vec<String>, key: String) -> Credentials {
    Credentials {
        addresses,
        ca: issued.ca,
        certificate: issued.certificate,
        key,
        renew_after: Some(issued.renew_after),
    }
}
