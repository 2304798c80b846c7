//! Prometheus metrics. Those of the fleet come from the database, so every controller gives the same.

use super::holders::Holders;
use crate::fleet::Fleet;
use crate::fleet::counts::Refusal;
use crate::fleet::health::Loop;
use crate::store::overview;
use crate::store::overview::Overview;
use janitor_domain::act::outcome::Status;
use janitor_domain::report::Verdict;
use janitor_program::metrics::{Scrape, label};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Under Prometheus's usual ten seconds, so that it hears that the database is down.
const DEADLINE: Duration = Duration::from_secs(5);

pub async fn scrape(fleet: &Fleet) -> String {
    let (mut scrape, counts) = (Scrape::new("janitor"), &fleet.counts);
    let (overview, holders) = tokio::join!(
        tokio::time::timeout(DEADLINE, overview::read(&fleet.reports)),
        tokio::time::timeout(DEADLINE, Holders::read(fleet))
    );
    let overview = overview.ok().and_then(Result::ok);
    scrape.gauge(
        "database_up",
        "Whether the database answers",
        overview.is_some().into(),
    );
    scrape.gauge(
        "database_writable",
        "Whether the database takes this controller's writes",
        fleet.health.can_write().into(),
    );
    let stalls = Loop::ALL
        .iter()
        .map(|name| (label("loop", name), fleet.health.is_stalled(*name).into()));
    scrape.gauges(
        "loop_stalled",
        "Whether a background loop has hung or failed for too long",
        stalls,
    );
    scrape.counter(
        "notices_given_up",
        "Notices that this controller stopped trying to deliver",
        counts.notices_given_up.load(Relaxed),
    );
    scrape.gauge(
        "links",
        "Agents that are connected to this controller",
        fleet.links.count() as u64,
    );
    scrape.counter(
        "events",
        "Events that agents sent to this controller",
        counts.events.load(Relaxed),
    );
    let refusals = Refusal::ALL.iter().map(|cause| {
        (
            label("cause", cause),
            counts.refusals[*cause as usize].load(Relaxed),
        )
    });
    scrape.counters(
        "refused_calls",
        "Calls and connections that this controller refused",
        refusals,
    );
    overview
        .iter()
        .for_each(|overview| add_fleet(&mut scrape, overview));
    if let Ok(Ok(holders)) = holders {
        holders.add_to(&mut scrape, fleet.config.metrics.most_names);
    }
    scrape.text()
}

fn add_fleet(scrape: &mut Scrape, it: &Overview) {
    let nodes = [
        ("online", it.online),
        ("offline", it.offline),
        ("maintenance", it.maintenance),
    ];
    scrape.gauges(
        "nodes",
        "Nodes",
        nodes.map(|(state, count)| (label("state", state), count)),
    );
    scrape.gauge("gpus", "GPUs of the nodes that are online", it.gpus);
    scrape.gauge(
        "gpus_needing_recovery",
        "GPUs for which the driver asks for a reset or a reboot",
        it.gpus_needing_recovery,
    );
    let memory = [
        ("total", it.total_bytes),
        ("used", it.used_bytes),
        ("unexplained", it.unexplained_bytes),
    ];
    scrape.gauges(
        "gpu_memory_bytes",
        "Memory of those GPUs",
        memory.map(|(kind, bytes)| (label("kind", kind), bytes)),
    );
    let verdicts = |figure: fn(&Overview, Verdict) -> u64| {
        Verdict::ALL
            .iter()
            .map(move |verdict| (label("verdict", verdict), figure(it, *verdict)))
    };
    scrape.gauges("groups", "Groups of holders", verdicts(Overview::groups));
    scrape.gauges(
        "held_bytes",
        "GPU memory that groups hold",
        verdicts(Overview::bytes),
    );
    scrape.gauge(
        "parked_bytes",
        "GPU memory that parked groups have given back",
        it.parked_bytes,
    );
    scrape.gauge(
        "oldest_orphan_seconds",
        "How long the oldest orphan has been one",
        it.oldest_orphan_ms / 1000,
    );
    let outcomes = Status::ALL.iter().map(|status| {
        (
            label("status", status),
            it.outcomes.get(status).copied().unwrap_or(0),
        )
    });
    scrape.counters("orders", "Orders that have an outcome", outcomes);
    scrape.counter(
        "freed_bytes",
        "GPU memory that orders were measured to free",
        it.freed_bytes,
    );
    scrape.gauge(
        "open_orders",
        "Orders that have no outcome yet",
        it.open_orders,
    );
    scrape.gauge(
        "notices_waiting",
        "Notices that are not yet delivered",
        it.notices_waiting,
    );
    scrape.gauge(
        "events_set_aside",
        "Events that could not be stored, and that no admin has dismissed",
        it.events_set_aside,
    );
    scrape.gauge(
        "policy_paused",
        "Whether policy is paused for the fleet",
        it.paused.into(),
    );
    scrape.gauge(
        "breaker_tripped",
        "Whether the breaker has tripped",
        it.tripped.into(),
    );
}
