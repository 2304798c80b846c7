//! The keeper: it starts the command, adopts what that leaves behind, and cleans up.
//!
//! It leaves the job's session as soon as the command has started, and blocks every signal. So it outlives
//! Ctrl-C, a closed terminal, and `kill -9` of `run` or of the whole process group.

use super::cleanup::Cleanup;
use crate::exit::Exit;
use crate::host::family::{self, Ending};
use crate::host::signals::{self, Inbox};
use anyhow::{Context, Result};
use janitor_domain::observe::Pid;
use janitor_domain::observe::program::JOB_KEEPER;
use nix::sys::prctl;
use rustix::io::{FdFlags, fcntl_setfd};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::Command;

#[derive(Serialize, Deserialize)]
pub struct Task {
    pub run: Pid,
    pub command: Vec<OsString>,
    pub visible_gpus: Option<String>,
    pub cleanup: Cleanup,
}

/// What the keeper tells `run`.
#[derive(Serialize, Deserialize)]
pub enum News {
    Started(Pid),
    /// After the cleanup.
    Ended(Ending),
}

/// The socket between `run` and the keeper.
pub struct Line(UnixStream);

impl Line {
    fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let bytes = serde_json::to_vec(message)?;
        self.0.write_all(&bytes.len().to_ne_bytes())?;
        Ok(self.0.write_all(&bytes)?)
    }

    /// Fails once the other end has gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut length = [0; size_of::<usize>()];
        self.0.read_exact(&mut length)?;
        let mut bytes = vec![0; usize::from_ne_bytes(length)];
        self.0.read_exact(&mut bytes)?;
        Ok(serde_json::from_slice(&bytes)?)
    }
}

impl AsFd for Line {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Our signals must be blocked.
pub fn start(task: &Task) -> Result<Line> {
    let (ours, theirs) = UnixStream::pair()?;
    // The three standard descriptors are the command's, so the socket goes under a number of its own.
    fcntl_setfd(&theirs, FdFlags::empty())?;
    super::helper(JOB_KEEPER, "job-keeper")
        .arg(theirs.as_raw_fd().to_string())
        .spawn()
        .context("cannot start the job's keeper")?;
    drop(theirs);
    let mut line = Line(ours);
    line.send(task)?;
    Ok(line)
}

pub async fn serve(socket: RawFd) -> Result<Exit> {
    super::take_name(JOB_KEEPER)?;
    #[allow(unsafe_code)]
    // SAFETY: `start` has left it open for us, and nothing else here uses it.
    let mut line = Line(unsafe { UnixStream::from_raw_fd(socket) });
    fcntl_setfd(&line, FdFlags::CLOEXEC)?;
    let (task, inbox): (Task, _) = (line.receive()?, Inbox::open()?);
    prctl::set_child_subreaper(true)?;
    prctl::set_pdeathsig(nix::sys::signal::Signal::SIGHUP)?;

    let command = match spawn(&task) {
        Ok(command) => command,
        Err(code) => {
            return line
                .send(&News::Ended(Ending::Exited(code)))
                .map(|()| Exit::Done);
        }
    };
    // Nothing from here on may fail, or the job would be left with no keeper.
    let _ = nix::unistd::setsid();
    let _ = line.send(&News::Started(command));
    let ending = wait(&task, &inbox, command);
    task.cleanup.after(ending).await;
    let _ = line.send(&News::Ended(ending));

    // `run` may signal the command's pid until it has ended itself.
    let _ = line.receive::<()>();
    family::reap(command);
    if ending != Ending::Exited(0) {
        leave_the_terminal()?;
        task.cleanup.watch_for_latecomers(ending).await;
    }
    Ok(Exit::Done)
}

/// Fails with the exit code that a shell would give.
fn spawn(task: &Task) -> Result<Pid, i32> {
    let mut command = Command::new(&task.command[0]);
    command.args(&task.command[1..]);
    command.envs(
        task.visible_gpus
            .iter()
            .map(|it| ("CUDA_VISIBLE_DEVICES", it)),
    );
    signals::unblock_in(&mut command);
    command.spawn().map(|child| child.id()).map_err(|error| {
        remark!(
            "janitorctl: cannot run {}: {error}",
            task.command[0].display()
        );
        if error.kind() == std::io::ErrorKind::NotFound {
            127
        } else {
            126
        }
    })
}

fn wait(task: &Task, inbox: &Inbox, command: Pid) -> Ending {
    loop {
        if let Some(ending) = family::reap_all_but(command) {
            return ending;
        }
        // `run` passes every signal on but KILL, which it cannot.
        if std::os::unix::process::parent_id() != task.run {
            signals::send(command, libc::SIGKILL);
        }
        let _ = inbox.next();
    }
}

/// So that nobody who reads the job's output waits for us.
fn leave_the_terminal() -> Result<()> {
    let null = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")?;
    nix::unistd::dup2_stdin(&null)?;
    nix::unistd::dup2_stdout(&null)?;
    Ok(nix::unistd::dup2_stderr(&null)?)
}
