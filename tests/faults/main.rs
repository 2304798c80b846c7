//! The real programs on the simulated GPU, while processes crash and links break.

mod away;
mod database;
mod failover;
mod jobs;
mod orders;
mod outage;
mod postgres;
mod proxy;
mod seeded;
mod skew;
mod unsuitable;

use janitor_domain::act::outcome::Outcome;
use janitor_domain::report::holding::Holding;
use janitor_tests::Controller;

/// A policy that reclaims orphans.
fn enforcing(after: &str, grace: &str) -> String {
    format!(
        "mode = 'enforce'\n[[rule]]\nname = 'orphans'\nverdict = 'orphan'\naction = 'reclaim'\n\
         after = '{after}'\ngrace = '{grace}'\n"
    )
}

fn enforce_after(controller: &Controller, after: &str) {
    enforce_with_grace(controller, after, "1s");
}

/// A test that counts TERMs needs a grace in which even a slow job gets to note its own.
fn enforce_with_grace(controller: &Controller, after: &str, grace: &str) {
    controller.apply(&enforcing(after, grace)).exits(0);
}

/// Oldest first, once there are this many.
#[track_caller]
fn outcomes(controller: &Controller, count: usize) -> Vec<Outcome> {
    let mut entries = controller.wait_for_audit("outcome", count);
    entries.sort_by_key(|entry| entry.id);
    entries
        .into_iter()
        .filter_map(|entry| entry.outcome)
        .collect()
}

fn holdings_of(controller: &Controller, job: &jobs::Job) -> Vec<Holding> {
    let words = format!("history --pid {} --json", job.worker.process.pid);
    serde_json::from_value(controller.ctl(&words).json()["holdings"].take()).unwrap()
}
