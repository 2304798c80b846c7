//! Stops a process's threads without a signal, so that neither it nor its parent notices.

use super::ptrace::{self, Event, Tracee};
use super::threads::{Process, Thread};
use super::{resume, transfer};
use anyhow::{Result, anyhow, bail, ensure};
use janitor_domain::observe::Pid;
use nix::errno::Errno;
use std::time::{Duration, Instant};

/// Any disk read puts a thread in D state for a moment.
const D_STATE_PATIENCE: Duration = Duration::from_secs(2);
const STOP_PATIENCE: Duration = Duration::from_secs(5);

/// Stopped threads. They go on when this is dropped.
pub struct Held<'a> {
    pub threads: Vec<Thread<'a>>,
    /// Those whose write the stop has cut short.
    writers: Vec<Tracee>,
}

impl<'a> Held<'a> {
    /// Holds every thread but those in `spared`, and those that they start meanwhile.
    pub fn all_but(process: &'a Process, spared: &[Pid]) -> Result<Self> {
        let mut held = Self {
            threads: Vec::new(),
            writers: Vec::new(),
        };
        wait_out_d_state(process.threads())?;
        let deadline = Instant::now() + STOP_PATIENCE;
        loop {
            let mut running = process.threads();
            running.retain(|it| !spared.contains(&it.tid) && !held.has(it.tid));
            if running.is_empty() {
                return Ok(held);
            }
            ensure!(
                Instant::now() < deadline,
                "it starts threads faster than they can be stopped"
            );
            held.stop(running, deadline)?;
        }
    }

    pub fn has_writers(&self) -> bool {
        !self.writers.is_empty()
    }

    fn has(&self, tid: Pid) -> bool {
        self.threads.iter().any(|thread| thread.tid == tid)
    }

    /// All are seized before any is disturbed, so that a refusal disturbs none.
    fn stop(&mut self, threads: Vec<Thread<'a>>, deadline: Instant) -> Result<()> {
        let mut awaited = Vec::new();
        for thread in threads {
            if seize(thread)? {
                awaited.push(thread);
            }
        }
        // From here on, only the end of a thread makes a call fail, and that comes as an event.
        for thread in &awaited {
            let _ = Tracee(thread.tid).interrupt();
        }
        while let Some(first) = awaited.first() {
            let tracees = Vec::from_iter(awaited.iter().map(|thread| Tracee(thread.tid)));
            let Some((tracee, event)) = ptrace::next_event_patiently(&tracees, Some(deadline))?
            else {
                let state = first.state().unwrap_or('Z');
                bail!("thread {} did not stop, and is in {state} state", first.tid);
            };
            if let Event::Signal(signal) = event {
                let _ = tracee.interrupt().and_then(|()| tracee.run(signal));
                continue;
            }
            let thread = awaited.extract_if(.., |it| it.tid == tracee.0).next();
            match (thread, event) {
                (Some(thread), Event::Paused { is_suspended }) => self.add(thread, is_suspended),
                _ => self.threads.retain(|thread| thread.tid != tracee.0),
            }
        }
        Ok(())
    }

    /// The call that a suspended thread was in was interrupted by its signal, and not by us.
    fn add(&mut self, thread: Thread<'a>, is_suspended: bool) {
        self.threads.push(thread);
        if !is_suspended {
            let _ = resume::restart_interrupted_call(thread);
            if transfer::was_cut_short(thread) {
                self.writers.push(Tracee(thread.tid));
            }
        }
    }
}

impl Drop for Held<'_> {
    /// Writers go last, since another thread may be their reader. Only a thread that has ended can fail.
    fn drop(&mut self) {
        let all = self.threads.iter().map(|thread| Tracee(thread.tid));
        for tracee in all.filter(|tracee| !self.writers.contains(tracee)) {
            let _ = tracee.detach();
        }
        for writer in &self.writers {
            let _ = transfer::finish(*writer);
            let _ = writer.detach();
        }
    }
}

/// Returns whether it still lives.
fn seize(thread: Thread) -> Result<bool> {
    let seized = Tracee(thread.tid).seize();
    // Its id may have passed to a stranger, who is then never stopped.
    if thread.state().is_none() {
        return Ok(false);
    }
    match (seized, thread.status("TracerPid")) {
        (Ok(()), _) => Ok(true),
        (Err(Errno::EPERM), Some(tracer @ 1..)) => bail!("it is already traced, by pid {tracer}"),
        (Err(Errno::EPERM), _) => bail!(
            "the kernel does not let this user trace it (see kernel.yama.ptrace_scope): ask an admin"
        ),
        (Err(error), _) => Err(anyhow!(error).context("it cannot be traced")),
    }
}

/// Returns once each thread has been seen out of D state. One that stays there would not stop.
fn wait_out_d_state(mut threads: Vec<Thread>) -> Result<()> {
    let started = Instant::now();
    loop {
        threads.retain(|thread| thread.state() == Some('D'));
        let Some(blocked) = threads.first() else {
            return Ok(());
        };
        ensure!(
            started.elapsed() < D_STATE_PATIENCE,
            "thread {} stays in D state: it is frozen, or blocked in the kernel",
            blocked.tid
        );
        std::thread::sleep(Duration::from_millis(1));
    }
}
