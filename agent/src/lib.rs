//! The only code that reads `/proc`, loads NVML, signals or traces.
//!
//! Each folder imports only those before it:
//!
//! 1. `host`: `/proc`, signals, tracing, child processes and the state folder.
//! 2. `nvidia`: NVML, `libcuda` and `nvidia-smi`, each in a child process.
//! 3. `lookup`: user names, Slurm and the container runtimes.
//! 4. `watch`: scans the node, and has the judge make a report of it.
//! 5. `act`: carries out orders, one at a time.
//! 6. `link`: tells the controller of events, and takes its orders.
//! 7. `serve`: the local socket and the metrics.
//!
//! `parts.rs` wires them up, and `daemon.rs` runs them.

mod act;
mod arguments;
mod config;
mod daemon;
mod doctor;
mod host;
mod link;
mod lookup;
mod nvidia;
mod parts;
mod ready;
mod serve;
mod watch;

pub use arguments::Arguments;

use anyhow::Result;
use arguments::Command;
use clap::CommandFactory;
use config::Config;
use host::state::StateDir;
use janitor_domain::observe::ProcessId;
use parts::{Records, Role};
use std::path::PathBuf;
use std::process::ExitCode;
use watch::{Agent, recording};

const VERSION: &str = env!("CARGO_PKG_VERSION");

impl Arguments {
    pub fn run(self) -> Result<ExitCode> {
        let is_service = matches!(self.command, Command::Run(_));
        self.logging
            .start(if is_service { "info" } else { "error" });
        let config = || Config::load(self.config.as_deref(), self.dev_root.clone());
        let own_state = |folder: Option<PathBuf>| {
            folder
                .as_deref()
                .map_or_else(StateDir::of_private_agent, StateDir::new)
        };
        match self.command {
            Command::Run(run) => {
                let config = Config {
                    allow_reset: run.allow_reset,
                    tracer_socket: run.tracer_socket.clone(),
                    ..config()?
                };
                block_on(daemon::run(config, run))??;
            }
            Command::Private {
                state_dir,
                allow_reset,
            } => {
                let config = Config {
                    allow_reset,
                    ..config()?
                };
                block_on(daemon::private(config, own_state(state_dir)))??;
            }
            Command::Doctor {
                state_dir,
                controller,
            } => {
                return block_on(doctor::examine(config()?, &state_dir, controller))?;
            }
            Command::Ready { socket } => block_on(ready::check(&socket))??,
            Command::Check { file } => {
                let file = file
                    .or(self.config.clone())
                    .unwrap_or(config::DEFAULT_FILE.into());
                let config = Config::load(Some(&file), self.dev_root.clone())?;
                janitor_program::output::line(&format!("{} is sound", file.display()))?;
                config
                    .doubts()
                    .iter()
                    .for_each(|doubt| eprintln!("warning: {doubt}"));
            }
            Command::Record {
                file,
                count,
                state_dir,
            } => {
                let agent = Records::load(&own_state(state_dir), Role::OneCommand)?.state();
                block_on(recording::record(&config()?, &agent, &file, count))??;
            }
            Command::Replay { file } => recording::replay(&config()?.site(), &file)?,
            Command::Nvml => nvidia::child::serve()?,
            Command::Cuda {
                goal,
                pid,
                start_ticks,
                needs,
            } => nvidia::checkpoint::serve(goal, ProcessId { pid, start_ticks }, &needs)?,
            Command::Warden => act::warden::serve()?,
            Command::Tracer => host::tracer::serve()?,
            Command::Manual(manual) => manual.write(Self::command())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()?;
    let done = runtime.block_on(work);
    // A thread may be stuck in a read that never returns.
    runtime.shutdown_background();
    Ok(done)
}
