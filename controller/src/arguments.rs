//! The command line.

use crate::commands::{backup::Dump, check::Check, serve::Serve, set_aside::SetAside};
use clap::{Parser, Subcommand};
use janitor_program::{logging::Logging, manual::Manual};

const EXAMPLES: &str = "\
Examples:
  janitor-controller serve --data-dir /var/lib/gpu-janitor/controller
  janitor-controller backup --data-dir /var/lib/gpu-janitor/controller janitor.sql";

/// Keeps a fleet's GPU history and policy in Postgres, and orders reclaims.
#[derive(Parser)]
#[command(name = "janitor-controller", version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) logging: Logging,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Serve agents and janitorctl. The first start writes DIR/admin.toml
    Serve(Serve),
    /// Check the config file
    Check(Check),
    /// Write a new DIR/admin.toml, and revoke the old. Give the flags that `serve` has
    RecoverAdmin(Serve),
    /// Dump the private Postgres, while the controller runs or not. The dump is a secret
    Backup(Dump),
    /// Fill a new private Postgres from a dump
    Restore(Dump),
    /// Print the nodes' events that could not be stored, as lines of JSON
    SetAside(SetAside),
    #[command(flatten)]
    Manual(Manual),
}
