//! The live view: a bar for each GPU, the worst leaks first.

use crate::connect::Place;
use crate::exit::Exit;
use crate::show::bar;
use crate::show::keys::{Keys, Quit};
use crate::show::list::aligned;
use crate::{connect, exit, show};
use anyhow::Result;
use futures_util::TryStreamExt;
use janitor_domain::report::{Gpu, Group, Node, Verdict};
use janitor_domain::text;
use janitor_domain::text::units::{Span, size_or_unknown};
use janitor_proto::v1;
use std::cmp::Reverse;
use std::time::{Duration, Instant};

/// The cursor goes home, and what is left of each line and of the screen is erased. Nothing flickers.
const HOME: &str = "\x1b[H";
const REST_OF_LINE: &str = "\x1b[K";
const REST_OF_SCREEN: &str = "\x1b[J";

pub async fn run(place: &Place, nodes: Vec<String>, every: Span) -> Result<Exit> {
    let Some(mut keys) = Keys::listen()? else {
        return keep_showing(place, nodes, every).await;
    };
    let quit = tokio::select! {
        ended = keep_showing(place, nodes, every) => return ended,
        quit = keys.quit() => quit,
    };
    // This puts the terminal back, which `exit` would not.
    drop(keys);
    match quit {
        Quit::Key => Ok(Exit::Done),
        // As a shell reports a program that the signal has killed.
        Quit::Signal(number) => std::process::exit(128 + number),
    }
}

async fn keep_showing(place: &Place, nodes: Vec<String>, every: Span) -> Result<Exit> {
    let (request, mut control) = (
        place.with_fleet(v1::ListRequest {
            nodes,
            ..Default::default()
        }),
        place.control().await?,
    );
    let mut has_shown = false;
    while !show::is_closed() {
        let (started, screen) = (Instant::now(), show::screen());
        let (rows, columns) = screen.unwrap_or((usize::MAX, 120));
        let listed = async {
            connect::list(&mut control, request.clone())
                .await?
                .try_collect::<Vec<_>>()
                .await
        };
        let lines = match listed.await {
            Ok(nodes) => view(&nodes, rows.saturating_sub(1), columns),
            Err(error) if !has_shown || exit::is_final(&error) => return Err(error),
            Err(error) => {
                control = place.control().await.unwrap_or(control);
                vec![format!(
                    "{}: no view, trying again: {}",
                    show::time(jiff::Timestamp::now()),
                    janitor_proto::cause(&*error)
                )]
            }
        };
        let lines = lines
            .iter()
            .map(|line| console::truncate_str(line, columns.saturating_sub(1), "…"));
        match screen {
            Some(_) => show::write(&format!(
                "{HOME}{}{REST_OF_SCREEN}",
                lines
                    .map(|it| format!("{it}{REST_OF_LINE}\n"))
                    .collect::<String>()
            )),
            None => say!("{}\n", lines.collect::<Vec<_>>().join("\n")),
        }
        has_shown = true;
        // A large fleet's view must not keep the controller busy.
        tokio::time::sleep(
            every
                .duration()
                .max(started.elapsed() * 4)
                .max(Duration::from_millis(200)),
        )
        .await;
    }
    Ok(Exit::Done)
}

fn view(nodes: &[Node], most_lines: usize, columns: usize) -> Vec<String> {
    let mut gpus: Vec<_> = nodes
        .iter()
        .flat_map(|node| node.report.gpus.iter().map(move |gpu| (node, gpu)))
        .collect();
    let leaked = |node: &Node, gpu: &Gpu, verdict| node.report.bytes_of(verdict, Some(&gpu.uuid));
    gpus.sort_by_cached_key(|(node, gpu)| {
        let leaks = [
            Verdict::Orphan,
            Verdict::Suspect,
            Verdict::Stopped,
            Verdict::Idle,
        ];
        Reverse(leaks.map(|it| leaked(node, gpu, it)))
    });
    let mut lines = vec![headline(nodes.len(), &gpus), bar::LEGEND.to_owned()];
    lines.extend(
        nodes
            .iter()
            .flat_map(show::caveats_of)
            .take(3)
            .chain([String::new()]),
    );

    let name_width = nodes.iter().map(|node| node.name.len()).max().unwrap_or(0);
    let width = columns.saturating_sub(name_width + 34).clamp(8, 50);
    // Healthy jobs give way if the screen has no room for them.
    let has_room = lines.len()
        + gpus.len()
        + nodes
            .iter()
            .flat_map(|node| &node.report.groups)
            .map(|it| it.memory.len())
            .sum::<usize>()
        <= most_lines;
    for (shown, (node, gpu)) in gpus.iter().enumerate() {
        if lines.len() + 1 >= most_lines && shown + 1 < gpus.len() {
            lines.truncate(most_lines.saturating_sub(1));
            lines.push(format!("and {} more", gpus.len() - shown));
            break;
        }
        let figures = if node.online {
            format!(
                "{} of {}",
                size_or_unknown(gpu.used_bytes),
                size_or_unknown(gpu.total_bytes)
            )
        } else {
            "offline".to_owned()
        };
        lines.push(format!(
            "{:name_width$} GPU {} {} {figures}",
            node.name,
            gpu.index,
            bar::draw(&node.report, gpu, width)
        ));
        lines.extend(holders(node, gpu, has_room));
    }
    lines.truncate(most_lines);
    lines
}

/// An offline node's figures are old, so they are not added up.
fn headline(nodes: usize, gpus: &[(&Node, &Gpu)]) -> String {
    let online = || gpus.iter().filter(|(node, _)| node.online);
    let orphaned =
        online().map(|(node, gpu)| node.report.bytes_of(Verdict::Orphan, Some(&gpu.uuid)));
    let (orphaned, read) = (
        orphaned.sum(),
        online().filter(|(_, gpu)| gpu.used_bytes.is_some()).count(),
    );
    let unread = match gpus.len() - read {
        0 => String::new(),
        count => format!(", {} unread", text::count(count, "GPU")),
    };
    format!(
        "{}  {}, {}, {} orphaned{unread}",
        show::time(jiff::Timestamp::now()),
        text::count(nodes, "node"),
        text::count(gpus.len(), "GPU"),
        size_or_unknown((read > 0 || orphaned > 0).then_some(orphaned))
    )
}

fn holders(node: &Node, gpu: &Gpu, with_healthy: bool) -> Vec<String> {
    let share = |group: &Group| group.share(&gpu.uuid).map(|share| share.bytes);
    let mut groups: Vec<_> = node
        .report
        .groups
        .iter()
        .filter(|it| share(it).is_some() && (with_healthy || it.verdict.is_reclaimable()))
        .collect();
    groups.sort_by_key(|group| (group.verdict.rank(), Reverse(share(group))));
    let row = |group: &&Group| {
        let standing = bar::colour(group.verdict).apply_to(show::standing(group));
        [
            format!("  {:>9}", size_or_unknown(share(group).flatten())),
            standing.to_string(),
            group.owner.clone(),
            text::pids(group.pids()),
            group.command.clone(),
        ]
    };
    aligned(groups.iter().map(row))
}
