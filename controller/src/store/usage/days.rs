//! The sums of whole days in UTC.

use super::{DAY_MS, LATE_MS, lock, raw, stored_time};
use crate::store::{Connection, Pool};
use anyhow::Result;
use janitor_domain::record::usage::{By, Interval, Usage};
use janitor_domain::text::units::Span;
use sqlx::types::Json;
use std::collections::BTreeSet;

/// Those that lie wholly within the window, counted from 1970.
pub async fn summed(db: &mut Connection, (from, to): Interval) -> Result<BTreeSet<i64>> {
    let days: Vec<i64> =
        sqlx::query_scalar!(r#"SELECT (day - '1970-01-01')::bigint AS "day!" FROM usage_days"#)
            .fetch_all(db)
            .await?;
    Ok(days
        .into_iter()
        .filter(|day| from <= day * DAY_MS && (day + 1) * DAY_MS <= to)
        .collect())
}

pub async fn sums(db: &mut Connection, by: By, days: &BTreeSet<i64>) -> Result<Vec<Usage>> {
    let Some((first, last)) = days.first().zip(days.last()) else {
        return Ok(Vec::new());
    };
    let select = sqlx::query_scalar!(
        r#"SELECT to_json(sums) AS "usage!: Json<Usage>" FROM (
            SELECT name, sum(gpu_hours) gpu_hours, sum(idle_gpu_hours) idle_gpu_hours,
                sum(orphaned_gpu_hours) orphaned_gpu_hours, sum(gib_hours) gib_hours,
                sum(idle_gib_hours) idle_gib_hours, sum(orphaned_gib_hours) orphaned_gib_hours,
                sum(parked_gib_hours) parked_gib_hours, sum(reclaimed_bytes) reclaimed_bytes, sum(observed_hours) observed_hours,
                sum(unobserved_hours) unobserved_hours
            FROM usage
            WHERE by = $3 AND day BETWEEN date '1970-01-01' + $1::integer AND date '1970-01-01' + $2::integer
            GROUP BY name
        ) sums"#,
        *first as i32,
        *last as i32,
        by.word()
    );
    Ok(select
        .fetch_all(db)
        .await?
        .into_iter()
        .map(|row| row.0)
        .collect())
}

/// Sums every day that is over and has no sums, the latest first.
pub async fn sum_days(pool: &Pool, kept_for: Span) -> Result<()> {
    let (from, now) = stored_time(pool, kept_for).await?;
    let done = summed(&mut pool.acquire().await?, (from, now)).await?;
    for day in ((from + DAY_MS - 1) / DAY_MS..(now - 2 * LATE_MS) / DAY_MS)
        .rev()
        .filter(|day| !done.contains(day))
    {
        let mut db = pool.begin().await?;
        lock(&mut db).await?;
        let claim = sqlx::query!(
            "INSERT INTO usage_days (day) VALUES (date '1970-01-01' + $1::integer) ON CONFLICT DO NOTHING",
            day as i32
        );
        if claim.execute(&mut *db).await?.rows_affected() == 0 {
            continue;
        }
        let time = (day * DAY_MS, (day + 1) * DAY_MS);
        let gaps = raw::gaps(&mut db, time).await?;
        for rows in raw::tally(&mut db, By::ALL, None, time, &gaps)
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
