//! The node's one executor. Orders from the controller and from the local socket queue here alike.

use super::context::{ActionContext, own_note};
use super::journal::{Journal, JournalEntry};
use super::register::Register;
use super::restraints::Restraints;
use super::{free, keep, maintenance, park, reset};
use crate::config::Config;
use crate::host::state::StateDir;
use crate::host::view;
use crate::watch::EventLog;
use crate::watch::observer::Observer;
use anyhow::Result;
use janitor_domain::act::action::Action;
use janitor_domain::act::order::{Order, Progress, Stage};
use janitor_domain::act::outcome::{Outcome, Status};
use janitor_domain::record::event::{Finished, News};
use janitor_domain::record::history::AuditAction;
use janitor_domain::report::capability::Capabilities;
use std::sync::Arc;
use tokio::sync::watch;

#[derive(Clone)]
pub struct Executor {
    pub(super) context: Arc<ActionContext>,
    /// Ended orders that a full disk has kept out of the journal, or whose outcome it kept out of the spool.
    unsaved: Arc<parking_lot::Mutex<Vec<JournalEntry>>>,
}

impl Executor {
    pub fn new(
        config: Config,
        state: StateDir,
        observer: Observer,
        restraints: Arc<Restraints>,
        parking: Arc<Register>,
        events: Option<Arc<dyn EventLog>>,
    ) -> Self {
        let context = ActionContext {
            journal: Journal::new(state.clone()),
            turn: Default::default(),
            restoring_turn: Default::default(),
            moving: Default::default(),
            config,
            state,
            observer,
            restraints,
            parking,
            events,
        };
        Self {
            context: Arc::new(context),
            unsaved: Arc::default(),
        }
    }

    /// Runs the order to its end, whether or not anybody goes on watching.
    pub fn submit(&self, order: Order) -> watch::Receiver<Progress> {
        let (progress, watcher) = watch::channel(Progress {
            order: order.id,
            node: order.node.clone(),
            stage: Stage::Queued,
            outcome: None,
        });
        let executor = self.clone();
        tokio::spawn(async move {
            let _turn = match queue_of(&order) {
                Action::Unpark => executor.context.restoring_turn.lock().await,
                _ => executor.context.turn.lock().await,
            };
            let stage = |stage| progress.send_modify(|progress| progress.stage = stage);
            let outcome = executor
                .execute(&order, &stage)
                .await
                .unwrap_or_else(|error| {
                    executor.context.tell(News::Started(order.clone()));
                    executor.refuse(
                        &order.key,
                        format!("nothing is signalled without a journal: {error:#}"),
                    )
                });
            tracing::info!(
                order = order.id,
                by = order.by,
                reason = order.reason,
                "{}: {}",
                order.summary(),
                outcome.summary()
            );
            progress.send_modify(|progress| {
                (progress.stage, progress.outcome) = (Stage::Done, Some(outcome))
            });
        });
        watcher
    }

    /// Ends an order that never reached the journal.
    pub fn refuse(&self, key: &str, why: String) -> Outcome {
        let outcome = Outcome::undone(Status::Refused, why);
        self.context.tell(News::Finished(Finished {
            key: key.to_owned(),
            outcome: outcome.clone(),
        }));
        outcome
    }

    /// Returns once the orders that have been submitted are done.
    pub async fn finish(&self) {
        drop(self.context.turn.lock().await);
        drop(self.context.restoring_turn.lock().await);
    }

