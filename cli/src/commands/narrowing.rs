//! The flags that narrow and sort the groups of `ps`.

use janitor_domain::report::{Group, Node};
use std::cmp::{Ordering, Reverse};

janitor_domain::words! {
    Sort as "order" {
        Memory = "memory",
        Age = "age",
        Idle = "idle",
        Owner = "owner",
        Verdict = "verdict",
    }
}

#[derive(clap::Args)]
pub struct Narrowing {
    /// Only the groups that this user owns, or that run as this user
    #[arg(long, conflicts_with = "watch")]
    pub user: Option<String>,
    /// Only this GPU: an index or a UUID; may be repeated
    #[arg(long, value_delimiter = ',', conflicts_with = "watch")]
    pub gpu: Vec<String>,
    /// memory, age or idle, the most first; owner; or verdict, the worst first [default: by node and GPU]
    #[arg(long, value_name = "BY", conflicts_with = "watch")]
    pub sort: Option<Sort>,
}

impl Narrowing {
    pub fn is_any(&self) -> bool {
        self.user.is_some() || !self.gpu.is_empty()
    }

    pub fn has_gpu(&self, index: u32, uuid: &str) -> bool {
        let is_it = |name: &String| name.parse() == Ok(index) || name.eq_ignore_ascii_case(uuid);
        self.gpu.is_empty() || self.gpu.iter().any(is_it)
    }

    pub fn apply(&self, node: &mut Node) {
        node.report.groups.retain(|group| {
            self.user.as_ref().is_none_or(|user| group.is_of_user(user))
                && (self.gpu.is_empty()
                    || group.memory.iter().any(|it| self.has_gpu(it.gpu, &it.uuid)))
        });
        if let Some(sort) = self.sort {
            node.report
                .groups
                .sort_by(|a, b| sort.compare((a, a.size()), (b, b.size())));
        }
    }
}

impl Sort {
    /// Each group comes with the memory that is shown for it.
    pub fn compare(
        self,
        (a, a_bytes): (&Group, Option<u64>),
        (b, b_bytes): (&Group, Option<u64>),
    ) -> Ordering {
        let first = match self {
            Self::Memory => Ordering::Equal,
            Self::Age => a.started_at.cmp(&b.started_at),
            Self::Idle => Reverse(a.idle_ms).cmp(&Reverse(b.idle_ms)),
            Self::Owner => a.owner.cmp(&b.owner),
            Self::Verdict => a.verdict.rank().cmp(&b.verdict.rank()),
        };
        first.then(b_bytes.cmp(&a_bytes))
    }
}
