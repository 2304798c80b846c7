//! Troubles that are told of once, when they have lasted long enough.

use super::Connection;
use anyhow::Result;
use janitor_domain::text::units::Span;
use sqlx::{PgExecutor, types::Json};
use std::collections::BTreeMap;

pub const BLIND: &str = "blind";
pub const OVER_QUOTA: &str = "over-quota";

pub struct Present {
    pub summary: String,
    /// How long it must last before it is told of.
    pub after: Span,
}

/// The keys of what there is to tell.
#[derive(Default)]
pub struct News {
    pub due: Vec<String>,
    /// Only those that had been told of.
    pub over: Vec<String>,
}

/// Stores all that there are of this kind. Those in `unsure` are left as they are. What is returned counts
/// as told once the transaction commits.
pub async fn update(
    db: &mut Connection,
    kind: &str,
    present: &BTreeMap<String, Present>,
    unsure: &[String],
) -> Result<News> {
    sqlx::query!("SELECT pg_advisory_xact_lock(hashtext('janitor alarms'))")
        .execute(&mut *db)
        .await?;
    let rows: Vec<_> = present
        .iter()
        .map(|(key, it)| serde_json::json!({ "key": key, "summary": it.summary, "after_ms": it.after.0 }))
        .collect();
    let over = sqlx::query_scalar!(
        r#"WITH present AS (
            SELECT * FROM jsonb_to_recordset($2) AS present (key text, summary text)
        ), begun AS (
            INSERT INTO alarms (kind, key, summary) SELECT $1, key, summary FROM present
            ON CONFLICT (kind, key) DO UPDATE SET summary = excluded.summary WHERE alarms.summary <> excluded.summary
        ), over AS (
            DELETE FROM alarms WHERE kind = $1 AND key NOT IN (SELECT key FROM present) AND key <> ALL($3)
            RETURNING key, told
        ) SELECT key AS "key!" FROM over WHERE told"#,
        kind,
        Json(&rows) as _,
        unsure
    );
    let over = over.fetch_all(&mut *db).await?;
    let due = sqlx::query_scalar!(
        "UPDATE alarms SET told = true FROM jsonb_to_recordset($2) AS present (key text, after_ms bigint)
        WHERE kind = $1 AND alarms.key = present.key AND NOT told
            AND epoch_ms(clock_timestamp()) - epoch_ms(since) >= after_ms
        RETURNING alarms.key",
        kind,
        Json(&rows) as _
    );
    let due = due.fetch_all(db).await?;
    Ok(News { due, over })
}

/// The summaries of those that go on, and have been told of.
pub async fn told(db: impl PgExecutor<'_>, kind: &str) -> Result<Vec<String>> {
    let select = sqlx::query_scalar!(
        "SELECT summary FROM alarms WHERE kind = $1 AND told ORDER BY key",
        kind
    );
    Ok(select.fetch_all(db).await?)
}
