//! What a job does once its steps are done: it rests, or it is busy in one of two ways.

use anyhow::Result;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::time::ClockId;
use std::fs::File;
use std::io::Write;
use std::time::Duration;

const SPELL_OF_CPU: Duration = Duration::from_millis(8);
const PAUSE: Duration = Duration::from_millis(30);

pub enum Labour {
    /// It wakes once a second. Frequent wakings add up to clock ticks, and two in one second count as busy.
    Rest,
    Spin,
    Write(File),
}

impl Labour {
    pub fn new(step: Option<&str>) -> Result<Self> {
        wake_when_a_child_ends()?;
        Ok(match step {
            None => Self::Rest,
            Some("write") => Self::Write(File::create("/dev/null")?),
            Some(_) => Self::Spin,
        })
    }

    pub fn take_a_turn(&mut self) -> Result<()> {
        match self {
            // A caught signal ends this sleep, and would not end that of `std`.
            Self::Rest => {
                nix::unistd::sleep(1);
                return Ok(());
            }
            // By CPU time, so that it does as much on a loaded machine.
            Self::Spin => {
                let used = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
                let end = used()? + SPELL_OF_CPU;
                while used()? < end {}
            }
            Self::Write(sink) => sink.write_all(&[0; 8192])?,
        }
        std::thread::sleep(PAUSE);
        Ok(())
    }
}

fn wake_when_a_child_ends() -> Result<()> {
    extern "C" fn wake(_: i32) {}
    let flags = SaFlags::SA_NOCLDSTOP | SaFlags::SA_RESTART;
    let action = SigAction::new(SigHandler::Handler(wake), flags, SigSet::empty());
    // SAFETY: the handler does nothing.
    unsafe { sigaction(Signal::SIGCHLD, &action) }?;
    Ok(())
}
