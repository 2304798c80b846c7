//! Tells a signal that was sent to the whole process group from one that was sent to `run` alone.
//!
//! The command is in that group, so it has had the first kind already, as with Ctrl-C. To pass it on would make
//! it two, and many jobs take a second one as "do not save the checkpoint". Nothing in a signal says which kind
//! it is. So the ear is one more member of the group, with its signals blocked, and `run` asks it. The kernel
//! signals the newest member first, so the ear has a signal before `run` does.

use crate::exit::Exit;
use crate::host::signals;
use anyhow::Result;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

pub const NAME: &str = "gpu-job-ear";

pub struct Ear(UnixStream);

impl Ear {
    /// Our signals must be blocked.
    pub fn start() -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(std::time::Duration::from_secs(2)))?;
        super::helper(NAME, "job-ear")
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self(ours))
    }

    pub fn has_heard(&mut self, signal: i32) -> std::io::Result<bool> {
        let mut answer = [0];
        self.0.write_all(&[signal as u8])?;
        self.0.read_exact(&mut answer)?;
        Ok(answer == [1])
    }
}

/// Ends when `run` does.
pub fn serve() -> Result<Exit> {
    super::take_name(NAME)?;
    let mut answers = std::io::stdout();
    for signal in std::io::stdin().lock().bytes() {
        answers.write_all(&[signals::take(signal?.into()).into()])?;
        answers.flush()?;
    }
    Ok(Exit::Done)
}
