//! Lets `q` end a live view. For that the terminal hands over each key at once, and shows none. It is put
//! back when `Keys` is dropped, and while Ctrl-Z has the program stopped.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, getpgrp, getpid, kill_process};
use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp, tcsetattr,
};
use std::io::{self, IsTerminal, stdin};
use std::time::Duration;
use tokio::signal::unix::{self, SignalKind};

const SIGNALS: [Signal; 5] = [
    Signal::INT,
    Signal::TERM,
    Signal::HUP,
    Signal::QUIT,
    Signal::TSTP,
];
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub enum Quit {
    Key,
    Signal(i32),
}

pub struct Keys {
    /// The terminal's own settings, for as long as ours are in force.
    original: Option<Termios>,
    /// One for each of `SIGNALS`.
    listeners: Vec<unix::Signal>,
}

impl Keys {
    /// `None` unless input and output are both a terminal: in a pipe, the keys are the pager's.
    pub fn listen() -> io::Result<Option<Self>> {
        if !stdin().is_terminal() || !io::stdout().is_terminal() {
            return Ok(None);
        }
        let listen = |signal: &Signal| unix::signal(SignalKind::from_raw(signal.as_raw()));
        let mut keys = Self {
            original: None,
            listeners: SIGNALS.iter().map(listen).collect::<io::Result<_>>()?,
        };
        if is_in_foreground() {
            keys.take_terminal()?;
        }
        Ok(Some(keys))
    }

    /// Waits for `q`, or for a signal that would have ended the program.
    pub async fn quit(&mut self) -> Quit {
        loop {
            let arrivals = self.listeners.iter_mut().map(|it| Box::pin(it.recv()));
            let first = futures_util::future::select_all(arrivals);
            let arrived = tokio::time::timeout(LOOK_EVERY, first).await;
            match arrived.map(|(_, position, _)| SIGNALS[position]) {
                Ok(Signal::TSTP) => {
                    self.give_terminal_back();
                    let _ = kill_process(getpid(), Signal::STOP);
                }
                Ok(signal) => return Quit::Signal(signal.as_raw()),
                Err(_) if self.was_q_pressed().unwrap_or(false) => return Quit::Key,
                Err(_) => {}
            }
        }
    }

    fn was_q_pressed(&mut self) -> io::Result<bool> {
        if !is_in_foreground() {
            return Ok(false);
        }
        self.take_terminal()?;
        let (input, mut typed) = (stdin(), [0; 256]);
        if poll(
            &mut [PollFd::new(&input, PollFlags::IN)],
            Some(&Timespec::default()),
        )? == 0
        {
            return Ok(false);
        }
        let count = rustix::io::read(&input, &mut typed)?;
        Ok(typed[..count]
            .iter()
            .any(|key| key.eq_ignore_ascii_case(&b'q')))
    }

    fn take_terminal(&mut self) -> io::Result<()> {
        if self.original.is_none() {
            let mut ours = self.original.insert(tcgetattr(stdin())?).clone();
            ours.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            // So that a read never waits.
            ours.special_codes[SpecialCodeIndex::VMIN] = 0;
            ours.special_codes[SpecialCodeIndex::VTIME] = 0;
            tcsetattr(stdin(), OptionalActions::Now, &ours)?;
        }
        Ok(())
    }

    fn give_terminal_back(&mut self) {
        if let Some(original) = self.original.take() {
            // This fails only if the terminal has gone.
            let _ = tcsetattr(stdin(), OptionalActions::Now, &original);
        }
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        self.give_terminal_back();
    }
}

/// The kernel stops a background job that reads from its terminal, or changes its settings.
fn is_in_foreground() -> bool {
    tcgetpgrp(stdin())
        .ok()
        .is_none_or(|group| group == getpgrp())
}
