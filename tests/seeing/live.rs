//! `ps --watch` and `gauge`.

use crate::terminal::{ROWS, Terminal};
use janitor_tests::*;
use rustix::process::Signal;

#[test]
fn the_watch_puts_the_worst_leak_first_and_outlasts_the_controller() {
    let mut controller = Controller::start();
    let nodes = ["node1", "node2", "node3", "node4", "node5"].map(|name| controller.node(name, ""));
    nodes[0].nohup(0);
    // The watch shows what the nodes last reported, and naming a node has it report now.
    controller.report("node1");
    let mut terminal = Terminal::show(
        controller
            .command("ps --watch --every 200ms")
            .env("NO_COLOR", "1"),
        70,
    );
    terminal.view_with("10 GPUs, 0 MiB orphaned");

    let heir = nodes[3].orphan(1, "");
    let view = terminal.view_with("4.0 GiB orphaned");
    let lines: Vec<_> = view
        .lines()
        .skip_while(|line| !line.is_empty())
        .skip(1)
        .collect();
    assert!(
        lines[0].starts_with("node4 GPU 1 [XX.") && has_number(lines[1], heir.pid),
        "{view}"
    );
    assert!(
        lines[2].starts_with("node1 GPU 0 [#.") && view.ends_with("more\n"),
        "{view}"
    );
    assert!(
        view.lines().count() < ROWS && view.lines().all(|line| line.chars().count() < 70),
        "{view}"
    );
    assert!(!view.contains('\x1b'), "{view:?}");

    controller.daemon.crash();
    terminal.view_with("trying again");
    controller.restart();
    heir.kill();
    terminal.view_with("10 GPUs, 0 MiB orphaned");
}

#[test]
fn the_watch_needs_no_daemon_and_colours_an_orphan_red() {
    let node = Node::new();
    let mut terminal = Terminal::show(&mut node.command("ps --watch --every 200ms"), 100);
    terminal.view_with("0 MiB orphaned");
    node.orphan(0, "");
    let view = terminal.view_with("4.0 GiB orphaned");
    assert!(view.contains("[\x1b[31m\x1b[1mXXX"), "{view:?}");
}

#[test]
fn q_ends_the_watch_and_every_ending_puts_the_terminal_back() {
    let mut node = Node::new();
    node.start_agent("");
    let watch = || {
        let mut terminal = Terminal::show(&mut node.command("ps --watch --every 1h"), 80);
        terminal.view_with("0 MiB orphaned");
        assert!(!terminal.is_as_usual());
        terminal
    };
    let mut terminal = watch();
    terminal.signal(Signal::TSTP);
    until("it has stopped, and put the terminal back", || {
        (terminal.is_stopped() && terminal.is_as_usual()).then_some(())
    });
    terminal.signal(Signal::CONT);
    until("it reads keys again", || {
        (!terminal.is_as_usual()).then_some(())
    });
    terminal.press("xq");
    assert_eq!(
        (terminal.exit_code(), terminal.is_as_usual()),
        (Some(0), true)
    );

    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT] {
        let mut terminal = watch();
        terminal.signal(signal);
        assert_eq!(
            (terminal.exit_code(), terminal.is_as_usual()),
            (Some(128 + signal.as_raw()), true)
        );
    }
    let mut failing = Terminal::show(&mut node.command("ps --watch no-such-node"), 80);
    assert_eq!(
        (failing.exit_code(), failing.is_as_usual()),
        (Some(1), true)
    );
}

#[test]
fn the_gauge_needs_no_daemon_and_ignores_the_config() {
    let node = Node::new();
    node.orphan(0, "");
    node.nohup(1);
    let gauge = |flags: &[&str]| {
        run(node
            .program("janitorctl")
            .env("JANITOR_CONFIG", "/nonexistent")
            .arg("gauge")
            .args(flags))
        .exits(0)
    };
    assert_eq!(
        gauge(&[]).stdout,
        "GPU 0 [X...................]   4104 / 81559 MiB   5%  4096 MiB orphaned\n\
         GPU 1 [#...................]   2056 / 81559 MiB   3%  0 MiB orphaned\n"
    );
    let gpu = &gauge(&["--json"]).json()["gpus"][0];
    assert!(
        gpu["orphaned_bytes"] == 4_u64 << 30 && gpu["percent"] == 5.0,
        "{gpu}"
    );

    node.sim.change(|machine| machine.gpus.clear()).unwrap();
    node.ctl("gauge").complains(1, "no GPU is to be seen");
}

#[test]
#[ignore = "needs root, to change user"]
fn the_gauge_needs_no_root_and_says_where_it_cannot_tell() {
    let node = Node::new();
    let [job, _] = node.start(
        "uid=61001 alloc=0:4096 fork[ as=own ] as=job",
        ["job", "own"],
    );
    job.kill();
    node.orphan(1, "");
    let shown = node.ctl_as(61001, "gauge").exits(0).stdout;
    let lines: Vec<_> = shown.lines().collect();
    assert!(
        lines[0].ends_with("4104 / 81559 MiB   5%  4096 MiB orphaned"),
        "{shown}"
    );
    assert!(
        lines[1].ends_with("4104 / 81559 MiB   5%  0+ MiB orphaned"),
        "{shown}"
    );
}
