//! Which link speaks for each node, its heartbeats, and what waits for it.
//!
//! None of this is worth a wait for the disk: if Postgres loses it, the links are opened again.

use super::Pool;
use anyhow::Result;
use janitor_domain::report::capability::Capabilities;
use janitor_domain::report::pending::Countdown;
use jiff::Timestamp;
use serde::Serialize;
use sqlx::types::Json;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Beat {
    pub node: String,
    pub session: String,
    pub last_event: u64,
    pub uptime_ms: u64,
    pub observed_ms: u64,
}

pub struct Opening<'a> {
    pub node: &'a str,
    pub session: &'a str,
    pub key_digest: &'a [u8],
    pub instance: &'a str,
    pub agent_version: &'a str,
    pub capabilities: &'a Capabilities,
}

pub struct Waiting {
    pub look_wanted: i64,
    pub look_full: i64,
    pub look_done: i64,
    pub labels: Json<BTreeMap<String, String>>,
    pub policy_version: i32,
    pub countdowns: Json<Vec<Countdown>>,
    pub has_messages: bool,
    pub has_orders: bool,
}

/// Whether the node seems to be online through another start of the agent.
pub async fn has_rival(pool: &Pool, node: &str, instance: &str) -> Result<bool> {
    Ok(sqlx::query_scalar!(
        r#"SELECT EXISTS (
            SELECT FROM online_nodes JOIN nodes USING (name) WHERE name = $1 AND instance <> $2
        ) AS "has_rival!""#,
        node,
        instance
    )
    .fetch_one(pool)
    .await?)
}

/// Makes this the link that speaks for the node, and returns the last event that is committed.
pub async fn open(pool: &Pool, opening: Opening<'_>) -> Result<u64> {
    let mut db = pool.begin().await?;
    let update = sqlx::query!(
        r#"WITH member AS (
            INSERT INTO memberships (node, joined_at) SELECT name, now() FROM nodes WHERE name = $1
            ON CONFLICT DO NOTHING
        )
        UPDATE nodes SET session = $2, session_key = $3, instance = $4, agent_version = $5, capabilities = $6,
            last_seen = now()
        FROM nodes before, set_config('synchronous_commit', 'off', true)
        WHERE nodes.name = $1 AND before.name = $1
        RETURNING nodes.last_event, to_jsonb(before.last_seen) AS "last_seen: Json<Timestamp>""#,
        opening.node,
        opening.session,
        opening.key_digest,
        opening.instance,
        opening.agent_version,
        Vec::from_iter(opening.capabilities.words()) as _
    );
    let before = update.fetch_one(&mut *db).await?;
    if let Some(Json(last_seen)) = before.last_seen {
        // Its silence was counted as a gap, and it may have been watching all the while.
        super::usage::forget_from(&mut db, last_seen).await?;
    }
    db.commit().await?;
    Ok(before.last_event as u64)
}

pub async fn close(pool: &Pool, sessions: &[(String, String)]) -> Result<()> {
    let (nodes, sessions): (Vec<_>, Vec<_>) = sessions.iter().cloned().unzip();
    let update = sqlx::query!(
"UPDATE nodes SET session = NULL FROM unnest($1::text[], $2::text[]) AS ended (node, session), set_config('synchronous_commit', 'off', true)
         WHERE name = node AND nodes.session = ended.session", &nodes, &sessions
);

    update.execute(pool).await?;
    Ok(())
}

