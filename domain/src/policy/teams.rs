//! The policy's `[teams]`. A team that is not listed there is the Unix group of that name.

use crate::act::members::Members;
use crate::text::settings::one_or_many;
use serde::{Deserialize, Deserializer, de::Error};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Clone, Default, Deserialize)]
pub struct Teams(BTreeMap<String, Listed>);

/// Users, and Unix groups with an `@` in front.
#[derive(Debug, Clone)]
struct Listed(Members);

impl<'de> Deserialize<'de> for Listed {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut members = Members::default();
        for name in whole_names(from)? {
            match name.strip_prefix('@') {
                Some(group) => members.unix_groups.push(group.to_owned()),
                None => members.users.push(name),
            }
        }
        Ok(Self(members))
    }
}

fn whole_names<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let names = one_or_many::<_, String>(from)?;
    let names: Vec<_> = names.iter().map(|name| name.trim().to_owned()).collect();
    if names
        .iter()
        .any(|it| it.is_empty() || it == "@" || it.contains([',', ';', '?', '*']))
    {
        return Err(D::Error::custom(
            "write one whole name, or a list such as [\"one\", \"two\"]",
        ));
    }
    Ok(names)
}

/// For the key `team`, where an `@` in front is natural and means nothing.
pub fn names<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let bare = |name: &String| name.trim_start_matches('@').to_owned();
    Ok(whole_names(from)?.iter().map(bare).collect())
}

impl Teams {
    pub fn listed(&self) -> impl Iterator<Item = (&String, &Members)> {
        self.0.iter().map(|(name, listed)| (name, &listed.0))
    }

    /// Everybody in any of these teams. `None` if no team is named.
    pub fn members(&self, teams: &[String]) -> Option<Members> {
        let mut all = Members::default();
        for team in teams {
            match self.0.get(team) {
                Some(Listed(members)) => {
                    all.users.extend_from_slice(&members.users);
                    all.unix_groups.extend_from_slice(&members.unix_groups);
                }
                None => all.unix_groups.push(team.clone()),
            }
        }
        (!teams.is_empty()).then_some(all)
    }

    /// The teams that a person's use counts toward: the listed ones or, if the policy lists none, their Unix groups.
    pub fn of(&self, user: &str, their_groups: &[String]) -> BTreeSet<String> {
        if self.0.is_empty() {
            return their_groups.iter().cloned().collect();
        }
        let theirs = self
            .listed()
            .filter(|(_, members)| members.include(user, their_groups));
        theirs.map(|(name, _)| name.clone()).collect()
    }
}
