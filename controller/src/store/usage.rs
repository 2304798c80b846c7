//! Usage. Whole days are read from their stored sums, and the rest from history, by the same code.

use super::{Connection, Pool};
use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt};
use janitor_domain::observe::job::Job;
use janitor_domain::record::breakdown::{Breakdown, Whose};
use janitor_domain::record::usage::{By, Interval, Stretch, Tally, Usage, merge};
use janitor_domain::text::units::Span;
use jiff::Timestamp;
use sqlx::types::Json;
use std::collections::{BTreeSet, HashMap};

const DAY_MS: i64 = 86_400_000;
/// Events that are younger than this cannot belong to a day that has been summed.
const LATE_MS: i64 = 300_000;

/// The accounts of a breakdown, and each node with its observed time. Both are in no order.
pub async fn accounts(
    pool: &Pool,
    breakdown: &Breakdown,
    asked: Interval,
    kept_for: Span,
) -> Result<(Vec<Usage>, Vec<Usage>)> {
    let stored = stored_time(pool, kept_for).await?;
    let window = (asked.0.max(stored.0), asked.1.min(stored.1));
    if window.0 >= window.1 {
        return Ok(Default::default());
    }
    // What has no stored sums is added up like a user's, under its own names.
    let (by, own_names) = breakdown
        .stored()
        .map_or((By::User, Some(breakdown)), |by| (by, None));
    let groupings = if by == By::Node {
        vec![by]
    } else {
        vec![by, By::Node]
    };
    // One snapshot, so that a day whose sums are dropped meanwhile is neither missed nor counted twice.
    let mut db = pool.begin_snapshot().await?;
    let mut days = summed_days(&mut db, window).await?;
    days.retain(|_| own_names.is_none());
    let rest = (window.0.div_euclid(DAY_MS)..=window.1.div_euclid(DAY_MS))
        .filter(|day| !days.contains(day));
    let rest = rest
        .map(|day| (window.0.max(day * DAY_MS), window.1.min((day + 1) * DAY_MS)))
        .filter(|(from, to)| from < to);
    let raw = futures_util::stream::iter(rest.collect::<Vec<_>>())
        .map(|time| async move { tally(&mut pool.acquire().await?, &[by], own_names, time).await })
        .buffer_unordered(2)
        .try_fold(HashMap::new(), async |totals, part| {
            Ok(add_up(totals, part))
        });
    // The connection goes back as soon as it can, since the raw days may be waiting for one.
    let (groupings, days) = (&groupings, &days);
    let (totals, sums) =
        tokio::try_join!(raw, async move { sums(&mut db, groupings, days).await })?;
    let totals = add_up(totals, sums);

    // Before a node joined, nobody watched it either.
    let hours = (asked.1.min(stored.1) - asked.0) as f64 / 3_600_000.0;
    let (mut rows, mut nodes) = (Vec::new(), Vec::new());
    for ((grouping, name), mut usage) in totals {
        usage.name = name;
        if grouping == By::Node {
            usage.unobserved_hours = (hours - usage.observed_hours).max(0.0);
            nodes.push(usage.clone());
        }
        rows.extend((grouping == by).then_some(usage));
    }
    Ok((rows, nodes))
}

/// From the start of history until now.
async fn stored_time(pool: &Pool, kept_for: Span) -> Result<Interval> {
    let select = sqlx::query!(
        r#"SELECT epoch_ms(now()) AS "to!",
            epoch_ms(greatest(date_trunc('day', coalesce(min(joined_at), now()), 'UTC'), now() - $1::interval)) AS "from!"
        FROM memberships"#,
        kept_for.duration() as _
    );
    let row = select.fetch_one(pool).await?;
    Ok((row.from, row.to))
}

fn add_up(
    mut totals: HashMap<(By, String), Usage>,
    part: Vec<(By, Usage)>,
) -> HashMap<(By, String), Usage> {
    for (by, usage) in part {
        totals
            .entry((by, usage.name.clone()))
            .or_default()
            .add(&usage);
    }
    totals
}

