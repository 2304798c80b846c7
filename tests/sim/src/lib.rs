//! A simulated GPU: a folder with stand-in device files, which real processes hold.
//!
//! An allocation is a lock on one byte of the device files, taken on the open file. Like the driver's
//! memory it passes through fork, ends at exec, and lasts until the last descriptor is closed. It says
//! nothing about the real driver; the real-GPU suite does.

mod context;
mod seccomp;

pub use context::{Context, Mapping, node_proc, own_pid};
pub use seccomp::forbid_calls;

use anyhow::{Context as _, Result};
use nix::fcntl::{FcntlArg, fcntl};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub const FOLDER_VARIABLE: &str = "JANITOR_SIM";
pub const MIB: u64 = 1 << 20;
pub const TOTAL_MIB: u64 = 81_559;
pub const RESERVED_MIB: u64 = 480;
/// `used` is about this much above the sum of the processes' figures.
pub const OVERHEAD_MIB: u64 = 8;
/// The calls that `sim-job` can wait in: at least one for each way that the kernel has to restart one.
pub const BLOCKING_CALLS: &[&str] = &[
    "nanosleep",
    "poll",
    "ppoll",
    "epoll_wait",
    "epoll_pwait",
    "sigtimedwait",
    "futex",
    "recv",
    "read",
];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Machine {
    pub driver: String,
    /// What `nvmlInit` returns.
    pub init_error: u32,
    /// Every NVML call blocks while this is set.
    pub hung: bool,
    pub gpus: Vec<Gpu>,
    /// A call of `libcuda`, such as `Checkpoint`, and the error that it returns.
    pub cuda_fails: Option<(String, u32)>,
    /// Before this call, its caller says so in `pids/paused`, and waits for as long as this is set.
    pub cuda_pauses: Option<String>,
}

/// `CUprocessState`.
pub const RUNNING: u32 = 0;
pub const LOCKED: u32 = 1;
pub const CHECKPOINTED: u32 = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub uuid: String,
    pub minor: u32,
    pub lost: bool,
    pub no_memory_figures: bool,
    pub mig: bool,
    /// The driver keeps the memory of allocations that nothing holds any more.
    pub leaks: bool,
    pub unified: bool,
    pub display: bool,
    /// The major compute capability.
    pub generation: Option<i32>,
    /// The bus id at the far end of its one NVLink.
    pub link: Option<String>,
    /// NVML's number for the recovery action.
    pub recovery: u32,
    pub settings: Settings,
    pub reset: Reset,
    pub resets: u32,
}

/// What a reset loses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub persistence: bool,
    pub exclusive: bool,
    pub power_limit_watts: Option<u32>,
}

/// How a reset goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Reset {
    #[default]
    Works,
    /// For a client that no scan shows.
    Busy,
    Unsupported,
    Hangs,
    /// Exit 0, and nothing freed.
    Silent,
    LosesGpu,
}

