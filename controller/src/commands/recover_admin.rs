//! The `recover-admin` command: replaces a lost or stolen `admin.toml`.

use super::serve::{self, Serve};
use crate::access::authority::Authority;
use crate::access::first_admin::{FILE, add, revoke_all};
use crate::config::Config;
use crate::store;
use crate::store::postgres::Private;
use anyhow::Result;
use janitor_proto::credentials::Credentials;
use std::os::unix::fs::MetadataExt;

pub async fn run(arguments: Serve) -> Result<()> {
    let (config, folder) = (
        Config::load(arguments.config.as_deref())?,
        &arguments.data_dir,
    );
    let (_private, pools) =
        store::open(arguments.database_url.as_deref(), Private::reach(folder)).await?;
    let authority =
        Authority::load(&pools.main, &arguments.site_ca, config.certificate_lifetime).await?;
    let addresses = match Credentials::load(&folder.join(FILE)) {
        Ok(old) if arguments.advertise.is_empty() => old.addresses,
        _ => serve::addresses(&arguments, serve::resolve(&arguments.listen).await?),
    };
    janitor_proto::private_file::create_folder(folder)?;
    let mut db = pools.main.begin().await?;
    revoke_all(&mut db).await?;
    let credentials = add(&mut db, &authority.signer(), addresses, folder).await?;
    db.commit().await?;
    credentials.save(&folder.join(FILE))?;
    // The service reads it too, as the folder's owner.
    let _ = std::os::unix::fs::lchown(folder.join(FILE), Some(folder.metadata()?.uid()), None);
    eprintln!(
        "wrote {}; admin's earlier keys and tokens are revoked",
        folder.join(FILE).display()
    );
    Ok(())
}
