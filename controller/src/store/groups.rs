//! Stores a change on a node: its groups as they are now, its report, and what both mean for history.

use super::holding_rules::{Observation, StoredGroup};
use super::set_aside::Unstorable;
use super::{Connection, conditions, holdings};
use anyhow::Result;
use janitor_domain::record::event::Change;
use janitor_domain::report::bounds::MOST_GROUPS;
use janitor_domain::report::{Gpu, Group, Report};
use sqlx::types::Json;
use std::collections::HashSet;

/// The groups whose ids are in `skipped` go on, but keep what is stored of them.
pub async fn apply(
    db: &mut Connection,
    node: &str,
    event: u64,
    change: &Change,
    skipped: &[&str],
) -> Result<()> {
    let report = &change.report;
    let mut groups = with_distinct_keys(db, node, change).await?;
    let ended: Vec<_> = change
        .ended
        .iter()
        .flat_map(|id| [id.clone(), parked_key(id)])
        .collect();
    if change.baseline {
        let keys: Vec<_> = groups.iter().map(|stored| stored.key.clone()).collect();
        sqlx::query!(
            "DELETE FROM groups WHERE node = $1
                AND (id <> ALL($2) OR EXISTS (SELECT FROM reports WHERE node = $1 AND boot_id <> $3))",
            node, &keys, report.boot_id,
        )
        .execute(&mut *db)
        .await?;
    } else if !ended.is_empty() {
        sqlx::query!(
            "DELETE FROM groups WHERE node = $1 AND id = ANY($2)",
            node,
            &ended
        )
        .execute(&mut *db)
        .await?;
    }
    groups.retain(|stored| !skipped.contains(&stored.group.id.as_str()));
    put_groups(db, node, report, &groups).await?;
    super::names::note(db, groups.iter().map(|stored| stored.group)).await?;
    let observation = Observation {
        report,
        groups: &groups,
        ended: &ended,
        is_baseline: change.baseline,
        skipped,
    };
    holdings::record(db, node, event, &observation).await?;
    conditions::record(db, node, event, report).await?;
    put_report(db, node, report).await
}

/// Stores one group alone, to learn whether it can be. The caller undoes it.
pub async fn try_one(
    db: &mut Connection,
    node: &str,
    event: u64,
    report: &Report,
    group: &Group,
) -> Result<()> {
    let groups = &[StoredGroup {
        key: group.id.clone(),
        group,
    }];
    put_groups(db, node, report, groups).await?;
    let observation = Observation {
        report,
        groups,
        ended: &[],
        is_baseline: false,
        skipped: &[],
    };
    holdings::record(db, node, event, &observation).await
}

fn parked_key(id: &str) -> String {
    format!("{id}+parked")
}

/// A group is stored under its id. But an agent of release 0.1.0 can give a parked group's id to a new
/// group, and then reports the two together or by turns. The parked one gives way.
async fn with_distinct_keys<'a>(
    db: &mut Connection,
    node: &str,
    change: &'a Change,
) -> Result<Vec<StoredGroup<'a>>> {
    let groups = &change.report.groups;
    let (mut keyed, mut taken) = (Vec::new(), HashSet::new());
    for group in groups {
        let mut key = group.id.clone();
        if group.parked.is_some() {
            let has_twin = groups
                .iter()
                .any(|other| other.id == group.id && other.parked.is_none());
            if has_twin || !change.baseline && has_stored_twin(db, node, group).await? {
                key = parked_key(&group.id);
            }
        }
        while !taken.insert(key.clone()) {
            key.push('+');
        }
        keyed.push(StoredGroup { key, group });
    }
    Ok(keyed)
}

/// Whether other processes are stored under this parked group's id.
async fn has_stored_twin(db: &mut Connection, node: &str, parked: &Group) -> Result<bool> {
    let select = sqlx::query_scalar!(
        r#"SELECT body AS "body: Json<Group>" FROM groups WHERE node = $1 AND id = $2"#,
        node,
        parked.id
    );
    let stored = select.fetch_optional(db).await?;
    Ok(stored.is_some_and(|other| {
        other.parked.is_none() && !other.pids().any(|pid| parked.involves(pid))
    }))
}

async fn put_groups(
    db: &mut Connection,
    node: &str,
    report: &Report,
    groups: &[StoredGroup<'_>],
) -> Result<()> {
    if groups.is_empty() {
        return Ok(());
    }
    let known_bytes = |group: &Group| {
        group
            .memory
            .iter()
            .filter_map(|share| share.bytes)
            .sum::<u64>() as i64
    };
    let keys: Vec<_> = groups.iter().map(|stored| stored.key.clone()).collect();
    let bodies: Vec<_> = groups.iter().map(|stored| stored.group).collect();
    let bytes: Vec<_> = bodies.iter().copied().map(known_bytes).collect();
    let upsert = sqlx::query_scalar!(
        r#"WITH put AS (
            INSERT INTO groups (node, id, verdict, bytes, observed_ms, body)
            SELECT $1, id, body->>'verdict', bytes, $2, body
            FROM ROWS FROM (unnest($3::text[]), jsonb_array_elements($4), unnest($5::bigint[])) AS sent (id, body, bytes)
            ON CONFLICT (node, id) DO UPDATE
            SET verdict = excluded.verdict, bytes = excluded.bytes, observed_ms = $2, body = excluded.body
        )
        SELECT count(*) AS "before!" FROM groups WHERE node = $1"#,
        node,
        report.observed_ms as i64,
        &keys,
        Json(bodies) as _,
        &bytes,
    );
    let before = upsert.fetch_one(db).await?;
    if before as usize > MOST_GROUPS {
        return Err(Unstorable(format!(
            "the node has {before} groups, and the limit is {MOST_GROUPS}"
        ))
        .into());
    }
    Ok(())
}

async fn put_report(db: &mut Connection, node: &str, report: &Report) -> Result<()> {
    let sum =
        |figure: fn(&Gpu) -> Option<u64>| report.gpus.iter().filter_map(figure).sum::<u64>() as i64;
    let without_groups = Report {
        groups: Vec::new(),
        ..report.clone()
    };
    sqlx::query!(
        "WITH clocks AS (UPDATE nodes SET uptime_ms = $2, observed_ms = $3 WHERE name = $1)
        INSERT INTO reports (
            node, boot_id, maintenance, gpus, gpus_needing_recovery, total_bytes, used_bytes, unexplained_bytes, body
        ) VALUES ($1, $4, $5, $6, $7, $8, $9, $10, $11)
        ON CONFLICT (node) DO UPDATE SET boot_id = $4, maintenance = $5, gpus = $6, gpus_needing_recovery = $7,
            total_bytes = $8, used_bytes = $9, unexplained_bytes = $10, body = $11",
        node, report.uptime_ms as i64, report.observed_ms as i64, report.boot_id, report.maintenance,
        report.gpus.len() as i32, sum(|gpu| gpu.recovery.map(|_| 1)) as i32,
        sum(|gpu| gpu.total_bytes), sum(|gpu| gpu.used_bytes), sum(|gpu| gpu.unexplained_bytes),
        Json(without_groups) as _,
    )
    .execute(db)
    .await?;
    Ok(())
}
