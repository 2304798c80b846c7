//! What all lists share: pages, CSV, narrow terminals, closed pipes and help.

use crate::{past::Past, terminal::Terminal};
use janitor_tests::*;

const ROWS: usize = 1234;

fn long_lists() -> (Controller, Past) {
    let controller = Controller::start();
    let mut past = Past::of(&controller);
    past.join("a", 0);
    past.run(&format!(
        "INSERT INTO holdings (node, boot_id, group_id, gpu, uuid, owner, command, pids, started_at)
             SELECT 'a', '', n, 0, '', 'user' || n, 'row' || n, '{{}}', now() - interval '1 h' FROM generate_series(1, {ROWS}) n;
         INSERT INTO segments SELECT id, 1, started_at, 'active', NULL, NULL, 1000 FROM holdings;
         INSERT INTO audit (at, by, action, node, reason, summary, groups)
             SELECT now(), 'admin', 'label', 'a', '', 'row' || n, '[]' FROM generate_series(1, {ROWS}) n"
    ));
    (controller, past)
}

#[test]
fn a_long_list_comes_whole_and_in_order() {
    let (controller, _past) = long_lists();
    let all: Vec<_> = (1..=ROWS).map(|number| format!("row{number}")).collect();
    for (command, name, field) in [
        ("history", "holdings", "command"),
        ("audit", "entries", "summary"),
    ] {
        for (limit, expected) in [("", &all[..]), ("--limit 700", &all[ROWS - 700..])] {
            let json = controller
                .ctl(&format!("{command} a --json {limit}"))
                .json();
            let rows = json[name]
                .as_array()
                .unwrap()
                .iter()
                .map(|row| row[field].as_str().unwrap());
            assert_eq!(rows.collect::<Vec<_>>(), expected);
            let csv = controller
                .ctl(&format!("{command} a --csv {limit}"))
                .exits(0)
                .stdout;
            let rows = csv
                .lines()
                .skip(1)
                .map(|line| line.rsplit(',').next().unwrap());
            assert_eq!(rows.collect::<Vec<_>>(), expected);
        }
        let table = controller
            .ctl(&format!("{command} a"))
            .says("showing the newest 100")
            .says("row1234");
        assert_eq!(table.stdout.lines().count(), 101);
    }
    assert_eq!(
        controller.ctl("usage --json").json()["usage"]
            .as_array()
            .unwrap()
            .len(),
        ROWS
    );
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (controller, _past) = long_lists();
    let lists = [
        "history",
        "history --json",
        "audit --csv",
        "usage",
        "nodes",
        "ps --watch",
    ];
    for words in lists.into_iter().chain(["completions bash", "--help"]) {
        let (_, writer) = std::io::pipe().unwrap();
        let ran = run(controller.command(words).stdout(writer)).exits(0);
        assert!(
            !ran.stderr.contains("pipe") && !ran.stderr.contains("panic"),
            "{words}: {}",
            ran.stderr
        );
    }
}

#[test]
fn no_csv_cell_becomes_a_formula() {
    let controller = Controller::start();
    let node = controller.node("node7", "");
    node.start(
        "env=JUPYTERHUB_USER=@alice exec==1+1,\"x\" alloc=0:1024 as=job",
        ["job"],
    );
    for list in ["ps node7", "history"] {
        controller
            .ctl(&format!("{list} --csv"))
            .says(",'@alice,")
            .says(",\"'=1+1,\"\"x\"\"\"\n");
    }
    until("it has used some time", || {
        controller
            .ctl("usage --csv")
            .stdout
            .contains("\n'@alice,")
            .then_some(())
    });
    for (reason, cell) in [
        ("+1", ",'+1,"),
        ("-1", ",'-1,"),
        ("\t=1", "=1,"),
        ("\r=1", "=1,"),
    ] {
        for verb in ["pause", "resume"] {
            run(controller.command(verb).arg(format!("--reason={reason}"))).exits(0);
        }
        let csv = controller.ctl("audit --csv --limit 1").says(cell).stdout;
        assert!(
            !csv.contains(['\t', '\r']) && !csv.contains(",="),
            "{csv:?}"
        );
    }
}

#[test]
fn a_narrow_terminal_loses_no_figure_and_colour_can_be_turned_off() {
    let controller = Controller::start();
    let node = controller.node("node7", "");
    node.orphan(0, "");
    for columns in [40, 80, 120] {
        for list in ["ps node7", "nodes", "history"] {
            let shown =
                Terminal::show(controller.command(list).env("NO_COLOR", "1"), columns).rest();
            assert!(
                shown.contains("4.0 GiB") && !shown.contains('\x1b'),
                "{shown}"
            );
            assert!(
                shown.lines().all(|line| line.chars().count() <= columns),
                "{columns}:\n{shown}"
            );
        }
    }
    let plan = "reclaim node7 --dry-run";
    let whole = controller.ctl(plan).exits(0).stdout;
    let shown = Terminal::show(controller.command(plan).env("NO_COLOR", "1"), 60).rest();
    assert!(
        shown.lines().all(|line| line.chars().count() <= 60),
        "{shown}"
    );
    // The orphan's age changes between the two runs.
    for word in whole
        .split_whitespace()
        .filter(|it| !it.starts_with(|c: char| c.is_ascii_digit()))
    {
        assert!(
            shown.split_whitespace().any(|it| it == word),
            "{word} in\n{shown}"
        );
    }
    let shown = Terminal::show(&mut controller.command("ps node7"), 80).rest();
    assert!(
        shown.starts_with("NODE") && shown.contains("\x1b[31m"),
        "{shown:?}"
    );
    assert!(
        !controller
            .ctl("ps node7")
            .says("orphan")
            .stdout
            .contains('\x1b')
    );
}

#[test]
fn help_has_examples_and_completions_know_the_flags() {
    for command in ["history", "audit", "order", "usage", "ps", "gauge", "web"] {
        run(program("janitorctl").args([command, "--help"]))
            .exits(0)
            .says(&format!("\n  janitorctl {command}"));
    }
    for (name, flag) in [
        ("janitorctl", "month"),
        ("janitor-agent", "metrics"),
        ("janitor-controller", "web"),
    ] {
        for shell in ["bash", "zsh", "fish"] {
            run(program(name).args(["completions", shell]))
                .exits(0)
                .says(flag);
        }
    }
    let script = r#"source <("$0" completions bash); COMP_WORDS=(janitorctl usage --mo) COMP_CWORD=2
        _janitorctl janitorctl --mo usage; echo "${COMPREPLY[@]}""#;
    let mut bash = std::process::Command::new("bash");
    assert_eq!(
        run(bash
            .args(["-c", script])
            .arg(program("janitorctl").get_program()))
        .stdout,
        "--month\n"
    );
}
