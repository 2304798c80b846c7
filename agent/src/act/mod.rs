//! Carries out orders. The `executor` runs one at a time, and beside it one restore, and each action has a module.

mod context;
pub mod executor;
mod free;
pub mod journal;
mod keep;
mod maintenance;
mod park;
mod reclaim;
pub mod register;
mod reset;
pub mod restraints;
mod tally;
mod tend_parked;
mod unpin;
pub mod warden;
