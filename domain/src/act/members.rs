//! Who is in a team: people by name, and the members of Unix groups.

use crate::report::Group;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Each owner's Unix groups, as a node last reported them.
pub type UnixGroups = BTreeMap<String, Vec<String>>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Members {
    pub users: Vec<String>,
    pub unix_groups: Vec<String>,
}

impl Members {
    pub fn include(&self, user: &str, their_groups: &[String]) -> bool {
        self.users.iter().any(|it| it == user)
            || self.unix_groups.iter().any(|it| their_groups.contains(it))
    }

    /// Whether the group's owner is one of them. `None` if that could not be looked up.
    pub fn own(&self, group: &Group) -> Option<bool> {
        let is_member = self.include(&group.owner, &group.unix_groups);
        let is_sure =
            !group.may_be_anybodys() && (group.unix_groups_known || self.unix_groups.is_empty());
        (is_member || is_sure).then_some(is_member)
    }

    /// The same people by name, as far as they are known.
    pub fn by_name(&self, known: &UnixGroups) -> Self {
        let members = known
            .iter()
            .filter(|(user, groups)| self.include(user, groups));
        Self {
            users: members
                .map(|(user, _)| user)
                .chain(&self.users)
                .cloned()
                .collect(),
            unix_groups: Vec::new(),
        }
    }
}
