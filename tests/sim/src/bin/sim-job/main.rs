//! Makes real orphans and real healthy jobs on the simulated GPU.
//!
//!     sim-job 'alloc=0:4096 fork[ as=worker ] as=trainer'
//!
//! Each process runs its steps, which `Job::step` lists, and then waits. All end when the simulated
//! machine's folder is removed.
#![allow(unsafe_code)]

mod calls;
mod confine;
mod labour;
mod work;

use anyhow::{Context, Result, bail};
use janitor_sim::{Mapping, Sim, own_pid};
use labour::Labour;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{self, ForkResult, Pid};
use std::os::unix::{net::UnixListener, net::UnixStream, process::CommandExt};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{any::Any, fs::File, net::TcpListener, net::TcpStream};

const STEPS_VARIABLE: &str = "JANITOR_SIM_STEPS";
const LIFETIME: Duration = Duration::from_secs(3600);

struct Job {
    sim: Sim,
    devices: Vec<(String, File)>,
    sockets: Vec<Box<dyn Any + Send>>,
    mappings: Vec<Mapping>,
    /// The process that has run the step `parkable`. It waits for input, as a notebook does.
    parkable: Option<u32>,
    labour: Option<String>,
    next_pid: Option<i32>,
    /// The process that last forked.
    forker: Pid,
    /// Steps to fork again whenever a child dies.
    respawn: Option<Vec<String>>,
}

fn main() -> Result<()> {
    let steps = std::env::var(STEPS_VARIABLE)
        .ok()
        .or(std::env::args().nth(1))
        .context("give the steps as one argument")?;
    let job = Job {
        sim: Sim::from_environment()?,
        devices: Vec::new(),
        sockets: Vec::new(),
        mappings: Vec::new(),
        parkable: None,
        labour: None,
        next_pid: None,
        forker: unistd::getppid(),
        respawn: None,
    };
    job.run(steps.split_whitespace().map(str::to_owned).collect())
}

/// Forks. Choosing the child's pid takes root.
fn is_child(pid: Option<i32>) -> Result<bool> {
    let Some(pid) = pid else {
        // SAFETY: the process has one thread.
        return Ok(matches!(unsafe { unistd::fork() }?, ForkResult::Child));
    };
    // struct clone_args, with exit_signal, set_tid and set_tid_size filled in.
    let arguments = [
        0,
        0,
        0,
        0,
        libc::SIGCHLD as u64,
        0,
        0,
        0,
        &raw const pid as u64,
        1,
    ];
    // SAFETY: without flags this is a fork, and the process has one thread.
    let forked = unsafe {
        libc::syscall(
            libc::SYS_clone3,
            &raw const arguments,
            size_of_val(&arguments),
        )
    };
    Ok(nix::errno::Errno::result(forked)? == 0)
}

/// The parent stays in D state until the child has ended.
fn is_child_that_blocks_its_parent() -> Result<bool> {
    // SAFETY: without CLONE_VM this is a fork, and the process has one thread.
    let forked = unsafe {
        libc::syscall(
            libc::SYS_clone,
            libc::CLONE_VFORK | libc::SIGCHLD,
            0,
            0,
            0,
            0,
        )
    };
    Ok(nix::errno::Errno::result(forked)? == 0)
}

/// So that a test that is not root can unpin it under Yama. Without Yama the call fails.
fn allow_tracing() {
    // SAFETY: it takes only numbers.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY) };
}

static WITNESS: AtomicI32 = AtomicI32::new(-1);
static OBEYS: AtomicBool = AtomicBool::new(false);

/// Appends the number of each signal to the file, as a byte. TERM ends the process only after `obey`.
fn witness(file: &std::path::Path) -> Result<()> {
    extern "C" fn note(number: i32) {
        // SAFETY: a handler may call both, and the byte outlives the call.
        unsafe {
            libc::write(WITNESS.load(Relaxed), [number as u8].as_ptr().cast(), 1);
            if number == libc::SIGTERM && OBEYS.load(Relaxed) {
                libc::_exit(0);
            }
        }
    }
    WITNESS.store(
        std::os::fd::IntoRawFd::into_raw_fd(File::create(file)?),
        Relaxed,
    );
    for caught in [
        Signal::SIGTERM,
        Signal::SIGCONT,
        Signal::SIGINT,
        Signal::SIGHUP,
        Signal::SIGQUIT,
    ] {
        // SAFETY: the handler makes only system calls.
        unsafe { signal(caught, SigHandler::Handler(note)) }?;
    }
    Ok(())
}

