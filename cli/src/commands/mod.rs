//! One command a file.

pub mod audit;
pub mod backtest;
pub mod ca;
pub mod check;
pub mod epilog;
pub mod explain;
pub mod free;
mod freeing;
pub mod gauge;
pub mod history;
pub mod keep;
pub mod keeps;
mod killed;
mod limit_flags;
pub mod login;
pub mod maintenance;
pub mod mine;
mod narrowing;
pub mod node;
pub mod nodes;
pub mod notice;
pub mod order;
mod orders;
mod own_jobs;
mod pages;
pub mod park;
pub mod pause;
pub mod policy;
pub mod ps;
pub mod reclaim;
pub mod reset;
pub mod run;
mod selection;
pub mod status;
pub mod token;
pub mod unpin;
pub mod usage;
pub mod user;
mod watch;
pub mod web;
pub mod whoami;

#[derive(clap::Args)]
pub struct Why {
    /// Why, for the audit log
    #[arg(
        long,
        default_value = "",
        hide_default_value = true,
        value_name = "TEXT"
    )]
    reason: String,
}
