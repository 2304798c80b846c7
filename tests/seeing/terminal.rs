//! A program that runs in a terminal of a given size.

use janitor_tests::{run, until};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, tcgetattr};
use std::process::{Child, Command, Stdio};
use std::{fs::File, io::Read, io::Write};

pub const ROWS: usize = 12;

pub struct Terminal {
    child: Child,
    screen: File,
    unread: Vec<u8>,
}

impl Terminal {
    pub fn show(command: &mut Command, columns: usize) -> Self {
        let master =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        rustix::fs::fcntl_setfl(&master, OFlags::NONBLOCK).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave =
            rustix::fs::open(ptsname(&master, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
        let size = format!("rows {ROWS} cols {columns} -onlcr");
        run(Command::new("stty")
            .args(size.split(' '))
            .stdin(slave.try_clone().unwrap()))
        .exits(0);
        if command.get_envs().all(|(name, _)| name != "NO_COLOR") {
            command.env_remove("NO_COLOR");
        }
        command
            .env("TERM", "xterm")
            .env_remove("COLUMNS")
            .stdin(slave.try_clone().unwrap())
            .stdout(slave)
            .stderr(Stdio::null());
        Self {
            child: command.spawn().unwrap(),
            screen: master.into(),
            unread: Vec::new(),
        }
    }

    fn read(&mut self) {
        // It fails once there is nothing more for now, and keeps what it has read.
        let _ = self.screen.read_to_end(&mut self.unread);
    }

    pub fn press(&mut self, keys: &str) {
        self.screen.write_all(keys.as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn is_stopped(&self) -> bool {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()));
        status.unwrap().contains("(stopped)")
    }

    /// Whether it shows what is typed and takes it by the line, as a shell expects to find it.
    pub fn is_as_usual(&self) -> bool {
        let modes = tcgetattr(&self.screen).unwrap().local_modes;
        modes.contains(LocalModes::ECHO | LocalModes::ICANON)
    }

    /// Waits for the program's end.
    pub fn exit_code(&mut self) -> Option<i32> {
        let ended = until("the program ends", || {
            let ended = self.child.try_wait().unwrap();
            self.read();
            ended
        });
        ended.code()
    }

    /// All that it writes until it ends.
    pub fn rest(mut self) -> String {
        self.exit_code();
        String::from_utf8(std::mem::take(&mut self.unread)).unwrap()
    }

    /// The next whole view that contains the text.
    #[track_caller]
    pub fn view_with(&mut self, text: &str) -> String {
        until(&format!("the view shows {text}"), || {
            self.read();
            while let Some(end) = self.unread.windows(3).position(|bytes| bytes == b"\x1b[J") {
                let view = String::from_utf8(self.unread.drain(..end + 3).collect()).unwrap();
                if view.contains(text) {
                    return Some(
                        view.replace("\x1b[H", "")
                            .replace("\x1b[K", "")
                            .replace("\x1b[J", ""),
                    );
                }
            }
            None
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