    /// Saves what could not be saved when its order ended, once it can be.
    pub async fn mend_journal(&self) -> ! {
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
            self.unsaved
                .lock()
                .retain_mut(|entry| !self.save_ended(entry));
        }
    }

    /// The orders of the last 90 days, oldest first. It reads the disk.
    pub fn past_orders(&self) -> Vec<JournalEntry> {
        self.context.journal.entries()
    }

    /// Whether a reset was cut short. Its nvidia-smi may still run, so NVML must stay closed for now.
    pub fn has_unfinished_reset(state: &StateDir) -> bool {
        state.path(reset::undo::FILE).exists()
    }

    /// Closes the orders that a crash cut short, and puts back what a reset had changed. No order is
    /// ever resumed.
    pub async fn recover(&self) -> Result<()> {
        let context = &*self.context;
        let _locks = (
            context.journal.lock(Action::Reset).await?,
            context.journal.lock(Action::Unpark).await?,
        );
        let restored = reset::undo::recover(context).await?;
        context.restraints.release_driver(false);
        let is_open = |entry: &JournalEntry| {
            entry.outcome.is_none() || !entry.reported && context.events.is_some()
        };
        for entry in context.journal.entries().into_iter().filter(is_open) {
            context.tell(News::Started(entry.order.clone()));
            self.close(entry);
        }
        if let Some(summary) = restored {
            tracing::warn!("after a reset that was cut short: {summary}");
            context.tell(News::Audit(own_note(
                AuditAction::ResetUndo,
                summary,
                Vec::new(),
            )));
        }
        Ok(())
    }

    async fn act(&self, order: &Order, stage: &(dyn Fn(Stage) + Sync)) -> Outcome {
        let context = &*self.context;
        match order.action {
            Action::Reclaim | Action::Unpin => free::free(context, order, stage).await.worded(),
            Action::ReclaimThenReset => {
                let reclaimed = free::free(context, order, stage).await;
                reset::after_reclaim(context, order, reclaimed, stage).await
            }
            Action::Reset => reset::reset(context, order, stage).await,
            Action::Park | Action::Unpark => park::carry_out(context, order, stage).await,
            Action::MaintenanceOn => maintenance::begin(context, order, stage).await,
            Action::MaintenanceOff => maintenance::set(context, false).await,
            Action::Keep => keep::carry_out(context, order).await,
        }
    }

    async fn execute(&self, order: &Order, stage: &(dyn Fn(Stage) + Sync)) -> Result<Outcome> {
        let journal = &self.context.journal;
        let _lock = journal.lock(queue_of(order)).await?;
        if let Some(repeated) = journal.find(&order.key)? {
            return Ok(self.close(repeated));
        }
        let mut entry = JournalEntry {
            at: jiff::Timestamp::now(),
            order: order.clone(),
            outcome: None,
            reported: false,
        };
        journal.write(&entry)?;
        self.context.tell(News::Started(order.clone()));
        stage(Stage::Checking);
        entry.outcome = Some(if order.boot_id != view::boot_id() {
            Outcome::undone(Status::Refused, "the node has rebooted since the plan")
        } else if let Some(why) = order.unmet_by(&Capabilities::ours()) {
            Outcome::undone(Status::Refused, why)
        } else if view::uptime_ms() > order.expires_uptime_ms {
            Outcome::undone(
                Status::Expired,
                "the order reached the node too late: plan again",
            )
        } else {
            self.act(order, stage).await
        });
        if let Err(error) = journal.write(&entry) {
            tracing::warn!("{error:#}");
        }
        Ok(self.close(entry))
    }

    fn close(&self, mut entry: JournalEntry) -> Outcome {
        let interrupted = || {
            Outcome::undone(
                Status::Interrupted,
                "the agent stopped while it ran this order, and may have done part of it",
            )
        };
        let outcome = entry.outcome.get_or_insert_with(interrupted).clone();
        self.context.tell(News::Finished(Finished {
            key: entry.order.key.clone(),
            outcome: outcome.clone(),
        }));
        if !self.save_ended(&mut entry) {
            self.unsaved.lock().push(entry);
        }
        outcome
    }

    /// Returns whether all is on disk. An outcome that is not in the spool's file is told again by the next
    /// start.
    fn save_ended(&self, entry: &mut JournalEntry) -> bool {
        let events = &self.context.events;
        entry.reported = events.as_ref().is_some_and(|events| events.is_saved());
        self.context.journal.write(entry).is_ok() && (entry.reported || events.is_none())
    }
}

/// The action with which the order waits its turn. A keep goes with the restores, so that it does not
/// wait behind the very reclaim that it is meant to stop.
fn queue_of(order: &Order) -> Action {
    match order.action {
        Action::Keep => Action::Unpark,
        action => action,
    }
}
