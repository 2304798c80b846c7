//! The command line.

use crate::daemon::Run;
use crate::host::state::DEFAULT as STATE_DIR;
use crate::nvidia::checkpoint::Goal;
use clap::{Parser, Subcommand};
use janitor_program::logging::Logging;
use janitor_program::manual::Manual;
use janitor_proto::credentials::parse_address;
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  janitor-agent run                              watch this machine alone
  janitor-agent run --join-file token.txt        join a fleet
  janitor-agent doctor";

/// Finds, judges and reclaims the holders of this node's GPUs.
#[derive(Parser)]
#[command(name = "janitor-agent", version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Settings in TOML [default: /etc/gpu-janitor/agent.toml, if it exists]
    #[arg(long, global = true, env = "JANITOR_AGENT_CONFIG", value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// The folder with the GPUs' device files
    #[arg(
        long,
        global = true,
        env = "JANITOR_DEV_ROOT",
        default_value = "/dev",
        value_name = "DIR"
    )]
    pub(crate) dev_root: PathBuf,
    #[command(flatten)]
    pub(crate) logging: Logging,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Watch this node, report to the controller, and carry out its orders
    Run(Run),
    /// Check privileges, the pid namespace, the driver and the link to the controller
    Doctor {
        #[arg(long, env = "JANITOR_STATE_DIR", default_value = STATE_DIR, value_name = "DIR")]
        state_dir: PathBuf,
        /// HOST:PORT of a controller, as `run` has it; may be repeated
        #[arg(long, env = "JANITOR_CONTROLLER", value_name = "ADDR", value_delimiter = ',', value_parser = parse_address)]
        controller: Vec<String>,
    },
    /// Succeed if the running agent answers and sees a GPU, as for a readiness probe
    Ready {
        #[arg(long, env = "JANITOR_SOCKET", default_value = janitor_proto::AGENT_SOCKET, value_name = "PATH")]
        socket: PathBuf,
    },
    /// Check the config file
    Check {
        /// [default: that of --config]
        file: Option<PathBuf>,
    },
    /// Write snapshots to a file, one a second, to replay or to send with a bug report
    Record {
        file: PathBuf,
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
        count: u32,
        /// The agent's state folder, whose keeps and parked processes are recorded too
        #[arg(long, env = "JANITOR_STATE_DIR", value_name = "DIR")]
        state_dir: Option<PathBuf>,
    },
    /// Judge recorded snapshots, and print one report a line as JSON
    Replay { file: PathBuf },
    /// Serve one janitorctl on the socket that is standard input
    #[command(hide = true)]
    Private {
        #[arg(long, env = "JANITOR_STATE_DIR")]
        state_dir: Option<PathBuf>,
        #[arg(long)]
        allow_reset: bool,
    },
    /// Answer NVML queries for the agent that started this
    #[command(hide = true)]
    Nvml,
    /// Park or restore one process, for the agent that started this
    #[command(hide = true)]
    Cuda {
        goal: Goal,
        pid: u32,
        start_ticks: u64,
        needs: String,
    },
    /// Park one process, hold its threads, and restore it when it is wanted
    #[command(hide = true)]
    Warden,
    /// Unpin the processes that an agent names on standard input
    #[command(hide = true)]
    Tracer,
    #[command(flatten)]
    Manual(Manual),
}
