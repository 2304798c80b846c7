//! Picks out the nodes with which something may be wrong, so that the rest need not be read.

use super::{Connection, Pool};
use anyhow::Result;
use janitor_domain::act::outcome::UNEXPLAINED_FLOOR_BYTES;
use janitor_domain::text::units::Span;

/// Those that have just been silent for too long. They count as told of once the transaction commits.
pub async fn take_silent(db: &mut Connection, after: Span) -> Result<Vec<String>> {
    let update = sqlx::query_scalar!(
        "UPDATE nodes SET told_silent = last_seen
        WHERE last_seen < now() - $1::interval AND told_silent IS DISTINCT FROM last_seen
            AND NOT EXISTS (SELECT FROM reports WHERE node = name AND maintenance)
            AND NOT EXISTS (SELECT FROM online_nodes WHERE name = nodes.name) RETURNING name",
        after.duration() as _
    );
    Ok(update.fetch_all(db).await?)
}

/// Those of them that are online again.
pub async fn take_back(db: &mut Connection) -> Result<Vec<String>> {
    let update = sqlx::query_scalar!(
        "UPDATE nodes SET told_silent = NULL
        WHERE told_silent IS NOT NULL AND EXISTS (SELECT FROM online_nodes WHERE name = nodes.name) RETURNING name"
    );
    Ok(update.fetch_all(db).await?)
}

pub async fn perhaps_blind(pool: &Pool) -> Result<Vec<String>> {
    let select = sqlx::query_scalar!(
        r#"SELECT node AS "node!" FROM reports WHERE has_trouble AND body @> '{"partial": true}'
        UNION SELECT key FROM alarms WHERE kind = 'blind' ORDER BY 1"#
    );
    Ok(select.fetch_all(pool).await?)
}

/// Every node of which `concern::of_node` may have something to say.
pub async fn of_note(pool: &Pool) -> Result<Vec<String>> {
    let select = sqlx::query_scalar!(
        r#"SELECT name FROM nodes LEFT JOIN reports ON node = name
        WHERE paused OR name NOT IN (SELECT name FROM online_nodes)
            OR maintenance OR has_trouble OR gpus_needing_recovery > 0 OR unexplained_bytes > $1
            OR name IN (SELECT node FROM groups WHERE verdict = 'orphan')
            OR name IN (SELECT node FROM set_aside_events WHERE NOT dismissed)
        ORDER BY name"#,
        UNEXPLAINED_FLOOR_BYTES as i64
    );
    Ok(select.fetch_all(pool).await?)
}

/// How many nodes are online, and how many GPUs those have.
pub async fn online(pool: &Pool) -> Result<(u64, u64)> {
    let select = sqlx::query!(
        r#"SELECT count(*) AS "nodes!", coalesce(sum(gpus), 0) AS "gpus!" FROM online_nodes LEFT JOIN reports ON node = name"#
    );
    let row = select.fetch_one(pool).await?;
    Ok((row.nodes as u64, row.gpus as u64))
}
