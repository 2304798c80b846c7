//! Reads holdings, conditions, gaps and the audit log, a page at a time.

use super::{Pool, signed};
use anyhow::Result;
use janitor_domain::observe::job::JobKind;
use janitor_domain::record::history::{AuditEntry, NodeGap, Query};
use janitor_domain::report::Verdict;
use janitor_domain::report::holding::{Condition, Gap, Holding};
use jiff::{SignedDuration, Timestamp};
use sqlx::types::Json;
use std::collections::BTreeMap;

const MOST_ROWS: u32 = 500;
const SHORT_TIME: SignedDuration = SignedDuration::from_hours(48);
const IDS_BESIDE: u64 = 20_000;

fn limit(query: &Query) -> i64 {
    if query.limit == 0 {
        MOST_ROWS
    } else {
        query.limit.min(MOST_ROWS)
    }
    .into()
}

fn time(at: Option<Timestamp>) -> Option<String> {
    at.map(|at| at.to_string())
}

/// A person's `--job`, as `Group::is_of_job` reads it: an id, `kind:id`, the start of a container's id,
/// or another of the job's names.
#[derive(Default)]
struct JobFilter<'a> {
    kind: Option<&'static str>,
    name: Option<&'a str>,
    /// For LIKE.
    id_pattern: Option<String>,
}

impl<'a> JobFilter<'a> {
    fn new(query: &'a Query) -> Self {
        let Some(text) = query.job.as_deref() else {
            return Self::default();
        };
        let with_kind = JobKind::ALL.iter().find_map(|kind| {
            Some((
                kind.word(),
                text.strip_prefix(kind.word())?.strip_prefix(':')?,
            ))
        });
        let (kind, name) = with_kind.map_or((None, text), |(kind, name)| (Some(kind), name));
        let is_prefix = name.len() >= 12 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let literal = name
            .replace('\\', r"\\")
            .replace('%', r"\%")
            .replace('_', r"\_");
        Self {
            kind,
            name: Some(name),
            id_pattern: Some(literal + if is_prefix { "%" } else { "" }),
        }
    }
}

/// With a verdict, those that had it within the time that is asked for.
pub async fn holdings(pool: &Pool, query: &Query) -> Result<Vec<Holding>> {
    if !is_short_time_in_fleet(query) {
        return select_holdings(pool, query, Search::ById).await;
    }
    // The next page of a long list usually lies just beside the last, and is quicker to find there.
    if let Some(id) = query.after_id.or(query.before_id) {
        let page = select_holdings(pool, query, Search::Beside(id)).await?;
        if page.len() as i64 == limit(query) {
            return Ok(page);
        }
    }
    select_holdings(pool, query, Search::ByTime).await
}

/// Only the time narrows such a query down. By id, all that is newer would have to be read first.
fn is_short_time_in_fleet(query: &Query) -> bool {
    let has_other_index = query.node.is_some() || query.user.is_some() || query.job.is_some();
    let period = query.since.zip(query.until);
    !has_other_index
        && period.is_some_and(|(since, until)| until.duration_since(since) <= SHORT_TIME)
}

#[derive(Clone, Copy, PartialEq)]
enum Search {
    ById,
    /// The same, but only among the ids near this one.
    Beside(u64),
    ByTime,
}

