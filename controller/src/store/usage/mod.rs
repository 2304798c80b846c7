//! Usage. What has stored sums is read from those, and the rest from history, by the code that made them.

mod days;
mod raw;
mod so_far;

pub use days::sum_days;
pub use so_far::{early_end, sum_so_far};

use super::{Connection, Pool};
use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt};
use janitor_domain::record::breakdown::Breakdown;
use janitor_domain::record::usage::{By, Interval, Tally, Usage};
use janitor_domain::text::units::Span;
use jiff::Timestamp;
use std::collections::HashMap;

const DAY_MS: i64 = 86_400_000;
/// Events that are younger than this cannot belong to a time that has been summed.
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
    // One snapshot, so that a day whose sums are dropped meanwhile is neither missed nor counted twice.
    let mut db = pool.begin_snapshot().await?;
    let gaps = &raw::gaps(&mut db, window).await?;
    let mut days = days::summed(&mut db, window).await?;
    days.retain(|_| own_names.is_none());
    let rest = (window.0.div_euclid(DAY_MS)..=window.1.div_euclid(DAY_MS))
        .filter(|day| !days.contains(day));
    let rest = rest
        .map(|day| (window.0.max(day * DAY_MS), window.1.min((day + 1) * DAY_MS)))
        .filter(|(from, to)| from < to);
    let part_of_day = move |time| async move {
        let db = &mut pool.acquire().await?;
        if breakdown.stored() == Some(By::User)
            && let Some(sums) = so_far::sums(db, time).await?
        {
            return Ok(sums);
        }
        let rows = raw::tally(db, &[by], own_names, time, gaps).await?;
        anyhow::Ok(rows.into_iter().map(|(_, usage)| usage).collect())
    };
    let parts = futures_util::stream::iter(rest.collect::<Vec<_>>())
        .map(part_of_day)
        .buffer_unordered(2)
        .try_fold(HashMap::new(), async |totals, part| {
            Ok(add_up(totals, part))
        });
    // The connection goes back as soon as it can, since the other parts may be waiting for one.
    let days = &days;
    let (totals, sums) =
        tokio::try_join!(parts, async move { days::sums(&mut db, by, days).await })?;
    let mut rows = Vec::from_iter(add_up(totals, sums).into_values());

    // Before a node joined, nobody watched it either.
    let hours = (asked.1.min(stored.1) - asked.0) as f64 / 3_600_000.0;
    let complete =
        |node: &mut Usage| node.unobserved_hours = (hours - node.observed_hours).max(0.0);
    if by == By::Node {
        rows.iter_mut().for_each(complete);
        return Ok((rows.clone(), rows));
    }
    let mut nodes = Tally::new(window, gaps).finish(By::Node);
    nodes.iter_mut().for_each(complete);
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

fn add_up(mut totals: HashMap<String, Usage>, part: Vec<Usage>) -> HashMap<String, Usage> {
    for usage in part {
        match totals.get_mut(&usage.name) {
            Some(total) => total.add(&usage),
            None => drop(totals.insert(usage.name.clone(), usage)),
        }
    }
    totals
}

/// Until the transaction ends, no late news is stored.
async fn lock(db: &mut Connection) -> Result<()> {
    sqlx::query!("SELECT pg_advisory_xact_lock(hashtext('janitor usage'))")
        .execute(db)
        .await?;
    Ok(())
}

/// Drops the sums that news of this time would make wrong. Until the transaction ends, none are begun.
pub async fn forget_from(db: &mut Connection, at: Timestamp) -> Result<()> {
    let at = at.as_millisecond();
    if at < Timestamp::now().as_millisecond() - LATE_MS {
        sqlx::query!("SELECT pg_advisory_xact_lock_shared(hashtext('janitor usage'))")
            .execute(&mut *db)
            .await?;
        let delete = sqlx::query!(
            "WITH so_far AS (DELETE FROM usage_so_far WHERE until >= at_ms($2))
            DELETE FROM usage_days WHERE day >= date '1970-01-01' + $1::integer",
            (at / DAY_MS) as i32,
            at
        );
        delete.execute(db).await?;
    }
    Ok(())
}
