//! Who reads the advice, so that it names only what they may run, and does not send them to themselves.

use crate::connect::Place;
use janitor_domain::access::{Limits, Role};
use janitor_domain::report::{Group, Node, Verdict};
use janitor_proto::{Wire, v1};
use nix::unistd::{User, geteuid};

pub struct Reader {
    /// Their login's, or else their account's.
    name: String,
    /// `None` with no certificate.
    role: Option<Role>,
    limits: Limits,
}

pub fn account_name() -> String {
    let uid = geteuid();
    User::from_uid(uid)
        .ok()
        .flatten()
        .map_or(uid.to_string(), |user| user.name)
}

impl Reader {
    /// A controller that is too old to say is taken to allow everything, and will say so if it does not.
    pub async fn of(place: &Place) -> Self {
        if place.is_local() {
            return Self {
                name: account_name(),
                role: None,
                limits: Limits::default(),
            };
        }
        let asked = async {
            let answer = place
                .access()
                .await
                .ok()?
                .who_am_i(v1::WhoAmIRequest {})
                .await
                .ok()?
                .into_inner();
            Some((
                answer.name,
                Role::from_wire(answer.role).ok()?,
                Limits::from_wire(answer.limits).unwrap_or_default(),
            ))
        };
        let (name, role, limits) =
            asked
                .await
                .unwrap_or((String::new(), Role::Admin, Limits::default()));
        Self {
            name,
            role: Some(role),
            limits,
        }
    }

    pub fn is_admin(&self) -> bool {
        self.role
            .map_or(geteuid().is_root(), |role| role == Role::Admin)
    }

    pub fn owns(&self, group: &Group) -> bool {
        group.is_of_user(&self.name)
    }

    /// How they can have `janitorctl VERB FLAGS` done to the group, if they can.
    pub fn command(&self, node: &Node, group: &Group, verb: &str, flags: &str) -> Option<String> {
        let name = &node.name;
        let runs_as_them = group
            .processes
            .iter()
            .all(|member| member.user == self.name);
        let least_role = if flags.contains("--force") {
            Role::Admin
        } else {
            Role::Operator
        };
        let is_within_limits = self.limits.covers(name, &node.labels)
            && (!self.limits.only_orphans || group.verdict == Verdict::Orphan);
        let command = match self.role {
            Some(role) if role >= least_role && is_within_limits => {
                format!("janitorctl {verb} {name} {flags}")
            }
            None if !node.is_relayed && (runs_as_them || self.is_admin()) => {
                format!("janitorctl --local {verb} {flags}")
            }
            _ if runs_as_them => format!("on {name}, janitorctl --local {verb} {flags}"),
            _ => return None,
        };
        Some(command.trim_end().to_owned())
    }
}
