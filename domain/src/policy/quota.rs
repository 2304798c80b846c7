//! Quotas: how much an owner or a team may hold. They tell, and never kill.

use super::teams::{self, Teams};
use super::values::{self, Labels, Nodes};
use crate::act::terms::{Terms, is_whose};
use crate::report::{Group, Node, Verdict};
use crate::text;
use crate::text::units::{Size, Span};
use jiff::Timestamp;
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};

crate::words! {
    Per as "subject" {
        Owner = "owner",
        Team = "team",
    }
}

crate::words! {
    #[derive(Default)]
    Scope as "scope" {
        #[default]
        Fleet = "fleet",
        Node = "node",
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Quota {
    pub name: String,
    max_gpus: Option<usize>,
    max_memory: Option<Size>,
    #[serde(default)]
    pub after: Span,
    per: Option<Per>,
    #[serde(default)]
    scope: Scope,
    #[serde(default)]
    pub(super) node: Nodes,
    #[serde(default)]
    pub(super) labels: Labels,
    #[serde(default, deserialize_with = "values::patterns")]
    pub(super) user: Vec<String>,
    #[serde(default, deserialize_with = "teams::names")]
    pub(super) team: Vec<String>,
}

/// What one owner or team holds, of all that one quota counts.
#[derive(Debug, Clone)]
pub struct Account<'a> {
    pub quota: &'a Quota,
    /// An owner's name, or "team NAME".
    pub subject: String,
    /// For a quota on each node.
    pub node: Option<String>,
    gpus: BTreeSet<(String, String)>,
    bytes: u64,
    /// Each owner's largest group, with its node.
    pub largest: BTreeMap<String, (String, Group)>,
}

/// Adds up the fleet, a node at a time.
pub struct Census<'a> {
    quotas: Vec<&'a Quota>,
    teams: &'a Teams,
    accounts: BTreeMap<(&'a str, String, Option<String>), Account<'a>>,
}

impl Quota {
    /// Finds a contradiction, and the key to blame.
    pub(super) fn check<'a>(
        &self,
        mut earlier: impl Iterator<Item = &'a Self>,
    ) -> Result<(), (&'static str, String)> {
        if self.name.is_empty() || text::line(&self.name, 60) != self.name {
            Err((
                "name",
                "a quota's name is 1 to 60 printable characters".to_owned(),
            ))
        } else if earlier.any(|other| other.name == self.name) {
            Err((
                "name",
                format!("two quotas are called `{}`: rename one", self.name),
            ))
        } else if self.max_gpus.is_none() && self.max_memory.is_none() {
            Err((
                "name",
                format!(
                    "quota `{}` caps nothing: give it `max_gpus` or `max_memory`",
                    self.name
                ),
            ))
        } else {
            Ok(())
        }
    }

    fn subjects(&self, teams: &Teams, group: &Group) -> Vec<String> {
        let is_in = |team: &&String| {
            let members = teams.members(std::slice::from_ref(team));
            members.is_some_and(|members| members.own(group) == Some(true))
        };
        let named: Vec<_> = self.team.iter().filter(is_in).cloned().collect();
        let as_team = |name: String| format!("team {name}");
        match (self.per, self.team.is_empty()) {
            (None | Some(Per::Owner), true) => vec![group.owner.clone()],
            (Some(Per::Owner), false) => named
                .first()
                .map(|_| group.owner.clone())
                .into_iter()
                .collect(),
            (Some(Per::Team), true) => teams
                .of(&group.owner, &group.unix_groups)
                .into_iter()
                .map(as_team)
                .collect(),
            (None | Some(Per::Team), false) => named.into_iter().map(as_team).collect(),
        }
    }
}

impl<'a> Census<'a> {
    pub(super) fn new(quotas: Vec<&'a Quota>, teams: &'a Teams) -> Self {
        let accounts = BTreeMap::new();
        Self {
            quotas,
            teams,
            accounts,
        }
    }

    /// What an offline node last said may be long over, so it does not count. Nor does what is exempt.
    pub fn add(&mut self, node: &Node, terms: &Terms, now: Timestamp) {
        let counts = |group: &&Group| {
            node.online
                && !node.paused
                && group.verdict != Verdict::System
                && terms.exemption(group, now).is_none()
        };
        for group in node.report.groups.iter().filter(counts) {
            for quota in &self.quotas {
                if !quota.node.has(&node.name)
                    || !quota.labels.fit(&node.labels)
                    || !is_whose(&quota.user, &[], group)
                {
                    continue;
                }
                for subject in quota.subjects(self.teams, group) {
                    let place = (quota.scope == Scope::Node).then(|| node.name.clone());
                    let key = (quota.name.as_str(), subject.clone(), place.clone());
                    let account = self.accounts.entry(key).or_insert_with(|| Account {
                        quota,
                        subject,
                        node: place,
                        gpus: BTreeSet::new(),
                        bytes: 0,
                        largest: BTreeMap::new(),
                    });
                    account.add(node, group);
                }
            }
        }
    }

    pub fn over_quota(self) -> Vec<Account<'a>> {
        self.accounts
            .into_values()
            .filter(|it| it.excess().is_some())
            .collect()
    }
}

impl Account<'_> {
    fn add(&mut self, node: &Node, group: &Group) {
        // A monitor has every GPU open, and holds none.
        let has_context = |uuid: &str| group.allocations.iter().any(|it| it.uuid == uuid);
        let held = group
            .memory
            .iter()
            .filter(|it| it.bytes.map_or(has_context(&it.uuid), |bytes| bytes > 0));
        for share in held {
            self.gpus.insert((node.name.clone(), share.uuid.clone()));
            self.bytes = self.bytes.saturating_add(share.bytes.unwrap_or(0));
            if self
                .largest
                .get(&group.owner)
                .is_none_or(|(_, it)| it.bytes() < group.bytes())
            {
                self.largest
                    .insert(group.owner.clone(), (node.name.clone(), group.clone()));
            }
        }
    }

    /// What is held, and what is allowed.
    fn excess(&self) -> Option<(String, String)> {
        let gpus = self.quota.max_gpus.filter(|most| self.gpus.len() > *most);
        let memory = self.quota.max_memory.filter(|most| self.bytes > most.0);
        let gpus = gpus.map(|most| (text::count(self.gpus.len(), "GPU"), most.to_string()));
        gpus.or(memory.map(|most| (Size(self.bytes).to_string(), most.to_string())))
    }

    /// "alice holds 5 GPUs on node7, and the quota `fair-share` allows 4".
    pub fn summary(&self) -> String {
        let (held, allowed) = self.excess().unwrap_or_default();
        let place = self
            .node
            .as_ref()
            .map_or("in the fleet".to_owned(), |node| format!("on {node}"));
        format!(
            "{} holds {held} {place}, and the quota `{}` allows {allowed}",
            self.subject, self.quota.name
        )
    }

    /// "node7 (2), node8 (3)".
    pub fn whereabouts(&self) -> String {
        let mut counts = BTreeMap::<_, usize>::new();
        self.gpus
            .iter()
            .for_each(|(node, _)| *counts.entry(node).or_default() += 1);
        let places = counts
            .iter()
            .map(|(node, count)| format!("{} on {node}", text::count(*count, "GPU")));
        text::line(&Vec::from_iter(places).join(", "), 300)
    }
}
