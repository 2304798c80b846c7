//! The only code that speaks SQL. All state is in Postgres, so any number of controllers can share one
//! database, and a restart loses nothing.
//!
//! Each folder imports only those before it:
//!
//! 1. `store`: the database.
//! 2. `access`: the certificate authority, the first admin, and limits on callers.
//! 3. `fleet`: the nodes' links, the policy loop and the other background loops.
//! 4. `notify`: webhooks, mail and Events on pods.
//! 5. `rpc`: the gRPC services.
//! 6. `web`: the web page, the metrics and the health checks.
//! 7. `commands`: one file for each subcommand.

mod access;
mod arguments;
mod commands;
mod config;
mod fleet;
mod kubernetes;
mod notify;
mod rpc;
mod store;
mod web;

pub use arguments::Arguments;

use arguments::Command;
use clap::CommandFactory;
use commands::{backup, check, recover_admin, serve, set_aside};

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        self.logging.start("info,sqlx=error");
        tokio::runtime::Runtime::new()?.block_on(async {
            match self.command {
                Command::Serve(arguments) => serve::run(arguments).await,
                Command::Check(asked) => check::run(asked),
                Command::RecoverAdmin(arguments) => recover_admin::run(arguments).await,
                Command::Backup(dump) => backup::backup(&dump).await,
                Command::Restore(dump) => backup::restore(&dump).await,
                Command::SetAside(asked) => set_aside::run(asked).await,
                Command::Manual(manual) => manual.write(Self::command()),
            }
        })
    }
}
