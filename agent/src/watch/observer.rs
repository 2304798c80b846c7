//! The thread that watches the node, and spools what changed. It scans when asked, when a process of a
//! group ends, when its cheap check of each second finds news, and every few seconds regardless.

use super::memory::{self, Memory};
use super::reporter::Reporter;
use super::scanner::Scanner;
use super::{Agent, Depth, EventLog, park_facts};
use crate::config::Config;
use crate::host::exits::Exits;
use crate::host::state::StateDir;
use janitor_domain::judge::FULL_WINDOW_MS;
use janitor_domain::observe::ProcessId;
use janitor_domain::report::{Group, ParkFacts, Report};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

const TICK: Duration = Duration::from_secs(1);
/// Well within `LONGEST_STEP_MS`.
const LONGEST_PAUSE: Duration = Duration::from_millis(4900);
/// So that processes that keep ending cannot keep us scanning.
const PAUSE_FOR_EXITS: Duration = Duration::from_millis(200);
const SAVE_INTERVAL: Duration = Duration::from_secs(60);

/// A report, and how far the controller has been told of it.
#[derive(Default)]
pub struct Look {
    pub report: Report,
    pub last_event: u64,
    pub nvml_open: bool,
    measured_ms: Option<u64>,
}

impl Look {
    /// A group has lately come by a verdict that policy may be timing, or has yet to be measured.
    pub fn is_urgent(&self) -> bool {
        let is_timed = |group: &Group| group.verdict.is_reclaimable() && group.verdict_ms < 60_000;
        self.measured_ms
            .is_some_and(|measured| measured < FULL_WINDOW_MS)
            || self.report.groups.iter().any(is_timed)
    }
}

struct Asking {
    depth: Depth,
    /// The controller is to get the whole report, and not only what has changed.
    tells_all: bool,
    answer: oneshot::Sender<Arc<Look>>,
}

#[derive(Clone)]
pub struct Observer {
    requests: mpsc::UnboundedSender<Asking>,
    latest: watch::Receiver<Arc<Look>>,
}

/// What the observer's thread owns.
struct Watcher {
    scanner: Scanner,
    reporter: Reporter,
    agent: Arc<dyn Agent>,
    /// `None` for an agent that serves one command, which scans only when asked.
    state: Option<StateDir>,
    saved_at: Instant,
    examiner: park_facts::Examiner,
    park_facts: Vec<ParkFacts>,
    logged_problems: Vec<String>,
}

impl Observer {
    /// Starts the thread. `state` is given for a service. The receiver hears when the thread has ended,
    /// which it does only by a panic.
    pub fn start(
        config: &Config,
        agent: Arc<dyn Agent>,
        state: Option<StateDir>,
        events: Option<Arc<dyn EventLog>>,
    ) -> std::io::Result<(Self, oneshot::Receiver<()>)> {
        let memory = state.as_ref().map(Memory::load).unwrap_or_default();
        let watcher = Watcher {
            scanner: if state.is_some() {
                Scanner::resume(config, memory.lineage, memory.gpus).witnessing()
            } else {
                Scanner::for_one_command(config)
            },
            reporter: Reporter::new(events, memory.watched_until),
            examiner: park_facts::Examiner::new(&config.dev_root, state.is_some()),
            agent,
            state,
            saved_at: Instant::now(),
            park_facts: Vec::new(),
            logged_problems: Vec::new(),
        };
        watcher.start()
    }

    /// A report from a scan that begins after this call.
    pub async fn look(&self, depth: Depth) -> Arc<Look> {
        self.ask(depth, false).await
    }

    /// A full scan for a plan of the controller's, which needs the facts that no change carries.
    pub async fn full_look_for_controller(&self) -> Arc<Look> {
        self.measured(Depth::Full, FULL_WINDOW_MS).await;
        self.tell_all().await
    }

    /// Has the whole report sent to the controller, and not only what has changed.
    pub async fn tell_all(&self) -> Arc<Look> {
        self.ask(Depth::Routine, true).await
    }

    async fn ask(&self, depth: Depth, tells_all: bool) -> Arc<Look> {
        let (answer, look) = oneshot::channel();
        let _ = self.requests.send(Asking {
            depth,
            tells_all,
            answer,
        });
        match look.await {
            Ok(look) => look,
            // The observer has died, and the agent is exiting. An old report must not pass for a new one.
            Err(_) => std::future::pending().await,
        }
    }

