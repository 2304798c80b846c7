use crate::connect::Place;
use crate::exit::Exit;
use crate::show::list::{Cell, Format};
use crate::{connect, show};
use futures_util::TryStreamExt;
use janitor_domain::report::{Group, Node, Verdict};
use janitor_proto::{Wire, v1};

const COLUMNS: [&str; 9] = [
    "name",
    "state",
    "gpus",
    "used_bytes",
    "orphaned_bytes",
    "driver",
    "agent_version",
    "last_seen",
    "labels",
];

pub async fn run(place: &Place, format: Format) -> anyhow::Result<Exit> {
    // Only JSON shows the other groups.
    let verdicts = Vec::from_iter((!format.json).then_some(Verdict::Orphan)).into_wire();
    let mut control = place.control().await?;
    let mut nodes = connect::list(
        &mut control,
        v1::ListRequest {
            verdicts,
            brief: !format.json,
            ..Default::default()
        },
    )
    .await?;
    let (mut list, mut is_empty) = (format.begin("nodes", COLUMNS)?, true);
    list.may_hide(&["agent_version", "driver", "labels"]);
    while let Some(node) = nodes.try_next().await?.filter(|_| !show::is_closed()) {
        list.add(&[&node], [row(&node)].into_iter())?;
        is_empty = false;
    }
    list.end(serde_json::json!({}));
    if is_empty && !show::is_closed() {
        remark!("no node has joined yet: see `janitorctl token create --help`");
    }
    Ok(Exit::Done)
}

fn row(node: &Node) -> [Cell; 9] {
    let report = &node.report;
    let known = |bytes: Option<u64>| bytes.filter(|_| !report.gpus.is_empty());
    let has_figures = report.gpus.iter().all(|gpu| gpu.used_bytes.is_some());
    let orphans = report
        .groups
        .iter()
        .filter(|group| group.verdict == Verdict::Orphan);
    [
        Cell::of(&node.name),
        Cell::many(node.state(), ", ", 80),
        Cell::of(report.gpus.len()),
        Cell::Bytes(known(report.gpus.iter().map(|gpu| gpu.used_bytes).sum())),
        Cell::Bytes(
            known(orphans.map(Group::bytes).sum()).filter(|bytes| *bytes > 0 || has_figures),
        ),
        Cell::maybe(report.driver.as_ref()),
        Cell::of(&node.agent_version),
        Cell::Time(node.last_seen),
        Cell::many(
            node.labels
                .iter()
                .map(|(key, value)| format!("{key}={value}")),
            " ",
            60,
        ),
    ]
}
