//! The real programs, over TLS and Postgres, with real processes on the simulated GPU.
//!
//! Tests in modules named `as_root` are ignored unless `tests/run` is run as root.

mod admins;
mod bad_input;
mod broken;
mod bystanders;
mod docs;
mod fleet;
mod killing;
mod mail;
mod owners;
mod parking;
mod pods;
mod policy;
mod researchers;
mod reset;
mod scheduler;
mod shapes;
mod stuck;
#[cfg(target_arch = "x86_64")]
mod unpin;
mod witnessed;
