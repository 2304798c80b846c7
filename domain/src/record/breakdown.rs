//! Usage by any one or two keys, of a part of the fleet, with its total and its share of what there was.

use super::usage::{By, Key, Usage};
use crate::act::members::UnixGroups;
use crate::observe::job::Job;
use crate::policy::teams::Teams;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Between the parts of a name while it is added up. No name has one.
const SEPARATOR: &str = "\n";

/// What is asked for. Every filter that is given must fit.
#[derive(Debug, Clone, Default)]
pub struct Breakdown {
    pub keys: Vec<Key>,
    /// `None` means everybody.
    pub users: Option<BTreeSet<String>>,
    /// `users` is narrowed to its members already. This only keeps their other teams out of the rows.
    pub team: Option<String>,
    pub nodes: BTreeSet<String>,
    /// An index or a UUID.
    pub gpu: Option<String>,
    pub job: Option<String>,
}

/// Whose a holding is, and where.
pub struct Whose<'a> {
    pub owner: &'a str,
    pub node: &'a str,
    pub gpu: u32,
    pub uuid: &'a str,
    pub job: Option<&'a Job>,
    pub job_names: &'a [String],
}

/// What a node had to give.
#[derive(Debug, Clone, Copy, Default)]
pub struct Capacity {
    pub gpus: u32,
    pub observed_hours: f64,
}

#[derive(Debug, Default)]
pub struct Summary {
    /// Most GPU-hours first.
    pub rows: Vec<Usage>,
    /// A person who is in two teams is in both their rows, and here once.
    pub total: Usage,
    pub capacity_gpu_hours: f64,
}

impl Breakdown {
    /// A team's use is the sum of its members'.
    fn tallied_keys(&self) -> Vec<Key> {
        let mut keys: Vec<_> = self
            .keys
            .iter()
            .map(|key| if *key == Key::Team { Key::User } else { *key })
            .collect();
        keys.dedup();
        keys
    }

    /// The stored sums that can answer it, if any can.
    pub fn stored(&self) -> Option<By> {
        let filters = (
            self.users.is_some(),
            !self.nodes.is_empty(),
            self.gpu.is_some() || self.job.is_some(),
        );
        match (self.tallied_keys().as_slice(), filters) {
            ([Key::User], (_, false, false)) => Some(By::User),
            ([Key::Node], (false, _, false)) => Some(By::Node),
            ([Key::Job], (false, false, false)) => Some(By::Job),
            _ => None,
        }
    }

    /// The account that a holding is added to, unless a filter leaves it out.
    pub fn account(&self, it: &Whose) -> Option<String> {
        let is_job = |name: &String| {
            let bare = name.split_once(':').map_or(name.as_str(), |(_, bare)| bare);
            it.job.is_some_and(|job| job.is_named(name))
                || it.job_names.iter().any(|other| other == bare)
        };
        let is_gpu =
            |name: &String| name.parse() == Ok(it.gpu) || name.eq_ignore_ascii_case(it.uuid);
        let fits = self.has(Key::User, it.owner)
            && self.has(Key::Node, it.node)
            && self.gpu.as_ref().is_none_or(is_gpu)
            && self.job.as_ref().is_none_or(is_job);
        let part = |key| match key {
            Key::User | Key::Team => it.owner.to_owned(),
            Key::Node => it.node.to_owned(),
            Key::Gpu => format!("{} GPU {}", it.node, it.gpu),
            Key::Job => it.job.map(Job::to_string).unwrap_or_default(),
        };
        fits.then(|| Vec::from_iter(self.tallied_keys().into_iter().map(part)).join(SEPARATOR))
    }

    fn has(&self, key: Key, name: &str) -> bool {
        match key {
            Key::User => self.users.as_ref().is_none_or(|users| users.contains(name)),
            Key::Node => self.nodes.is_empty() || self.nodes.contains(name),
            _ => true,
        }
    }

    /// `accounts` are named by `account`, or are the stored sums. Teams have today's members.
    pub fn summarise(
        &self,
        accounts: Vec<Usage>,
        nodes: &HashMap<String, Capacity>,
        teams: &Teams,
        users: &UnixGroups,
    ) -> Summary {
        let (tallied, mut rows, mut total) = (
            self.tallied_keys(),
            BTreeMap::<_, Usage>::new(),
            Usage::default(),
        );
        for account in accounts {
            let parts: BTreeMap<_, _> = tallied
                .iter()
                .copied()
                .zip(account.name.split(SEPARATOR))
                .collect();
            if !parts.iter().all(|(key, name)| self.has(*key, name)) {
                continue;
            }
            total.add(&account);
            for team in self.teams_of(&parts, teams, users) {
                let name = |key: &Key| {
                    if *key == Key::Team {
                        team.clone()
                    } else {
                        parts[key].to_owned()
                    }
                };
                rows.entry(Vec::from_iter(self.keys.iter().map(name)))
                    .or_default()
                    .add(&account);
            }
        }
        let in_scope = nodes.iter().filter(|(name, _)| self.has(Key::Node, name));
        let capacity_gpu_hours =
            in_scope.fold(0.0, |sum, (_, it)| sum + self.gpu_hours_of(*it, false));
        let finish = |(names, usage): (Vec<String>, Usage)| {
            let capacity = self
                .own_capacity(&names, nodes)
                .unwrap_or(capacity_gpu_hours);
            Usage {
                name: names.join(", "),
                names,
                share_of_capacity: share(usage.gpu_hours, capacity),
                ..usage
            }
        };
        let mut rows: Vec<_> = rows.into_iter().map(finish).collect();
        rows.sort_by(|a, b| b.gpu_hours.total_cmp(&a.gpu_hours));
        total.share_of_capacity = share(total.gpu_hours, capacity_gpu_hours);
        Summary {
            rows,
            total,
            capacity_gpu_hours,
        }
    }

    /// The empty name is for those in no team, and for a report that is not by team.
    fn teams_of(
        &self,
        parts: &BTreeMap<Key, &str>,
        teams: &Teams,
        users: &UnixGroups,
    ) -> BTreeSet<String> {
        let own = match (parts.get(&Key::User), &self.team) {
            _ if !self.keys.contains(&Key::Team) => BTreeSet::new(),
            (_, Some(team)) => [team.clone()].into(),
            (Some(user), None) => teams.of(user, users.get(*user).map_or(&[], Vec::as_slice)),
            (None, None) => BTreeSet::new(),
        };
        if own.is_empty() {
            [String::new()].into()
        } else {
            own
        }
    }

    /// A row that is of one GPU or one node is measured against that alone.
    fn own_capacity(&self, names: &[String], nodes: &HashMap<String, Capacity>) -> Option<f64> {
        let name_of = |key| Some(&names[self.keys.iter().position(|it| *it == key)?]);
        let of_gpu = name_of(Key::Gpu).and_then(|gpu| gpu.split(' ').next());
        let node = of_gpu.or(name_of(Key::Node).map(String::as_str))?;
        Some(self.gpu_hours_of(
            nodes.get(node).copied().unwrap_or_default(),
            of_gpu.is_some(),
        ))
    }

    fn gpu_hours_of(&self, node: Capacity, only_one: bool) -> f64 {
        let gpus = if only_one || self.gpu.is_some() {
            node.gpus.min(1)
        } else {
            node.gpus
        };
        node.observed_hours * f64::from(gpus)
    }
}

fn share(hours: f64, capacity: f64) -> Option<f64> {
    (capacity > 0.0).then(|| hours / capacity)
}
