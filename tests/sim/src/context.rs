//! One allocation, as the process that has made it holds it.

use crate::{Allocation, Sim, hold};
use anyhow::Result;
use nix::sys::mman::{self, MapFlags, ProtFlags};
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

pub struct Context {
    /// By their names. The memory lasts as long as one of these is open, here or in a fork.
    pub devices: Vec<(String, File)>,
    pub mapping: Mapping,
}

/// A page of a file, which nothing reads.
pub struct Mapping(usize);

#[allow(unsafe_code)]
impl Mapping {
    pub fn of(file: File) -> Result<Self> {
        let length = 4096.try_into()?;
        // SAFETY: a new mapping, at an address of the kernel's choosing.
        let address = unsafe {
            mman::mmap(
                None,
                length,
                ProtFlags::PROT_READ,
                MapFlags::MAP_SHARED,
                file,
                0,
            )
        }?;
        Ok(Self(address.as_ptr() as usize))
    }
}

#[allow(unsafe_code)]
impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: it is our own mapping.
        unsafe { libc::munmap(self.0 as *mut _, 4096) };
    }
}

/// The node's `/proc`. A container has one of its own, so there a variable says where the node's is.
pub fn node_proc() -> PathBuf {
    std::env::var_os("JANITOR_SIM_PROC").map_or("/proc".into(), PathBuf::from)
}

/// As the node's `/proc` numbers us, which is how the driver and the agent do.
pub fn own_pid() -> Result<u32> {
    Ok(std::fs::read_link(node_proc().join("self"))?
        .to_string_lossy()
        .parse()?)
}

impl Sim {
    /// `manner` may have `working`, `spinning` and `mps`.
    pub fn allocate(&self, gpu: usize, mib: u64, manner: &[&str]) -> Result<Context> {
        let now = nix::time::clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME)?;
        let id = Duration::from(now).as_nanos() as i64;
        let node = format!("nvidia{}", self.machine()?.gpus[gpu].minor);
        // Mapped through an open file of its own, since mappings keep the device open but not the memory.
        let mapping = Mapping::of(self.open(&node)?)?;
        let mut devices = Vec::new();
        for name in ["nvidiactl", "nvidia-uvm", &node] {
            let file = self.open(name)?;
            hold(&file, id)?;
            devices.push((name.to_owned(), file));
        }
        let allocation = Allocation {
            id,
            pid: own_pid()?,
            gpu,
            mib,
            working: manner.contains(&"working") || manner.contains(&"spinning"),
            spinning: manner.contains(&"spinning"),
            mps: manner.contains(&"mps"),
        };
        self.store(&format!("allocations/{id}.json"), &allocation)?;
        Ok(Context { devices, mapping })
    }

    /// Changes the size of this process's allocation on a GPU.
    pub fn resize(&self, gpu: usize, mib: u64) -> Result<()> {
        for (allocation, _) in self.allocations(&self.machine()?, gpu) {
            if allocation.pid == own_pid()? {
                let name = format!("allocations/{}.json", allocation.id);
                self.store(&name, &Allocation { mib, ..allocation })?;
            }
        }
        Ok(())
    }
}
