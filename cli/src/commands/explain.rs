//! Answers "why is this memory not free?".

use crate::connect::{Place, named};
use crate::exit::{BadUsage, Exit};
use crate::reader::Reader;
use crate::show;
use crate::show::list::{aligned, say_wrapped};
use anyhow::{Context, Result, anyhow};
use janitor_domain::act::advice;
use janitor_domain::act::outcome::UNEXPLAINED_FLOOR_BYTES;
use janitor_domain::observe::Pid;
use janitor_domain::record::history::Loss;
use janitor_domain::report::{Gpu, Group, Member, Node};
use janitor_domain::text;
use janitor_domain::text::units::{MIB, Size, size_or_unknown};
use janitor_proto::v1;

/// What a context takes before its first tensor. It is 612 MiB on an H200, and less on smaller GPUs.
const BARE_CONTEXT_BYTES: std::ops::Range<u64> = 100 * MIB..800 * MIB;
const MOST_PROCESSES_SHOWN: usize = 40;

#[derive(clap::Args)]
pub struct Arguments {
    node: Option<String>,
    /// An index or a UUID [default: every GPU]
    #[arg(long)]
    gpu: Option<String>,
    /// A pid, such as one from a CUDA out-of-memory message. It may be dead
    #[arg(long)]
    pid: Option<Pid>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(place: &Place, arguments: Arguments) -> Result<Exit> {
    if arguments.node.is_none() && !place.is_local() {
        return Err(BadUsage("name a node, or give --local for this machine".to_owned()).into());
    }
    let node = place
        .nodes(v1::ListRequest {
            fresh: true,
            with_fleet: arguments.node.is_some() && place.may_relay(),
            ..named(arguments.node.into_iter().collect())
        })
        .await?
        .pop()
        .context("the node gave no report")?;
    let report = &node.report;
    let chosen = arguments
        .gpu
        .map(|name| {
            report
                .find_gpu(&node.name, &name)
                .map_err(|why| anyhow!(why))
        })
        .transpose()?;
    show::caveats(&node);
    let is_on = |group: &Group, gpu: &Gpu| group.share(&gpu.uuid).is_some();
    let fits = |group: &&Group| {
        arguments.pid.is_none_or(|pid| group.involves(pid))
            && chosen.is_none_or(|gpu| is_on(group, gpu))
    };
    let groups: Vec<_> = report.groups.iter().filter(fits).collect();
    let missing = arguments.pid.filter(|_| groups.is_empty());
    let killed = match missing {
        Some(pid) => super::killed::find(place, &node, pid).await?,
        None => None,
    };
    let is_shown = |gpu: &&Gpu| {
        chosen.map_or(
            arguments.pid.is_none()
                || groups.is_empty()
                || groups.iter().any(|group| is_on(group, gpu)),
            |it| it.uuid == gpu.uuid,
        )
    };
    let (gpus, reader): (Vec<_>, _) = (
        report.gpus.iter().filter(is_shown).collect(),
        Reader::of(place).await,
    );
    if arguments.json {
        let entry = |group: &&Group| {
            let mut entry = serde_json::json!(group);
            entry["next"] = serde_json::json!(next_steps(&reader, &node, group));
            entry
        };
        let groups: Vec<_> = groups.iter().map(entry).collect();
        say!(
            "{:#}",
            serde_json::json!({ "node": node.name, "online": node.online, "last_seen": node.last_seen,
            "partial": report.partial, "problems": report.problems, "gpus": gpus, "groups": groups, "killed": killed })
        );
        return Ok(Exit::Done);
    }
    missing
        .iter()
        .for_each(|pid| account_for(&node, *pid, killed.as_ref()));
    gpus.iter().for_each(|gpu| books(&node, gpu));
    groups
        .iter()
        .for_each(|group| describe(&reader, &node, group));
    Ok(Exit::Done)
}

/// For a pid that no group has.
fn account_for(node: &Node, pid: Pid, killed: Option<&Loss>) {
    let Some(Loss {
        at,
        by,
        reason,
        group,
        ..
    }) = killed
    else {
        say!(
            "No group on {} has pid {pid}, or memory that it allocated: if it held any, that is free again or unexplained below.",
            node.name
        );
        return say!("A pid from inside a container differs from the host's.\n");
    };
    let fate = match group.pids().any(|own| own == pid) {
        true => format!("Pid {pid} was"),
        false => format!("Pid {pid} had died by itself, and what it left was"),
    };
    let reason = if reason.is_empty() {
        String::new()
    } else {
        format!(" ({reason})")
    };
    say_wrapped(&format!(
        "{fate} killed by {by} at {}{reason}.",
        show::time(*at)
    ));
    say_wrapped(&format!(
        "  It was {}, with {}: {}",
        group.title(),
        size_or_unknown(group.known_size()),
        group.command
    ));
    group
        .evidence
        .iter()
        .for_each(|sentence| say_wrapped(&format!("  {sentence}")));
    say!("");
}

fn books(node: &Node, gpu: &Gpu) {
    say!("{}", show::gpu_heading(&node.name, gpu));
    let held = node.report.groups.iter().filter_map(|group| {
        Some((
            group
                .share(&gpu.uuid)?
                .bytes
                .filter(|bytes| *bytes > 0 || group.known_size().is_some()),
            format!(
                "{}: {}, {}",
                group.verdict,
                group.owner,
                text::pids(group.pids())
            ),
        ))
    });
    let rest = [
        (gpu.unexplained_bytes, "unexplained"),
        (gpu.free_bytes, "free"),
        (gpu.total_bytes, "total"),
    ]
    .map(|(bytes, what)| (bytes, what.to_owned()));
    for (bytes, what) in [(gpu.reserved_bytes, "reserved by the driver".to_owned())]
        .into_iter()
        .chain(held)
        .chain(rest)
    {
        say!(
            "  {:>7} MiB  {what}",
            bytes.map_or("?".to_owned(), |bytes| (bytes / MIB).to_string())
        );
    }
    if gpu
        .unexplained_bytes
        .is_some_and(|bytes| bytes > UNEXPLAINED_FLOOR_BYTES)
    {
        say!(
            "  {}",
            match (gpu.unified_memory, node.report.partial) {
                (true, _) =>
                    "This GPU's memory is also the system's, so memory that stays used is no sign of a leak.",
                (_, true) =>
                    "The view is partial, so the unexplained memory may belong to a process that is not shown.",
                _ =>
                    "Unexplained memory is no ground for a kill. A suspect may be pinning it; if there is none, only a reset frees it.",
            }
        );
    }
    say!("");
}

fn describe(reader: &Reader, node: &Node, group: &Group) {
    let reason = group
        .reason
        .map_or(String::new(), |reason| format!(" ({reason})"));
    let job = group
        .job_label()
        .map_or(String::new(), |job| format!(", job {job}"));
    let age = show::since(group.started_at, node.last_seen.unwrap_or(node.report.at));
    say!(
        "{}{reason}: {}, {}{job}, started {age} ago, {}",
        group.verdict,
        size_or_unknown(group.known_size())
            + if group.parked.is_some() {
                " in RAM"
            } else {
                ""
            },
        group.owner,
        show::activity(group)
    );
    for allocation in &group.allocations {
        let gpu = node
            .report
            .gpu(&allocation.uuid)
            .map_or(allocation.uuid.clone(), |gpu| gpu.index.to_string());
        let instance = allocation
            .mig_instance
            .map_or(String::new(), |id| format!(", MIG instance {id}"));
        let life = if allocation.alive {
            ""
        } else {
            ", which is dead"
        };
        say!(
            "  {} on GPU {gpu}{instance} is charged to pid {}{life}",
            size_or_unknown(allocation.bytes),
            allocation.pid
        );
        if let Some(bytes) = allocation
            .bytes
            .filter(|bytes| allocation.alive && BARE_CONTEXT_BYTES.contains(bytes))
        {
            say!(
                "  {} is about the size of a bare CUDA context, which only the end of the process frees",
                Size(bytes)
            );
        }
    }
    group
        .evidence
        .iter()
        .for_each(|sentence| say_wrapped(&format!("  {sentence}")));
    show::prospect(group)
        .iter()
        .for_each(|it| say!("  it {it}"));
    if let Some(name) = &group.exemption {
        say!("  the policy's exemption `{name}` protects it");
    }
    aligned(tree(group))
        .iter()
        .for_each(|line| say!("    {line}"));
    for Step { words, command } in next_steps(reader, node, group) {
        say!(
            "  {words}{}",
            command.map_or(String::new(), |it| format!(": {it}"))
        );
    }
    say!("");
}

fn tree(group: &Group) -> Vec<[String; 4]> {
    let is_root = |member: &&Member| group.pids().all(|pid| pid != member.parent);
    let mut pending: Vec<_> = group
        .processes
        .iter()
        .rev()
        .filter(is_root)
        .map(|member| (0, member))
        .collect();
    let mut rows = Vec::new();
    while let Some((depth, member)) = pending.pop().filter(|_| rows.len() < MOST_PROCESSES_SHOWN) {
        let mapped = member
            .mappings
            .iter()
            .map(|device| format!("{device} (mapped)"));
        let holds: Vec<_> = member.descriptors.iter().cloned().chain(mapped).collect();
        let holds = if holds.is_empty() {
            "holds nothing".to_owned()
        } else {
            text::line(&holds.join(", "), 50)
        };
        let branch = if depth == 0 {
            String::new()
        } else {
            format!("{}└ ", "  ".repeat(depth - 1))
        };
        rows.push([
            format!("{branch}{}", member.pid),
            member.user.clone(),
            text::line(&member.command, 60),
            holds,
        ]);
        pending.extend(
            group
                .processes
                .iter()
                .rev()
                .filter(|child| child.parent == member.pid)
                .map(|child| (depth + 1, child)),
        );
    }
    if rows.len() < group.processes.len() {
        rows.push([
            format!("and {} more", group.processes.len() - rows.len()),
            String::new(),
            String::new(),
            String::new(),
        ]);
    }
    rows
}

#[derive(serde::Serialize)]
struct Step {
    words: String,
    /// Only one that the reader may run.
    command: Option<String>,
}

/// The gentler first.
fn next_steps(reader: &Reader, node: &Node, group: &Group) -> Vec<Step> {
    let only_words = |words| Step {
        words,
        command: None,
    };
    if !node.online {
        return vec![only_words(
            "next: nothing can be done from here while the node is offline".to_owned(),
        )];
    }
    let force = if group.exemption.is_some() {
        " --force"
    } else {
        ""
    };
    let unpin = advice::unpin_offer(&node.report, group).and_then(|(words, flags)| {
        let command = Some(reader.command(node, group, "unpin", &(flags + force))?);
        Some(Step {
            words: words.to_owned(),
            command,
        })
    });
    let reclaim = match advice::next_step_for(&node.report, group, reader.owns(group)) {
        (words, None) => only_words(words),
        (words, Some(flags)) => match reader.command(node, group, "reclaim", &flags) {
            None if reader.owns(group) => {
                only_words("next: end it yourself, or ask an admin".to_owned())
            }
            None => only_words(format!("next: ask {} or an admin", group.owner)),
            command => Step { words, command },
        },
    };
    unpin.into_iter().chain([reclaim]).collect()
}
