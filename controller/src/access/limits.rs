//! How much one caller may ask of a controller. `docs/security.md` states the figures.

use crate::config::Limits;

use governor::{DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota, RateLimiter};
use janitor_proto::connection::{Connections, Counted, Excess};
use std::{net::IpAddr, num::NonZeroU32, time::Duration};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

pub const STREAMS_PER_CONNECTION: u32 = 64;
/// For the database, the web page and the rest.
const OWN_DESCRIPTORS: u64 = 256;

pub struct Limiter {
    connections: usize,
    connections_per_address: usize,
    open: Connections<IpAddr>,
    pub by_key: DefaultKeyedRateLimiter<Vec<u8>>,
    pub by_node: DefaultKeyedRateLimiter<String>,
    /// Counted apart, so that a node's users cannot keep it from opening its link.
    pub by_nodes_users: DefaultKeyedRateLimiter<String>,
    pub by_address: DefaultKeyedRateLimiter<IpAddr>,
    /// The audit log is for ever, so one caller's refusals may fill it only slowly.
    pub audited_refusals: DefaultKeyedRateLimiter<String>,
    /// Links that may use the database at once, so that people always find a connection.
    pub links: Semaphore,
    /// Those of them that may write history at once, so that orders still go down.
    pub writers: Semaphore,
}

fn quota(pause: Duration, burst: u32) -> Quota {
    Quota::with_period(pause)
        .expect("the pause is not 0")
        .allow_burst(NonZeroU32::new(burst).expect("nor is the burst"))
}

fn each_second(calls: u32) -> Quota {
    quota(Duration::from_secs(1) / calls, 10 * calls)
}

/// For the messages of one link.
pub fn message_rate() -> DefaultDirectRateLimiter {
    RateLimiter::direct(quota(Duration::from_millis(10), 2000))
}

impl Limiter {
    pub fn new(limits: Limits, descriptors: u64) -> Self {
        let room = descriptors
            .saturating_sub(OWN_DESCRIPTORS)
            .max(64)
            .try_into()
            .unwrap_or(usize::MAX);
        if room < limits.connections.get() {
            tracing::info!("the limit on open files leaves room for {room} connections");
        }
        Self {
            connections: limits.connections.get().min(room),
            connections_per_address: limits.connections_per_address.get(),
            open: Connections::default(),
            by_key: RateLimiter::keyed(each_second(limits.calls_per_key.get().into())),
            by_node: RateLimiter::keyed(quota(Duration::from_millis(500), 30)),
            by_nodes_users: RateLimiter::keyed(quota(Duration::from_millis(200), 100)),
            by_address: RateLimiter::keyed(each_second(limits.calls_per_address.get().into())),
            audited_refusals: RateLimiter::keyed(quota(Duration::from_secs(60), 20)),
            links: Semaphore::new(8),
            writers: Semaphore::new(4),
        }
    }

    /// `None` if the connection is too far past a limit even to be told so.
    pub fn admit(&self, stream: TcpStream, from: IpAddr) -> Option<Counted<TcpStream, IpAddr>> {
        self.open
            .admit(stream, from, self.connections_per_address, self.connections)
    }

    pub fn forget_the_idle(&self) {
        self.by_key.retain_recent();
        self.by_node.retain_recent();
        self.by_nodes_users.retain_recent();
        self.by_address.retain_recent();
        self.audited_refusals.retain_recent();
    }

    pub fn explain(&self, excess: Excess) -> String {
        let (key, limit) = match excess {
            Excess::Own => ("connections_per_address", self.connections_per_address),
            Excess::All => ("connections", self.connections),
        };
        format!("too many connections: the controller's limits.{key} is {limit}")
    }
}
