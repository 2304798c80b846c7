//! The kernel's tracing calls. `nix` has no place for real-time signals, which must be passed on too.
#![allow(unsafe_code)]

use crate::host::folder;
use janitor_domain::observe::Pid;
use nix::errno::Errno;
use std::time::{Duration, Instant};

pub type Registers = libc::user_regs_struct;

const LONGEST_WAIT_FOR_A_CPU: Duration = Duration::from_secs(20);

const GET_SIGNAL_MASK: u32 = 0x420a;
const SET_SIGNAL_MASK: u32 = 0x420b;
const GET_SECCOMP_FILTER: u32 = 0x420c;
const GET_RSEQ_CONFIGURATION: u32 = 0x420f;

/// What a traced thread reports.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Event {
    /// It has stopped at the point where the kernel delivers signals and restarts system calls.
    Paused {
        /// Its process is stopped anyway, by SIGSTOP or the like.
        is_suspended: bool,
    },
    /// It is entering a system call, or leaving one.
    Call,
    /// It is about to get this signal, which is lost unless it is passed on.
    Signal(i32),
    Ended,
}

/// A system call, with the address of the `syscall` instruction that makes it.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    pub number: i64,
    pub arguments: [u64; 6],
    pub address: u64,
}

impl Call {
    pub const INSTRUCTION: [u8; 2] = [0x0f, 0x05];

    /// The call that a stopped thread was in, if any.
    pub fn of(it: &Registers) -> Option<Self> {
        (it.orig_rax as i64 >= 0).then(|| Self {
            number: it.orig_rax as i64,
            arguments: [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9],
            address: it.rip.wrapping_sub(Self::INSTRUCTION.len() as u64),
        })
    }

    /// Where the thread stands while it is in the call.
    pub fn return_address(&self) -> u64 {
        self.address + Self::INSTRUCTION.len() as u64
    }
}

/// One thread of another process.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tracee(pub Pid);

impl Tracee {
    /// Begins the trace. The thread runs on.
    pub fn seize(self) -> nix::Result<()> {
        self.command(libc::PTRACE_SEIZE, 0)
    }

    /// Asks for an [`Event::Paused`]. Any other event that comes first uses the request up.
    pub fn interrupt(self) -> nix::Result<()> {
        self.command(libc::PTRACE_INTERRUPT, 0)
    }

    /// Lets it run, with a signal or with 0.
    pub fn run(self, signal: i32) -> nix::Result<()> {
        self.command(libc::PTRACE_CONT, signal)
    }

    /// The same, up to the next [`Event::Call`].
    pub fn run_to_call(self, signal: i32) -> nix::Result<()> {
        self.command(libc::PTRACE_SYSCALL, signal)
    }

    pub fn detach(self) -> nix::Result<()> {
        self.command(libc::PTRACE_DETACH, 0)
    }

    pub fn set_options(self, options: i32) -> nix::Result<()> {
        self.command(libc::PTRACE_SETOPTIONS, options)
    }

    pub fn registers(self) -> nix::Result<Registers> {
        nix::sys::ptrace::getregs(self.raw())
    }

    pub fn set_registers(self, registers: Registers) -> nix::Result<()> {
        nix::sys::ptrace::setregs(self.raw(), registers)
    }

    pub fn read_word(self, address: u64) -> nix::Result<u64> {
        nix::sys::ptrace::read(self.raw(), address as *mut _).map(|word| word as u64)
    }

    /// The address of the instruction that caused the signal in hand, if one did.
    pub fn fault_address(self) -> nix::Result<Option<u64>> {
        let info = nix::sys::ptrace::getsiginfo(self.raw())?;
        // SAFETY: the kernel has filled in the whole struct, and any bits make an address.
        Ok((info.si_code > 0).then(|| unsafe { info.si_addr() } as u64))
    }

    /// The blocked signals: signal 1 is bit 0.
    pub fn signal_mask(self) -> nix::Result<u64> {
        let mut mask = 0u64;
        // SAFETY: the kernel writes the 8 bytes that it is told of.
        unsafe { self.request(GET_SIGNAL_MASK, 8, &raw mut mask as usize) }?;
        Ok(mask)
    }

    pub fn set_signal_mask(self, mask: u64) -> nix::Result<()> {
        // SAFETY: the kernel reads the 8 bytes that it is told of.
        unsafe { self.request(SET_SIGNAL_MASK, 8, &raw const mask as usize) }.map(drop)
    }

