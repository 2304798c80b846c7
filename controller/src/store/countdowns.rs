//! What policy is counting down to on each node.

use super::Connection;
use anyhow::Result;
use janitor_domain::report::pending::Countdown;
use sqlx::types::Json;
use std::collections::BTreeMap;

/// A node's clock and its groups' timers are reported at different moments, so a deadline wavers a little.
const SAME_DEADLINE_MS: u64 = 2000;

/// Stores those of the whole fleet, and tells each node whose own have changed.
pub async fn replace(db: &mut Connection, wanted: BTreeMap<&str, Vec<Countdown>>) -> Result<()> {
    let select =
        sqlx::query!(r#"SELECT node, body AS "body: Json<Vec<Countdown>>" FROM countdowns"#);
    let rows = select.fetch_all(&mut *db).await?;
    let stored: BTreeMap<_, _> = rows.iter().map(|it| (&*it.node, &it.body.0)).collect();
    let ended = stored.keys().filter(|node| !wanted.contains_key(*node));
    let ended: Vec<&str> = ended.copied().collect();
    let changed: BTreeMap<_, _> = wanted
        .iter()
        .filter(|(node, new)| stored.get(*node).is_none_or(|old| !is_same(old, new)))
        .collect();
    if ended.is_empty() && changed.is_empty() {
        return Ok(());
    }
    let write = sqlx::query!(
        "WITH ended AS (
            DELETE FROM countdowns WHERE node = ANY($1) RETURNING node
        ), changed AS (
            INSERT INTO countdowns (node, body) SELECT key, value FROM jsonb_each($2) JOIN nodes ON name = key
            ON CONFLICT (node) DO UPDATE SET body = excluded.body RETURNING node
        )
        SELECT pg_notify($3, node) FROM (TABLE ended UNION TABLE changed) told",
        ended as _,
        Json(changed) as _,
        super::wakeups::CHANNEL
    );
    write.execute(db).await?;
    Ok(())
}

fn is_same(old: &[Countdown], new: &[Countdown]) -> bool {
    let is_same = |(old, new): (&Countdown, &Countdown)| {
        (&old.group, old.verdict, &old.action, &old.rule)
            == (&new.group, new.verdict, &new.action, &new.rule)
            && old.due_observed_ms.abs_diff(new.due_observed_ms) < SAME_DEADLINE_MS
    };
    old.len() == new.len() && old.iter().zip(new).all(is_same)
}
