//! The names of nodes and users that a person has typed, held against those that there are.

use crate::connect::{self, Place};
use crate::exit::BadUsage;
use anyhow::{Result, bail};
use futures_util::TryStreamExt;
use janitor_domain::report::{Node, Verdict};
use janitor_domain::text::words::did_you_mean;
use janitor_domain::text::{self, hostlist};
use janitor_proto::v1::oversight_client::OversightClient;
use janitor_proto::{Wire, v1};
use std::collections::BTreeSet;

/// Expands `node[01-08]` and `gpu*`, and drops repeats.
pub async fn nodes(place: &Place, lists: &[String]) -> Result<Vec<String>> {
    let (mut names, mut fleet) = (BTreeSet::new(), None);
    for item in lists.iter().flat_map(|list| hostlist::items(list)) {
        let Some(start) = item.trim().strip_suffix('*') else {
            names.extend(hostlist::expand(item).map_err(BadUsage)?);
            continue;
        };
        let starts = if start.is_empty() {
            Vec::new()
        } else {
            hostlist::parse(start).map_err(BadUsage)?
        };
        if fleet.is_none() {
            fleet = Some(all_nodes(place).await?);
        }
        let fits =
            |name: &&String| start.is_empty() || starts.iter().any(|it| it.matches_start_of(name));
        let fitting: Vec<_> = fleet.iter().flatten().filter(fits).cloned().collect();
        // No names would mean every node.
        if fitting.is_empty() {
            bail!(hostlist::no_such_node(item, &fleet.unwrap_or_default()));
        }
        names.extend(fitting);
    }
    Ok(names.into_iter().collect())
}

async fn all_nodes(place: &Place) -> Result<Vec<String>> {
    let request = place.with_fleet(v1::ListRequest {
        // The fewest groups that can be asked for.
        verdicts: vec![Verdict::Parked].into_wire(),
        at_once: true,
        ..Default::default()
    });
    let nodes = connect::list(&mut place.control().await?, request).await?;
    nodes.map_ok(|node| node.name).try_collect().await
}

/// A misspelt name fits nothing, and that looks like good news. A failure here is left for the command itself to meet.
pub async fn warn_of_unknown(place: &Place, user: Option<&str>, team: Option<&str>) {
    if place.is_local() || user.or(team).is_none() {
        return;
    }
    let request = v1::CheckNamesRequest {
        user: user.map(str::to_owned),
        team: team.map(|team| team.trim_start_matches('@').to_owned()),
    };
    if let Ok(channel) = place.controller().await
        && let Ok(answer) = OversightClient::new(channel).check_names(request).await
    {
        let warnings = Vec::<String>::from_wire(answer.into_inner().warnings).unwrap_or_default();
        warnings
            .iter()
            .for_each(|warning| remark!("warning: {warning}"));
    }
}

/// The same with no controller, where only the accounts and the present holders are known.
pub fn warn_of_unknown_here(user: &str, nodes: &[Node]) {
    let groups = nodes.iter().flat_map(|node| &node.report.groups);
    let known: BTreeSet<_> = groups
        .flat_map(|it| it.processes.iter().map(|it| &*it.user).chain([&*it.owner]))
        .collect();
    if !known.contains(user) && matches!(nix::unistd::User::from_name(user), Ok(None)) {
        remark!(
            "warning: there is no user `{}` here{}",
            text::line(user, 64),
            did_you_mean(user, known)
        );
    }
}
