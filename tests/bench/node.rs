//! One agent on a crowded node.

use crate::churn::Churn;
use crate::measure::{children, cpu_percent, megabytes, percentile, report, timed};
use janitor_domain::report::{Group, Verdict};
use janitor_tests::{Controller, Node, run as run_program, until};
use std::collections::BTreeSet;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Each takes one of the load's jobs.
const SAMPLES: usize = 7;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, default_value_t = 2000)]
    processes: usize,
    /// At least 70
    #[arg(long, default_value_t = 100)]
    holders: usize,
    /// Leave out the peers, the short commands, and the wait for a holder that has only a descriptor
    #[arg(long)]
    quick: bool,
    /// Also wait for a holder that has only a mapping, which takes up to half an hour
    #[arg(long, conflicts_with = "quick")]
    long: bool,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let Arguments {
        processes,
        holders,
        quick,
        ..
    } = *arguments;
    println!("\n{processes} processes, {holders} of them holders, on the simulated GPU");
    let (controller, mut node) = (Controller::start(), Node::new());
    let mut load = node
        .program("janitor-bench")
        .args(["load", &processes.to_string(), &holders.to_string()])
        .spawn()?;
    while !node.path("pids/load").exists() {
        anyhow::ensure!(load.try_wait()?.is_none(), "the load could not start");
        sleep(Duration::from_millis(200));
    }
    // The agent watches young processes more closely.
    sleep(Duration::from_secs(21));

    let pids = |node: &Node| {
        node.report()
            .groups
            .iter()
            .flat_map(Group::pids)
            .collect::<BTreeSet<_>>()
    };
    let found = pids(&node);
    assert_eq!(found.len(), holders);
    let ps = |node: &Node| node.ctl("ps").exits(0);
    let fuser = (!quick).then(|| peers(&node, &found));
    let alone = report(
        "ps with no agent running",
        if quick { 3 } else { 7 },
        |_| ps(&node),
    );
    controller.enrol(&mut node, "bench", "");
    assert_eq!(pids(&node), found);
    let served = report("ps through the agent", 21, |_| ps(&node));
    fuser.iter().for_each(|it| {
        println!(
            "fuser takes {:.1} and {:.0} times as long",
            it.div_duration_f64(alone),
            it.div_duration_f64(served)
        )
    });

    // It also watches the holders more closely when it first sees them.
    sleep(Duration::from_secs(21));
    at_rest(&controller, &node, arguments);
    reactions(&controller, &node, 0..SAMPLES);
    if !quick {
        among_short_commands(&controller, &node);
    }
    drop(node);
    load.wait()?;
    // Until the rest of the load has gone too.
    sleep(Duration::from_secs(12));
    Ok(())
}

/// Returns fuser's time.
fn peers(node: &Node, ours: &BTreeSet<u32>) -> Duration {
    let devices =
        ["nvidiactl", "nvidia-uvm", "nvidia0", "nvidia2"].map(|name| node.sim.device(name));
    let peer = |program: &str, flags: &[&str]| {
        let said = run_program(Command::new(program).args(flags).args(&devices)).stdout;
        assert_eq!(
            &said
                .split_whitespace()
                .map(|pid| pid.parse().unwrap())
                .collect::<BTreeSet<u32>>(),
            ours,
            "{program}"
        );
    };
    report("lsof -t", 3, |_| peer("lsof", &["-t"]));
    report("fuser", 5, |_| peer("fuser", &[]))
}

/// As the controller has it, which asks nothing of the agent.
fn group_of(controller: &Controller, pid: u32) -> Option<Group> {
    controller
        .ctl("ps --json")
        .nodes()
        .remove(0)
        .report
        .groups
        .into_iter()
        .find(|group| group.involves(pid))
}

fn at_rest(controller: &Controller, node: &Node, arguments: &Arguments) {
    let agent = node.agent.as_ref().unwrap().pid();
    std::fs::write(node.path("pids/late"), "").unwrap();
    let late = [
        ("descriptor", !arguments.quick),
        ("mapping", arguments.long),
    ]
    .into_iter()
    .filter(|(_, waits)| *waits);
    let mut late: Vec<_> = late
        .map(|(kind, _)| (kind, node.process(kind).pid))
        .collect();
    sleep(Duration::from_secs(5));
    let started = Instant::now();
    let [own, child] = cpu_percent([&[agent], &children(agent)], || {
        while !late.is_empty() || started.elapsed() < Duration::from_secs(60) {
            for (kind, _) in late.extract_if(.., |(_, pid)| group_of(controller, *pid).is_some()) {
                println!(
                    "a holder by {kind} alone is noticed after {:.0?}",
                    started.elapsed() + Duration::from_secs(5)
                );
            }
            sleep(Duration::from_secs(2));
        }
    });
    println!(
        "at rest for {:.0?}: the agent takes {own:.3}% of a core, and the stand-in NVML {child:.3}%",
        started.elapsed()
    );
    println!(
        "the agent's resident memory: {:.1} MB, at most {:.1}",
        megabytes(agent, "VmRSS"),
        megabytes(agent, "VmHWM")
    );
}

fn among_short_commands(controller: &Controller, node: &Node) {
    let (agent, churn) = (node.agent.as_ref().unwrap().pid(), Churn::start(1000));
    // For a minute, the agent watches the new orphans more closely.
    sleep(Duration::from_secs(65));
    let [own] = cpu_percent([&[agent]], || sleep(Duration::from_secs(60)));
    println!(
        "while {:.0} short commands start each second: the agent takes {own:.2}% of a core, and at most {:.1} MB",
        churn.rate(),
        megabytes(agent, "VmHWM")
    );
    reactions(controller, node, SAMPLES..2 * SAMPLES);
    // No scan sees these allocators, so only the kernel's events can prove that they crashed.
    for _ in 0..SAMPLES {
        let [heir] = node.start(
            "fork[ exec=python alloc=1:100 fork[ as=heir ] crash ]",
            ["heir"],
        );
        until("its end is known", || {
            group_of(controller, heir.pid).filter(|it| {
                it.verdict == Verdict::Orphan && it.evidence.concat().contains("died of signal 9")
            })
        });
    }
    println!(
        "{SAMPLES} allocators that crashed at once all left an orphan, with the signal as proof"
    );
}

fn reactions(controller: &Controller, node: &Node, jobs: std::ops::Range<usize>) {
    let (mut deaths, mut births) = (Vec::new(), Vec::new());
    for job in 0..jobs.len() {
        // Out of step with the agent's own second.
        sleep(Duration::from_millis(1130 + 170 * job as u64));
        let [born] = node.start("alloc=1:100 as=born", ["born"]);
        births.push(timed(|| until("it is noticed", || group_of(controller, born.pid))).0);
    }
    for job in jobs {
        sleep(Duration::from_millis(1130));
        let allocator = node.process(&format!("job{job}"));
        let is_orphan =
            || group_of(controller, allocator.pid).filter(|group| group.verdict == Verdict::Orphan);
        allocator.signal(rustix::process::Signal::KILL);
        deaths.push(timed(|| until("it is an orphan", is_orphan)).0);
    }
    for (what, times) in [
        ("a new context is in the fleet's ps", births),
        ("an allocator's death shows as an orphan there", deaths),
    ] {
        println!(
            "{what} after: median {:.0?}, slowest {:.0?} of {}",
            percentile(&times, 50),
            percentile(&times, 100),
            times.len()
        );
    }
}
