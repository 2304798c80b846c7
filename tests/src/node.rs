//! A node with two simulated GPUs, its jobs, and perhaps an agent.

use crate::program::build_folder;
use crate::{Daemon, Ran, program, run, scratch, until};
use janitor_domain::report::Report;
use janitor_sim::Sim;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use std::os::fd::OwnedFd;
use std::os::unix::{fs::MetadataExt, process::CommandExt};
use std::process::{Child, Command, Stdio};
use std::{cell::RefCell, path::PathBuf, rc::Rc};

pub struct Node {
    pub agent: Option<Daemon>,
    pub sim: Sim,
    pub environment: Vec<(&'static str, PathBuf)>,
    reapers: RefCell<Vec<Child>>,
    processes: RefCell<Vec<Process>>,
    folder: tempfile::TempDir,
}

/// A process that a test started, held by a pidfd so that no stranger can take its place.
#[derive(Clone)]
pub struct Process {
    pub pid: u32,
    pidfd: Rc<OwnedFd>,
}

impl Process {
    /// `None` if it has gone. The caller makes sure that it is the test's own.
    pub fn open(pid: u32) -> Option<Self> {
        let pidfd = pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()?;
        Some(Self {
            pid,
            pidfd: Rc::new(pidfd),
        })
    }

    pub fn is_alive(&self) -> bool {
        let mut watched = [rustix::event::PollFd::new(
            &self.pidfd,
            rustix::event::PollFlags::IN,
        )];
        rustix::event::poll(&mut watched, Some(&Default::default())).unwrap() == 0
    }

    pub fn signal(&self, signal: Signal) {
        let _ = pidfd_send_signal(&self.pidfd, signal);
    }

    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.wait();
    }

    #[track_caller]
    pub fn wait(&self) {
        until("the process ends", || (!self.is_alive()).then_some(()));
    }
}

impl Node {
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        let folder = scratch();
        let sim = Sim(folder.path().to_owned());
        sim.create(&build_folder()).unwrap();
        Self {
            agent: None,
            sim,
            environment: Vec::new(),
            reapers: RefCell::default(),
            processes: RefCell::default(),
            folder,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// One of the built programs, set to see only this node.
    pub fn program(&self, name: &str) -> Command {
        self.prepare(program(name))
    }

    pub fn prepare(&self, mut command: Command) -> Command {
        command.envs(self.environment.iter().cloned());
        command
            .env(janitor_sim::FOLDER_VARIABLE, self.path(""))
            .env("LD_LIBRARY_PATH", self.path("lib"));
        command
            .env("JANITOR_DEV_ROOT", self.path("dev"))
            .env("JANITOR_STATE_DIR", self.path("state"));
        // Stand-ins for the programs that the agent runs come first.
        command.env(
            "PATH",
            format!(
                "{}:{}",
                self.path("lib").display(),
                std::env::var("PATH").unwrap()
            ),
        );
        if self.path("agent.toml").exists() {
            command.env("JANITOR_AGENT_CONFIG", self.path("agent.toml"));
        }
        command
    }

    pub fn configure(&self, toml: &str) {
        std::fs::write(self.path("agent.toml"), toml).unwrap();
    }

    pub fn agent_command(&self, flags: &str) -> Command {
        let mut command = self.program("janitor-agent");
        command
            .args(["run", "--socket"])
            .arg(self.path("agent.sock"))
            .args(flags.split_whitespace());
        command
    }

    pub fn start_agent(&mut self, flags: &str) {
        self.agent = None;
        self.agent = Some(Daemon::start(
            &mut self.agent_command(flags),
            &self.path("agent.log"),
        ));
        until("the agent listens", || {
            std::os::unix::net::UnixStream::connect(self.path("agent.sock")).ok()?;
            let is_open_to_all = self.path("agent.sock").metadata().ok()?.mode() & 0o002 != 0;
            is_open_to_all.then_some(())
        });
    }

    /// Under the seccomp filter of `sim-old-kernel`, which denies it pidfds.
    pub fn start_filtered_agent(&mut self, flags: &str) {
        let (agent, mut filtered) = (self.agent_command(flags), self.program("sim-old-kernel"));
        filtered.arg(agent.get_program()).args(agent.get_args());
        self.agent = Some(Daemon::start(&mut filtered, &self.path("agent.log")));
        until("the agent answers", || {
            (self.ctl("ps").code == 0).then_some(())
        });
    }

    /// `janitorctl --local`, through the agent if there is one.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.program("janitorctl");
        command.arg("--local").args(words.split_whitespace());
        if self.agent.is_some() {
            command.env("JANITOR_SOCKET", self.path("agent.sock"));
        }
        command
    }

    pub fn ctl(&self, words: &str) -> Ran {
        run(&mut self.command(words))
    }

