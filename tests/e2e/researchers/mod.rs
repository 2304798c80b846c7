//! What a researcher types: `free`, `run`, and what they see of the fleet with no certificate.

mod free;
mod no_certificate;
mod run;
mod signals;

use janitor_tests::*;
use std::process::Command;

/// `janitorctl run FLAGS -- sim-job STEPS`.
fn run_job(node: &Node, flags: &str, steps: &str) -> Command {
    let mut command = node.command(&format!("run {flags} --"));
    command.arg(program("sim-job").get_program()).arg(steps);
    command
}

/// With no config and no `--local`, as any user of a node would type it.
fn plain(node: &Node, words: &str) -> Ran {
    let mut command = node.program("janitorctl");
    command.env("JANITOR_SOCKET", node.path("agent.sock"));
    run(command.args(words.split_whitespace()))
}
