use super::narrowing::Narrowing;
use crate::connect::{Place, named};
use crate::exit::Exit;
use crate::reader::Reader;
use crate::show::list::{Cell, Format};
use crate::{connect, names, show};
use futures_util::TryStreamExt;
use janitor_domain::act::reset::is_held;
use janitor_domain::report::{Group, Node, Share, Verdict};
use janitor_domain::text;
use janitor_domain::text::units::{Size, Span, size_or_unknown};
use janitor_proto::{Wire, v1};

const EXAMPLES: &str = "\
Examples:
  janitorctl ps node7
  janitorctl ps --verdict orphan,suspect
  janitorctl ps 'gpu*' --user alice --sort memory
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
    /// Such as node7, node[01-08] or gpu* [default: all]
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// Only the groups with this verdict; may be repeated
    #[arg(long, value_delimiter = ',')]
    verdict: Vec<Verdict>,
    #[command(flatten)]
    narrowing: Narrowing,
    /// Keep showing memory bars, the worst leaks first, until q or Ctrl-C
    #[arg(long, short, conflicts_with_all = ["json", "csv", "verdict"])]
    watch: bool,
    /// The time between two views
    #[arg(long, default_value = "2s", requires = "watch", value_name = "TIME")]
    every: Span,
    #[command(flatten)]
    format: Format,
}

pub async fn run(place: &Place, arguments: Arguments) -> anyhow::Result<Exit> {
    let Arguments {
        verdict,
        narrowing,
        format,
        ..
    } = &arguments;
    let nodes = names::nodes(place, &arguments.nodes).await?;
    if arguments.watch {
        return super::watch::run(place, nodes, arguments.every).await;
    }
    names::warn_of_unknown(place, narrowing.user.as_deref(), None).await;
    let (is_for_all, is_for_one) = (nodes.is_empty() && !place.is_local(), nodes.len() == 1);
    let request = place.with_fleet(v1::ListRequest {
        verdicts: verdict.clone().into_wire(),
        skip_empty: is_for_all && !verdict.is_empty(),
        ..named(nodes)
    });
    let mut nodes = connect::list(&mut place.control().await?, request).await?;
    let mut list = format.begin("nodes", COLUMNS)?;
    list.may_hide(&["reason", "job", "activity"]);
    let (mut remarks, mut has_groups, mut reader, mut to_sort) =
        (Vec::new(), false, None, Vec::new());
    while let Some(mut node) = nodes.try_next().await?.filter(|_| !show::is_closed()) {
        if is_for_one || place.is_local() && !node.is_relayed {
            check_names(place, narrowing, &node)?;
        }
        narrowing.apply(&mut node);
        has_groups |= !node.report.groups.is_empty();
        let mut lines = show::caveats_of(&node);
        if format.is_table() {
            if reader.is_none() && orphans(&node).next().is_some() {
                reader = Some(Reader::of(place).await);
            }
            lines.extend(advice(place, reader.as_ref(), &node));
        }
        remarks.extend(Some(lines).filter(|lines| !lines.is_empty()));
        if narrowing.sort.is_some() {
            to_sort.push(node);
        } else if !(is_for_all && narrowing.is_any() && node.report.groups.is_empty()) {
            let shown = parts(&node).filter(|part| part.is_on(narrowing));
            list.add(
                std::slice::from_ref(&node),
                shown.map(|part| part.row(format.is_table())),
            )?;
        }
    }
    if let Some(sort) = narrowing.sort {
        let mut all: Vec<_> = to_sort
            .iter()
            .flat_map(parts)
            .filter(|part| part.is_on(narrowing))
            .collect();
        all.sort_by(|a, b| sort.compare((a.group, a.bytes()), (b.group, b.bytes())));
        list.add(&to_sort, all.iter().map(|part| part.row(format.is_table())))?;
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
        nodes
            .iter()
            .flat_map(parts)
            .map(|part| part.row(format.is_table())),
    )
}

/// Where the list is of one node, a name that fits nothing there is a slip.
fn check_names(place: &Place, narrowing: &Narrowing, node: &Node) -> anyhow::Result<()> {
    for gpu in narrowing
        .gpu
        .iter()
        .filter(|_| !place.may_relay() || node.is_relayed)
    {
        node.report
            .find_gpu(&node.name, gpu)
            .map_err(anyhow::Error::msg)?;
    }
    if let Some(user) = narrowing.user.as_ref().filter(|_| place.is_local()) {
        names::warn_of_unknown_here(user, std::slice::from_ref(node));
    }
    Ok(())
}

