//! When each key's certificate runs out, and which CA its holder has.

use super::{Connection, Pool, wakeups};
use anyhow::Result;
use janitor_domain::access::{Expiry, Role};
use janitor_domain::report::capability::Capabilities;
use janitor_domain::text::units::Span;
use jiff::Timestamp;
use serde::Deserialize;
use sqlx::{PgExecutor, types::Json};

/// So long before its end, a certificate needs a person's attention.
const NOTICE: Span = Span::hours(30 * 24);

#[derive(Clone, Copy)]
pub struct Validity {
    pub from: Timestamp,
    pub until: Timestamp,
}

/// A rotation whose old CA has not been retired.
#[derive(Deserialize)]
pub struct Rotation {
    pub since: Timestamp,
    /// How many nodes and people still need the old CA.
    pub left: u64,
    /// How many usable tokens pin it.
    pub old_tokens: u64,
}

/// A key whose holder is not known to have the newest CA.
#[derive(Deserialize)]
pub struct OnOldCa {
    pub role: Role,
    pub name: String,
    pub admin_file: Option<String>,
    pub is_online: bool,
    /// Of a node whose agent has ever connected.
    pub capabilities: Option<Capabilities>,
    /// It is the key that was asked about.
    pub is_callers: bool,
}

/// Unless a newer certificate of the key is on record.
pub async fn record(db: impl PgExecutor<'_>, key_digest: &[u8], validity: Validity) -> Result<()> {
    let update = sqlx::query!(
        "UPDATE identities SET certificate_from = $2::text::timestamptz, certificate_until = $3::text::timestamptz
        WHERE key_digest = $1 AND (certificate_from IS NULL OR certificate_from <= $2::text::timestamptz)",
        key_digest,
        validity.from.to_string(),
        validity.until.to_string()
    );
    update.execute(db).await?;
    Ok(())
}

/// The certificates that end within 30 days or have ended, soonest first: the CA's own, and those of
/// keys that are not revoked and whose rights have not ended.
///
/// With a `lifetime` under 60 days a key's is listed only in its second half, or else all would always be.
/// A key from the first release is not listed until it has been used, since its end is not known.
pub async fn near_their_end(pool: &Pool, lifetime: Span) -> Result<Vec<Expiry>> {
    let select = sqlx::query_scalar!(
        r#"SELECT to_jsonb(ending) AS "expiry!: Json<Expiry>" FROM (
            SELECT role, name, certificate_until AS expires_at FROM identities
            WHERE revoked_at IS NULL AND certificate_until < now() + $1::interval
                AND coalesce((limits->>'until')::timestamptz > now(), true)
            UNION ALL
            SELECT NULL, 'the CA', expires_at FROM authority WHERE expires_at < now() + $2::interval
        ) ending ORDER BY expires_at, name"#,
        Span(NOTICE.0.min(lifetime.0 / 2)).duration() as _,
        NOTICE.duration() as _
    );
    let rows: Vec<Json<_>> = select.fetch_all(pool).await?;
    Ok(rows.into_iter().map(|row| row.0).collect())
}

/// `None` if no rotation is under way.
pub async fn unfinished_rotation(pool: &Pool) -> Result<Option<Rotation>> {
    let select = sqlx::query_scalar!(
        r#"SELECT jsonb_build_object(
            'since', rotated_at,
            'left', (SELECT count(*) FROM identities WHERE ca_generation < generation AND revoked_at IS NULL),
            'old_tokens', (
                SELECT count(*) FROM tokens
                WHERE ca_generation < generation AND tokens.expires_at > now() AND uses_left IS DISTINCT FROM 0
            )
        ) AS "rotation!: Json<Rotation>" FROM authority WHERE old_certificate IS NOT NULL"#
    );
    Ok(select.fetch_optional(pool).await?.map(|row| row.0))
}

/// The key's holder has saved this CA, and a certificate from it.
pub async fn has_moved(
    db: impl PgExecutor<'_>,
    key_digest: &[u8],
    ca_generation: i32,
) -> Result<()> {
    let update = sqlx::query!(
        "UPDATE identities SET ca_generation = $2 WHERE key_digest = $1 AND ca_generation < $2",
        key_digest,
        ca_generation
    );
    update.execute(db).await?;
    Ok(())
}

/// Nodes first.
pub async fn on_old_ca(db: impl PgExecutor<'_>, callers_key: &[u8]) -> Result<Vec<OnOldCa>> {
    let select = sqlx::query_scalar!(
        r#"SELECT jsonb_build_object(
            'role', role, 'name', identities.name, 'admin_file', admin_file, 'is_callers', key_digest = $1,
            'is_online', EXISTS (SELECT FROM online_nodes WHERE online_nodes.name = nodes.name),
            'capabilities', CASE WHEN agent_version <> '' THEN capabilities END
        ) AS "key!: Json<OnOldCa>"
        FROM identities LEFT JOIN nodes ON role = 'agent' AND nodes.name = identities.name
        WHERE revoked_at IS NULL AND ca_generation < (SELECT generation FROM authority)
        ORDER BY role <> 'agent', identities.name"#,
        callers_key
    );
    let rows: Vec<Json<_>> = select.fetch_all(db).await?;
    Ok(rows.into_iter().map(|row| row.0).collect())
}

/// Revokes those keys, ends their links, and removes the tokens that their people made.
pub async fn revoke_on_old_ca(db: &mut Connection) -> Result<()> {
    let revoke = sqlx::query!(
        "WITH revoked AS (
            UPDATE identities SET revoked_at = now()
            WHERE revoked_at IS NULL AND ca_generation < (SELECT generation FROM authority)
            RETURNING role, name
        ), their_tokens AS (
            DELETE FROM tokens WHERE created_by IN (SELECT name FROM revoked WHERE role <> 'agent')
        )
        UPDATE nodes SET session = NULL WHERE name IN (SELECT name FROM revoked WHERE role = 'agent')"
    );
    revoke.execute(&mut *db).await?;
    wakeups::wake_all(db).await
}
