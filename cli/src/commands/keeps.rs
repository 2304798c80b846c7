use crate::connect::{self, Place, named};
use crate::exit::Exit;
use crate::show;
use crate::show::list::{Cell, Format};
use futures_util::TryStreamExt;
use janitor_domain::observe::Pid;
use janitor_domain::report::{Group, Node, Verdict};
use jiff::Timestamp;

const COLUMNS: [&str; 10] = [
    "node",
    "state",
    "owner",
    "verdict",
    "memory_bytes",
    "pids",
    "by",
    "until",
    "reason",
    "command",
];
/// Past this many remarks on nodes, the rest are only counted.
const MOST_REMARKS: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  janitorctl keeps\n  janitorctl keeps node7 --json")]
pub struct Arguments {
    /// Such as node7 or node[01-08] [default: all]
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(serde::Serialize)]
struct Kept<'a> {
    node: &'a str,
    /// If not, the keep is as the node last reported it.
    online: bool,
    owner: &'a str,
    verdict: Verdict,
    memory_bytes: Option<u64>,
    pids: Vec<Pid>,
    by: &'a str,
    until: Timestamp,
    reason: &'a str,
    command: &'a str,
}

pub async fn run(place: &Place, Arguments { nodes, format }: Arguments) -> anyhow::Result<Exit> {
    let request = place.with_fleet(named(crate::names::nodes(place, &nodes).await?));
    let mut nodes = connect::list(&mut place.control().await?, request).await?;
    let mut list = format.begin("keeps", COLUMNS)?;
    list.may_hide(&["command", "verdict", "memory_bytes", "state"]);
    let (mut remarks, mut is_empty) = (Vec::new(), true);
    while let Some(node) = nodes.try_next().await?.filter(|_| !show::is_closed()) {
        let groups = node.report.groups.iter();
        let keeps = Vec::from_iter(groups.filter_map(|group| kept(&node, group)));
        list.add(&keeps, keeps.iter().map(row))?;
        is_empty &= keeps.is_empty();
        remarks.extend(show::caveats_of(&node));
    }
    list.end(serde_json::json!({}));
    remarks
        .iter()
        .take(MOST_REMARKS)
        .for_each(|line| remark!("{line}"));
    if remarks.len() > MOST_REMARKS {
        remark!(
            "and {} more: see `janitorctl nodes`",
            remarks.len() - MOST_REMARKS
        );
    }
    if is_empty && format.is_table() {
        remark!("no job is kept");
    }
    Ok(Exit::Done)
}

fn kept<'a>(node: &'a Node, group: &'a Group) -> Option<Kept<'a>> {
    // A node that is offline cannot say that a keep has run out.
    let keep = (group.keep.as_ref()).filter(|keep| node.online || keep.until > Timestamp::now())?;
    Some(Kept {
        node: &node.name,
        online: node.online,
        owner: &group.owner,
        verdict: group.verdict,
        memory_bytes: group.bytes(),
        pids: group.pids().collect(),
        by: &keep.by,
        until: keep.until,
        reason: &keep.reason,
        command: &group.command,
    })
}

fn row(kept: &Kept) -> [Cell; 10] {
    [
        Cell::of(kept.node),
        Cell::of(if kept.online { "online" } else { "offline" }),
        Cell::of(kept.owner),
        Cell::Verdict(kept.verdict),
        Cell::Bytes(kept.memory_bytes),
        Cell::many(&kept.pids, " ", 20),
        Cell::of(kept.by),
        Cell::Time(Some(kept.until)),
        Cell::Long(kept.reason.to_owned(), 40),
        Cell::Long(kept.command.to_owned(), 40),
    ]
}