/// One row: a group on one of its GPUs.
struct Part<'a> {
    node: &'a Node,
    group: &'a Group,
    share: Option<&'a Share>,
}

fn parts(node: &Node) -> impl Iterator<Item = Part<'_>> {
    let mut parts = Vec::new();
    for group in &node.report.groups {
        let shares = group
            .memory
            .iter()
            .map(Some)
            .chain(group.memory.is_empty().then_some(None));
        parts.extend(shares.map(|share| Part { node, group, share }));
    }
    parts.sort_by_key(|part| (part.share.map(|it| it.gpu), std::cmp::Reverse(part.bytes())));
    parts.into_iter()
}

impl Part<'_> {
    fn bytes(&self) -> Option<u64> {
        self.share?.bytes
    }

    fn is_on(&self, narrowing: &Narrowing) -> bool {
        self.share
            .is_none_or(|it| narrowing.has_gpu(it.gpu, &it.uuid))
    }

    fn row(&self, for_people: bool) -> [Cell; 10] {
        let Self { node, group, share } = self;
        let in_ram = group
            .parked
            .as_ref()
            .map(|_| format!("{} in RAM", size_or_unknown(group.size())));
        let notes = [
            Some(show::activity(group)),
            group.keep.as_ref().map(|_| "kept".to_owned()),
            group
                .pending
                .as_ref()
                .map(|it| format!("to be {}", it.fate())),
            group.mps_client.then(|| "MPS".to_owned()),
            in_ram,
            (!node.online).then(|| "node offline".to_owned()),
        ];
        [
            Cell::of(&node.name),
            Cell::maybe(share.map(|it| it.gpu)),
            Cell::Bytes(self.bytes().filter(|_| {
                !for_people || self.bytes() != Some(0) || group.known_size().is_some()
            })),
            Cell::Verdict(group.verdict),
            Cell::maybe(group.reason),
            Cell::of(Vec::from_iter(notes.into_iter().flatten()).join(", ")),
            Cell::of(if for_people {
                show::owner(group)
            } else {
                group.owner.clone()
            }),
            Cell::job(group.job.as_ref(), group.job_label()),
            Cell::many(group.pids(), " ", 20),
            Cell::Long(group.command.clone(), 48),
        ]
    }
}

fn orphans(node: &Node) -> impl Iterator<Item = &Group> {
    let groups = node.report.groups.iter();
    groups.filter(|group| group.verdict == Verdict::Orphan && !group.holds_only_mappings())
}

/// There is a `reader` if there are orphans.
fn advice(place: &Place, reader: Option<&Reader>, node: &Node) -> Vec<String> {
    let (name, report) = (&node.name, &node.report);
    let explain = match node.is_relayed {
        true => format!("janitorctl explain {name}"),
        false => place.command_for("explain", name),
    };
    let leak = reader
        .filter(|_| orphans(node).next().is_some())
        .map(|reader| {
            // A plain reclaim spares the others, and `explain` says what they take.
            let is_plain = |it: &&Group| {
                node.online && it.busy == Some(false) && it.keep.is_none() && it.exemption.is_none()
            };
            let reclaim = orphans(node)
                .filter(is_plain)
                .find_map(|group| reader.command(node, group, "reclaim", ""));
            let (bytes, count) = (
                Size(report.bytes_of(Verdict::Orphan, None)),
                text::count(orphans(node).count(), "orphan"),
            );
            format!(
                "{name}: {bytes} held by {count}; see `{}`",
                reclaim
                    .filter(|it| it.starts_with("janitorctl"))
                    .unwrap_or(explain.clone())
            )
        });
    let unexplained = report
        .gpus
        .iter()
        .filter(|gpu| is_held(gpu))
        .filter_map(|gpu| {
            let (bytes, index) = (Size(gpu.unexplained_bytes?), gpu.index);
            Some(format!(
                "{name} GPU {index}: {bytes} is unexplained; see `{explain} --gpu {index}`"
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
