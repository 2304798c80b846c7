//! The box that shows a group, or a GPU's unexplained memory, with what to do about it.

use super::page;
use crate::store::ranking::Item;
use crate::store::{Pool, nodes};
use anyhow::Result;
use janitor_domain::act::advice;
use janitor_domain::report::{Gpu, Group, Node, Verdict};
use janitor_domain::text;
use janitor_domain::text::units::size_or_unknown;
use jiff::Timestamp;

#[derive(Default)]
pub struct Card {
    pub class: &'static str,
    pub size: String,
    pub standing: String,
    /// Empty for unexplained memory, as the command is.
    pub owner: String,
    pub command: String,
    pub node: String,
    /// Its GPUs, job and pids.
    pub details: Vec<String>,
    /// What a reader must not miss: a keep, or that the card is old.
    pub notices: Vec<String>,
    pub evidence: Vec<String>,
    /// A few words each, and perhaps a command to copy.
    pub steps: Vec<(String, Option<String>)>,
    pub is_old: bool,
}

impl Card {
    /// As it was judged, with no advice.
    pub fn on_record(node: &str, group: &Group) -> Self {
        let size = size_or_unknown(group.size());
        let gpus = group
            .memory
            .iter()
            .map(|share| format!("GPU {}", share.gpu));
        let job = group.job_label();
        let keep = group.keep.as_ref().map(|keep| {
            let reason = if keep.reason.is_empty() {
                "no reason was given"
            } else {
                &keep.reason
            };
            format!(
                "Kept by {} until {}: {reason}",
                keep.by,
                page::time(&keep.until)
            )
        });
        Self {
            class: group.verdict.word(),
            size: if group.parked.is_some() {
                format!("{size} in RAM")
            } else {
                size
            },
            standing: advice::standing(group),
            owner: group.owner.clone(),
            command: group.command.clone(),
            node: node.to_owned(),
            details: gpus.chain(job).chain([text::pids(group.pids())]).collect(),
            notices: Vec::from_iter(keep),
            evidence: group.evidence.clone(),
            ..Self::default()
        }
    }

    pub fn of_group(node: &Node, group: &Group) -> Self {
        let (mut card, name) = (Self::on_record(&node.name, group), &node.name);
        if group.verdict.is_reclaimable() {
            if let Some((words, flags)) = advice::unpin_offer(&node.report, group) {
                card.steps.push((
                    words.to_owned(),
                    Some(format!("janitorctl unpin {name} {flags}")),
                ));
            }
            let (words, flags) = advice::next_step(&node.report, group);
            card.steps.push((
                words,
                flags.map(|flags| format!("janitorctl reclaim {name} {flags}")),
            ));
        } else if group.parked.is_none() {
            card.evidence.clear();
        }
        card.dated(node)
    }

    pub fn of_unexplained(node: &Node, gpu: &Gpu, since: Option<Timestamp>) -> Self {
        let meaning = if node.report.partial {
            "the view is partial, so this memory may belong to a process that is not shown"
        } else {
            "no process explains this memory: a suspect may be pinning it, and if there is none, only a reset frees it"
        };
        let explain = format!("janitorctl explain {} --gpu {}", node.name, gpu.index);
        let since = since.map(|at| format!("since {}", page::time(&at)));
        let card = Self {
            class: "unexplained",
            size: size_or_unknown(gpu.unexplained_bytes),
            standing: "unexplained".to_owned(),
            node: node.name.clone(),
            details: [format!("GPU {}", gpu.index)]
                .into_iter()
                .chain(since)
                .collect(),
            evidence: vec![meaning.to_owned()],
            steps: vec![("next".to_owned(), Some(explain))],
            ..Self::default()
        };
        card.dated(node)
    }

    /// No command reaches an offline node.
    fn dated(mut self, node: &Node) -> Self {
        if !node.online {
            self.is_old = true;
            self.steps.clear();
            self.notices.push(format!(
                "{} is offline. This is how it was {}.",
                node.name,
                page::last_seen(node)
            ));
        }
        self
    }
}

/// Those that have gone since they were ranked are left out.
pub async fn load(pool: &Pool, items: &[Item]) -> Result<Vec<Card>> {
    let names: Vec<_> = items.iter().map(|item| item.node.clone()).collect();
    let verdicts: Vec<Verdict> = items.iter().filter_map(|item| item.verdict).collect();
    let nodes = nodes::load(pool, &names, &verdicts).await?;
    let card = |item: &Item| {
        let node = nodes.iter().find(|node| node.name == item.node)?;
        if item.verdict.is_none() {
            return Some(Card::of_unexplained(
                node,
                node.report.gpu(&item.id)?,
                item.since,
            ));
        }
        let group = node
            .report
            .groups
            .iter()
            .find(|group| group.id == item.id)?;
        Some(Card::of_group(node, group))
    };
    Ok(items.iter().filter_map(card).collect())
}

/// Some of the ranked items, added up.
pub struct Total {
    pub count: usize,
    pub bytes: u64,
    pub size: String,
}

impl Total {
    pub fn of(items: &[Item], is_counted: impl Fn(&Item) -> bool) -> Self {
        let counted = || items.iter().filter(|item| is_counted(item));
        let bytes = counted()
            .map(|item| item.bytes)
            .fold(0, u64::saturating_add);
        Self {
            count: counted().count(),
            bytes,
            size: page::at_least(bytes, counted().all(|item| item.is_size_known)),
        }
    }
}
