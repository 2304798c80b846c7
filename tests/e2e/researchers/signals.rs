//! To its caller, `run` behaves as its command would.

use janitor_tests::*;
use std::process::Command;

#[test]
fn input_output_and_exit_codes_pass_through() {
    let node = Node::new();
    let script = r#"echo in | "$0" run -- sh -c 'cat; echo err >&2; echo three >&3; exit 42' 3>&1"#;
    let mut shell = node.prepare(Command::new("sh"));
    let ran = run(shell
        .args(["-c", script])
        .arg(program("janitorctl").get_program()))
    .exits(42);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("in\nthree\n", "err\n"));
    assert_eq!(
        node.ctl("run echo --json -- x").exits(0).stdout,
        "--json -- x\n"
    );
    node.ctl("run -- no-such-program")
        .complains(127, "cannot run no-such-program");
    node.ctl("run -- /").complains(126, "cannot run /");
    node.ctl("run").exits(2);
    let masks = node
        .ctl("run -- grep SigBlk /proc/self/status")
        .exits(0)
        .stdout;
    assert_eq!(masks, "SigBlk:\t0000000000000000\n");
}

#[test]
fn the_terminal_passes_through_and_each_signal_arrives_once() {
    let node = Node::new();
    let mut python = node.prepare(Command::new("python3"));
    python.args(["-c", include_str!("terminal.py")]);
    run(python.arg(program("janitorctl").get_program()))
        .exits(0)
        .says("all as without run");
}
