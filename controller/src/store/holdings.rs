//! Writes history: holdings, their segments, and the gaps in which a node was not watched.
//! `holding_rules` decides what to write.

use super::holding_rules::{Begun, Ended, NewSegment, Observation, OpenHolding, Updated};
use super::{Connection, Pool, conditions, holding_rules, usage};
use anyhow::Result;
use janitor_domain::act::order::Order;
use janitor_domain::act::outcome::Outcome;
use janitor_domain::report::Group;
use janitor_domain::report::holding::{Ending, Gap};
use janitor_domain::text::units::Span;
use jiff::Timestamp;
use serde_json::json;
use sqlx::types::Json;

const PRUNED_AT_ONCE: i64 = 2000;

pub async fn record(
    db: &mut Connection,
    node: &str,
    event: u64,
    observation: &Observation<'_>,
) -> Result<()> {
    let (open, gap_start) = read_open(db, node, observation).await?;
    let writes = holding_rules::decide(observation, &open, gap_start);
    // Endings come first, since a new boot can use a group's id again.
    if let Some(earliest) = writes.ended.iter().map(|ended| ended.ended_at).min() {
        usage::forget_from(db, earliest).await?;
        end(db, &writes.ended).await?;
    }
    if !writes.begun.is_empty() {
        begin(db, node, &observation.report.boot_id, event, &writes.begun).await?;
    }
    if !writes.updated.is_empty() {
        update(db, &writes.updated).await?;
    }
    if !writes.segments.is_empty() {
        add_segments(db, event, &writes.segments).await?;
    }
    Ok(())
}

/// The open holdings that the observation bears on, and the start of a gap that ends with it.
async fn read_open(
    db: &mut Connection,
    node: &str,
    observation: &Observation<'_>,
) -> Result<(Vec<OpenHolding>, Option<Timestamp>)> {
    let reported = observation.groups.iter().map(|stored| &stored.key);
    let keys: Vec<_> = reported.chain(observation.ended).cloned().collect();
    let select = sqlx::query!(
        r#"SELECT (
            SELECT coalesce(json_agg(open), '[]') FROM (
                SELECT id, boot_id, group_id, uuid, started_at, owner, job, job_names, pids, peak_bytes, unseen_since, (
                    SELECT to_json(segments) FROM segments WHERE holding_id = id ORDER BY event DESC LIMIT 1
                ) AS last_segment
                FROM holdings
                WHERE node = $1 AND ended_at IS NULL AND ($2 OR group_id = ANY($3) OR unseen_since IS NOT NULL)
            ) open
        ) AS "open!: Json<Vec<OpenHolding>>", (
            SELECT to_json(min(started_at)) FROM gaps WHERE node = $1 AND ended_at = $4::text::timestamptz
        ) AS "gap_start: Json<Timestamp>""#,
        node,
        observation.is_baseline,
        &keys,
        observation.report.at.to_string(),
    );
    let row = select.fetch_one(db).await?;
    Ok((row.open.0, row.gap_start.map(|start| start.0)))
}

async fn begin(
    db: &mut Connection,
    node: &str,
    boot_id: &str,
    event: u64,
    rows: &[Begun<'_>],
) -> Result<()> {
    sqlx::query!(
        "WITH sent AS (
            SELECT * FROM jsonb_to_recordset($4) AS sent (
                group_id text, gpu integer, uuid text, owner text, job jsonb, job_names text[], command text, pids bigint[],
                started_at timestamptz, verdict text, reason text, busy boolean, bytes bigint)
        ), begun AS (
            INSERT INTO holdings (node, boot_id, group_id, gpu, uuid, owner, job, job_names, command, pids, started_at, peak_bytes)
            SELECT $1, $2, group_id, gpu, uuid, owner, job, job_names, command, pids, started_at, bytes FROM sent
            RETURNING id, group_id, uuid
        )
        INSERT INTO segments (holding_id, event, started_at, verdict, reason, busy, bytes)
        SELECT id, $3, started_at, verdict, reason, busy, bytes FROM begun JOIN sent USING (group_id, uuid)",
        node, boot_id, event as i64, Json(rows) as _,
    )
    .execute(db)
    .await?;
    Ok(())
}

async fn update(db: &mut Connection, rows: &[Updated]) -> Result<()> {
    let ids: Vec<_> = rows.iter().map(|row| row.id).collect();
    // The ids are given apart, so that Postgres uses the index however many rows it expects.
    sqlx::query!(
        "UPDATE holdings SET owner = sent.owner, job = sent.job, job_names = sent.job_names, pids = sent.pids,
            peak_bytes = sent.peak_bytes, unseen_since = sent.unseen_since
        FROM jsonb_to_recordset($2)
            AS sent (id bigint, owner text, job jsonb, job_names text[], pids bigint[], peak_bytes bigint, unseen_since timestamptz)
        WHERE holdings.id = ANY($1) AND holdings.id = sent.id",
        &ids, Json(rows) as _,
    )
    .execute(db)
    .await?;
    Ok(())
}

async fn add_segments(db: &mut Connection, event: u64, rows: &[NewSegment]) -> Result<()> {
    sqlx::query!(
        "INSERT INTO segments (holding_id, event, started_at, verdict, reason, busy, bytes)
        SELECT holding_id, $1, started_at, verdict, reason, busy, bytes FROM jsonb_populate_recordset(NULL::segments, $2)
        ON CONFLICT DO NOTHING",
        event as i64, Json(rows) as _,
    )
    .execute(db)
    .await?;
    Ok(())
}

