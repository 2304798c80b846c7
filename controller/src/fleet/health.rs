//! Whether this controller's background loops get their work done. A process that answers on its port
//! may still be unable to enforce anything, and this is where that shows.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

janitor_domain::words! {
    /// The background loops that depend only on the database.
    Loop as "loop" {
        Policy = "policy",
        Heartbeats = "heartbeats",
        Orders = "orders",
        WriteCheck = "write-check",
        Notices = "notices",
        SilentNodes = "silent-nodes",
        Expiry = "expiry",
        History = "history",
        Quotas = "quotas",
    }
}

impl Loop {
    /// Between two rounds. After a slow round it is up to ten times as long.
    pub fn pause(self) -> Duration {
        Duration::from_millis(match self {
            Self::Notices => 250,
            Self::Policy | Self::Heartbeats => 500,
            Self::WriteCheck | Self::SilentNodes | Self::Orders | Self::Quotas => 2000,
            Self::Expiry => 5000,
            Self::History => 60_000,
        })
    }

    /// As in "cannot run the policy".
    pub fn task(self) -> &'static str {
        match self {
            Self::Policy => "run the policy",
            Self::Heartbeats => "write heartbeats",
            Self::Orders => "look for waiting orders",
            Self::WriteCheck => "write to the database",
            Self::Notices => "address notices",
            Self::SilentNodes => "look for silent and blind nodes",
            Self::Quotas => "check the quotas",
            Self::Expiry => "expire plans, orders and notices",
            Self::History => "prune and sum history",
        }
    }

    fn stalls_after(self) -> Duration {
        self.pause() * 10 + Duration::from_secs(15)
    }

    /// Without it, agents are better served by another controller.
    fn is_essential(self) -> bool {
        matches!(self, Self::Policy | Self::Heartbeats | Self::Orders)
    }
}

struct Record {
    succeeded_at: Instant,
    is_failing: bool,
}

pub struct Health(Mutex<BTreeMap<Loop, Record>>);

impl Default for Health {
    fn default() -> Self {
        let fresh = |name: &Loop| {
            (
                *name,
                Record {
                    succeeded_at: Instant::now(),
                    is_failing: false,
                },
            )
        };
        Self(Mutex::new(Loop::ALL.iter().map(fresh).collect()))
    }
}

impl Health {
    pub fn record_round(&self, name: Loop, succeeded: bool) {
        self.0.lock().entry(name).and_modify(|record| {
            record.is_failing = !succeeded;
            if succeeded {
                record.succeeded_at = Instant::now();
            }
        });
    }

    /// Whether it has hung or failed for too long.
    pub fn is_stalled(&self, name: Loop) -> bool {
        self.0.lock()[&name].succeeded_at.elapsed() > name.stalls_after()
    }

    pub fn can_write(&self) -> bool {
        !self.is_stalled(Loop::WriteCheck) && !self.0.lock()[&Loop::WriteCheck].is_failing
    }

    /// Why this controller should get no traffic, if it should not.
    pub fn problem(&self) -> Option<String> {
        if !self.can_write() {
            return Some("the database cannot be written".to_owned());
        }
        let stalled = Loop::ALL
            .iter()
            .find(|name| name.is_essential() && self.is_stalled(**name))?;
        Some(format!("the {stalled} loop has stalled"))
    }
}