/// Those that lie wholly within the window, counted from 1970.
async fn summed_days(db: &mut Connection, (from, to): Interval) -> Result<BTreeSet<i64>> {
    let days: Vec<i64> =
        sqlx::query_scalar!(r#"SELECT (day - '1970-01-01')::bigint AS "day!" FROM usage_days"#)
            .fetch_all(db)
            .await?;
    Ok(days
        .into_iter()
        .filter(|day| from <= day * DAY_MS && (day + 1) * DAY_MS <= to)
        .collect())
}

async fn sums(
    db: &mut Connection,
    groupings: &[By],
    days: &BTreeSet<i64>,
) -> Result<Vec<(By, Usage)>> {
    let Some((first, last)) = days.first().zip(days.last()) else {
        return Ok(Vec::new());
    };
    let words: Vec<_> = groupings.iter().map(|by| by.word()).collect();
    let select = sqlx::query!(
        r#"SELECT to_json(by) AS "by!: Json<By>", to_json(sums) AS "usage!: Json<Usage>" FROM (
            SELECT by, name, sum(gpu_hours) gpu_hours, sum(idle_gpu_hours) idle_gpu_hours,
                sum(orphaned_gpu_hours) orphaned_gpu_hours, sum(gib_hours) gib_hours,
                sum(idle_gib_hours) idle_gib_hours, sum(orphaned_gib_hours) orphaned_gib_hours,
                sum(parked_gib_hours) parked_gib_hours, sum(reclaimed_bytes) reclaimed_bytes, sum(observed_hours) observed_hours,
                sum(unobserved_hours) unobserved_hours
            FROM usage
            WHERE by = ANY($3) AND day BETWEEN date '1970-01-01' + $1::integer AND date '1970-01-01' + $2::integer
            GROUP BY by, name
        ) sums"#,
        *first as i32,
        *last as i32,
        words as _
    );
    Ok(select
        .fetch_all(db)
        .await?
        .into_iter()
        .map(|row| (row.by.0, row.usage.0))
        .collect())
}

/// Whatever the groupings, there is also a row for each node, with at least its observed time.
async fn tally(
    db: &mut Connection,
    groupings: &[By],
    own_names: Option<&Breakdown>,
    window: Interval,
) -> Result<Vec<(By, Usage)>> {
    let gaps = gaps(db, window).await?;
    let mut tallies: Vec<_> = groupings
        .iter()
        .map(|by| (*by, Tally::new(window, &gaps)))
        .collect();
    let select = sqlx::query!(
        r#"SELECT owner, node, concat_ws(':', job->>'kind', job->>'id') AS "job!", gpu, uuid, job_names,
            verdict, bytes,
            epoch_ms(segment.started_at) AS "from!", least(epoch_ms(least(next, ended_at)), $2) AS "to!",
            CASE WHEN next IS NULL AND ended_at <= at_ms($2) THEN freed_bytes END AS freed,
            CASE WHEN verdict = 'parked' THEN (
                SELECT bytes FROM segments earlier
                WHERE holding_id = id AND earlier.event < segment.event AND verdict NOT IN ('parked', 'unknown')
                ORDER BY event DESC LIMIT 1
            ) - bytes END AS parked
        FROM holdings, LATERAL (
            SELECT event, verdict, bytes, started_at, lead(started_at) OVER (ORDER BY event) AS next
            FROM segments WHERE holding_id = id
        ) segment
        WHERE (ended_at > at_ms($1) OR ended_at IS NULL) AND holdings.started_at <= at_ms($2)"#,
        window.0,
        window.1
    );
    let mut rows = select.fetch(db);
    while let Some(row) = rows.try_next().await? {
        let verdict = row.verdict.parse().map_err(anyhow::Error::msg)?;
        let own_name = own_names.map(|breakdown| {
            let job = row.job.split_once(':').and_then(|(kind, id)| {
                Some(Job {
                    kind: kind.parse().ok()?,
                    id: id.to_owned(),
                })
            });
            breakdown.account(&Whose {
                owner: &row.owner,
                node: &row.node,
                gpu: row.gpu as u32,
                uuid: &row.uuid,
                job: job.as_ref(),
                job_names: &row.job_names,
            })
        });
        if own_name == Some(None) {
            continue;
        }
        for (by, tally) in &mut tallies {
            let name = match by {
                By::User => own_name
                    .as_ref()
                    .and_then(Option::as_ref)
                    .unwrap_or(&row.owner),
                By::Node => &row.node,
                By::Job => &row.job,
            };
            let stretch = Stretch {
                name,
                node: &row.node,
                gpu: &row.uuid,
                verdict,
                bytes: row.bytes.map(|bytes| bytes as u64),
                time: (row.from, row.to),
            };
            tally.add(&stretch);
            if let Some(bytes) = row.parked.filter(|bytes| *bytes > 0) {
                tally.add_parked(&Stretch {
                    bytes: Some(bytes as u64),
                    ..stretch
                });
            }
            row.freed
                .iter()
                .for_each(|bytes| tally.add_reclaimed(name, *bytes as u64));
        }
    }
    tallies.extend((!groupings.contains(&By::Node)).then(|| (By::Node, Tally::new(window, &gaps))));
    Ok(tallies
        .into_iter()
        .flat_map(|(by, tally)| tally.finish(by).into_iter().map(move |usage| (by, usage)))
        .collect())
}

