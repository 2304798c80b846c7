//! Logins to the web page. One counts only while the key that asked for it does.

use super::Pool;
use anyhow::Result;
use janitor_domain::text::units::Span;
use janitor_proto::secret;

pub const LINK_LIFETIME: Span = Span::minutes(5);
pub const SESSION_LIFETIME: Span = Span::hours(12);

/// Returns the link's secret.
pub async fn add_link(pool: &Pool, key_digest: &[u8]) -> Result<String> {
    let link = secret::random();
    let insert = sqlx::query!(
        "WITH old AS (DELETE FROM web_logins WHERE expires_at < now()) INSERT INTO web_logins (digest, key_digest, is_link, expires_at) VALUES ($1, $2, true, now() + $3::interval)",
        secret::digest(link.as_bytes()),
        key_digest,
        LINK_LIFETIME.duration() as _
    );
    insert.execute(pool).await?;
    Ok(link)
}

/// Trades a link for a session's secret, once.
pub async fn trade(pool: &Pool, link: &str) -> Result<Option<String>> {
    let session = secret::random();
    let update = sqlx::query!(
        "UPDATE web_logins SET digest = $2, is_link = false, expires_at = now() + $3::interval
        WHERE digest = $1 AND is_link AND expires_at > now()",
        secret::digest(link.as_bytes()),
        secret::digest(session.as_bytes()),
        SESSION_LIFETIME.duration() as _
    );
    Ok((update.execute(pool).await?.rows_affected() == 1).then_some(session))
}

pub async fn is_valid(pool: &Pool, session: &str) -> Result<bool> {
    let select = sqlx::query!(
        "SELECT FROM web_logins JOIN identities USING (key_digest)
         WHERE digest = $1 AND NOT is_link AND expires_at > now() AND revoked_at IS NULL",
        secret::digest(session.as_bytes())
    );
    Ok(select.fetch_optional(pool).await?.is_some())
}

pub async fn end(pool: &Pool, session: &str) -> Result<()> {
    let delete = sqlx::query!(
        "DELETE FROM web_logins WHERE digest = $1",
        secret::digest(session.as_bytes())
    );
    delete.execute(pool).await?;
    Ok(())
}
