//! Who may call the controller.

use crate::text::hostlist::Pattern;
use crate::text::{self, hostlist};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

crate::words! {
    /// Each person's role may do all that the one before it may.
    Role as "role" {
        /// A node's. It may do nothing that a person may.
        Agent = "agent",
        Viewer = "viewer",
        Operator = "operator",
        Admin = "admin",
    }
}

/// One key of a person's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub role: Role,
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
    /// An admin has granted it. It counts only for an operator.
    #[serde(default)]
    pub may_park: bool,
    #[serde(default)]
    pub limits: Limits,
    /// The host and path of the `admin.toml` that a controller wrote for this key.
    #[serde(default)]
    pub admin_file: Option<String>,
    /// Unknown for a key from the first release, until it is used.
    #[serde(default)]
    pub certificate_until: Option<Timestamp>,
}

/// A token that can still be used. Its secret is not stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OpenToken {
    pub id: u64,
    pub role: Role,
    /// The person that it is for. Absent in a token for nodes.
    pub user: Option<String>,
    pub created_by: String,
    pub expires_at: Timestamp,
    pub uses_left: Option<u64>,
    pub may_replace: bool,
    /// Those that the person gets.
    #[serde(default)]
    pub limits: Limits,
}

/// The fleet's CA, and how far its rotation has come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CaStatus {
    /// SHA-256 of the certificate of the CA that signs, in hex.
    pub fingerprint: String,
    pub is_sites_own: bool,
    pub expires_at: Timestamp,
    /// This and the next three are set from a rotation until the old CA is retired.
    pub rotated_at: Option<Timestamp>,
    pub old_fingerprint: Option<String>,
    pub left: Vec<LeftBehind>,
    pub old_tokens: u64,
    pub near_their_end: Vec<Expiry>,
}

/// A node or a person that still needs the old CA.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LeftBehind {
    pub role: Role,
    pub name: String,
    pub remedy: String,
}

/// When a certificate runs out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Expiry {
    /// `None` for the CA's own certificate.
    pub role: Option<Role>,
    pub name: String,
    pub expires_at: Timestamp,
}

/// What narrows a person's role. `until` ends all their rights. The others bind what they do, and not
/// what they read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub only_orphans: bool,
    /// Names, ranges such as `node[01-08]`, and prefixes such as `gpu*`. None means every node.
    pub nodes: Vec<String>,
    /// A node must have them all.
    pub labels: BTreeMap<String, String>,
    pub until: Option<Timestamp>,
}

crate::words! {
    /// Names the limits to take away.
    Lift as "limit" {
        Orphans = "orphans",
        Nodes = "nodes",
        Labels = "labels",
        Until = "until",
        All = "all",
    }
}

impl Limits {
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }

    pub fn covers_every_node(&self) -> bool {
        self.nodes.is_empty() && self.labels.is_empty()
    }

    /// When the person's rights ended, if they have.
    pub fn ended(&self, now: Timestamp) -> Option<Timestamp> {
        self.until.filter(|until| *until <= now)
    }

    pub fn covers(&self, node: &str, labels: &BTreeMap<String, String>) -> bool {
        (self.nodes.is_empty() || has_name(&self.patterns(), node, false)) && self.is_met_by(labels)
    }

    /// Whether these allow nothing that `outer` forbids, whatever nodes join and however they are labelled.
    pub fn is_within(&self, outer: &Self) -> bool {
        let allowed = outer.patterns();
        let is_inside = |item: &String| {
            let (list, is_prefix) = without_star(item);
            hostlist::expand(list)
                .is_ok_and(|names| names.iter().all(|name| has_name(&allowed, name, is_prefix)))
        };
        let ends_in_time = |end| self.until.is_some_and(|until| until <= end);
        (self.only_orphans || !outer.only_orphans)
            && (outer.nodes.is_empty()
                || !self.nodes.is_empty() && self.nodes.iter().all(is_inside))
            && outer.is_met_by(&self.labels)
            && outer.until.is_none_or(ends_in_time)
    }

    /// Takes those of `lift` away, and then puts each that `set` has in the place of its like.
    pub fn changed(&self, set: &Self, lift: &[Lift]) -> Self {
        let keeps = |limit| !lift.contains(&limit) && !lift.contains(&Lift::All);
        let mut changed = set.clone();
        changed.only_orphans |= self.only_orphans && keeps(Lift::Orphans);
        if set.nodes.is_empty() && keeps(Lift::Nodes) {
            changed.nodes.clone_from(&self.nodes);
        }
        if set.labels.is_empty() && keeps(Lift::Labels) {
            changed.labels.clone_from(&self.labels);
        }
        changed.until = set.until.or(self.until.filter(|_| keeps(Lift::Until)));
        changed
    }

    /// Refuses limits that nobody could have meant.
    pub fn check(&self, now: Timestamp) -> Result<(), String> {
        const MOST_ITEMS: usize = 100;
        if self.nodes.len() + self.labels.len() > MOST_ITEMS {
            return Err(format!(
                "give at most {MOST_ITEMS} nodes and labels: use ranges such as node[01-08]"
            ));
        }
        for item in &self.nodes {
            let (list, is_prefix) = without_star(item);
            if item == "*" {
                return Err("`*` is every node: leave --nodes out, or give --lift nodes".to_owned());
            }
            if hostlist::parse(list)?.len() > 1 && is_prefix {
                let item = text::line(item, 60);
                return Err(format!(
                    "`{item}` mixes a list and a `*`: give each its own --nodes"
                ));
            }
        }
        if self
            .labels
            .iter()
            .any(|(key, value)| key.is_empty() || value.is_empty())
        {
            return Err("write a label as KEY=VALUE".to_owned());
        }
        match self.ended(now) {
            Some(until) => Err(format!("{until:.0} has passed: give a later --until")),
            None => Ok(()),
        }
    }

    /// Such as "only orphans; only on node[01-08]; until 2027-02-01T00:00:00Z", with the time as `show` writes it.
    pub fn describe(&self, show: impl Fn(Timestamp) -> String) -> String {
        let labels = self
            .labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        let labels = Vec::from_iter(labels).join(" ");
        let parts = [
            self.only_orphans.then(|| "only orphans".to_owned()),
            (!self.nodes.is_empty()).then(|| format!("only on {}", self.nodes.join(","))),
            (!labels.is_empty()).then(|| format!("only on nodes with {labels}")),
            self.until.map(|until| format!("until {}", show(until))),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join("; ")
    }

    /// The items of `nodes`, each with whether it is a prefix.
    fn patterns(&self) -> Vec<(Pattern, bool)> {
        let parse = |item: &String| {
            let (list, is_prefix) = without_star(item);
            let patterns = hostlist::parse(list).unwrap_or_default();
            patterns
                .into_iter()
                .map(move |pattern| (pattern, is_prefix))
        };
        self.nodes.iter().flat_map(parse).collect()
    }

    fn is_met_by(&self, labels: &BTreeMap<String, String>) -> bool {
        let has = |(key, value)| labels.get::<String>(key) == Some(value);
        self.labels.iter().all(has)
    }
}

