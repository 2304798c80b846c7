//! The policy file: what it may say, and what it must not. `docs/policy.md` is the reference.

pub mod backtest;
pub mod decide;
mod decision;
pub mod doubts;
mod parking;
pub mod quota;
mod restraint;
mod rule;
pub mod teams;
mod values;
pub mod warning;

pub use crate::act::terms::{Exemption, Terms};
pub use rule::{Action, Rule};

use crate::act::members::{Members, UnixGroups};
use crate::act::park::RuleTerms;
use crate::act::permit::Permit;
use crate::act::terms::TeamExemption;
use crate::report::{Node, Verdict};
use crate::text::settings;
use crate::text::settings::Flaw;
use crate::text::units::Span;
use parking::Parking;
use quota::{Census, Quota};
use serde::Deserialize;
use teams::Teams;
use toml::Spanned;
use values::{Labels, Nodes, Until};

/// The policy of a new fleet.
pub const DEFAULT: &str = include_str!("default.toml");

crate::words! {
    #[derive(Default)]
    Mode as "mode" {
        #[default]
        Observe = "observe",
        Enforce = "enforce",
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub mode: Mode,
    pub limits: Limits,
    parking: Parking,
    rule: Vec<Spanned<Rule>>,
    exempt: Vec<Spanned<Exempt>>,
    quota: Vec<Spanned<Quota>>,
    pub teams: Teams,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub per_node: usize,
    pub per_fleet: usize,
    #[serde(deserialize_with = "values::not_zero")]
    pub window: Span,
    /// The breaker trips when more groups than this come due within `breaker_window`.
    pub breaker: usize,
    #[serde(deserialize_with = "values::not_zero")]
    pub breaker_window: Span,
    pub longest_keep: Span,
    /// Within `window`, by people and rules together.
    pub resets_per_fleet: usize,
    /// Between two resets of one GPU.
    pub reset_cooldown: Span,
}

impl Default for Limits {
    fn default() -> Self {
        let terms = Terms::default();
        Self {
            per_node: 10,
            per_fleet: 200,
            window: Span::hours(1),
            breaker: 50,
            breaker_window: Span::minutes(10),
            longest_keep: Span(terms.longest_keep_ms),
            resets_per_fleet: 5,
            reset_cooldown: Span(terms.reset_cooldown_ms),
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Exempt {
    name: String,
    #[serde(default)]
    node: Nodes,
    #[serde(default)]
    labels: Labels,
    #[serde(default, deserialize_with = "values::patterns")]
    user: Vec<String>,
    #[serde(default, deserialize_with = "values::patterns")]
    job: Vec<String>,
    #[serde(default, deserialize_with = "teams::names")]
    team: Vec<String>,
    /// Those of `team`, once the file has been read.
    #[serde(skip)]
    members: Option<Members>,
    until: Option<Until>,
}

impl Policy {
    /// Takes text from [`settings::decode`].
    pub fn parse(text: &str) -> Result<Self, Flaw> {
        if text.trim().is_empty() {
            return Err(Flaw::at(
                text,
                0,
                "the file is empty: for a policy with no rules, write mode = \"observe\"",
            ));
        }
        let mut policy: Self = settings::parse(text)?;
        let teams = policy.teams.clone();
        policy.set_members(|names| teams.members(names));
        for (position, rule) in policy.rule.iter().enumerate() {
            let earlier = policy.rules().take(position);
            rule.get_ref().check(earlier).map_err(|(key, why)| {
                Flaw::at(text, key_offset(text, rule.span().start, key), why)
            })?;
        }
        for (position, quota) in policy.quota.iter().enumerate() {
            let checked = quota.get_ref().check(policy.quotas().take(position));
            checked.map_err(|(key, why)| {
                Flaw::at(text, key_offset(text, quota.span().start, key), why)
            })?;
        }
        for exempt in &policy.exempt {
            let Exempt {
                name,
                node,
                labels,
                user,
                job,
                team,
                ..
            } = exempt.get_ref();
            if node.is_any()
                && labels.is_any()
                && user.is_empty()
                && job.is_empty()
                && team.is_empty()
            {
                let why = format!(
                    "exemption `{}` covers everything: give it `user`, `team`, `job`, `node` or `labels`, or use `janitorctl pause`",
                    crate::text::line(name, 60)
                );
                return Err(Flaw::at(text, exempt.span().start, why));
            }
        }
        Ok(policy)
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> + Clone {
        self.rule.iter().map(Spanned::get_ref)
    }

    pub fn quotas(&self) -> impl Iterator<Item = &Quota> {
        self.quota.iter().map(Spanned::get_ref)
    }

    pub fn census(&self) -> Census<'_> {
        Census::new(self.quotas().collect(), &self.teams)
    }

    fn exemptions(&self) -> impl Iterator<Item = &Exempt> {
        self.exempt.iter().map(Spanned::get_ref)
    }

    fn set_members(&mut self, of: impl Fn(&[String]) -> Option<Members>) {
        for rule in self.rule.iter_mut().map(Spanned::get_mut) {
            rule.members = of(&rule.team);
        }
        for exempt in self.exempt.iter_mut().map(Spanned::get_mut) {
            exempt.members = of(&exempt.team);
        }
    }

    /// For history, which has neither owners' Unix groups nor the delivery of warnings.
    pub fn for_history(mut self, known: &UnixGroups) -> Self {
        self.rule
            .iter_mut()
            .for_each(|rule| rule.get_mut().wait_for_delivery.clear());
        let teams = self.teams.clone();
        self.set_members(|names| Some(teams.members(names)?.by_name(known)));
        self
    }

    pub fn enforces(&self, rule: &Rule) -> bool {
        rule.mode.unwrap_or(self.mode) == Mode::Enforce
    }

    /// What the rule's orders allow. With it the node checks the rule's conditions again, by itself.
    pub fn permit(&self, rule: &Rule) -> Permit {
        let parking = (rule.action == Action::Park).then(|| RuleTerms {
            drivers: self.parking.drivers(),
            libraries: self.parking.libraries(),
            only_kernels: !rule.names_a_command(),
            most_ram_bytes: self.parking.max_ram.map(|size| size.0),
            free_below_bytes: rule.when_free_below.map(|size| size.0),
        });
        Permit {
            parking,
            ..rule.permit()
        }
    }

    /// Those of the groups that a decision depends on.
    pub fn verdicts(&self) -> Vec<Verdict> {
        let parks = self.rules().any(|rule| rule.action == Action::Park);
        let selected = self.rules().flat_map(|rule| rule.verdict.iter().copied());
        selected.chain(parks.then_some(Verdict::Parked)).collect()
    }

    /// Those of `verdicts` that every rule wants only in a stalled group. Few groups are stalled.
    pub fn verdicts_only_if_stalled(&self) -> Vec<Verdict> {
        let is_wanted_anyway = |verdict: &Verdict| {
            *verdict == Verdict::Parked
                || self
                    .rules()
                    .any(|rule| rule.stalled != Some(true) && rule.verdict.contains(verdict))
        };
        let mut verdicts = self.verdicts();
        verdicts.retain(|verdict| !is_wanted_anyway(verdict));
        verdicts
    }

    /// What binds people's plans on this node too.
    pub fn terms(&self, node: &Node) -> Terms {
        let mut terms = Terms {
            longest_keep_ms: self.limits.longest_keep.0,
            reset_cooldown_ms: self.limits.reset_cooldown.0,
            ..Terms::default()
        };
        for it in self
            .exemptions()
            .filter(|it| it.node.has(&node.name) && it.labels.fit(&node.labels))
        {
            let exemption = Exemption {
                name: crate::text::line(&it.name, 60),
                users: it.user.clone(),
                jobs: it.job.clone(),
                until: it.until.map(|until| until.0),
            };
            match it.members.clone() {
                Some(members) => terms
                    .team_exemptions
                    .push(TeamExemption { exemption, members }),
                None => terms.exemptions.push(exemption),
            }
        }
        terms
    }

    /// "enforce; 3 rules, 1 exemption".
    pub fn summary(&self) -> String {
        let count = crate::text::count;
        let enforced = |action| {
            self.rules()
                .filter(|rule| rule.action == action && self.enforces(rule))
                .count()
        };
        let killing = enforced(Action::Reclaim);
        let gentler = [Action::Unpin, Action::Park]
            .map(|action| match enforced(action) {
                0 => String::new(),
                rules => format!(" and {rules} can {action}"),
            })
            .concat();
        let quotas = match self.quota.len() {
            0 => String::new(),
            quotas => format!("; {}", count(quotas, "quota")),
        };
        format!(
            "mode {}; {}, of which {killing} can kill{gentler}; {}{quotas}",
            self.mode,
            count(self.rule.len(), "rule"),
            count(self.exempt.len(), "exemption")
        )
    }
}

/// Where `key` stands in the table that starts at `table`, or else where that table does.
fn key_offset(text: &str, table: usize, key: &str) -> usize {
    let lines = text[table..]
        .split_inclusive('\n')
        .scan(table, |offset, line| {
            Some((std::mem::replace(offset, *offset + line.len()), line))
        });
    let mut own = lines
        .skip(1)
        .take_while(|(_, line)| !line.trim_start().starts_with('['));
    let is_key = |line: &str| {
        line.split('=')
            .next()
            .is_some_and(|name| name.trim().replace('-', "_").eq_ignore_ascii_case(key))
    };
    own.find(|(_, line)| is_key(line))
        .map_or(table, |(offset, line)| {
            offset + line.len() - line.trim_start().len()
        })
}