async fn end(db: &mut Connection, rows: &[Ended]) -> Result<()> {
    let ids: Vec<_> = rows.iter().map(|row| row.id).collect();
    sqlx::query!(
        "UPDATE holdings SET ending = sent.ending, ended_at = sent.ended_at
        FROM jsonb_to_recordset($2) AS sent (id bigint, ending text, ended_at timestamptz)
        WHERE holdings.id = ANY($1) AND holdings.id = sent.id",
        &ids,
        Json(rows) as _,
    )
    .execute(db)
    .await?;
    Ok(())
}

/// Ends each of the node's open holdings and conditions where it was last seen. `now` is the end of the
/// node's silence.
pub async fn end_all(
    db: &mut Connection,
    node: &str,
    now: Timestamp,
    ending: Ending,
) -> Result<()> {
    let update = sqlx::query_scalar!(
        r#"UPDATE holdings SET ending = $3, ended_at = greatest(started_at, coalesce(
            unseen_since,
            (SELECT min(started_at) FROM gaps WHERE node = $1 AND ended_at = $2::text::timestamptz),
            $2::text::timestamptz))
        WHERE node = $1 AND ended_at IS NULL RETURNING to_json(ended_at) AS "ended_at!: Json<Timestamp>""#,
        node,
        now.to_string(),
        ending.word(),
    );
    let ends = update.fetch_all(&mut *db).await?;
    conditions::end_all(db, node, now).await?;
    usage::forget_from(db, ends.iter().map(|end| end.0).min().unwrap_or(now)).await
}

/// Marks the holdings that an order ended as reclaimed or unpinned, each with its part of the freed memory.
/// The node has reported their end already, so they are ended or unseen.
pub async fn credit(db: &mut Connection, order: &Order, outcome: &Outcome) -> Result<()> {
    let ended = || {
        let groups = order.targets.iter().chain(&order.unpins);
        groups.filter(|group| outcome.ended(group) || outcome.unpinned(group))
    };
    let expected: u64 = ended()
        .filter_map(Group::bytes)
        .fold(0, u64::saturating_add);
    let part = (outcome.freed_bytes.unwrap_or(0) as f64 / expected.max(1) as f64).min(1.0);
    let mut shares = Vec::new();
    for group in ended() {
        let ending = if outcome.ended(group) {
            Ending::Reclaimed
        } else {
            Ending::Unpinned
        };
        for share in &group.memory {
            let freed = (share.bytes.unwrap_or(0) as f64 * part) as u64;
            shares.push(json!({ "group_id": group.id, "uuid": share.uuid, "bytes": freed, "ending": ending }));
        }
    }
    let update = sqlx::query_scalar!(
        r#"UPDATE holdings SET ending = last.ending, order_id = $4, freed_bytes = last.bytes,
            ended_at = coalesce(ended_at, unseen_since)
        FROM (
            SELECT bytes, ending, (
                SELECT max(id) FROM holdings
                WHERE node = $1 AND boot_id = $2 AND group_id = share.group_id AND uuid = share.uuid
            ) AS id
            FROM jsonb_to_recordset($3) AS share (group_id text, uuid text, bytes bigint, ending text)
        ) last
        WHERE holdings.id = last.id AND coalesce(ended_at, unseen_since) IS NOT NULL
        RETURNING to_json(ended_at) AS "ended_at!: Json<Timestamp>""#,
        order.node,
        order.boot_id,
        Json(shares) as _,
        order.id as i64,
    );
    let ends = update.fetch_all(&mut *db).await?;
    match ends.iter().map(|end| end.0).min() {
        Some(earliest) => usage::forget_from(db, earliest).await,
        None => Ok(()),
    }
}

pub async fn add_gap(db: &mut Connection, node: &str, gap: &Gap) -> Result<()> {
    sqlx::query!(
        "INSERT INTO gaps (node, started_at, ended_at) VALUES ($1, $2::text::timestamptz, $3::text::timestamptz)",
        node, gap.from.to_string(), gap.to.to_string(),
    )
    .execute(db)
    .await?;
    Ok(())
}

/// In short transactions, which lock only rows that have ended.
pub async fn prune(pool: &Pool, kept_for: Span) -> Result<()> {
    let kept_for = kept_for.duration();
    loop {
        let delete = sqlx::query!(
            "DELETE FROM holdings WHERE id IN (
                SELECT id FROM holdings WHERE ended_at < now() - $1::interval LIMIT $2 FOR UPDATE SKIP LOCKED)",
            kept_for as _, PRUNED_AT_ONCE,
        );
        if delete.execute(pool).await?.rows_affected() == 0 {
            break;
        }
    }
    sqlx::query!(
        "DELETE FROM gaps WHERE ended_at < now() - $1::interval",
        kept_for as _
    )
    .execute(pool)
    .await?;
    sqlx::query!(
        "DELETE FROM usage_days WHERE day < (now() - $1::interval) AT TIME ZONE 'UTC'",
        kept_for as _
    )
    .execute(pool)
    .await?;
    Ok(())
}
