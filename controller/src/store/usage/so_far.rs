//! Each user's usage since midnight in UTC, summed every few minutes. However short a time is, adding it up
//! means reading every holding that is open then, which takes seconds in a large fleet.

use super::{DAY_MS, LATE_MS, add_up, lock, raw};
use crate::store::{Connection, Pool};
use anyhow::Result;
use janitor_domain::record::usage::{By, Interval, Usage};
use sqlx::types::Json;
use std::collections::HashMap;

/// With fewer open holdings, history itself is read quickly enough.
const LARGE_FLEET: i64 = 10_000;
const PAUSE_MS: i64 = 300_000;
/// A report may end this much early, if its period is at least `LONG_PERIOD_MS`.
const MOST_LEFT_OUT_MS: i64 = 20 * 60_000;
const LONG_PERIOD_MS: i64 = 7 * DAY_MS;

fn midnight_before(at: i64) -> i64 {
    (at - 1).div_euclid(DAY_MS) * DAY_MS
}

/// Where a long period can end instead, so that its last day has sums.
pub async fn early_end(pool: &Pool, (from, to): Interval) -> Result<Option<i64>> {
    if to - from < LONG_PERIOD_MS {
        return Ok(None);
    }
    let select = sqlx::query_scalar!(
        "SELECT epoch_ms(max(until)) FROM usage_so_far WHERE sums IS NOT NULL AND epoch_ms(until) BETWEEN $1 AND $2",
        to - MOST_LEFT_OUT_MS,
        to
    );
    Ok(select.fetch_one(pool).await?)
}

/// Those of just this time, if there are any.
pub async fn sums(db: &mut Connection, (from, to): Interval) -> Result<Option<Vec<Usage>>> {
    if from != midnight_before(to) {
        return Ok(None);
    }
    let select = sqlx::query_scalar!(
        r#"SELECT sums AS "sums: Json<Vec<Usage>>" FROM usage_so_far WHERE epoch_ms(until) = $1"#,
        to
    );
    Ok(select
        .fetch_optional(db)
        .await?
        .flatten()
        .map(|sums| sums.0))
}

/// Adds what has happened since the last sums.
pub async fn sum_so_far(pool: &Pool) -> Result<()> {
    let select = sqlx::query!(
        r#"SELECT epoch_ms(now()) AS "now!", epoch_ms(max(until)) AS last_begun,
            epoch_ms(max(until) FILTER (WHERE sums IS NOT NULL)) AS last_done,
            (SELECT count(*) FROM (SELECT FROM holdings WHERE ended_at IS NULL LIMIT $1) open) AS "open!"
        FROM usage_so_far"#,
        LARGE_FLEET
    );
    let state = select.fetch_one(pool).await?;
    let until = state.now - 2 * LATE_MS;
    if state.open < LARGE_FLEET || state.last_begun.is_some_and(|last| until - last < PAUSE_MS) {
        return Ok(());
    }
    begin(pool, until).await?;

    let (db, midnight) = (&mut pool.acquire().await?, midnight_before(until));
    let last_done = state.last_done.unwrap_or(midnight).max(midnight);
    let (from, earlier) = match sums(db, (midnight, last_done)).await? {
        Some(earlier) => (last_done, earlier),
        None => (midnight, Vec::new()),
    };
    let gaps = raw::gaps(db, (from, until)).await?;
    let since = raw::tally(db, &[By::User], None, (from, until), &gaps).await?;
    let since = since.into_iter().map(|(_, usage)| usage).collect();
    let totals = add_up(add_up(HashMap::new(), earlier), since);
    let update = sqlx::query!(
        "UPDATE usage_so_far SET sums = $2 WHERE until = at_ms($1)",
        until,
        Json(Vec::from_iter(totals.into_values())) as _
    );
    update.execute(db).await?;
    Ok(())
}

/// Adds a row with no sums yet. Late news need not wait while they are made: it deletes that row, and
/// so they are never stored. The rows of an hour are kept, for when such news spoils the newest.
async fn begin(pool: &Pool, until: i64) -> Result<()> {
    let mut db = pool.begin().await?;
    lock(&mut db).await?;
    let insert = sqlx::query!(
        "WITH old AS (DELETE FROM usage_so_far WHERE until < at_ms($1) - interval '1 hour')
        INSERT INTO usage_so_far (until) VALUES (at_ms($1)) ON CONFLICT DO NOTHING",
        until
    );
    insert.execute(&mut *db).await?;
    Ok(db.commit().await?)
}