async fn select_holdings(pool: &Pool, query: &Query, search: Search) -> Result<Vec<Holding>> {
    let (lowest_id, highest_id) = match search {
        Search::Beside(id) => (
            Some(id.saturating_sub(IDS_BESIDE)),
            Some(id.saturating_add(IDS_BESIDE)),
        ),
        Search::ById | Search::ByTime => (None, None),
    };
    let job = JobFilter::new(query);
    let select = sqlx::query_scalar!(
        r#"SELECT to_jsonb(it) || jsonb_build_object(
            'order', order_id, 'group', group_id,
            'ordered_by', (SELECT body->'by' FROM orders WHERE id = order_id),
            'order_reason', (SELECT body->'reason' FROM orders WHERE id = order_id),
            'segments', (SELECT coalesce(jsonb_agg(segments ORDER BY event), '[]') FROM segments WHERE holding_id = it.id)
        ) AS "holding!: Json<Holding>"
        FROM (
            SELECT * FROM holdings
            WHERE ($1::bigint IS NULL OR id < $1) AND ($2::bigint IS NULL OR id > $2)
                AND ($3::text IS NULL OR node = $3) AND ($4::bigint IS NULL OR order_id = $4)
                AND ($5::text IS NULL OR gpu::text = $5 OR lower(uuid) = lower($5))
                AND ($6::text IS NULL OR owner = $6) AND ($7::bigint IS NULL OR $7 = ANY(pids))
                AND ($8::text IS NULL OR ended_at IS NULL OR ended_at >= $8::timestamptz)
                AND ($9::text IS NULL OR started_at <= $9::timestamptz)
                AND ($15::bigint IS NULL OR id BETWEEN $15 AND $16)
                AND (NOT $17 OR id = ANY(ARRAY(SELECT id FROM holdings_between($8::timestamptz, $9::timestamptz))))
                AND ($10::text IS NULL OR job->>'kind' = $10)
                AND ($11::text IS NULL OR job IS NOT NULL AND job->>'id' LIKE $12
                    OR job_names <> '{}' AND job_names @> ARRAY[$11])
                AND ($13::text IS NULL OR EXISTS (
                    SELECT FROM segments it WHERE holding_id = holdings.id AND verdict = $13
                        AND ($9 IS NULL OR it.started_at <= $9::timestamptz)
                        AND ($8 IS NULL OR NOT EXISTS (
                            SELECT FROM segments WHERE holding_id = it.holding_id AND event > it.event
                                AND started_at <= $8::timestamptz
                        ))
                ))
            ORDER BY CASE WHEN $2 IS NOT NULL THEN id END, id DESC LIMIT $14
        ) it ORDER BY CASE WHEN $2 IS NOT NULL THEN id END, id DESC"#,
        signed(query.before_id),
        signed(query.after_id),
        query.node,
        signed(query.order),
        query.gpu,
        query.user,
        query.pid.map(i64::from),
        time(query.since),
        time(query.until),
        job.kind,
        job.name,
        job.id_pattern,
        query.verdict.map(Verdict::word),
        limit(query),
        signed(lowest_id),
        signed(highest_id),
        search == Search::ByTime
    );
    Ok(select
        .fetch_all(pool)
        .await?
        .into_iter()
        .map(|row| row.0)
        .collect())
}

/// They are nobody's, so none fits a filter on groups other than the GPU. One of a whole node is of each GPU.
pub async fn conditions(pool: &Pool, query: &Query) -> Result<Vec<Condition>> {
    if query.picks_jobs() || query.order.is_some() {
        return Ok(Vec::new());
    }
    let select = sqlx::query_scalar!(
        r#"SELECT to_jsonb(it) || (
            SELECT jsonb_build_object('peak_bytes', max(bytes), 'sizes', coalesce(jsonb_agg(sizes ORDER BY event), '[]'))
            FROM condition_sizes sizes WHERE condition_id = it.id
        ) AS "condition!: Json<Condition>"
        FROM (
            SELECT * FROM conditions
            WHERE ($1::bigint IS NULL OR id < $1) AND ($2::bigint IS NULL OR id > $2) AND ($3::text IS NULL OR node = $3)
                AND ($4::text IS NULL OR uuid IS NULL OR gpu::text = $4 OR lower(uuid) = lower($4))
                AND ($5::text IS NULL OR ended_at IS NULL OR ended_at >= $5::timestamptz)
                AND ($6::text IS NULL OR started_at <= $6::timestamptz)
            ORDER BY CASE WHEN $2 IS NOT NULL THEN id END, id DESC LIMIT $7
        ) it ORDER BY CASE WHEN $2 IS NOT NULL THEN id END, id DESC"#,
        signed(query.before_id),
        signed(query.after_id),
        query.node,
        query.gpu,
        time(query.since),
        time(query.until),
        limit(query)
    );
    let rows = select.fetch_all(pool).await?;
    Ok(rows.into_iter().map(|row| row.0).collect())
}

