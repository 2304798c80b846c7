//! The command line.

use crate::commands::*;
use crate::{connect::Place, exit, show::list::Format};
use clap::{CommandFactory, Parser, Subcommand};
use janitor_program::manual::Manual;

const EXAMPLES: &str = "\
Examples:
  janitorctl status                     what needs a person now
  janitorctl --local ps                 who holds this machine's GPUs
  janitorctl free --memory 40GiB        where a job would fit
  janitorctl run -- python train.py     run a job that cannot leak
  janitorctl explain node7 --gpu 0      why that memory is not free
  janitorctl reclaim node7 --gpu 0      show a plan, ask, and kill the orphans
  janitorctl unpin node7 --gpu 0        get the same memory back without a kill

Exit codes: 0 done or nothing to do, 1 failed, 2 bad usage, 3 refused or only partly done";

/// Shows who holds GPU memory, and reclaims what dead jobs left behind.
#[derive(Parser)]
#[command(name = "janitorctl", version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    place: Place,
}

#[derive(Subcommand)]
enum Command {
    /// Say what needs a person now, each with its command
    Status(status::Arguments),
    /// List the nodes
    Nodes(Format),
    /// List the groups that hold GPUs, with their verdicts
    Ps(ps::Arguments),
    /// Show a machine's GPU memory at once, one line a GPU
    Gauge(gauge::Arguments),
    /// Find GPUs with room for a job, best first
    Free(free::Arguments),
    /// Run a job here, and clean up whatever it leaves on the GPUs
    Run(run::Arguments),
    /// Say why memory is not free, and what to run next
    Explain(explain::Arguments),
    /// Kill orphans to get their memory back
    Reclaim(reclaim::Arguments),
    /// Get a dead job's memory back, and let its leftover processes run on
    Unpin(unpin::Arguments),
    /// Move an idle process's GPU memory to RAM, without killing it
    Park(park::Park),
    /// Give a parked process its GPU memory back
    Unpark(park::Unpark),
    /// Reset a GPU whose memory stays held once its processes are gone
    Reset(reset::Arguments),
    /// Have a node's agent let go of the driver, for an upgrade
    Maintenance(maintenance::Arguments),
    /// List who held which GPU, and when
    History(history::Arguments),
    /// List who ordered what, why, and how it ended
    Audit(audit::Arguments),
    /// Show one order in full, with its evidence and outcome
    Order(order::Arguments),
    /// Add up GPU-hours by user, team, node, GPU or job
    Usage(usage::Arguments),
    /// Open the web page, with a link that logs you in
    Web(web::Arguments),
    /// List your own jobs on this machine, and what of yours was killed
    Mine(mine::Arguments),
    /// Keep a job from being reclaimed: yours on this machine, or any with --node
    Keep(keep::Arguments),
    /// List the jobs that are kept, by whom and until when
    Keeps(keeps::Arguments),
    /// Show, try and change the fleet's policy
    #[command(subcommand)]
    Policy(policy::Command),
    /// Stop policy, on some nodes or on all
    Pause(pause::Arguments),
    /// Let policy act again
    Resume(pause::Arguments),
    /// See whether notices get through
    #[command(subcommand)]
    Notice(notice::Command),
    /// Label and remove nodes
    #[command(subcommand)]
    Node(node::Command),
    /// Make tokens with which nodes join
    #[command(subcommand)]
    Token(token::Command),
    /// Give people certificates, and revoke them
    #[command(subcommand)]
    User(user::Command),
    /// Trade the token from `user add`, on standard input, for a certificate
    Login(login::Arguments),
    /// Say who you are, and what you may do
    Whoami(whoami::Arguments),
    /// Show and rotate the fleet's certificate authority
    #[command(subcommand)]
    Ca(ca::Command),
    /// Check one node for leaks, with the exit codes of Nagios
    Check(check::Arguments),
    /// Reclaim all that a Slurm job has left on this machine. It fails only if memory stays held
    Epilog(epilog::Arguments),
    /// Start the command of the `run` that started this, and clean up after it
    #[command(hide = true)]
    JobKeeper { descriptor: u16 },
    /// Tell the `run` that started this which signals its process group has had
    #[command(hide = true)]
    JobEar,
    #[command(flatten)]
    Manual(Manual),
}

impl Arguments {
    /// Exits on bad usage. To Nagios a 2 would mean that the node is broken, so `check` then gives 3.
    pub fn read() -> Self {
        Self::try_parse().unwrap_or_else(|error| {
            let meant = Self::command().ignore_errors(true).try_get_matches();
            if error.use_stderr()
                && meant.is_ok_and(|meant| meant.subcommand_name() == Some("check"))
            {
                let _ = error.print();
                std::process::exit(3);
            }
            error.exit()
        })
    }

    pub async fn run(self) -> std::process::ExitCode {
        let place = &self.place;
        if std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty()) {
            console::set_colors_enabled(false);
        }
        exit::conclude(match self.command {
            Command::Nodes(arguments) => nodes::run(place, arguments).await,
            Command::Status(arguments) => status::run(place, arguments).await,
            Command::Notice(command) => notice::run(place, command).await,
            Command::Ps(arguments) => ps::run(place, arguments).await,
            Command::Explain(arguments) => explain::run(place, arguments).await,
            Command::Reclaim(arguments) => reclaim::run(place, arguments).await,
            Command::Unpin(arguments) => unpin::run(place, arguments).await,
            Command::Park(arguments) => park::park(place, arguments).await,
            Command::Unpark(arguments) => park::unpark(place, arguments).await,
            Command::Reset(arguments) => reset::run(place, arguments).await,
            Command::Maintenance(arguments) => maintenance::run(place, arguments).await,
            Command::History(arguments) => history::run(place, arguments).await,
            Command::Audit(arguments) => audit::run(place, arguments).await,
            Command::Mine(arguments) => mine::run(place, arguments).await,
            Command::Keep(arguments) => keep::run(place, arguments).await,
            Command::Policy(command) => policy::run(place, command).await,
            Command::Pause(arguments) => pause::run(place, arguments, true).await,
            Command::Resume(arguments) => pause::run(place, arguments, false).await,
            Command::Node(command) => node::run(place, command).await,
            Command::Token(command) => token::run(place, command).await,
            Command::User(command) => user::run(place, command).await,
            Command::Login(arguments) => login::run(place, arguments).await,
            Command::Whoami(arguments) => whoami::run(place, arguments).await,
            Command::Ca(command) => ca::run(place, command).await,
            Command::Keeps(arguments) => keeps::run(place, arguments).await,
            Command::Gauge(arguments) => gauge::run(place, arguments).await,
            Command::Free(arguments) => free::run(place, arguments).await,
            Command::Run(arguments) => run::run(place, arguments).await,
            Command::JobKeeper { descriptor } => run::keeper::serve(descriptor.into()).await,
            Command::JobEar => run::ear::serve(),
            Command::Order(arguments) => order::run(place, arguments).await,
            Command::Usage(arguments) => usage::run(place, arguments).await,
            Command::Web(arguments) => web::run(place, arguments).await,
            Command::Check(arguments) => return check::run(place, arguments).await,
            Command::Epilog(arguments) => epilog::run(place, arguments).await,
            Command::Manual(manual) => manual.write(Self::command()).map(|()| exit::Exit::Done),
        })
    }
}
