//! Runs a job, and cleans up after it.
//!
//! ```text
//! janitorctl run ─┬─ gpu-job-keeper ─── COMMAND ─── its children
//!                 └─ gpu-job-ear
//! ```
//!
//! `run` stands in for the command: it passes signals on, and ends as the command ended. The `keeper` adopts
//! whatever the command leaves behind, so those processes are known by descent and not by a guess. The `ear`
//! tells `run` which signals the command has had already. If `run` or the keeper is killed, the other does the
//! `cleanup`.

mod choose;
mod cleanup;
pub mod ear;
pub mod keeper;
mod stand_in;

use super::free::Wanted;
use crate::connect::Place;
use crate::exit::{BadUsage, Exit};
use anyhow::Result;
use janitor_domain::text::units::Span;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// The most that an agent allows a user.
const LONGEST_GRACE: Span = Span::seconds(30);
const EXAMPLES: &str = "\
It always runs on this machine, and exits as the command does. A process that you have asked to `keep` is left alone.

Examples:
  janitorctl run -- python train.py
  janitorctl run --memory 40GiB -- python train.py
  janitorctl run --count 2 -- torchrun --nproc-per-node 2 train.py";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    wanted: Wanted,
    /// The time that a leftover gets between TERM and KILL
    #[arg(long, default_value = "5s", value_name = "TIME")]
    grace: Span,
    /// The command, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Returns only if the command could not be started.
pub async fn run(place: &Place, arguments: Arguments) -> Result<Exit> {
    if arguments.grace > LONGEST_GRACE {
        return Err(BadUsage(format!("--grace may be at most {LONGEST_GRACE}")).into());
    }
    let place = place.here();
    let chosen = match arguments.wanted.need() {
        Some(need) => match choose::gpus(&place, need)? {
            None => return Ok(Exit::Refused),
            chosen => chosen,
        },
        None => None,
    };
    let task = keeper::Task {
        run: std::process::id(),
        command: arguments.command,
        visible_gpus: chosen.as_ref().map(|chosen| chosen.uuids.join(",")),
        cleanup: cleanup::Cleanup {
            place,
            grace_ms: arguments.grace.0,
        },
    };
    match stand_in::stand_in(task).await? {}
}

/// This program again. Its arguments name neither `janitorctl` nor the command, so that no `pkill` that is
/// meant for one of those hits it.
fn helper(name: &str, subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(name).arg(subcommand);
    command
}

fn take_name(name: &str) -> Result<()> {
    Ok(nix::sys::prctl::set_name(&std::ffi::CString::new(name)?)?)
}
