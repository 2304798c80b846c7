//! Usage as a person asks for it: by any keys, and of any part of the fleet.

use super::{Pool, names, policies, usage};
use anyhow::Result;
use janitor_domain::record::breakdown::{Breakdown, Capacity, Summary};
use janitor_domain::record::usage::{Interval, Usage};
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
    Ok((
        asked.summarise(accounts, &capacities, &teams, &users),
        fleet.observed_share(),
    ))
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
