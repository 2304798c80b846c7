//! The keys that speak for nodes and people.

use super::Connection;
use anyhow::Result;
use janitor_domain::access::{Limits, Role, User};
use jiff::Timestamp;
use sqlx::{PgExecutor, types::Json};

/// Whom a key speaks for.
#[derive(serde::Deserialize)]
pub struct Identity {
    pub role: Role,
    pub name: String,
    pub limits: Limits,
    pub may_park: bool,
    /// The start of the newest certificate that is on record.
    pub certificate_from: Option<Timestamp>,
}

pub struct NewKey<'a> {
    pub digest: &'a [u8],
    pub role: Role,
    pub name: &'a str,
    pub limits: &'a Limits,
    pub ca_generation: i32,
    pub admin_file: Option<&'a str>,
}

pub async fn add(db: &mut Connection, key: NewKey<'_>) -> Result<()> {
    let insert = sqlx::query!(
        "INSERT INTO identities (key_digest, role, name, limits, ca_generation, admin_file)
        VALUES ($1, $2, $3, $4, $5, $6)",
        key.digest,
        key.role.word(),
        key.name,
        Json(key.limits) as _,
        key.ca_generation,
        key.admin_file
    );
    insert.execute(db).await?;
    Ok(())
}

/// By anyone, revoked or not.
pub async fn was_used(db: &mut Connection, key_digest: &[u8]) -> Result<bool> {
    Ok(
        sqlx::query!("SELECT FROM identities WHERE key_digest = $1", key_digest)
            .fetch_optional(db)
            .await?
            .is_some(),
    )
}

/// `None` for a key that is revoked or unknown.
pub async fn find(db: impl PgExecutor<'_>, key_digest: &[u8]) -> Result<Option<Identity>> {
    let select = sqlx::query_scalar!(
        r#"SELECT to_jsonb(identities) AS "identity!: Json<Identity>" FROM identities
        WHERE key_digest = $1 AND revoked_at IS NULL"#,
        key_digest
    );
    Ok(select.fetch_optional(db).await?.map(|row| row.0))
}

/// Whether a key speaks for this node, or this person. That stays so until the transaction ends.
pub async fn is_taken(db: &mut Connection, role: Role, name: &str) -> Result<bool> {
    sqlx::query!(
        "SELECT pg_advisory_xact_lock(hashtext('janitor name'), hashtext($1))",
        name
    )
    .execute(&mut *db)
    .await?;
    let select = sqlx::query_scalar!(
        r#"SELECT EXISTS (
            SELECT FROM identities WHERE name = $1 AND (role = 'agent') = $2 AND revoked_at IS NULL
        ) AS "is_taken!""#,
        name,
        role == Role::Agent
    );
    Ok(select.fetch_one(db).await?)
}

/// Revokes a node's keys, or a person's in any role, and ends the node's link. Returns whether there were any.
pub async fn revoke(db: &mut Connection, role: Role, name: &str) -> Result<bool> {
    if !is_taken(db, role, name).await? {
        return Ok(false);
    }
    sqlx::query!(
"UPDATE identities SET revoked_at = now() WHERE name = $1 AND (role = 'agent') = $2 AND revoked_at IS NULL",
name,
role == Role::Agent
)
        .execute(&mut *db)
        .await?;
    if role == Role::Agent {
        sqlx::query!("UPDATE nodes SET session = NULL WHERE name = $1", name)
            .execute(&mut *db)
            .await?;
        super::wakeups::wake(db, name).await?;
    }
    Ok(true)
}

pub async fn users(db: impl PgExecutor<'_>) -> Result<Vec<User>> {
    let select = sqlx::query_scalar!(
        r#"SELECT to_jsonb(identities) AS "user!: Json<User>" FROM identities
        WHERE role <> 'agent' ORDER BY name, created_at"#
    );
    let rows: Vec<Json<_>> = select.fetch_all(db).await?;
    Ok(rows.into_iter().map(|row| row.0).collect())
}

/// Returns whether there is such an operator.
pub async fn set_may_park(db: &mut Connection, name: &str, may_park: bool) -> Result<bool> {
    let update = sqlx::query!(
        "UPDATE identities SET may_park = $2 WHERE name = $1 AND role = 'operator' AND revoked_at IS NULL",
        name,
        may_park
    );
    Ok(update.execute(db).await?.rows_affected() > 0)
}

/// The key that controllers share, revoked or not. No other controller reads it until the transaction ends.
pub async fn shared_admin_key(db: &mut Connection) -> Result<Option<String>> {
    sqlx::query!("SELECT pg_advisory_xact_lock(hashtext('janitor shared admin'))")
        .execute(&mut *db)
        .await?;
    Ok(sqlx::query_scalar!("SELECT key FROM shared_admin")
        .fetch_optional(db)
        .await?)
}

pub async fn set_shared_admin_key(db: &mut Connection, key: &str) -> Result<()> {
    let upsert = sqlx::query!(
        "INSERT INTO shared_admin (key) VALUES ($1) ON CONFLICT (only_row) DO UPDATE SET key = excluded.key",
        key
    );
    upsert.execute(db).await?;
    Ok(())
}
