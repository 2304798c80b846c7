use crate::connect::{Place, named, node_names};
use crate::exit::Exit;
use crate::show::list::{Cell, Format};
use crate::{connect, show};
use futures_util::TryStreamExt;
use janitor_domain::act::reset::is_held;
use janitor_domain::report::{Group, Node, Verdict};
use janitor_domain::text;
use janitor_domain::text::units::{Size, Span};
use janitor_proto::{Wire, v1};

const EXAMPLES: &str = "\
Examples:
  janitorctl ps node7
  janitorctl ps --verdict orphan,suspect
  janitorctl ps --watch";

const COLUMNS: [&str; 10] = [
    "node",
    "gpu",
    "memory_bytes",
    "verdict",
    "reason",
    "activity",
    "owner",
    "job",
    "pids",
    "command",
];
/// Past this many nodes with something to remark on, the rest are only counted.
const MOST_REMARKED: usize = 20;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Such as node7 or node[01-08] [default: all]
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// Only the groups with this verdict; may be repeated
    #[arg(long, value_delimiter = ',')]
    verdict: Vec<Verdict>,
    /// Keep showing memory bars, the worst leaks first, until Ctrl-C
    #[arg(long, short, conflicts_with_all = ["json", "csv", "verdict"])]
    watch: bool,
    /// The time between two views
    #[arg(long, default_value = "2s", requires = "watch", value_name = "TIME")]
    every: Span,
    #[command(flatten)]
    format: Format,
}

pub async fn run(
    place: &Place,
    Arguments {
        nodes,
        verdict,
        watch,
        every,
        format,
    }: Arguments,
) -> anyhow::Result<Exit> {
    let nodes = node_names(&nodes)?;
    if watch {
        return super::watch::run(place, nodes, every).await;
    }
    let skip_empty = !verdict.is_empty() && nodes.is_empty() && !place.is_local();
    let request = place.with_fleet(v1::ListRequest {
        verdicts: verdict.into_wire(),
        skip_empty,
        ..named(nodes)
    });
    let mut control = place.control().await?;
    let (mut nodes, mut list) = (
        connect::list(&mut control, request).await?,
        format.begin("nodes", COLUMNS)?,
    );
    list.may_hide(&["reason", "job", "activity"]);
    let (mut remarks, mut has_groups) = (Vec::new(), false);
    while let Some(node) = nodes.try_next().await?.filter(|_| !show::is_closed()) {
        list.add(std::slice::from_ref(&node), rows(&node, format.is_table()))?;
        has_groups |= !node.report.groups.is_empty();
        let advice = if format.is_table() {
            advice(place, &node)
        } else {
            Vec::new()
        };
        remarks.extend(
            Some([show::caveats_of(&node), advice].concat()).filter(|lines| !lines.is_empty()),
        );
    }
    list.end(serde_json::json!({}));
    remarks
        .iter()
        .take(MOST_REMARKED)
        .flatten()
        .for_each(|line| remark!("{line}"));
    if remarks.len() > MOST_REMARKED {
        remark!(
            "and so on for {} more: see `janitorctl nodes`",
            text::count(remarks.len() - MOST_REMARKED, "node")
        );
    } else if !has_groups && remarks.is_empty() && format.is_table() {
        remark!("no holder was found");
    }
    Ok(Exit::Done)
}

pub fn print(nodes: &[Node], format: Format) -> anyhow::Result<()> {
    format.print(
        "nodes",
        nodes,
        COLUMNS,
        nodes.iter().flat_map(|node| rows(node, format.is_table())),
    )
}

/// One row for each GPU of each group.
fn rows(node: &Node, for_people: bool) -> impl Iterator<Item = [Cell; 10]> {
    let mut parts = Vec::new();
    for group in &node.report.groups {
        parts.extend(
            group
                .memory
                .iter()
                .map(|share| (Some(share.gpu), share.bytes, group)),
        );
        parts.extend(group.memory.is_empty().then_some((None, None, group)));
    }
    parts.sort_by_key(|(gpu, bytes, _)| (*gpu, std::cmp::Reverse(*bytes)));
    parts
        .into_iter()
        .map(move |(gpu, bytes, group): (_, _, &Group)| {
            [
                Cell::of(&node.name),
                Cell::maybe(gpu),
                Cell::Bytes(bytes),
                Cell::Verdict(group.verdict),
                Cell::maybe(group.reason),
                Cell::of(
                    show::activity(group)
                        + if group.keep.is_some() { ", kept" } else { "" }
                        + &group
                            .pending
                            .as_ref()
                            .filter(|_| for_people)
                            .map_or(String::new(), |it| format!(", to be {}", it.fate()))
                        + if group.mps_client { ", MPS" } else { "" },
                ),
                Cell::of(if for_people {
                    show::owner(group)
                } else {
                    group.owner.clone()
                }),
                Cell::many(&group.job, "", 24),
                Cell::many(group.pids(), " ", 20),
                Cell::Long(group.command.clone(), 48),
            ]
        })
}

fn advice(place: &Place, node: &Node) -> Vec<String> {
    let (name, report) = (&node.name, &node.report);
    let orphans = report
        .groups
        .iter()
        .filter(|group| group.verdict == Verdict::Orphan && !group.holds_only_mappings())
        .count();
    let leak = (orphans > 0).then(|| {
        let (bytes, orphans) = (
            Size(report.bytes_of(Verdict::Orphan, None)),
            text::count(orphans, "orphan"),
        );
        match node.is_relayed {
            true => format!("{name}: {bytes} held by {orphans}; see `janitorctl explain {name}`"),
            false => format!(
                "{name}: {bytes} held by {orphans}; see `{}`",
                place.command_for("reclaim", name)
            ),
        }
    });
    let unexplained = report
        .gpus
        .iter()
        .filter(|gpu| is_held(gpu))
        .filter_map(|gpu| {
            let (bytes, index) = (Size(gpu.unexplained_bytes?), gpu.index);
            Some(format!(
                "{name} GPU {index}: {bytes} is unexplained; see `{} --gpu {index}`",
                if node.is_relayed {
                    format!("janitorctl explain {name}")
                } else {
                    place.command_for("explain", name)
                }
            ))
        });
    let prospects = report.groups.iter().filter_map(|group| {
        let pids = text::pids(group.pids().take(1));
        Some(format!(
            "{name}: {}'s {pids} {}",
            group.owner,
            show::prospect(group)?
        ))
    });
    leak.into_iter()
        .chain(unexplained)
        .chain(prospects)
        .collect()
}