    /// One of its seccomp filters, counted from 0. Past the last comes `ENOENT`.
    pub fn seccomp_filter(self, index: usize) -> nix::Result<Vec<libc::sock_filter>> {
        let blank = libc::sock_filter {
            code: 0,
            jt: 0,
            jf: 0,
            k: 0,
        };
        let mut program = vec![blank; libc::BPF_MAXINSNS as usize];
        // SAFETY: no filter is longer than that.
        let length =
            unsafe { self.request(GET_SECCOMP_FILTER, index, program.as_mut_ptr() as usize) }?;
        program.truncate(length);
        Ok(program)
    }

    /// The address of its `struct rseq`, if it has one and the kernel is 5.13 or later.
    pub fn rseq_address(self) -> Option<u64> {
        let mut configuration = [0u64; 3];
        let size = size_of_val(&configuration);
        // SAFETY: the kernel writes no more than the size that it is told of.
        unsafe {
            self.request(
                GET_RSEQ_CONFIGURATION,
                size,
                &raw mut configuration as usize,
            )
        }
        .ok()?;
        Some(configuration[0]).filter(|address| *address != 0)
    }

    fn raw(self) -> nix::unistd::Pid {
        nix::unistd::Pid::from_raw(self.0 as i32)
    }

    fn command(self, request: impl Into<i64>, number: i32) -> nix::Result<()> {
        // SAFETY: these requests take a number, and touch none of our memory.
        unsafe { self.request(request, 0, number as usize) }.map(drop)
    }

    /// # Safety
    ///
    /// Where the request takes a pointer, `data` must point to as much as it reads or writes.
    unsafe fn request(
        self,
        request: impl Into<i64>,
        address: usize,
        data: usize,
    ) -> nix::Result<usize> {
        let (request, tid) = (request.into(), i64::from(self.0));
        // SAFETY: the caller has promised it.
        let result = unsafe { libc::syscall(libc::SYS_ptrace, request, tid, address, data) };
        Errno::result(result).map(|it| it as usize)
    }
}

/// The next event of any thread that this thread traces, or `None` at the deadline. It must be of any,
/// since a killed process's first thread reports nothing until all the others have.
pub fn next_event(deadline: Option<Instant>) -> nix::Result<Option<(Tracee, Event)>> {
    let patience = deadline.map_or(0, |_| libc::WNOHANG);
    let (flags, started) = (libc::__WALL | libc::__WNOTHREAD | patience, Instant::now());
    loop {
        let mut status = 0;
        // SAFETY: the kernel writes one integer.
        match Errno::result(unsafe { libc::waitpid(-1, &mut status, flags) }) {
            Ok(0) if deadline.is_some_and(|deadline| Instant::now() >= deadline) => {
                return Ok(None);
            }
            Ok(0) => std::thread::sleep((started.elapsed() / 4).min(Duration::from_millis(5))),
            Ok(tid) => return Ok(Some((Tracee(tid as Pid), event(status)))),
            Err(Errno::EINTR) => {}
            Err(error) => return Err(error),
        }
    }
}

/// The same, but it waits on past the deadline while one of these threads only lacks a CPU. On an
/// overloaded node that can take many seconds, and is no sign that the thread is frozen or blocked.
pub fn next_event_patiently(
    awaited: &[Tracee],
    deadline: Option<Instant>,
) -> nix::Result<Option<(Tracee, Event)>> {
    let mut until = deadline;
    loop {
        let event = next_event(until)?;
        let is_too_late = deadline.is_some_and(|it| it.elapsed() > LONGEST_WAIT_FOR_A_CPU);
        if event.is_some() || is_too_late {
            return Ok(event);
        } else if !awaited.iter().any(|tracee| folder::is_runnable(tracee.0)) {
            // It may have stopped just now.
            return next_event(until);
        }
        until = Some(Instant::now() + Duration::from_millis(100));
    }
}

/// The same, of one thread. Any other that runs still gets its signals.
pub fn next_event_of(tracee: Tracee, deadline: Option<Instant>) -> nix::Result<Option<Event>> {
    loop {
        match next_event_patiently(&[tracee], deadline)? {
            Some((other, Event::Signal(signal))) if other != tracee => drop(other.run(signal)),
            Some((other, _)) if other != tracee => {}
            event => return Ok(event.map(|(_, event)| event)),
        }
    }
}

fn event(status: i32) -> Event {
    let signal = libc::WSTOPSIG(status);
    if !libc::WIFSTOPPED(status) {
        Event::Ended
    } else if status >> 16 == libc::PTRACE_EVENT_STOP {
        Event::Paused {
            is_suspended: signal != libc::SIGTRAP,
        }
    } else if signal == libc::SIGTRAP | 0x80 {
        Event::Call
    } else {
        Event::Signal(signal)
    }
}
