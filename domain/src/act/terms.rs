//! The part of the policy that a node is told, because it binds local commands too.

use super::members::Members;
use super::refusal::Refusal;
use crate::report::{Group, Report};
use crate::text::units::Span;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub longest_keep_ms: u64,
    pub reset_cooldown_ms: u64,
    pub exemptions: Vec<Exemption>,
    /// They are kept apart, since the first release would read one as an exemption of everybody.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub team_exemptions: Vec<TeamExemption>,
}

/// An exemption that covers only the members of some teams.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TeamExemption {
    pub exemption: Exemption,
    pub members: Members,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exemption {
    pub name: String,
    pub users: Vec<String>,
    pub jobs: Vec<String>,
    pub until: Option<Timestamp>,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            longest_keep_ms: Span::hours(24).0,
            reset_cooldown_ms: Span::minutes(10).0,
            exemptions: Vec::new(),
            team_exemptions: Vec::new(),
        }
    }
}

impl Terms {
    /// [`Self::exemption`] in words.
    pub fn exempts(&self, group: &Group, now: Timestamp) -> Option<String> {
        self.exemption(group, now)
            .map(|refusal| refusal.to_string())
    }

    /// Why the group must be left alone, unless by force.
    pub fn exemption(&self, group: &Group, now: Timestamp) -> Option<Refusal> {
        let of_teams = self.team_exemptions.iter();
        // Each with whether the owner is in its teams, if that is known.
        let in_force = (self.exemptions.iter().map(|it| (it, Some(true))))
            .chain(of_teams.map(|it| (&it.exemption, it.members.own(group))))
            .filter(|(it, is_member)| {
                *is_member != Some(false) && it.until.is_none_or(|until| now < until)
            });
        let covers = |it: &Exemption| is_whose(&it.users, &it.jobs, group);
        if let Some((it, _)) = in_force
            .clone()
            .find(|(it, is_member)| is_member.is_some() && covers(it))
        {
            return Some(Refusal::Exempt(it.name.clone()));
        }
        // A lookup that has failed must not take a job's exemption away.
        let may_cover = |it: &Exemption| {
            (group.may_be_anybodys() || is_whose(&it.users, &[], group))
                && (is_whose(&[], &it.jobs, group)
                    || it.jobs.iter().any(|job| group.may_have_name(job)))
        };
        let (it, _) = in_force.into_iter().find(|(it, _)| may_cover(it))?;
        Some(Refusal::PerhapsExempt(it.name.clone()))
    }

    /// Names each group's exemption, for people to see.
    pub fn show_in(&self, report: &mut Report, now: Timestamp) {
        for group in &mut report.groups {
            group.exemption = match self.exemption(group, now) {
                Some(Refusal::Exempt(name) | Refusal::PerhapsExempt(name)) => Some(name),
                _ => None,
            };
        }
    }
}

/// An empty list fits anything, and so does a `*` at the end of a name for the rest of it.
pub(crate) fn is_whose(users: &[String], jobs: &[String], group: &Group) -> bool {
    let starts = |pattern: &String, text: &str| {
        pattern
            .strip_suffix('*')
            .is_some_and(|prefix| text.starts_with(prefix))
    };
    let fits = |pattern: &String, name: &String| pattern == name || starts(pattern, name);
    let runs_as = |pattern| {
        !group.processes.is_empty()
            && group
                .processes
                .iter()
                .all(|member| fits(pattern, &member.user))
    };
    let is_user = |pattern| fits(pattern, &group.owner) || runs_as(pattern);
    let is_job = |pattern: &String| {
        group.job.as_ref().is_some_and(|job| {
            let mut names = group.job_names.iter().chain([&job.id]);
            group.is_of_job(pattern)
                || names
                    .any(|id| starts(pattern, id) || starts(pattern, &format!("{}:{id}", job.kind)))
        })
    };
    (users.is_empty() || users.iter().any(is_user)) && (jobs.is_empty() || jobs.iter().any(is_job))
}
