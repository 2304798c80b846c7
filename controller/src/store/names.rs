//! The names that the fleet has seen: users with their Unix groups, and nodes with their labels.

use super::{Connection, Pool};
use anyhow::Result;
use janitor_domain::act::members::UnixGroups;
use janitor_domain::policy::doubts::Known;
use janitor_domain::report::Group;
use sqlx::types::Json;
use std::collections::BTreeMap;

/// Notes the owners of these groups, and whom they run as. It writes only what is new, so that many nodes can
/// report on one user without waiting for each other.
pub async fn note(db: &mut Connection, groups: impl Iterator<Item = &Group>) -> Result<()> {
    let mut seen = BTreeMap::<&str, Option<&[String]>>::new();
    for group in groups {
        if let Some(eldest) = group.processes.first() {
            seen.entry(&eldest.user).or_default();
        }
        let entry = seen.entry(&group.owner).or_default();
        *entry = group
            .unix_groups_known
            .then_some(&*group.unix_groups)
            .or(*entry);
    }
    if seen.is_empty() {
        return Ok(());
    }
    let upsert = sqlx::query!(
        "INSERT INTO users (name, unix_groups)
        SELECT key, coalesce(given, '{}') FROM jsonb_each($1), LATERAL (
            SELECT CASE WHEN value <> 'null' THEN ARRAY(SELECT jsonb_array_elements_text(value)) END AS given
        ) it
        WHERE NOT EXISTS (SELECT FROM users WHERE name = key AND unix_groups = coalesce(given, unix_groups))
        ORDER BY key
        ON CONFLICT (name) DO UPDATE SET unix_groups = excluded.unix_groups",
        Json(seen) as _
    );
    upsert.execute(db).await?;
    Ok(())
}

pub async fn users(pool: &Pool) -> Result<UnixGroups> {
    let rows = sqlx::query!("SELECT name, unix_groups FROM users")
        .fetch_all(pool)
        .await?;
    Ok(rows
        .into_iter()
        .map(|row| (row.name, row.unix_groups))
        .collect())
}

pub async fn known(pool: &Pool) -> Result<Known> {
    let select = sqlx::query!(
        r#"SELECT name, labels AS "labels: Json<BTreeMap<String, String>>" FROM nodes"#
    );
    let nodes = select.fetch_all(pool).await?;
    Ok(Known {
        users: users(pool).await?,
        nodes: nodes
            .into_iter()
            .map(|row| (row.name, row.labels.0))
            .collect(),
    })
}
