//! The subcommands, each with its flags.

pub mod backup;
pub mod check;
pub mod recover_admin;
pub mod serve;
pub mod set_aside;
