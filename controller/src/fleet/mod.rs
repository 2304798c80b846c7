//! The running fleet: what every handler shares, the nodes' links, and the background loops.

pub mod chores;
pub mod concerns;
pub mod counts;
pub mod enforce;
pub mod health;
pub mod links;
pub mod node_conditions;
pub mod outages;
pub mod quotas;
pub mod repeat;

use crate::access::authority::Authority;
use crate::access::limits::Limiter;
use crate::config::Config;
use crate::fleet::counts::Counts;
use crate::fleet::health::Health;
use crate::fleet::links::Links;
use crate::store::Pool;

pub struct Fleet {
    pub config: Config,
    pub pool: Pool,
    /// For the long reads, which so cannot hold an order up.
    pub reports: Pool,
    pub authority: Authority,
    /// Where nodes reach a controller.
    pub addresses: Vec<String>,
    /// An admin gave those addresses, so agents may take them in place of their own.
    pub is_advertised: bool,
    /// With no slash at the end.
    pub web_url: String,
    pub links: Links,
    pub limiter: Limiter,
    pub counts: Counts,
    pub health: Health,
}

impl Fleet {
    /// Fails with the reason if agents and people should turn to another controller.
    pub async fn check_ready(&self) -> Result<(), String> {
        let patience = std::time::Duration::from_secs(2);
        match tokio::time::timeout(patience, self.pool.acquire()).await {
            Ok(Ok(_)) => self.health.problem().map_or(Ok(()), Err),
            _ => Err("the database does not answer".to_owned()),
        }
    }
}
