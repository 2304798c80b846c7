//! A plan, for the person who must approve it.

use super::list::{aligned, say_wrapped};
use super::{gpu_heading, standing};
use janitor_domain::act::action::Action;
use janitor_domain::act::plan::{NodePlan, Plan};
use janitor_domain::report::{Group, Verdict};
use janitor_domain::text;
use janitor_domain::text::units::{Size, size_or_unknown};

pub fn print(plan: &Plan) {
    let shown: Vec<_> = plan
        .nodes
        .iter()
        .filter(|node| plan.nodes.len() == 1 || node.is_noteworthy())
        .collect();
    shown.iter().for_each(|node| print_node(node));
    if shown.len() < plan.nodes.len() {
        say!(
            "nothing to {} on {}\n",
            aim(plan.nodes[0].action),
            text::count(plan.nodes.len() - shown.len(), "node")
        );
    }
    for node in &plan.nodes {
        node.problems
            .iter()
            .for_each(|problem| remark!("{}: the view is partial: {problem}", node.node));
    }
    plan.skipped
        .iter()
        .for_each(|why| remark!("skipped: {why}"));
}

fn print_node(plan: &NodePlan) {
    plan.gpus
        .iter()
        .for_each(|gpu| say!("{}", gpu_heading(&plan.node, gpu)));
    let targets = deeds_on(plan).map(|(verb, group)| (verb, group, group.evidence.first()));
    let spares = plan.spared.iter().map(|spared| {
        let is_obvious = !spared.asked_for
            && matches!(
                spared.group.verdict,
                Verdict::Active | Verdict::Detached | Verdict::System
            );
        ("spare", &spared.group, (!is_obvious).then_some(&spared.why))
    });
    let entries: Vec<_> = targets.chain(spares).collect();
    let row = |(verb, group, _): &(&str, &Group, _)| {
        let gpus: Vec<_> = group
            .memory
            .iter()
            .map(|share| share.gpu.to_string())
            .collect();
        let place = if plan.permit.gpus.len() == 1 && gpus.len() == 1 {
            String::new()
        } else {
            format!(" on GPU {}", gpus.join(","))
        };
        // Every pid that will be signalled or traced is shown.
        let all = || {
            format!(
                "pid{} {}",
                if group.processes.len() == 1 { "" } else { "s" },
                group
                    .pids()
                    .map(|pid| pid.to_string())
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        };
        let pids = if matches!(*verb, "kill" | "unpin") {
            all()
        } else {
            text::pids(group.pids())
        };
        [
            format!("{verb:<5}"),
            super::owner(group),
            size_or_unknown(group.known_size()) + &place,
            standing(group),
            text::line(&group.command, 40),
            pids,
        ]
    };
    say!("");
    let rows: Vec<_> = entries.iter().map(row).collect();
    let (lines, columns) = (
        aligned(rows.clone()),
        super::screen().map_or(usize::MAX, |(_, it)| it),
    );
    let is_narrow = lines
        .iter()
        .any(|line| 2 + console::measure_text_width(line) > columns);
    for ((line, row), (verb, group, why)) in lines.iter().zip(&rows).zip(&entries) {
        if is_narrow {
            // What is done to whom comes first, and the command and the pids get lines of their own.
            say_wrapped(&format!("  {}", row[..4].join("  ")));
            say_wrapped(&format!("         {}", text::line(&group.command, 140)));
            say_wrapped(&format!("         {}", row[5]));
        } else {
            say!("  {line}");
        }
        why.iter()
            .for_each(|why| say_wrapped(&format!("         {why}")));
        if let Some(place) = container(verb, group) {
            say_wrapped(&format!("         {place}"));
        }
    }
    if !entries.is_empty() {
        say!("");
    }
    if let Some(preflight) = &plan.preflight {
        preflight.blockers.iter().for_each(|blocker| {
            say_wrapped(&format!("  blocked  {}", blocker.what));
            say_wrapped(&format!("           {}", blocker.remedy));
        });
        preflight
            .warnings
            .iter()
            .for_each(|warning| say_wrapped(&format!("  warning  {warning}")));
        preflight.steps.iter().for_each(|step| {
            let when = if plan.action.reclaims() {
                "if held"
            } else {
                "step"
            };
            say_wrapped(&format!("  {when:<7}  {step}"))
        });
        say!("");
    }
}

/// Which pod or container a group is in, and whether a kill is the end of that.
fn container(verb: &str, group: &Group) -> Option<String> {
    let job = group
        .job
        .as_ref()
        .filter(|job| job.has_runtime())?
        .label(&group.job_names);
    Some(match group.container_init.filter(|_| verb == "kill") {
        Some(pid) => format!("in {job}, whose main process is pid {pid}: this ends the container"),
        None => format!("in {job}"),
    })
}

/// Completes "nothing to …".
pub fn aim(action: Action) -> &'static str {
    if action == Action::Unpin {
        "unpin"
    } else {
        "reclaim"
    }
}

/// Each group that is not spared, with the verb for what is done to it.
fn deeds_on(plan: &NodePlan) -> impl Iterator<Item = (&'static str, &Group)> {
    let verb = if plan.action.reclaims() {
        "kill"
    } else {
        plan.action.word()
    };
    let targets = plan.targets.iter().map(move |group| (verb, group));
    targets.chain(plan.unpins.iter().map(|group| ("unpin", group)))
}

/// "kill 2 processes and unpin 1 process to free 4.6 GiB".
pub fn deeds(plan: &Plan) -> String {
    let all = || plan.nodes.iter().flat_map(deeds_on);
    let deed = |verb| {
        let groups = all().filter(|(own, _)| *own == verb);
        let count: usize = groups.map(|(_, group)| group.processes.len()).sum();
        (count > 0).then(|| format!("{verb} {}", text::count(count, "process")))
    };
    let mut deeds: Vec<_> = ["kill", "unpin"].into_iter().filter_map(deed).collect();
    if deeds.is_empty() {
        deeds.push("kill 0 processes".to_owned());
    }
    let processes = deeds.join(" and ");
    let nodes = match plan.nodes.iter().filter(|node| node.has_work()).count() {
        1 => String::new(),
        nodes => format!(" on {nodes} nodes"),
    };
    let bytes = all()
        .map(|(_, group)| group.bytes())
        .sum::<Option<u64>>()
        .map_or("an unknown amount".to_owned(), |bytes| {
            Size(bytes).to_string()
        });
    let reset = if plan.nodes.iter().any(|node| node.action.may_reset()) {
        ", and reset the GPU if memory stays held"
    } else {
        ""
    };
    format!("{processes}{nodes} to free {bytes}{reset}")
}