/// A node whose row is locked waits for its next heartbeat. Otherwise one slow transaction would hold up the
/// heartbeats of all, and the whole fleet would seem offline.
///
/// A link that no longer speaks for its node is woken, and so closes. Otherwise it would stay up, and its
/// node offline, for as long as nothing changed there.
pub async fn beat(pool: &Pool, beats: &[Beat]) -> Result<()> {
    if beats.is_empty() {
        return Ok(());
    }
    let update = sqlx::query!(
"UPDATE nodes SET last_seen = now(), uptime_ms = greatest(nodes.uptime_ms, beat.uptime_ms),
             observed_ms = greatest(nodes.observed_ms, beat.observed_ms)
         FROM set_config('synchronous_commit', 'off', true), (
             SELECT beat.* FROM jsonb_to_recordset($1)
                 AS beat (node text, session text, last_event bigint, uptime_ms bigint, observed_ms bigint)
             JOIN nodes ON name = node FOR NO KEY UPDATE OF nodes SKIP LOCKED
         ) beat
         WHERE name = node AND nodes.session = beat.session AND nodes.last_event >= beat.last_event",
Json(beats) as _
);
    if update.execute(pool).await?.rows_affected() < beats.len() as u64 {
        let wake = sqlx::query!(
"SELECT pg_notify($2, node) FROM jsonb_to_recordset($1) AS beat (node text, session text)
             WHERE NOT EXISTS (SELECT FROM nodes WHERE name = node AND nodes.session = beat.session)",
Json(beats) as _,
super::wakeups::CHANNEL
);
        wake.execute(pool).await?;
    }
    Ok(())
}

/// The heartbeat that answers a request to look. Somebody waits for it, so it is never skipped.
pub async fn has_looked(pool: &Pool, beat: &Beat, look: u64) -> Result<()> {
    let update = sqlx::query!(
        "UPDATE nodes SET last_seen = now(), uptime_ms = greatest(uptime_ms, $4), observed_ms = greatest(observed_ms, $5),
            look_done = greatest(look_done, least($6, look_wanted))
        FROM set_config('synchronous_commit', 'off', true)
        WHERE name = $1 AND session = $2 AND last_event >= $3",
        beat.node,
        beat.session,
        beat.last_event as i64,
        beat.uptime_ms as i64,
        beat.observed_ms as i64,
        look as i64,
    );
    update.execute(pool).await?;
    Ok(())
}

/// Asks the online ones among these nodes to look again. Returns each with the number of that look.
///
/// Rows are locked in the order of their names, so two such requests cannot deadlock.
pub async fn ask_to_look(pool: &Pool, names: &[String], full: bool) -> Result<Vec<(String, i64)>> {
    let update = sqlx::query!(
"WITH asked AS (
             UPDATE nodes SET look_wanted = look_wanted + 1,
                 look_full = CASE WHEN $3 THEN look_wanted + 1 ELSE look_full END
             WHERE name IN (
                 SELECT name FROM nodes JOIN online_nodes USING (name) WHERE name = ANY($1) ORDER BY name FOR NO KEY UPDATE OF nodes)
             RETURNING name, look_wanted
         ) SELECT name, look_wanted FROM asked, pg_notify($2, name)",
names,
super::wakeups::CHANNEL, full);
    Ok(update
        .fetch_all(pool)
        .await?
        .into_iter()
        .map(|row| (row.name, row.look_wanted))
        .collect())
}

/// Those that are online and have not yet done the look.
pub async fn still_looking(pool: &Pool, asked: &[(String, i64)]) -> Result<Vec<(String, i64)>> {
    let select = sqlx::query!(
        r#"SELECT name, (pair->>1)::bigint AS "look!" FROM jsonb_array_elements($1) pair JOIN nodes ON name = pair->>0
        WHERE look_done < (pair->>1)::bigint AND session IS NOT NULL"#,
        Json(asked) as _
    );
    Ok(select
        .fetch_all(pool)
        .await?
        .into_iter()
        .map(|row| (row.name, row.look))
        .collect())
}

/// `None` if this link no longer speaks for the node.
pub async fn waiting(pool: &Pool, node: &str, session: &str) -> Result<Option<Waiting>> {
    let select = sqlx::query_as!(
        Waiting,
        r#"SELECT look_wanted, look_full, look_done, labels AS "labels: _",
            (SELECT max(version) FROM policies) AS "policy_version!",
            coalesce((SELECT body FROM countdowns WHERE node = $1), '[]') AS "countdowns!: _",
            EXISTS (SELECT FROM deliveries WHERE channel = 'terminal' AND recipient = $1) AS "has_messages!",
            EXISTS (SELECT FROM orders WHERE node = $1 AND outcome IS NULL) AS "has_orders!"
        FROM nodes JOIN identities ON key_digest = session_key
        WHERE nodes.name = $1 AND session = $2 AND revoked_at IS NULL"#,
        node,
        session
    );
    Ok(select.fetch_optional(pool).await?)
}
