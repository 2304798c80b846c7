//! What a scan saw of one node: facts alone, with no opinion on them. A new fact about a process
//! goes into `process.rs`, and one about a GPU into `gpu.rs`.

pub mod channel;
pub mod container;
mod device;
pub mod family;
mod gpu;
pub mod job;
mod pid;
mod process;
pub mod program;
mod snapshot;
pub mod witness;

pub use device::Device;
pub use gpu::{Context, DriverVersion, GpuReading, Memory, Recovery};
pub(crate) use process::file_name;
pub use process::{Executable, FIRST_PERSONAL_UID, Pid, Process, ProcessId, Service, State};
pub use snapshot::{Snapshot, View};
