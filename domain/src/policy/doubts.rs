//! Holds a policy's names against the fleet's. A name that fits nothing is no error, since a person or a node
//! may be yet to come. But in an exemption it protects nobody, so whoever applies the policy must hear of it.

use super::values::{Labels, Nodes};
use super::{Policy, Rule};
use crate::act::members::UnixGroups;
use crate::report::Verdict;
use crate::text::words::did_you_mean;
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

/// The names that the fleet has seen.
#[derive(Debug, Default)]
pub struct Known {
    /// Everybody who has held a GPU.
    pub users: UnixGroups,
    /// With their labels.
    pub nodes: BTreeMap<String, BTreeMap<String, String>>,
}

struct Names<'a> {
    place: String,
    users: &'a [String],
    teams: &'a [String],
    nodes: &'a Nodes,
    labels: &'a Labels,
}

impl Known {
    fn unix_groups(&self) -> BTreeSet<&str> {
        self.users.values().flatten().map(String::as_str).collect()
    }

    /// `pattern` may end in `*`.
    pub fn doubt_of_user(&self, pattern: &str) -> Option<String> {
        let fits = |user: &String| {
            pattern
                .strip_suffix('*')
                .map_or(user == pattern, |start| user.starts_with(start))
        };
        if self.users.keys().any(fits) {
            return None;
        }
        let hint = did_you_mean(pattern, self.users.keys().map(String::as_str));
        Some(format!(
            "no user `{}` has held a GPU in this fleet{hint}",
            crate::text::line(pattern, 64)
        ))
    }

    fn doubt_of_labels(&self, labels: &Labels) -> Option<String> {
        if labels.is_any() || self.nodes.values().any(|own| labels.fit(own)) {
            return None;
        }
        let pair = |(key, value)| format!("{key}={value}");
        let all: BTreeSet<_> = self.nodes.values().flatten().map(pair).collect();
        let wanted: Vec<_> = labels.iter().map(pair).collect();
        Some(match wanted.iter().find(|it| !all.contains(*it)) {
            Some(label) => format!(
                "no node has the label `{label}`{}",
                did_you_mean(label, all.iter().map(String::as_str))
            ),
            None => format!("no node has all of the labels {}", wanted.join(", ")),
        })
    }
}

impl Policy {
    /// What is odd about the file by itself.
    pub fn doubts_at(&self, now: Timestamp) -> Vec<String> {
        let past = self.exemptions().filter_map(|it| {
            let until = it.until.filter(|until| until.0 <= now)?.0;
            Some(format!(
                "exemption `{}`: it ended at {until:.0}, so it protects nobody",
                it.name
            ))
        });
        let as_users = self.names().into_iter().flat_map(|names| {
            let teams = names.users.iter().filter_map(|user| user.strip_prefix(['@', '%']).map(|team| (user, team)));
            Vec::from_iter(teams.map(|(user, team)| {
                format!("{}: `{user}` is taken for a user's name: for a team or a Unix group, write team = \"{team}\"", names.place)
            }))
        });
        past.chain(as_users).collect()
    }

    /// What it names that the fleet does not have.
    pub fn doubts_in(&self, known: &Known) -> Vec<String> {
        let mut doubts = Vec::new();
        for names in self.names() {
            let users = names
                .users
                .iter()
                .filter(|user| !user.starts_with(['@', '%']));
            let all = users
                .filter_map(|user| known.doubt_of_user(user))
                .chain(
                    names
                        .teams
                        .iter()
                        .filter_map(|team| self.doubt_of_team(team, known)),
                )
                .chain(
                    names
                        .nodes
                        .doubts(&Vec::from_iter(known.nodes.keys().map(String::as_str))),
                )
                .chain(known.doubt_of_labels(names.labels));
            doubts.extend(all.map(|doubt| format!("{}: {doubt}", names.place)));
        }
        let unix_groups = known.unix_groups();
        for (team, members) in self.teams.listed() {
            let groups = members
                .unix_groups
                .iter()
                .filter(|it| !unix_groups.contains(it.as_str()));
            let groups = groups.map(|it| {
                format!(
                    "nobody who has held a GPU is in the Unix group `{it}`{}",
                    did_you_mean(it, unix_groups.iter().copied())
                )
            });
            let all = members
                .users
                .iter()
                .filter_map(|user| known.doubt_of_user(user))
                .chain(groups);
            doubts.extend(all.map(|doubt| format!("team `{team}`: {doubt}")));
        }
        doubts
    }

    pub fn doubt_of_team(&self, team: &str, known: &Known) -> Option<String> {
        let mut all = known.unix_groups();
        all.extend(self.teams.listed().map(|(name, _)| name.as_str()));
        (!all.contains(team)).then(|| {
            let (team, hint) = (crate::text::line(team, 64), did_you_mean(team, all));
            format!("`{team}` is not in the policy's [teams], nor a Unix group of anybody who has held a GPU{hint}")
        })
    }

    /// What people tend to misread, though nothing is wrong.
    pub fn reminders(&self) -> Vec<String> {
        let waits_for_idle =
            |rule: &&Rule| rule.verdict.contains(&Verdict::Idle) && rule.idle_for.is_none();
        let reminder = |rule: &Rule| {
            format!(
                "rule `{}`: its `after` ({}) adds to each node's `idle_after` (1h by default), since a job counts as idle only then",
                rule.name, rule.after
            )
        };
        self.rules().filter(waits_for_idle).map(reminder).collect()
    }

    fn names(&self) -> Vec<Names<'_>> {
        macro_rules! names {
            ($kind:literal, $all:expr) => {
                $all.map(|it| Names {
                    place: format!("{} `{}`", $kind, crate::text::line(&it.name, 60)),
                    users: &it.user,
                    teams: &it.team,
                    nodes: &it.node,
                    labels: &it.labels,
                })
            };
        }
        names!("exemption", self.exemptions())
            .chain(names!("rule", self.rules()))
            .chain(names!("quota", self.quotas()))
            .collect()
    }
}
