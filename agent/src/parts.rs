//! The agent's parts, wired up in this one place, for a service or for one command.

use crate::act::executor::Executor;
use crate::act::register::Register;
use crate::act::restraints::Restraints;
use crate::config::Config;
use crate::host::state::StateDir;
use crate::link::contact::Contact;
use crate::link::spool::Spool;
use crate::serve::Local;
use crate::watch::observer::Observer;
use crate::watch::{Agent, EventLog};
use anyhow::Result;
use janitor_domain::judge::AgentState;
use janitor_domain::report::Report;
use std::sync::Arc;
use tokio::sync::oneshot;

pub enum Role {
    /// It keeps running and owns the state folder. In a fleet it has a spool.
    Service {
        observe_only: bool,
        spool: Option<Arc<Spool>>,
    },
    OneCommand,
}

pub struct Parts {
    pub records: Arc<Records>,
    pub observer: Observer,
    pub executor: Executor,
    pub contact: Arc<Contact>,
}

/// What the agent has on record, and the observer must know.
pub struct Records {
    pub restraints: Arc<Restraints>,
    pub parking: Arc<Register>,
    pub spool: Option<Arc<Spool>>,
    /// `None` for one command, whose folder may not exist until its first order.
    own_folder: Option<StateDir>,
}

impl Parts {
    /// The receiver hears if the observer's thread has died.
    pub fn start(
        config: &Config,
        state: &StateDir,
        role: Role,
    ) -> Result<(Self, oneshot::Receiver<()>)> {
        let records = Arc::new(Records::load(state, role)?);
        records
            .restraints
            .release_driver(Executor::has_unfinished_reset(state));
        let events = records
            .spool
            .clone()
            .map(|spool| spool as Arc<dyn EventLog>);
        let (observer, has_died) = Observer::start(
            config,
            records.clone(),
            records.own_folder.clone(),
            events.clone(),
        )?;
        let executor = Executor::new(
            config.clone(),
            state.clone(),
            observer.clone(),
            records.restraints.clone(),
            records.parking.clone(),
            events,
        );
        Ok((
            Self {
                records,
                observer,
                executor,
                contact: Arc::default(),
            },
            has_died,
        ))
    }

    pub fn local(&self, name: String) -> Local {
        Local::new(
            name,
            self.observer.clone(),
            self.executor.clone(),
            self.records.restraints.clone(),
            self.records.spool.clone(),
            self.contact.clone(),
        )
    }
}

impl Records {
    pub fn load(state: &StateDir, role: Role) -> Result<Self> {
        state.check_owner()?;
        let (restraints, parking) = (Restraints::load(state)?, Arc::new(Register::load(state)?));
        Ok(match role {
            Role::Service {
                observe_only,
                spool,
            } => {
                restraints.set_observe_only(observe_only);
                Self {
                    restraints: Arc::new(restraints),
                    parking,
                    spool,
                    own_folder: Some(state.clone()),
                }
            }
            Role::OneCommand => Self {
                restraints: Arc::new(restraints.read_only()),
                parking,
                spool: None,
                own_folder: None,
            },
        })
    }
}

impl Agent for Records {
    fn state(&self) -> AgentState {
        AgentState {
            cannot_write: self.own_folder.as_ref().and_then(StateDir::write_problem),
            problems: self
                .spool
                .iter()
                .filter_map(|spool| spool.problem())
                .collect(),
            parked: self.parking.parked_groups(),
            ..self.restraints.agent_state()
        }
    }

    fn is_driver_released(&self) -> bool {
        self.restraints.is_driver_released()
    }

    fn note(&self, report: &Report) {
        self.restraints.follow(report);
        if let Some(spool) = self
            .spool
            .as_ref()
            .filter(|_| report.cannot_write.is_none())
        {
            spool.retry_saving();
        }
    }
}