impl Job {
    fn run(mut self, mut steps: Vec<String>) -> Result<()> {
        while !steps.is_empty() {
            let step = steps.remove(0);
            match step.split_once('=').unwrap_or((&step, "")) {
                ("fork[" | "vfork[" | "respawn[", _) => {
                    let mut depth = 1;
                    let end = steps.iter().position(|step| {
                        depth += i32::from(step.ends_with('[')) - i32::from(step == "]");
                        depth == 0
                    });
                    let mut inner: Vec<_> =
                        steps.drain(..=end.context("a `[` has no `]`")?).collect();
                    inner.pop();
                    self.forker = unistd::getpid();
                    let is_inner = match step.as_str() {
                        "vfork[" => is_child_that_blocks_its_parent()?,
                        _ => is_child(self.next_pid.take())?,
                    };
                    if is_inner {
                        allow_tracing();
                        (steps, self.respawn) = (inner, None);
                    } else if step == "respawn[" {
                        self.respawn = Some(inner);
                    }
                }
                // `|` parts the arguments, and `~` is a space.
                ("exec", arguments) => {
                    let arguments: Vec<_> = arguments
                        .split('|')
                        .map(|argument| argument.replace('~', " "))
                        .collect();
                    let mut command = std::process::Command::new(std::env::current_exe()?);
                    return Err(command
                        .arg0(&arguments[0])
                        .args(&arguments[1..])
                        .env(STEPS_VARIABLE, steps.join(" "))
                        .exec()
                        .into());
                }
                ("leader-exits", _) => {
                    std::thread::spawn(|| std::process::exit(self.run(steps).is_err().into()));
                    // SAFETY: this ends only the calling thread, whose stack the other does not use.
                    unsafe { libc::syscall(libc::SYS_exit, 0) };
                    unreachable!("the thread has exited");
                }
                (name, value) => self
                    .step(name, value)
                    .with_context(|| format!("step {step}"))?,
            }
        }
        self.wait()
    }