    /// As another user, from copies of the programs where that user can reach them. Needs root.
    pub fn ctl_as(&self, uid: u32, words: &str) -> Ran {
        run(&mut self.command_as(uid, words))
    }

    pub fn command_as(&self, uid: u32, words: &str) -> Command {
        for name in ["janitorctl", "janitor-agent"]
            .into_iter()
            .filter(|name| !self.path(name).exists())
        {
            run(Command::new("cp")
                .arg(build_folder().join(name))
                .arg(self.path(name)))
            .exits(0);
        }
        let original = self.command(words);
        let mut command = Command::new(self.path("janitorctl"));
        command.args(original.get_args()).envs(
            original
                .get_envs()
                .filter_map(|(key, value)| Some((key, value?))),
        );
        command
            .env("JANITOR_STATE_DIR", self.path(&format!("pids/state-{uid}")))
            .stdin(Stdio::null())
            .uid(uid)
            .gid(uid);
        command
    }

    pub fn report(&self) -> Report {
        self.ctl("ps --json").nodes().remove(0).report
    }

    pub fn used_mib(&self, gpu: usize) -> u64 {
        self.sim.used_mib(&self.sim.machine().unwrap(), gpu)
    }

    /// Runs `sim-job` steps as a job of an interactive shell, under an init of its own, and returns the
    /// processes with these names. The shell is called `shell`.
    pub fn start<const N: usize>(&self, steps: &str, names: [&str; N]) -> [Process; N] {
        let file = |name: &str| self.path(&format!("pids/{name}"));
        names
            .iter()
            .for_each(|name| drop(std::fs::remove_file(file(name))));
        let shell = if names.contains(&"shell") {
            "as=shell"
        } else {
            ""
        };
        let steps = format!(
            "subreaper name=systemd fork[ setsid exec=bash name=bash {shell} fork[ setpgid exec=python|train.py {steps} ] ]"
        );
        self.reapers.borrow_mut().push(
            self.program("sim-job")
                .arg(steps)
                .process_group(0)
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        );
        names.map(|name| self.process(name))
    }

    /// Waits for the process that has run the step `as=NAME`.
    pub fn process(&self, name: &str) -> Process {
        let read = || {
            std::fs::read_to_string(self.path(&format!("pids/{name}")))
                .ok()?
                .parse()
                .ok()
        };
        self.adopt(until(&format!("{name} has started"), read))
    }

    /// Takes charge of a process that the test caused to start.
    pub fn adopt(&self, pid: u32) -> Process {
        let pidfd = pidfd_open(Pid::from_raw(pid as i32).unwrap(), PidfdFlags::empty()).unwrap();
        let process = Process {
            pid,
            pidfd: Rc::new(pidfd),
        };
        self.processes.borrow_mut().push(process.clone());
        process
    }

    /// Puts a shell script in the place of a program that the agent runs.
    pub fn stand_in(&self, name: &str, script: &str) {
        std::fs::write(self.path("script"), format!("#!/bin/sh\n{script}\n")).unwrap();
        // By another process, since a file that we have open for writing cannot be run.
        run(Command::new("install")
            .arg(self.path("script"))
            .arg(self.path("lib").join(name)))
        .exits(0);
    }

    /// The heir of a job that took 4 GiB, forked, and was killed. `steps` are the heir's.
    pub fn orphan(&self, gpu: usize, steps: &str) -> Process {
        let [job, heir] = self.start(
            &format!("alloc={gpu}:4096 fork[ {steps} as=heir ] as=job"),
            ["job", "heir"],
        );
        job.kill();
        heir
    }

    /// A monitor of this GPU that has put itself in the background. `steps` come first.
    pub fn monitor(&self, gpu: usize, steps: &str) -> Process {
        let minor = self.sim.machine().unwrap().gpus[gpu].minor;
        let steps = format!(
            "{steps} exec=python|monitor.py open=nvidiactl open=nvidia{minor} fork[ adopted as=monitor ] exit"
        );
        let [monitor] = self.start(&steps, ["monitor"]);
        monitor
    }

    /// A healthy job with 2 GiB, whose shell has gone.
    pub fn nohup(&self, gpu: usize) -> Process {
        let [shell, job] = self.start(
            &format!("ignore=SIGHUP alloc={gpu}:2048 fork[ ] as=nohup"),
            ["shell", "nohup"],
        );
        shell.kill();
        job
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.processes
            .get_mut()
            .iter()
            .for_each(|process| process.signal(Signal::KILL));
        let _ = self.sim.change(|machine| machine.hung = false);
        self.agent = None;
        let _ = std::fs::remove_file(self.path("machine.json"));
        self.reapers
            .get_mut()
            .iter_mut()
            .for_each(|reaper| drop(reaper.wait()));
    }
}
