//! Who is on the socket, by the kernel's word, and what they may see and touch.

use janitor_domain::report::{Group, Node};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Caller {
    pub uid: u32,
}

impl Caller {
    pub fn is_root(self) -> bool {
        self.uid == 0
    }

    pub async fn user(self) -> String {
        let name =
            tokio::time::timeout(Duration::from_secs(2), crate::lookup::user_name(self.uid)).await;
        name.ok()
            .and_then(Result::ok)
            .flatten()
            .unwrap_or_else(|| self.uid.to_string())
    }

    /// As the audit log has it.
    pub async fn name(self, node: &str) -> String {
        format!("{}@{node}", self.user().await)
    }

    pub fn barred_from(self, group: &Group) -> Option<String> {
        (!self.is_root() && !group.runs_as(self.uid))
            .then(|| "it is another user's: only root may".to_owned())
    }

    /// Leaves owners, bytes and verdicts, and hides other users' command lines.
    pub fn redact(self, node: &mut Node) {
        node.report
            .groups
            .iter_mut()
            .for_each(|group| self.redact_group(group));
    }

    pub fn redact_group(self, group: &mut Group) {
        if self.barred_from(group).is_some() {
            group.hide_commands(|member| member.uid == Some(self.uid));
        }
    }
}