    fn step(&mut self, name: &str, value: &str) -> Result<()> {
        match name {
            // Tells the test this process's pid, and that its earlier steps are done.
            "as" => self.sim.store(&format!("pids/{value}"), &own_pid()?)?,
            // GPU:MIB, and then `:working`, `:spinning` or `:mps`.
            "alloc" => self.allocate(&value.split(':').collect::<Vec<_>>())?,
            // As `alloc`, in a process that follows the stand-in `libcuda`.
            "parkable" => self.allocate_parkable(value)?,
            "map" => {
                let file = File::options()
                    .create(true)
                    .append(true)
                    .read(true)
                    .open(self.sim.0.join(value))?;
                self.mappings.push(Mapping::of(file)?);
            }
            "open" => self.devices.push((value.to_owned(), self.sim.open(value)?)),
            "keep" => self.devices.retain(|(name, _)| name == value),
            // Makes the descriptor of this device stay open on exec.
            "inheritable" => {
                for (_, file) in self.devices.iter().filter(|(name, _)| name == value) {
                    nix::fcntl::fcntl(file, nix::fcntl::F_SETFD(nix::fcntl::FdFlag::empty()))?;
                }
            }
            // Forks until so many processes go on from here.
            "copies" => {
                for _ in 1..value.parse()? {
                    if is_child(None)? {
                        allow_tracing();
                        break;
                    }
                }
            }
            "confine" => confine::confine(value)?,
            "work" => work::run(&self.sim, value)?,
            // Waits until the process that forked this one has ended.
            "adopted" => {
                while unistd::getppid() == self.forker {
                    std::thread::sleep(Duration::from_millis(5));
                }
            }
            "setsid" => drop(unistd::setsid()?),
            "crash" => nix::sys::signal::raise(nix::sys::signal::Signal::SIGKILL)?,
            "setpgid" => unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0))?,
            "subreaper" => nix::sys::prctl::set_child_subreaper(true)?,
            "new-pid-namespace" => nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWPID)?,
            "uid" => {
                unistd::setgid(value.parse::<u32>()?.into())?;
                unistd::setuid(value.parse::<u32>()?.into())?;
                // As after a login, so that the user can read the process.
                nix::sys::prctl::set_dumpable(true)?;
            }
            "next-pid" => self.next_pid = Some(value.parse()?),
            "name" => nix::sys::prctl::set_name(&std::ffi::CString::new(value.replace('~', " "))?)?,
            "env" => {
                let (key, value) = value.split_once('=').context("write env=KEY=VALUE")?;
                // SAFETY: the process has one thread.
                unsafe { std::env::set_var(key, value) };
            }
            "ignore" => {
                // SAFETY: ignoring a signal installs no handler.
                unsafe { signal(value.parse::<Signal>()?, SigHandler::SigIgn) }?;
            }
            "witness" => witness(&self.sim.0.join(format!("pids/{value}.signals")))?,
            "obey" => OBEYS.store(true, Relaxed),
            "spin" | "write" => self.labour = Some(name.to_owned()),
            "serve" | "connect" => self.socket(name == "serve", value)?,
            "exit" => std::process::exit(0),
            _ => bail!("there is no such step"),
        }
        Ok(())
    }

    fn allocate(&mut self, parts: &[&str]) -> Result<()> {
        let mib = parts.get(1).context("write alloc=GPU:MIB")?.parse()?;
        let context = self.sim.allocate(parts[0].parse()?, mib, &parts[2..])?;
        self.devices.extend(context.devices);
        self.mappings.push(context.mapping);
        Ok(())
    }

    /// Through the stand-in `libcuda`, whose thread also ends the process with the machine.
    fn allocate_parkable(&mut self, value: &str) -> Result<()> {
        let (gpu, mib) = value.split_once(':').context("write parkable=GPU:MIB")?;
        // SAFETY: the stand-in exports this function, with this signature. It is never unloaded.
        unsafe {
            let library = Box::leak(Box::new(libloading::Library::new("libcuda.so.1")?));
            library.get::<extern "C" fn(u32, u32)>(b"cuSimulatedAllocate")?(
                gpu.parse()?,
                mib.parse()?,
            );
        }
        self.parkable = Some(std::process::id());
        Ok(())
    }

    /// `tcp` or `unix`. A server goes on once it has its one client.
    fn socket(&mut self, serve: bool, kind: &str) -> Result<()> {
        let path = self.sim.0.join(format!("pids/{kind}-service"));
        while !serve && !path.exists() {
            std::thread::sleep(Duration::from_millis(10));
        }
        self.sockets.push(match (serve, kind) {
            (true, "tcp") => {
                let listener = TcpListener::bind("127.0.0.1:0")?;
                self.sim
                    .store("pids/tcp-service", &listener.local_addr()?.port())?;
                Box::new((listener.accept()?, listener))
            }
            (true, _) => {
                let listener = UnixListener::bind(path)?;
                Box::new((listener.accept()?, listener))
            }
            (false, "tcp") => Box::new(TcpStream::connect(format!(
                "127.0.0.1:{}",
                std::fs::read_to_string(path)?
            ))?),
            (false, _) => Box::new(
                std::iter::repeat_with(|| UnixStream::connect(&path))
                    .take(100_000)
                    .find_map(Result::ok),
            ),
        });
        Ok(())
    }

    fn wait(mut self) -> Result<()> {
        if self.parkable == Some(std::process::id()) && self.labour.is_none() {
            let (mut reader, _writer) = std::io::pipe()?;
            std::io::Read::read_exact(&mut reader, &mut [0])?;
        }
        let (started, mut labour) = (Instant::now(), Labour::new(self.labour.as_deref())?);
        while self.sim.0.join("machine.json").exists() && started.elapsed() < LIFETIME {
            let reaped = matches!(
                waitpid(None, Some(WaitPidFlag::WNOHANG)),
                Ok(WaitStatus::Exited(..) | WaitStatus::Signaled(..))
            );
            if !reaped {
                labour.take_a_turn()?;
            } else if self.respawn.is_some() && is_child(None)? {
                let steps = self.respawn.take().unwrap_or_default();
                return self.run(steps);
            }
        }
        Ok(())
    }
}
