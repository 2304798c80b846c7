//! What has become of deliveries.

use super::Pool;
use anyhow::Result;
use janitor_domain::record::receipt::Receipt;
use jiff::Timestamp;
use sqlx::types::Json;

const MOST_ROWS: u32 = 5000;

/// The deliveries of one channel that have not got through.
pub struct Backlog {
    pub channel: String,
    pub count: i64,
    pub since: Json<Timestamp>,
    pub last_error: String,
    /// They have been given up, within the last day.
    pub is_final: bool,
}

/// Those that wait, and then the newest.
pub async fn list(pool: &Pool, owner: Option<&str>, limit: u32) -> Result<Vec<Receipt>> {
    let select = sqlx::query_scalar!(
        r#"SELECT to_jsonb(it) AS "receipt!: Json<Receipt>" FROM (
            (SELECT id, created_at AS at, channel, recipient, body->>'kind' AS kind, body->>'owner' AS owner,
                body->>'what' AS what, 'waiting' AS result, last_error AS detail
            FROM deliveries WHERE $1::text IS NULL OR body->>'owner' = $1 ORDER BY id DESC LIMIT $2)
            UNION ALL
            (SELECT * FROM receipts WHERE $1 IS NULL OR owner = $1 ORDER BY id DESC LIMIT $2)
        ) it ORDER BY result <> 'waiting', at DESC, id DESC LIMIT $2"#,
        owner,
        i64::from(limit.min(MOST_ROWS))
    );
    Ok(select
        .fetch_all(pool)
        .await?
        .into_iter()
        .map(|row| row.0)
        .collect())
}

/// A terminal's wait for an offline node is that node's concern.
pub async fn backlogs(pool: &Pool) -> Result<Vec<Backlog>> {
    let select = sqlx::query_as!(
        Backlog,
        r#"SELECT channel AS "channel!", count(*) AS "count!", to_jsonb(min(created_at)) AS "since!: _",
            max(last_error) AS "last_error!", false AS "is_final!"
        FROM deliveries WHERE channel <> 'terminal' GROUP BY channel
        HAVING max(attempts) > 0 OR min(created_at) < now() - interval '1 minute'
        UNION ALL
        SELECT channel, count(*), to_jsonb(min(at)), (array_agg(detail ORDER BY id DESC))[1], true
        FROM receipts WHERE result = 'failed' AND channel <> 'terminal' AND at > now() - interval '1 day' GROUP BY channel"#
    );
    Ok(select.fetch_all(pool).await?)
}

pub async fn prune(pool: &Pool) -> Result<()> {
    sqlx::query!("DELETE FROM receipts WHERE at < now() - interval '90 days'")
        .execute(pool)
        .await?;
    Ok(())
}
