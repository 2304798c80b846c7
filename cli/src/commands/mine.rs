use crate::connect::Place;
use crate::exit::Exit;
use crate::show;
use crate::show::list::{Cell, Format};
use janitor_domain::act::advice;
use janitor_domain::record::history::Loss;
use janitor_domain::report::{Node, Verdict};
use janitor_domain::text::OTHERS_NOT_SHOWN;
use janitor_domain::text::moment::Period;
use janitor_proto::{Wire, v1};

#[derive(clap::Args)]
pub struct Arguments {
    /// List what of yours was killed since this time, by whom and why: 7d, yesterday, or a date
    #[arg(long, value_name = "TIME", value_parser = super::pages::period)]
    since: Option<Period>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(place: &Place, Arguments { since, format }: Arguments) -> anyhow::Result<Exit> {
    let mine = place
        .owner()
        .await?
        .mine(v1::MineRequest {
            since: since.map(|period| period.from).into_wire(),
            with_fleet: !place.is_only_local(),
            of_everybody: false,
        })
        .await?
        .into_inner();
    let node = Node::from_wire(mine.node)?;
    if since.is_some() {
        print_losses(&Vec::from_wire(mine.losses)?, mine.has_fleet, format)?;
        let problems = node.report.problems.iter();
        problems
            .filter(|it| it.starts_with(OTHERS_NOT_SHOWN))
            .for_each(|it| remark!("{it}"));
        return Ok(Exit::Done);
    }
    super::ps::print(std::slice::from_ref(&node), format)?;
    show::caveats(&node);
    for group in &node.report.groups {
        let pid = group.pids().next().unwrap_or_default();
        if let Some(prospect) = show::prospect(group) {
            let remedy = if group.keep.is_none() {
                format!("; `janitorctl keep {pid}` stops that")
            } else {
                String::new()
            };
            remark!("pid {pid} {prospect}{remedy}");
        }
        if group.keep.is_some() {
            continue;
        }
        if !nix::unistd::geteuid().is_root() && !group.runs_as(nix::unistd::geteuid().as_raw()) {
            continue;
        }
        if let Some((words, flags)) = advice::unpin_offer(&node.report, group) {
            remark!(
                "pid {pid} pins a dead job's memory; {words}: `janitorctl --local unpin {flags}`"
            );
        } else if group.verdict == Verdict::Orphan && !group.holds_only_mappings() {
            remark!(
                "pid {pid} is a leftover: `janitorctl --local reclaim --pid {pid}` frees it, `janitorctl keep {pid}` keeps it"
            );
        }
    }
    Ok(Exit::Done)
}

/// A released CSV keeps its columns, so only a list of the whole fleet has one for the node.
fn print_losses(losses: &[Loss], has_fleet: bool, format: Format) -> anyhow::Result<()> {
    let columns = [
        "at",
        "by",
        "reason",
        "verdict",
        "memory_bytes",
        "pids",
        "command",
        "evidence",
    ];
    if !has_fleet {
        return format.print("losses", losses, columns, losses.iter().map(row));
    }
    let rows = losses
        .iter()
        .map(|loss| with_last(row(loss), Cell::of(&loss.node)));
    format.print("losses", losses, with_last(columns, "node"), rows)
}

fn with_last<T>([a, b, c, d, e, f, g, h]: [T; 8], last: T) -> [T; 9] {
    [a, b, c, d, e, f, g, h, last]
}

fn row(
    Loss {
        at,
        by,
        reason,
        group,
        ..
    }: &Loss,
) -> [Cell; 8] {
    [
        Cell::Time(Some(*at)),
        Cell::of(by),
        Cell::Long(reason.clone(), 60),
        Cell::of(group.verdict),
        Cell::Bytes(group.bytes()),
        Cell::many(group.pids(), " ", 20),
        Cell::Long(group.command.clone(), 40),
        Cell::maybe(group.evidence.first()),
    ]
}
