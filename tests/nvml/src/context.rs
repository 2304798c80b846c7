//! The stand-in's side within a job: a context that can be parked, and the calls that use it.
//!
//! As with the driver, a thread of the library's own lets go of the device and takes it back. So nothing
//! moves if that thread is held, and any other thread that synchronises meanwhile crashes the process.

use janitor_sim::{CHECKPOINTED, Context, RUNNING, Sim, node_proc, own_pid};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// What this process has on one GPU.
struct Memory {
    gpu: usize,
    /// `None` once the context is destroyed.
    mib: Option<u64>,
    /// `None` also while it is parked.
    context: Option<Context>,
}

static MEMORIES: Mutex<Vec<Arc<Mutex<Memory>>>> = Mutex::new(Vec::new());

/// `None` if this process has no context on that GPU.
fn with_memory<T>(gpu: usize, work: impl FnOnce(&mut Memory) -> T) -> Option<T> {
    let memories = MEMORIES.lock().unwrap();
    let mut locked = memories.iter().map(|it| it.lock().unwrap());
    let found = locked.find(|it| it.gpu == gpu && it.mib.is_some());
    found.map(|mut memory| work(&mut memory))
}

pub fn exists_on(gpu: usize) -> bool {
    with_memory(gpu, |_| ()).is_some()
}

pub fn destroy_on(gpu: usize) {
    with_memory(gpu, |memory| (memory.mib, memory.context) = (None, None));
}

fn state(sim: &Sim) -> u32 {
    sim.cuda_state(own_pid().unwrap())
}

/// Returns once the memory is taken. The process ends when the simulated machine does.
#[unsafe(no_mangle)]
pub extern "C" fn cuSimulatedAllocate(gpu: u32, mib: u32) {
    let sim = Sim::from_environment().unwrap();
    let allocate = move |sim: &Sim, mib| sim.allocate(gpu as usize, mib, &[]).unwrap();
    let memory = Arc::new(Mutex::new(Memory {
        gpu: gpu as usize,
        mib: Some(mib.into()),
        context: Some(allocate(&sim, mib.into())),
    }));
    MEMORIES.lock().unwrap().push(memory.clone());
    let (started, has_started) = std::sync::mpsc::channel();
    let follow = move || {
        let own = std::fs::read_link(node_proc().join("thread-self")).unwrap();
        let tid: u32 = own.file_name().unwrap().to_str().unwrap().parse().unwrap();
        sim.store(&format!("pids/restore-thread-{}", own_pid().unwrap()), &tid)
            .unwrap();
        started.send(()).unwrap();
        while sim.0.join("machine.json").exists() {
            let is_parked = state(&sim) == CHECKPOINTED;
            let mut memory = memory.lock().unwrap();
            match (is_parked, &memory.context) {
                (true, Some(_)) => memory.context = None,
                (false, None) => memory.context = memory.mib.map(|mib| allocate(&sim, mib)),
                _ => {}
            }
            drop(memory);
            std::thread::sleep(Duration::from_millis(10));
        }
        // SAFETY: this ends the process.
        unsafe { libc::_exit(0) };
    };
    std::thread::Builder::new()
        .name("cuda0000restore".to_owned())
        .spawn(follow)
        .unwrap();
    has_started.recv().unwrap();
}

/// Sets what the driver charges this process on a GPU, and makes a context there if it has none.
#[unsafe(no_mangle)]
pub extern "C" fn cuSimulatedResize(gpu: u32, mib: u32) {
    cuSimulatedCall();
    let resized = with_memory(gpu as usize, |memory| {
        memory.mib = Some(mib.into());
        let sim = Sim::from_environment().unwrap();
        sim.resize(memory.gpu, mib.into()).unwrap();
    });
    if resized.is_none() {
        cuSimulatedAllocate(gpu, mib);
    }
}

/// Most CUDA calls. Like the driver's, it waits on a futex while its process is not running.
#[unsafe(no_mangle)]
pub extern "C" fn cuSimulatedCall() {
    let (sim, word, pause) = (
        Sim::from_environment().unwrap(),
        0u32,
        libc::timespec {
            tv_sec: 0,
            tv_nsec: 100_000_000,
        },
    );
    while state(&sim) != RUNNING {
        // SAFETY: both pointers are to locals that outlive the call.
        unsafe {
            libc::syscall(
                libc::SYS_futex,
                &raw const word,
                libc::FUTEX_WAIT,
                0,
                &raw const pause,
            )
        };
    }
}

/// Like that of driver 580, it crashes a process whose memory is in RAM.
#[unsafe(no_mangle)]
pub extern "C" fn cuSimulatedSynchronize() {
    if state(&Sim::from_environment().unwrap()) == CHECKPOINTED {
        // SAFETY: this ends the process.
        unsafe {
            libc::signal(libc::SIGSEGV, libc::SIG_DFL);
            libc::raise(libc::SIGSEGV);
        }
    }
}
