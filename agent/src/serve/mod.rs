//! What the agent serves on its own machine: the `Control` and `Owner` services on a Unix socket, and
//! its metrics.

mod caller;
mod control;
mod limits;
pub mod metrics;
mod owner;
mod relay;
pub mod socket;

use crate::act::executor::Executor;
use crate::act::restraints::Restraints;
use crate::link::contact::Contact;
use crate::link::spool::Spool;
use crate::watch::EventLog;
use crate::watch::observer::Observer;
use janitor_domain::record::event::{AuditNote, News};
use std::sync::Arc;

/// This node, as its socket serves it.
pub struct Local {
    name: String,
    observer: Observer,
    executor: Executor,
    restraints: Arc<Restraints>,
    spool: Option<Arc<Spool>>,
    contact: Arc<Contact>,
    relay_turns: Arc<tokio::sync::Semaphore>,
    limiter: limits::Limiter,
    plans: tokio::sync::Mutex<control::Plans>,
}

impl Local {
    pub fn new(
        name: String,
        observer: Observer,
        executor: Executor,
        restraints: Arc<Restraints>,
        spool: Option<Arc<Spool>>,
        contact: Arc<Contact>,
    ) -> Self {
        Self {
            name,
            observer,
            executor,
            restraints,
            spool,
            contact,
            relay_turns: Arc::new(tokio::sync::Semaphore::new(relay::MOST_AT_ONCE)),
            limiter: Default::default(),
            plans: Default::default(),
        }
    }

    fn audit(&self, note: AuditNote) {
        if let Some(spool) = &self.spool {
            spool.push(News::Audit(note));
        }
    }
}
