//! The background loops. Each rereads the database every time, so recovery is the normal path.

use crate::config::Config;
use crate::fleet::Fleet;
use crate::fleet::health::Loop;
use crate::fleet::repeat::repeat;
use crate::fleet::{enforce, outages, quotas};
use crate::store::{self, wakeups};
use anyhow::Result;
use janitor_domain::record::notice::Notice;
use std::time::{Duration, Instant};

/// Gives the channel and the recipient of each delivery that a notice needs.
type Receivers = fn(&Config, &Notice) -> Vec<(String, String)>;

pub async fn run(fleet: &Fleet, receivers: Receivers) {
    let started = Instant::now();
    let run_loop = |name: Loop| {
        repeat(name.pause(), name.task(), move || async move {
            let result = round(fleet, name, started, receivers).await;
            fleet.health.record_round(name, result.is_ok());
            result
        })
    };
    tokio::join!(
        futures_util::future::join_all(Loop::ALL.iter().copied().map(run_loop)),
        repeat(Duration::from_secs(1), "relay wake-ups", || relay_wake_ups(
            fleet
        )),
    );
}

async fn round(fleet: &Fleet, name: Loop, started: Instant, receivers: Receivers) -> Result<()> {
    let Fleet {
        pool,
        reports,
        config,
        ..
    } = fleet;
    match name {
        Loop::Policy => enforce::round(pool).await,
        Loop::Heartbeats => store::sessions::beat(pool, &fleet.links.take_beats()).await,
        Loop::Orders => wake_links_with_work(fleet).await,
        Loop::WriteCheck => store::setup::check_writing(pool).await,
        Loop::Notices => store::notices::address(pool, |notice| receivers(config, notice)).await,
        // Just after this controller's own absence, every node looks silent.
        Loop::SilentNodes if started.elapsed() < config.silent_after.duration() => Ok(()),
        Loop::SilentNodes => outages::round(pool, config.silent_after).await,
        Loop::Quotas => quotas::round(reports).await,
        Loop::Expiry => expire(fleet).await,
        Loop::History => {
            store::holdings::prune(reports, config.keep_history).await?;
            store::conditions::prune(reports, config.keep_history).await?;
            store::usage::sum_so_far(reports).await?;
            store::usage::sum_days(reports, config.keep_history).await
        }
    }
}

async fn expire(
    Fleet {
        pool,
        limiter,
        counts,
        ..
    }: &Fleet,
) -> Result<()> {
    limiter.forget_the_idle();
    store::receipts::prune(pool).await?;
    store::plans::expire(pool).await?;
    store::orders::expire(pool).await?;
    counts.gave_up_notices(store::notices::expire(pool).await?);
    store::policies::forget_steps(pool, &store::policies::in_force(pool).await?.limits).await
}

/// Does late what a lost wake-up would have done at once.
async fn wake_links_with_work(fleet: &Fleet) -> Result<()> {
    for node in wakeups::nodes_with_work(&fleet.pool).await? {
        fleet.links.wake(Some(&node));
    }
    Ok(())
}

async fn relay_wake_ups(fleet: &Fleet) -> Result<()> {
    let mut listener = wakeups::Listener::connect(&fleet.pool).await?;
    // Some may have been missed while there was no listener.
    fleet.links.wake(None);
    loop {
        fleet.links.wake(listener.next().await?.as_deref());
    }
}