impl Gpu {
    pub fn bus_id(&self) -> String {
        format!("00000000:{:02X}:00.0", self.minor)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Allocation {
    pub id: i64,
    pub pid: u32,
    pub gpu: usize,
    pub mib: u64,
    pub working: bool,
    /// Its work has the look of a rank that waits in a collective.
    pub spinning: bool,
    pub mps: bool,
}

#[derive(Clone)]
pub struct Sim(pub PathBuf);

impl Sim {
    pub fn from_environment() -> Result<Self> {
        Ok(Self(
            std::env::var_os(FOLDER_VARIABLE)
                .with_context(|| format!("{FOLDER_VARIABLE} is not set"))?
                .into(),
        ))
    }

    /// Two GPUs, whose minors differ from their indexes. `build` is the folder with the built programs.
    pub fn create(&self, build: &Path) -> Result<()> {
        for folder in ["dev", "allocations", "pids", "lib"] {
            fs::create_dir_all(self.0.join(folder))?;
            fs::set_permissions(self.0.join(folder), fs::Permissions::from_mode(0o777))?;
        }
        for device in ["nvidiactl", "nvidia-uvm", "nvidia0", "nvidia2"] {
            fs::write(self.device(device), [0; 4096])?;
            fs::set_permissions(self.device(device), fs::Permissions::from_mode(0o666))?;
        }
        let library = build.join("libnvidia_ml.so");
        fs::copy(&library, self.0.join("lib/libnvidia-ml.so.1")).with_context(|| {
            format!(
                "{} is missing: run tests/run, which builds it",
                library.display()
            )
        })?;
        fs::hard_link(
            self.0.join("lib/libnvidia-ml.so.1"),
            self.0.join("lib/libcuda.so.1"),
        )?;
        let gpu = |index, minor| Gpu {
            uuid: format!("GPU-51b00000-0000-0000-0000-00000000000{index}"),
            minor,
            ..Gpu::default()
        };
        self.store(
            "machine.json",
            &Machine {
                driver: "580.0-simulated".to_owned(),
                gpus: vec![gpu(0, 2), gpu(1, 0)],
                ..Machine::default()
            },
        )
    }

    pub fn device(&self, name: &str) -> PathBuf {
        self.0.join("dev").join(name)
    }

    pub fn machine(&self) -> Result<Machine> {
        Ok(serde_json::from_slice(&fs::read(
            self.0.join("machine.json"),
        )?)?)
    }

    pub fn change(&self, change: impl FnOnce(&mut Machine)) -> Result<()> {
        let mut machine = self.machine()?;
        change(&mut machine);
        self.store("machine.json", &machine)
    }

    pub fn store(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let (path, draft) = (
            self.0.join(name),
            self.0.join(format!("{name}.{}", std::process::id())),
        );
        fs::write(&draft, serde_json::to_vec(value)?)?;
        Ok(fs::rename(draft, path)?)
    }

    /// Opens a device file as a client of the driver. Byte 0 is locked by whoever has it open at all.
    pub fn open(&self, name: &str) -> Result<File> {
        let file = File::open(self.device(name))?;
        hold(&file, 0)?;
        Ok(file)
    }

    pub fn is_held(&self, name: &str, byte: i64) -> bool {
        let mut lock = byte_lock(libc::F_WRLCK, byte);
        let asked = File::open(self.device(name))
            .is_ok_and(|file| fcntl(&file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok());
        asked && i32::from(lock.l_type) != libc::F_UNLCK
    }

    /// Those that take memory, each with whether the driver lists it.
    pub fn allocations(&self, machine: &Machine, gpu: usize) -> Vec<(Allocation, bool)> {
        let files = fs::read_dir(self.0.join("allocations"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|file| file.path());
        let all = files
            .filter(|path| path.extension().is_some_and(|it| it == "json"))
            .filter_map(|path| serde_json::from_slice::<Allocation>(&fs::read(path).ok()?).ok());
        let with_state = |it: Allocation| {
            let listed = self.is_held("nvidiactl", it.id)
                || self.is_held(&format!("nvidia{}", machine.gpus[gpu].minor), it.id);
            (listed || self.is_held("nvidia-uvm", it.id) || machine.gpus[gpu].leaks)
                .then_some((it, listed))
        };
        all.filter(|it| it.gpu == gpu)
            .filter_map(with_state)
            .collect()
    }

    pub fn cuda_state(&self, pid: u32) -> u32 {
        fs::read_to_string(self.0.join(format!("pids/cuda-{pid}")))
            .ok()
            .and_then(|state| state.parse().ok())
            .unwrap_or(RUNNING)
    }

    pub fn used_mib(&self, machine: &Machine, gpu: usize) -> u64 {
        self.allocations(machine, gpu)
            .iter()
            .map(|(it, _)| it.mib + OVERHEAD_MIB)
            .sum()
    }
}

pub fn hold(file: &File, byte: i64) -> Result<()> {
    fcntl(file, FcntlArg::F_OFD_SETLK(&byte_lock(libc::F_RDLCK, byte)))?;
    Ok(())
}

fn byte_lock(kind: i32, byte: i64) -> libc::flock {
    libc::flock {
        l_type: kind as i16,
        l_whence: 0,
        l_start: byte,
        l_len: 1,
        l_pid: 0,
    }
}
