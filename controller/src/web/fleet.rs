//! The fleet's figures, and its nodes. The figures count only what online nodes can read, and say so.

use super::cards::Total;
use super::fields::Fields;
use super::page::{Page, Pager, Part};
use super::{Shared, page};
use crate::fleet::concerns;
use crate::store::overview::Overview;
use crate::store::ranking::Unread;
use crate::store::{nodes, overview, ranking};
use axum::extract::State;
use janitor_domain::act::reset::is_held;
use janitor_domain::record::concern::Concern;
use janitor_domain::report::{Node, Verdict};
use janitor_domain::text::units::Size;

const MOST_OF_A_KIND: usize = 3;

#[derive(askama::Template)]
#[template(path = "fleet.html")]
struct Fleet<'a> {
    /// The first few of each kind.
    concerns: Vec<Concern>,
    more_concerns: usize,
    overview: Overview,
    orphans: Total,
    unexplained: Total,
    /// The orphans and the unexplained memory that offline nodes last reported.
    old_leaks: Total,
    unread: Unread,
    /// How many GPUs the figures count.
    read_gpus: u64,
    /// There are nodes, and none gives figures.
    is_blind: bool,
    memory: Vec<Part>,
    nodes: Vec<Node>,
    pager: Pager,
    find: &'a str,
}

pub async fn page(State(fleet): Shared, fields: Fields) -> Page {
    fields.allow(&["find", "page"])?;
    let (pool, find) = (&fleet.reports, fields.text("find"));
    let (overview, names, all) = tokio::try_join!(
        overview::read(pool),
        ranking::nodes(pool, find),
        concerns::gather(&fleet)
    )?;
    let (leaks, unread) = tokio::try_join!(ranking::leaks(pool), ranking::unread(pool))?;
    let (pager, names) = Pager::cut(&names, fields.number("page")?);
    let mut nodes = nodes::load(pool, names, Verdict::ALL).await?;
    nodes.sort_by_key(|node| names.iter().position(|name| *name == node.name));
    let read_gpus = overview.gpus.saturating_sub(unread.gpus as u64);
    let unexplained = Total::of(&leaks, |it| it.online && it.verdict.is_none());
    let of_each_kind = all.chunk_by(|a, b| a.kind == b.kind);
    let concerns: Vec<_> = of_each_kind
        .flat_map(|it| it.iter().take(MOST_OF_A_KIND))
        .cloned()
        .collect();
    page::render(&Fleet {
        more_concerns: all.len() - concerns.len(),
        concerns,
        orphans: Total::of(&leaks, |it| {
            it.online && it.verdict == Some(Verdict::Orphan)
        }),
        old_leaks: Total::of(&leaks, |it| {
            !it.online && it.verdict != Some(Verdict::Suspect)
        }),
        is_blind: read_gpus == 0 && (unread.nodes > 0 || overview.offline > 0),
        memory: page::bar(
            overview.total_bytes,
            overview.unexplained_bytes,
            unexplained.bytes,
            |verdict| overview.bytes(verdict),
        ),
        unexplained,
        overview,
        unread,
        read_gpus,
        nodes,
        pager,
        find,
    })
}

fn used(node: &Node) -> String {
    let bytes = node.report.gpus.iter().filter_map(|gpu| gpu.used_bytes);
    page::at_least(
        bytes.fold(0, u64::saturating_add),
        page::has_all_figures(node),
    )
}

fn orphaned(node: &Node) -> String {
    let mut orphans = node
        .report
        .groups
        .iter()
        .filter(|it| it.verdict == Verdict::Orphan);
    let is_whole = !node.report.partial && orphans.all(|group| group.bytes().is_some());
    leaked(
        node.report.bytes_of(Verdict::Orphan, None),
        is_whole && page::has_all_figures(node),
    )
}

fn unexplained(node: &Node) -> String {
    let held = node.report.gpus.iter().filter(|gpu| is_held(gpu));
    let bytes = held.filter_map(|gpu| gpu.unexplained_bytes);
    leaked(
        bytes.fold(0, u64::saturating_add),
        page::has_all_figures(node),
    )
}

/// Empty if there is surely none.
fn leaked(bytes: u64, is_whole: bool) -> String {
    if bytes == 0 && is_whole {
        return String::new();
    }
    page::at_least(bytes, is_whole)
}

fn class_of_leak(size: &str) -> &'static str {
    if size.starts_with('?') {
        "faint"
    } else {
        "bad"
    }
}
