//! Work that checks itself, to show whether a process was harmed: the step `work=KIND`.
//!
//! It writes `pids/ready-PID` once it has begun. When `pids/finish` appears, it writes `pids/result-PID`:
//! `ok` with the number of real-time signals that it got, or what went wrong.

use crate::{calls, own_pid};
use anyhow::{Result, bail, ensure};
use janitor_sim::Sim;
use nix::sys::signal::SigSet;
use nix::sys::wait::{WaitStatus, waitpid};
use std::io::Write;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const CHUNK_BYTES: usize = 1 << 20;

static SIGNALS_COUNTED: AtomicU64 = AtomicU64::new(0);
/// Each signal has the checksum's threads do this many rounds without a rest.
static ROUNDS_OWED: AtomicU32 = AtomicU32::new(0);

struct Work<'a>(&'a Sim);

pub fn run(sim: &Sim, kind: &str) -> Result<()> {
    let result = match Work(sim).of_kind(kind) {
        Ok(()) => format!("ok {}", SIGNALS_COUNTED.load(Relaxed)),
        Err(error) => format!("{kind}: {error:#}"),
    };
    sim.store(&format!("pids/result-{}", own_pid()?), &result)
}

impl Work<'_> {
    fn of_kind(&self, kind: &str) -> Result<()> {
        match kind.split_once(':').unwrap_or((kind, "")) {
            ("call", name) => self.repeat(|| calls::wait_in(name)),
            ("all-calls", _) => in_threads(janitor_sim::BLOCKING_CALLS, |name| {
                self.repeat(|| calls::wait_in(name))
            }),
            ("checksum", manner) => self.checksums(manner == "rests"),
            ("forks", _) => self.repeat(fork_and_reap),
            ("threads", _) => self.repeat(|| in_threads(&[(); 8], |()| calls::wait_in("yield"))),
            ("rseq", _) => self.repeat(calls::stay_in_restartable_sequence),
            ("writes", "") => self.writes(),
            ("writes", _) => in_threads(&[false, true], |is_writer| match is_writer {
                true => self.writes(),
                false => self.repeat(|| calls::wait_in("nanosleep")),
            }),
            _ => bail!("there is no such work"),
        }
    }

    /// No round may leave another signal mask behind.
    fn repeat(&self, mut round: impl FnMut() -> Result<()>) -> Result<()> {
        let folder = &self.0.0;
        let mask = SigSet::thread_get_mask()?;
        std::fs::write(folder.join(format!("pids/ready-{}", own_pid()?)), "")?;
        while folder.join("machine.json").exists() && !folder.join("pids/finish").exists() {
            round()?;
            ensure!(SigSet::thread_get_mask()? == mask, "its mask has changed");
        }
        Ok(())
    }

    /// Into `pids/fifo`, like a program that does not check how much each write took.
    fn writes(&self) -> Result<()> {
        let path = self.0.0.join("pids/fifo");
        let mut fifo = std::fs::File::options().write(true).open(path)?;
        let chunk: Vec<_> = (0..CHUNK_BYTES).map(|index| (index >> 12) as u8).collect();
        self.repeat(|| {
            let written = fifo.write(&chunk)?;
            ensure!(written == CHUNK_BYTES, "a write took only {written} bytes");
            Ok(())
        })
    }

    /// Threads that rest between signals let a thousand such processes share two cores.
    fn checksums(&self, rests: bool) -> Result<()> {
        for signal in [libc::SIGUSR1, libc::SIGSYS, libc::SIGRTMIN()] {
            // SAFETY: the handler uses only atomics and a system call.
            unsafe { libc::signal(signal, on_signal as *const () as usize) };
        }
        in_threads(&[1, 2, 3], |seed| {
            let expected = checksum(*seed);
            self.repeat(|| {
                ensure!(checksum(*seed) == expected, "a checksum came out wrong");
                let owed = ROUNDS_OWED.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1));
                if rests && owed.is_err() {
                    calls::wait_while_zero(&ROUNDS_OWED, Duration::from_secs(30));
                }
                Ok(())
            })
        })
    }
}

extern "C" fn on_signal(signal: i32) {
    SIGNALS_COUNTED.fetch_add(u64::from(signal == libc::SIGRTMIN()), Relaxed);
    ROUNDS_OWED.store(30, Relaxed);
    calls::wake_all(&ROUNDS_OWED);
}

/// It keeps its state in integer and floating-point registers, and on the stack.
fn checksum(seed: u64) -> (u64, u64) {
    let (mut bits, mut sum) = (std::hint::black_box(seed), 0f64);
    for _ in 0..20_000 {
        bits ^= bits << 13;
        bits ^= bits >> 7;
        bits ^= bits << 17;
        sum += (bits >> 40) as f64 / 3.0;
    }
    (bits, sum.to_bits())
}

fn fork_and_reap() -> Result<()> {
    if crate::is_child(None)? {
        // SAFETY: this ends the child at once.
        unsafe { libc::_exit(7) };
    }
    let status = waitpid(None, None)?;
    ensure!(matches!(status, WaitStatus::Exited(_, 7)), "{status:?}");
    Ok(())
}

/// The first item is this thread's.
fn in_threads<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let others: Vec<_> = items[1..]
            .iter()
            .map(|item| scope.spawn(|| work(item)))
            .collect();
        let mut results = others.into_iter().map(|it| it.join().expect("no panic"));
        work(&items[0]).and(results.try_for_each(|result| result))
    })
}