/// One of an entry's groups must fit all the filters on groups. An outcome is about the groups of its order.
/// A GPU alone also finds the orders that name it, since a reset has no groups.
/// With an owner or a job, an index first narrows the log down to the entries that may fit.
pub async fn audit(pool: &Pool, query: &Query) -> Result<Vec<AuditEntry>> {
    let job = JobFilter::new(query);
    let select = sqlx::query_scalar!(
        r#"SELECT to_jsonb(it) || jsonb_build_object('order', order_id) AS "entry!: Json<AuditEntry>"
        FROM (
            SELECT * FROM audit
            WHERE ($1::bigint IS NULL OR id < $1) AND ($2::bigint IS NULL OR id > $2)
                AND ($3::text IS NULL OR node = $3) AND ($4::bigint IS NULL OR order_id = $4)
                AND ($5::text IS NULL OR by = $5) AND ($6::text IS NULL OR action = $6)
                AND ($7::text IS NULL OR at >= $7::timestamptz) AND ($8::text IS NULL OR at <= $8::timestamptz)
                AND (coalesce($9::text, $12::text) IS NULL OR id = ANY(ARRAY(
                    SELECT coalesce(of_order.id, named.id) FROM audit named LEFT JOIN audit of_order USING (order_id)
                    WHERE owners_and_jobs(named.groups) @> owners_and_jobs(
                        jsonb_build_array(jsonb_build_object('owner', $9, 'job', jsonb_build_object('id', $12))))
                )))
                AND (coalesce($9::text, $10::text, $11::text, $12::text) IS NULL AND $13::bigint IS NULL OR EXISTS (
                    SELECT FROM jsonb_array_elements(
                        coalesce((SELECT (body->'targets') || coalesce(body->'unpins', '[]') FROM orders WHERE id = order_id), groups)
                    ) g
                    WHERE ($9 IS NULL OR g->>'owner' = $9) AND ($10 IS NULL OR g->>'verdict' = $10)
                        AND ($11 IS NULL OR EXISTS (
                            SELECT FROM jsonb_array_elements(g->'memory') share
                            WHERE share->>'gpu' = $11 OR lower(share->>'uuid') = lower($11)
                        ))
                        AND ($12 IS NULL OR g->'job'->>'id' LIKE $14 OR g->'job_names' ? $12)
                        AND ($15::text IS NULL OR g->'job'->>'kind' = $15)
                        AND ($13 IS NULL OR (g->'processes') || (g->'allocations')
                            @> jsonb_build_array(jsonb_build_object('pid', $13)))
                ) OR coalesce($9, $10, $12) IS NULL AND $13 IS NULL AND EXISTS (
                    SELECT FROM orders LEFT JOIN reports USING (node), jsonb_array_elements_text(orders.body->'permit'->'gpus') uuid
                    WHERE orders.id = order_id AND (lower(uuid) = lower($11) OR EXISTS (
                        SELECT FROM jsonb_array_elements(reports.body->'gpus') gpu WHERE gpu->>'uuid' = uuid AND gpu->>'index' = $11
                    ))
                ))
            ORDER BY CASE WHEN $2 IS NOT NULL THEN id END, id DESC LIMIT $16
        ) it ORDER BY CASE WHEN $2 IS NOT NULL THEN id END, id DESC"#,
        signed(query.before_id),
        signed(query.after_id),
        query.node,
        signed(query.order),
        query.by,
        query.action,
        time(query.since),
        time(query.until),
        query.user,
        query.verdict.map(Verdict::word),
        query.gpu,
        job.name,
        query.pid.map(i64::from),
        job.id_pattern,
        job.kind,
        limit(query)
    );
    Ok(select
        .fetch_all(pool)
        .await?
        .into_iter()
        .map(|row| row.0)
        .collect())
}