    /// A fresh report in which activity has been measured over `window_ms`, waiting once if it has not.
    pub async fn measured(&self, depth: Depth, window_ms: u64) -> Arc<Look> {
        let look = self.look(depth).await;
        match look.measured_ms.filter(|measured| *measured < window_ms) {
            Some(measured) => {
                tokio::time::sleep(Duration::from_millis(window_ms - measured)).await;
                self.look(depth.min(Depth::Quick)).await
            }
            None => look,
        }
    }

    pub fn updates(&self) -> watch::Receiver<Arc<Look>> {
        self.latest.clone()
    }

    pub fn latest(&self) -> Arc<Look> {
        self.latest.borrow().clone()
    }
}

impl Watcher {
    fn start(self) -> std::io::Result<(Observer, oneshot::Receiver<()>)> {
        let ((requests, requested), (publish, latest)) =
            (mpsc::unbounded_channel(), watch::channel(Arc::default()));
        let (alive, ended) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let exits = {
            let _inside = runtime.enter();
            Exits::new()?
        };
        std::thread::Builder::new()
            .name("observer".to_owned())
            .spawn(move || {
                runtime.block_on(self.watch(exits, requested, publish));
                drop(alive);
            })?;
        Ok((Observer { requests, latest }, ended))
    }

    async fn watch(
        mut self,
        mut exits: Exits,
        mut requested: mpsc::UnboundedReceiver<Asking>,
        publish: watch::Sender<Arc<Look>>,
    ) {
        let is_service = self.state.is_some();
        let most_watched =
            (janitor_program::service::take_all_descriptors() / 4).min(4096) as usize;
        let (mut next_tick, mut scanned_at, mut due) =
            (Instant::now(), Instant::now(), Instant::now());
        loop {
            let mut waiting: Vec<Asking> = Vec::new();
            tokio::select! {
                count = requested.recv_many(&mut waiting, usize::MAX) => if count == 0 { return },
                () = exits.next() => {
                    (due, next_tick) = (scanned_at, next_tick.min(scanned_at + PAUSE_FOR_EXITS));
                    continue;
                }
                () = tokio::time::sleep_until(next_tick), if is_service => {
                    next_tick = Instant::now() + TICK;
                    if Instant::now() < due && !self.scanner.has_news().await {
                        continue;
                    }
                }
            }
            let depth = waiting
                .iter()
                .map(|asking| asking.depth)
                .max()
                .unwrap_or(Depth::Routine);
            let look = Arc::new(
                self.step(depth, waiting.iter().any(|asking| asking.tells_all))
                    .await,
            );
            if is_service {
                exits.watch(&look.report, most_watched);
                self.log_new_problems(&look.report);
            }
            scanned_at = Instant::now();
            next_tick = scanned_at + TICK;
            due = scanned_at
                + if look.is_urgent() || !exits.is_complete {
                    Duration::ZERO
                } else {
                    LONGEST_PAUSE
                };
            publish.send_replace(look.clone());
            for asking in waiting {
                let _ = asking.answer.send(look.clone());
            }
        }
    }

    fn log_new_problems(&mut self, report: &Report) {
        if report.maintenance || report.problems == self.logged_problems {
            return;
        }
        for problem in report
            .problems
            .iter()
            .filter(|it| !self.logged_problems.contains(it))
        {
            tracing::warn!("the view is partial: {problem}");
        }
        for problem in self
            .logged_problems
            .iter()
            .filter(|it| !report.problems.contains(it))
        {
            tracing::info!("no longer so: {problem}");
        }
        self.logged_problems.clone_from(&report.problems);
    }

    async fn step(&mut self, depth: Depth, tells_all: bool) -> Look {
        self.scanner
            .release_driver(self.agent.is_driver_released())
            .await;
        let mut report = self
            .scanner
            .scan(depth, &|| self.agent.state())
            .await
            .report;
        self.agent.note(&report);

        if depth == Depth::Full {
            self.park_facts = self.examiner.gather(&report);
        }
        self.park_facts.retain(|facts| {
            report
                .group_of(ProcessId {
                    pid: facts.pid,
                    start_ticks: facts.start_ticks,
                })
                .is_some()
        });
        report.park_facts.clone_from(&self.park_facts);

        let has_changed = self.reporter.tell(&report, tells_all);
        if let Some(state) = &self.state {
            memory::note_scan(state, report.at);
            if has_changed || self.saved_at.elapsed() > SAVE_INTERVAL {
                self.scanner.memory(&report).save(state);
                self.saved_at = Instant::now();
            }
        }
        Look {
            report,
            nvml_open: self.scanner.is_nvml_open(),
            last_event: self.reporter.last_event,
            measured_ms: self.scanner.measured_ms(),
        }
    }
}
