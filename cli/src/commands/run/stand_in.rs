//! `run` itself, while the command runs: to its caller it behaves as the command would.

use super::cleanup;
use super::ear::Ear;
use super::keeper::{self, Line, News, Task};
use crate::host::family::{self, Ending};
use crate::host::signals::{self, Inbox};
use anyhow::{Context, Result};
use janitor_domain::observe::Pid;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::unistd::{getpgid, getpgrp};
use std::convert::Infallible;
use std::os::fd::AsFd;

pub async fn stand_in(task: Task) -> Result<Infallible> {
    let inbox = Inbox::open()?;
    // If the keeper is killed, the command and its leftovers come to us.
    prctl::set_child_subreaper(true)?;
    // After `server & exec janitorctl run`, so do orphans that are not the command's.
    let has_other_children = !cleanup::leftovers()?.is_empty();
    let mut line = keeper::start(&task)?;
    let command = match line.receive().context("the job's keeper has gone")? {
        News::Started(command) => command,
        News::Ended(ending) => end_as(ending),
    };
    // Only now, or it would swallow a Ctrl-C from before the command was there.
    let (mut ear, mut line) = (Ear::start().ok(), Some(line));
    // An agent that was started to choose the GPUs may have ended before we listened.
    signals::send(std::process::id(), libc::SIGCHLD);
    loop {
        if has_news(line.as_ref(), &inbox) {
            match line.as_mut().map(Line::receive) {
                Some(Ok(News::Ended(ending))) => end_as(ending),
                _ => line = None,
            }
            continue;
        }
        let signal = inbox.next()?;
        if signal != libc::SIGCHLD {
            pass_on(signal, command, &mut ear);
        } else if let Some(ending) = family::reap_all_but(command) {
            if has_other_children {
                remark!(
                    "janitorctl: the job's keeper was killed, so nothing is cleaned up: see `janitorctl --local ps`"
                );
            } else {
                task.cleanup.after(ending).await;
            }
            end_as(ending);
        }
    }
}

/// Waits for news from the keeper, or for a signal.
fn has_news(line: Option<&Line>, inbox: &Inbox) -> bool {
    let Some(line) = line else {
        return false;
    };
    let mut both = [line.as_fd(), inbox.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
    while poll(&mut both, PollTimeout::NONE) == Err(nix::errno::Errno::EINTR) {}
    both[0].any() == Some(true)
}

fn pass_on(signal: i32, command: Pid, ear: &mut Option<Ear>) {
    let heard = ear.as_mut().and_then(|ear| ear.has_heard(signal).ok());
    // A late answer would be taken for the next question's.
    ear.take_if(|_| heard.is_none());
    let is_in_our_group =
        getpgid(Some(nix::unistd::Pid::from_raw(command as i32))) == Ok(getpgrp());
    if heard != Some(true) || !is_in_our_group {
        signals::send(command, signal);
    }
    // The shell learns that a job is suspended from its own child.
    if signal == libc::SIGTSTP {
        signals::suffer(signal);
    }
}

fn end_as(ending: Ending) -> ! {
    std::process::exit(match ending {
        Ending::Exited(code) => code,
        Ending::Signalled(signal) => {
            // Our core would take the place of the command's.
            let _ = prctl::set_dumpable(false);
            signals::suffer(signal);
            // The first process of a container cannot signal itself.
            128 + signal
        }
    })
}