/// For each node that was in the fleet in the window: its gaps, and the time before, between and after.
async fn gaps(db: &mut Connection, (from, to): Interval) -> Result<HashMap<String, Vec<Interval>>> {
    let select = sqlx::query!(
        r#"WITH member AS (
            SELECT * FROM memberships WHERE joined_at < at_ms($2) AND (removed_at IS NULL OR removed_at > at_ms($1))
        )
        SELECT node AS "node!",
            coalesce(epoch_ms(lag(removed_at) OVER (PARTITION BY node ORDER BY joined_at)), $1) AS "from!",
            epoch_ms(joined_at) AS "to!"
        FROM member
        UNION ALL
        SELECT node, epoch_ms(max(removed_at)), $2 FROM member GROUP BY node HAVING every(removed_at IS NOT NULL)
        UNION ALL
        SELECT node, epoch_ms(started_at), coalesce(epoch_ms(ended_at), $2) FROM all_gaps
        WHERE started_at < at_ms($2) AND (ended_at IS NULL OR ended_at > at_ms($1))
            AND node IN (SELECT node FROM member)"#,
        from,
        to
    );
    let mut gaps = HashMap::<_, Vec<_>>::new();
    for gap in select.fetch_all(db).await? {
        gaps.entry(gap.node)
            .or_default()
            .extend((gap.from < gap.to).then_some((gap.from, gap.to)));
    }
    Ok(gaps
        .into_iter()
        .map(|(node, gaps)| (node, merge(gaps)))
        .collect())
}

/// Sums every day that is over and has no sums, the latest first.
pub async fn sum_days(pool: &Pool, kept_for: Span) -> Result<()> {
    let (from, now) = stored_time(pool, kept_for).await?;
    let done = summed_days(&mut pool.acquire().await?, (from, now)).await?;
    for day in ((from + DAY_MS - 1) / DAY_MS..(now - 2 * LATE_MS) / DAY_MS)
        .rev()
        .filter(|day| !done.contains(day))
    {
        let mut db = pool.begin().await?;
        sqlx::query!("SELECT pg_advisory_xact_lock(hashtext('janitor usage'))")
            .execute(&mut *db)
            .await?;
        let claim = sqlx::query!(
            "INSERT INTO usage_days (day) VALUES (date '1970-01-01' + $1::integer) ON CONFLICT DO NOTHING",
            day as i32
        );
        if claim.execute(&mut *db).await?.rows_affected() == 0 {
            continue;
        }
        for rows in tally(&mut db, By::ALL, None, (day * DAY_MS, (day + 1) * DAY_MS))
            .await?
            .chunks(10_000)
        {
            let insert = sqlx::query!(
"INSERT INTO usage (
                    by, day, name, gpu_hours, idle_gpu_hours, orphaned_gpu_hours, gib_hours, idle_gib_hours,
                    orphaned_gib_hours, parked_gib_hours, reclaimed_bytes, observed_hours, unobserved_hours
                )
                SELECT pair->>0, date '1970-01-01' + $1::integer, name, gpu_hours, idle_gpu_hours, orphaned_gpu_hours,
                     gib_hours, idle_gib_hours, orphaned_gib_hours, parked_gib_hours, reclaimed_bytes, observed_hours, unobserved_hours
                 FROM jsonb_array_elements($2) pair, jsonb_populate_record(NULL::usage, pair->1)",
day as i32,
Json(rows) as _
);
            insert.execute(&mut *db).await?;
        }
        db.commit().await?;
    }
    Ok(())
}

/// Drops the sums that news of this time would make wrong. Until the transaction ends, no day is summed.
pub async fn forget_from(db: &mut Connection, at: Timestamp) -> Result<()> {
    let is_late =
        at.as_millisecond() / DAY_MS < (Timestamp::now().as_millisecond() - LATE_MS) / DAY_MS;
    if is_late {
        sqlx::query!("SELECT pg_advisory_xact_lock_shared(hashtext('janitor usage'))")
            .execute(&mut *db)
            .await?;
        let delete = sqlx::query!(
            "DELETE FROM usage_days WHERE day >= date '1970-01-01' + $1::integer",
            (at.as_millisecond() / DAY_MS) as i32
        );
        delete.execute(db).await?;
    }
    Ok(())
}
