//! Takes signals one at a time, and passes them on. They are plain numbers, since real-time ones have no name.
#![allow(unsafe_code)]

use anyhow::Result;
use janitor_domain::observe::Pid;
use nix::sys::signal::{SigHandler, SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

/// While this process lives, its signals wait here. Its children begin with them blocked too.
pub struct Inbox(SignalFd);

impl Inbox {
    /// The process must have one thread.
    pub fn open() -> Result<Self> {
        let mut all = SigSet::all();
        // The terminal sends these to a whole job, which must stop as one.
        all.remove(Signal::SIGTTIN);
        all.remove(Signal::SIGTTOU);
        all.thread_block()?;
        // If it was ignored, the kernel would reap our children before we saw how they ended.
        // SAFETY: no handler is installed.
        unsafe { nix::sys::signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        Ok(Self(SignalFd::with_flags(&all, SfdFlags::SFD_CLOEXEC)?))
    }

    /// Waits for one.
    pub fn next(&self) -> Result<i32> {
        Ok(self.0.read_signal()?.map_or(0, |it| it.ssi_signo as i32))
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn unblock_in(command: &mut Command) {
    // SAFETY: setting the mask is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
}

/// Only for ourselves, or a child that has not been reaped, whose pid is therefore still its own.
pub fn send(child: Pid, signal: i32) {
    // SAFETY: it takes only numbers.
    unsafe { libc::kill(child as i32, signal) };
}

fn set_of(signal: i32) -> libc::sigset_t {
    let mut set = *SigSet::empty().as_ref();
    // SAFETY: the set is initialised.
    unsafe { libc::sigaddset(&raw mut set, signal) };
    set
}

/// Takes a blocked signal if it is waiting, and says whether it was.
pub fn take(signal: i32) -> bool {
    let no_time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: both pointers are to values that outlive the call.
    unsafe { libc::sigtimedwait(&set_of(signal), std::ptr::null_mut(), &no_time) == signal }
}

/// Lets a blocked signal do to this process what it does by default. Returns if that is not the end of it.
pub fn suffer(signal: i32) {
    let set = set_of(signal);
    // SAFETY: no handler is installed, and the set outlives the calls.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
    }
}
