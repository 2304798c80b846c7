//! The CA that signs, and during a rotation the one before it.

use super::{Connection, Pool};
use anyhow::Result;
use jiff::Timestamp;

/// All in PEM.
#[derive(Clone, PartialEq)]
pub struct Ca {
    pub certificate: String,
    /// `None` for a site's CA.
    pub key: Option<String>,
    /// Each rotation counts it up.
    pub generation: i32,
    /// These two are set from a rotation until the old CA is retired.
    pub old_certificate: Option<String>,
    pub bridge: Option<String>,
}

impl Ca {
    /// The newest first.
    pub fn trusted(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.certificate.as_str()).chain(self.old_certificate.as_deref())
    }
}

/// Does nothing if there is a CA already.
pub async fn add(pool: &Pool, certificate: &str, key: Option<&str>) -> Result<()> {
    let insert = sqlx::query!(
        "INSERT INTO authority (certificate, key) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        certificate,
        key
    );
    insert.execute(pool).await?;
    Ok(())
}

pub async fn read(pool: &Pool) -> Result<Ca> {
    let select = sqlx::query_as!(
        Ca,
        "SELECT certificate, key, generation, old_certificate, bridge FROM authority"
    );
    Ok(select.fetch_one(pool).await?)
}

pub async fn record_expiry(pool: &Pool, generation: i32, expires_at: Timestamp) -> Result<()> {
    let update = sqlx::query!(
        "UPDATE authority SET expires_at = $2::text::timestamptz WHERE generation = $1 AND expires_at IS NULL",
        generation,
        expires_at.to_string()
    );
    update.execute(pool).await?;
    Ok(())
}

/// The old CA's key is overwritten, since nothing needs it again. Returns false if another rotation came first.
pub async fn rotate(db: &mut Connection, new: &Ca, expires_at: Timestamp) -> Result<bool> {
    let update = sqlx::query!(
        "UPDATE authority SET old_certificate = certificate, certificate = $1, key = $2, bridge = $3,
            generation = $4, expires_at = $5::text::timestamptz, rotated_at = now()
        WHERE generation + 1 = $4 AND old_certificate IS NULL",
        new.certificate,
        new.key,
        new.bridge,
        new.generation,
        expires_at.to_string()
    );
    Ok(update.execute(db).await?.rows_affected() > 0)
}

/// Drops the old CA, and the tokens that pin it. Returns how many of those could still be used, or `None`
/// if there is no old CA.
pub async fn retire(db: &mut Connection) -> Result<Option<u64>> {
    let update = sqlx::query_scalar!(
        "UPDATE authority SET old_certificate = NULL, bridge = NULL, rotated_at = NULL
        WHERE old_certificate IS NOT NULL RETURNING generation"
    );
    let Some(generation) = update.fetch_optional(&mut *db).await? else {
        return Ok(None);
    };
    let delete = sqlx::query!(
        "DELETE FROM tokens WHERE ca_generation < $1 AND expires_at > now() AND uses_left IS DISTINCT FROM 0",
        generation
    );
    Ok(Some(delete.execute(db).await?.rows_affected()))
}
