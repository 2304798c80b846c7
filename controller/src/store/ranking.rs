//! Nodes, leaks and jobs in the order in which the web page lists them.
//! What an offline node last reported is old, so it ranks below all that is known now.

use super::Pool;
use anyhow::Result;
use janitor_domain::report::Verdict;
use jiff::Timestamp;
use serde::Deserialize;
use sqlx::types::Json;

/// A group, or one GPU's unexplained memory.
#[derive(Deserialize)]
pub struct Item {
    pub node: String,
    pub online: bool,
    /// The group's id, or the GPU's UUID.
    pub id: String,
    /// Unexplained memory has none.
    pub verdict: Option<Verdict>,
    /// As far as the driver told.
    pub bytes: u64,
    pub is_size_known: bool,
    /// Since when the memory has been unexplained.
    pub since: Option<Timestamp>,
}

/// The nodes whose names or labels contain the text: the most orphaned and unexplained memory first, then
/// those with suspects, then the offline, and node9 before node10.
pub async fn nodes(pool: &Pool, containing: &str) -> Result<Vec<String>> {
    let select = sqlx::query_scalar!(
        "SELECT nodes.name FROM nodes LEFT JOIN online_nodes online USING (name)
        LEFT JOIN (
            SELECT node, sum(bytes) FILTER (WHERE is_sure) AS leaked, sum(bytes) AS doubtful FROM (
                SELECT node, bytes, verdict = 'orphan' AS is_sure FROM groups WHERE verdict IN ('orphan', 'suspect')
                UNION ALL SELECT node, bytes, true FROM unexplained_memory
            ) parts GROUP BY node
        ) leaks ON node = name
        WHERE strpos(name, $1) > 0 OR EXISTS (SELECT FROM jsonb_each_text(labels) WHERE key || '=' || value = $1)
        ORDER BY CASE WHEN online.name IS NULL THEN 2 WHEN doubtful IS NULL THEN 3 ELSE 1 END,
            leaked DESC NULLS LAST, doubtful DESC NULLS LAST,
            rtrim(nodes.name, '0123456789'), length(nodes.name), nodes.name",
        containing
    );
    Ok(select.fetch_all(pool).await?)
}

/// Orphans and unexplained memory, the largest first, and then suspects.
pub async fn leaks(pool: &Pool) -> Result<Vec<Item>> {
    let select = sqlx::query_scalar!(
        r#"SELECT to_json(it) AS "item!: Json<Item>" FROM (
            SELECT parts.*, name IS NOT NULL AS online FROM (
                SELECT node, id, verdict, bytes, NULL AS since,
                    NOT body @? '$.memory[*] ? (@.bytes == null)' AS is_size_known
                FROM groups WHERE verdict IN ('orphan', 'suspect')
                UNION ALL SELECT node, uuid, NULL, bytes, started_at, true FROM unexplained_memory
            ) parts LEFT JOIN online_nodes ON name = node
        ) it ORDER BY online DESC, verdict IS NOT DISTINCT FROM 'suspect', bytes DESC, node, id"#
    );
    let rows = select.fetch_all(pool).await?;
    Ok(rows.into_iter().map(|row| row.0).collect())
}

/// One owner's groups, the orphans and the largest first.
pub async fn groups_of(pool: &Pool, owner: &str) -> Result<Vec<Item>> {
    let select = sqlx::query_scalar!(
        r#"SELECT to_json(it) AS "item!: Json<Item>" FROM (
            SELECT node, id, verdict, bytes, name IS NOT NULL AS online,
                NOT body @? '$.memory[*] ? (@.bytes == null)' AS is_size_known
            FROM groups LEFT JOIN online_nodes ON name = node
            WHERE (node, id) IN (SELECT node, group_id FROM holdings WHERE owner = $1 AND ended_at IS NULL)
        ) it ORDER BY online DESC, verdict <> 'orphan', bytes DESC, node, id"#,
        owner
    );
    let rows = select.fetch_all(pool).await?;
    Ok(rows.into_iter().map(|row| row.0).collect())
}

/// What the online nodes give no figures for.
pub struct Unread {
    /// With at least one such GPU, or with no list of their GPUs.
    pub nodes: i64,
    pub gpus: i64,
}

pub async fn unread(pool: &Pool) -> Result<Unread> {
    let select = sqlx::query_as!(
        Unread,
        r#"SELECT count(DISTINCT node) AS "nodes!", coalesce(sum(CASE WHEN uuid IS NULL THEN gpus ELSE 1 END), 0) AS "gpus!"
        FROM conditions JOIN reports USING (node) JOIN online_nodes ON name = node
        WHERE ended_at IS NULL AND kind <> 'unexplained'"#
    );
    Ok(select.fetch_one(pool).await?)
}