/// The gaps that touch any of these times, each on its node.
pub async fn gaps(pool: &Pool, times: &[NodeGap]) -> Result<Vec<NodeGap>> {
    let select = sqlx::query_scalar!(
        r#"SELECT DISTINCT to_jsonb(found) AS "gap!: Json<NodeGap>"
        FROM jsonb_to_recordset($1) AS asked (node text, started_at timestamptz, ended_at timestamptz), LATERAL (
            SELECT node, started_at, ended_at FROM all_gaps
            WHERE node = asked.node AND (ended_at IS NULL OR ended_at >= asked.started_at)
                AND (asked.ended_at IS NULL OR started_at <= asked.ended_at)
            OFFSET 0
        ) found"#,
        Json(times) as _
    );
    Ok(select
        .fetch_all(pool)
        .await?
        .into_iter()
        .map(|row| row.0)
        .collect())
}

/// The times in which the query's node was not in the fleet. There are none unless it names a node and a start.
pub async fn absences(pool: &Pool, query: &Query) -> Result<Vec<NodeGap>> {
    let Some((node, since)) = query.node.as_ref().zip(query.since) else {
        return Ok(Vec::new());
    };
    let select = sqlx::query_scalar!(
        r#"SELECT jsonb_build_object('node', $1::text, 'started_at', started_at, 'ended_at', ended_at) AS "absence!: Json<NodeGap>"
        FROM (
            SELECT $2::text::timestamptz AS started_at, min(joined_at) AS ended_at FROM memberships WHERE node = $1
            UNION ALL
            SELECT removed_at, (SELECT min(joined_at) FROM memberships WHERE node = $1 AND joined_at >= left_it.removed_at)
            FROM memberships left_it WHERE node = $1 AND removed_at IS NOT NULL
        ) it
        WHERE (ended_at IS NULL OR ended_at > $2::text::timestamptz) AND ($3::text IS NULL OR started_at <= $3::timestamptz)
        ORDER BY started_at"#,
        node,
        since.to_string(),
        time(query.until)
    );
    let rows = select.fetch_all(pool).await?;
    Ok(rows.into_iter().map(|row| row.0).collect())
}

/// The holdings that lasted until `since` or later, and had one of these verdicts then.
pub async fn that_were(
    pool: &Pool,
    verdicts: &[Verdict],
    since: Timestamp,
) -> Result<Vec<Holding>> {
    let mut all = BTreeMap::new();
    for verdict in verdicts.iter().collect::<std::collections::BTreeSet<_>>() {
        let mut query = Query {
            verdict: Some(*verdict),
            since: Some(since),
            after_id: Some(0),
            ..Query::default()
        };
        while query.after_id.is_some() {
            let page = holdings(pool, &query).await?;
            query.after_id = page.last().map(|holding| holding.id);
            all.extend(page.into_iter().map(|holding| (holding.id, holding)));
        }
    }
    Ok(all.into_values().collect())
}

/// By node. A silence that goes on counts until `now`.
pub async fn all_gaps(pool: &Pool, now: Timestamp) -> Result<BTreeMap<String, Vec<Gap>>> {
    let select = sqlx::query!(
        r#"SELECT node AS "node!", jsonb_agg(
            jsonb_build_object('from', started_at, 'to', coalesce(ended_at, $1::text::timestamptz))
        ) AS "gaps!: Json<Vec<Gap>>"
        FROM all_gaps GROUP BY node"#,
        now.to_string()
    );
    Ok(select
        .fetch_all(pool)
        .await?
        .into_iter()
        .map(|row| (row.node, row.gaps.0))
        .collect())
}