impl std::fmt::Display for Limits {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.is_none() {
            true => f.write_str("no limits"),
            false => f.write_str(&self.describe(|at| format!("{at:.0}"))),
        }
    }
}

/// With `and_longer`, every name that begins with `name` must fit too, which only a prefix can promise.
fn has_name(patterns: &[(Pattern, bool)], name: &str, and_longer: bool) -> bool {
    patterns.iter().any(|(pattern, is_prefix)| match is_prefix {
        true => pattern.matches_start_of(name),
        false => pattern.matches(name) && !and_longer,
    })
}

/// With whether there was one.
fn without_star(item: &str) -> (&str, bool) {
    item.strip_suffix('*')
        .map_or((item, false), |prefix| (prefix, true))
}

/// The audit log writes others than people as `agent`, `controller`, `policy`, `rule:NAME` and `USER@NODE`.
pub fn check_user_name(name: &str) -> Result<(), String> {
    let is_sound = (1..=64).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !is_sound {
        Err(format!(
            "`{}` will not do as a name: use letters, digits, `-`, `_` and `.`",
            crate::text::line(name, 70)
        ))
    } else if ["agent", "controller", "policy"].contains(&name) {
        Err(format!(
            "`{name}` stands for the program itself in the audit log: choose another name"
        ))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(nodes: &str) -> Limits {
        Limits {
            nodes: nodes.split_whitespace().map(str::to_owned).collect(),
            ..Limits::default()
        }
    }

    #[test]
    fn nodes_are_within_others_only_if_no_name_could_fall_outside() {
        for (inner, outer, is_within) in [
            ("node7", "", true),
            ("", "node7", false),
            ("node[1-4] gpu1", "node[1-2],node[3-4] gpu*", true),
            ("node[1-5]", "node[1-4]", false),
            ("gpu1*", "gpu*", true),
            ("gpu*", "gpu1*", false),
            ("gpu1*", "gpu1", false),
        ] {
            assert_eq!(
                on(inner).is_within(&on(outer)),
                is_within,
                "{inner} in {outer}"
            );
        }
    }

    #[test]
    fn lifting_any_limit_widens_and_leaves_the_others() {
        let all = Limits {
            only_orphans: true,
            labels: [("ring".to_owned(), "canary".to_owned())].into(),
            until: Some(Timestamp::UNIX_EPOCH),
            ..on("node7")
        };
        for lift in Lift::ALL {
            let wider = all.changed(&Limits::default(), &[*lift]);
            assert!(all.is_within(&wider) && !wider.is_within(&all), "{lift}");
            let left = wider.to_string().split("; ").count();
            assert_eq!(left, if *lift == Lift::All { 1 } else { 3 }, "{lift}");
        }
    }
}
