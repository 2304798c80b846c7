//! All SQL. Times go in as text and rows come out as JSON, so they need no types of their own here.

pub mod alarms;
pub mod audit;
pub mod authority;
pub mod breakdown;
pub mod certificates;
pub mod conditions;
pub mod countdowns;
pub mod events;
pub mod history;
pub mod holdings;
pub mod identities;
pub mod logins;
pub mod losses;
pub mod names;
pub mod nodes;
pub mod notices;
pub mod orders;
pub mod outages;
pub mod overview;
pub mod plans;
pub mod policies;
pub mod postgres;
pub mod ranking;
pub mod receipts;
pub mod rights;
pub mod sessions;
pub mod tokens;
pub mod usage;

pub mod groups;
mod holding_rules;
mod pool;
pub mod set_aside;
pub mod setup;
pub mod wakeups;

pub use pool::{Connection, Pool, Transaction};

/// The pools work only while the private Postgres, if there is one, is kept.
pub async fn open(
    url: Option<&str>,
    private: impl Future<Output = anyhow::Result<postgres::Private>>,
) -> anyhow::Result<(Option<postgres::Private>, setup::Pools)> {
    if let Some(url) = url {
        return Ok((None, setup::connect(setup::options(url)?).await?));
    }
    let private = private.await?;
    let pools = setup::connect(private.options()).await?;
    Ok((Some(private), pools))
}

fn signed(number: Option<u64>) -> Option<i64> {
    number.map(|number| number as i64)
}
