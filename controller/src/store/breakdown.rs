//! Usage as a person asks for it: by any keys, and of any part of the fleet.

use super::{Pool, names, policies, usage};
use anyhow::Result;
use janitor_domain::observe::job::Job;
use janitor_domain::record::breakdown::{Breakdown, Capacity, Summary};
use janitor_domain::record::usage::{Interval, Key, Usage};
use janitor_domain::text::units::Span;
use std::collections::{BTreeSet, HashMap};

/// Also the share of the nodes' time that was observed.
pub async fn report(
    pool: &Pool,
    mut asked: Breakdown,
    time: Interval,
    kept_for: Span,
) -> Result<(Summary, Option<f64>)> {
    let (teams, users) = (
        policies::in_force(pool).await?.teams,
        names::users(pool).await?,
    );
    if let Some(members) = teams.members(asked.team.as_slice()) {
        let members = members.by_name(&users).users.into_iter();
        let is_asked = |user: &String| {
            asked
                .users
                .as_ref()
                .is_none_or(|asked| asked.contains(user))
        };
        asked.users = Some(BTreeSet::from_iter(members.filter(is_asked)));
    }
    let (accounts, mut nodes) = usage::accounts(pool, &asked, time, kept_for).await?;
    nodes.retain(|node| asked.nodes.is_empty() || asked.nodes.contains(&node.name));
    let (gpus, mut fleet) = (gpus(pool, &nodes).await?, Usage::default());
    nodes.iter().for_each(|node| fleet.add(node));
    let capacity = |node: Usage| {
        let gpus = gpus.get(&node.name).copied().unwrap_or(0);
        let observed_hours = node.observed_hours;
        (
            node.name,
            Capacity {
                gpus,
                observed_hours,
            },
        )
    };
    let capacities = nodes.into_iter().map(capacity).collect();
    let mut summary = asked.summarise(accounts, &capacities, &teams, &users);
    if let Some(at) = asked.keys.iter().position(|key| *key == Key::Job) {
        label_jobs(pool, &mut summary.rows, at).await?;
    }
    Ok((summary, fleet.observed_share()))
}

/// Names the pods and containers. The job is the name `at` in each row.
async fn label_jobs(pool: &Pool, rows: &mut [Usage], at: usize) -> Result<()> {
    let job_of = |row: &Usage| {
        let (kind, id) = row.names.get(at)?.split_once(':')?;
        let job = Job {
            kind: kind.parse().ok()?,
            id: id.to_owned(),
        };
        Some(job).filter(Job::has_runtime)
    };
    let ids = Vec::from_iter(rows.iter().filter_map(job_of).map(|job| job.id));
    // A container's id may be cut short. No character of an id sorts after the `~`.
    let select = sqlx::query!(
        r#"SELECT asked AS "id!", job_names FROM unnest($1::text[]) asked, LATERAL (
            SELECT job_names FROM holdings
            WHERE job IS NOT NULL AND job->>'id' ~>=~ asked AND job->>'id' ~<~ (asked || '~') AND job_names <> '{}' LIMIT 1
        ) named"#,
        &ids
    );
    let found = select.fetch_all(pool).await?.into_iter();
    let names: HashMap<_, _> = found.map(|row| (row.id, row.job_names)).collect();
    for row in rows {
        row.job_label = job_of(row).and_then(|job| {
            // All of a pod's containers are in one row, so this is the last name but one.
            let names = names.get(&job.id)?;
            Some(job.label(&names[names.len().saturating_sub(2)..]))
        });
    }
    Ok(())
}

/// As each node last reported. One that has been removed, or sees none, has those on which something was held.
async fn gpus(pool: &Pool, nodes: &[Usage]) -> Result<HashMap<String, u32>> {
    let select = sqlx::query!(
        r#"SELECT name AS "name!",
            coalesce(nullif(gpus, 0), (SELECT count(DISTINCT gpu) FROM holdings WHERE holdings.node = name)) AS "gpus!"
        FROM unnest($1::text[]) name LEFT JOIN reports ON node = name"#,
        Vec::from_iter(nodes.iter().map(|node| node.name.as_str())) as _
    );
    let rows = select.fetch_all(pool).await?;
    Ok(rows
        .into_iter()
        .map(|row| (row.name, row.gpus as u32))
        .collect())
}
