//! A stand-in for `libnvidia-ml.so.1`, over the simulated GPU. A device handle is the index plus one.
#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc)]

mod context;
mod cuda;
mod devices;

use janitor_sim::{Allocation, Gpu, MIB, Machine, RESERVED_MIB, Sim, TOTAL_MIB};
use std::{fs::File, sync::Mutex, time::Duration};

const NOT_SUPPORTED: u32 = 3;
const NOT_FOUND: u32 = 6;
const INSUFFICIENT_SIZE: u32 = 7;
const DRIVER_NOT_LOADED: u32 = 9;
const GPU_IS_LOST: u32 = 15;
/// Of `busId` in `nvmlPciInfo_t`.
const BUS_ID_OFFSET: usize = 36;

/// Like the real library, it holds the device files from init to shutdown.
static OPEN: Mutex<Vec<File>> = Mutex::new(Vec::new());

#[repr(C)]
pub struct ProcessInfo {
    pid: u32,
    bytes: u64,
    gpu_instance: u32,
    compute_instance: u32,
}

#[repr(C)]
pub struct Sample {
    pid: u32,
    at_us: u64,
    percent: [u32; 4],
}

fn with_machine(call: impl FnOnce(&Sim, &Machine) -> Result<(), u32>) -> u32 {
    let Ok(sim) = Sim::from_environment() else {
        return DRIVER_NOT_LOADED;
    };
    loop {
        match sim.machine() {
            Ok(machine) if machine.hung => std::thread::sleep(Duration::from_millis(50)),
            Ok(machine) => return call(&sim, &machine).err().unwrap_or(0),
            Err(_) => return DRIVER_NOT_LOADED,
        }
    }
}

fn with_gpu(handle: usize, call: impl FnOnce(&Sim, &Machine, usize) -> Result<(), u32>) -> u32 {
    with_machine(|sim, machine| {
        if machine.gpus[handle - 1].lost {
            Err(GPU_IS_LOST)
        } else {
            call(sim, machine, handle - 1)
        }
    })
}

/// The pointer is the caller's out parameter, which NVML's contract makes valid.
fn put<T>(out: *mut T, value: T) -> Result<(), u32> {
    // SAFETY: see above.
    unsafe { out.write_unaligned(value) };
    Ok(())
}

fn tell<T>(handle: usize, out: *mut T, value: impl FnOnce(&Gpu) -> Option<T>) -> u32 {
    with_gpu(handle, |_, machine, gpu| {
        put(out, value(&machine.gpus[gpu]).ok_or(NOT_SUPPORTED)?)
    })
}

fn put_text(out: *mut u8, text: &str) -> Result<(), u32> {
    text.bytes()
        .chain([0])
        .enumerate()
        .try_for_each(|(offset, byte)| put(out.wrapping_add(offset), byte))
}

fn put_list<T>(count: *mut u32, out: *mut T, items: Vec<T>) -> Result<(), u32> {
    // SAFETY: NVML's callers pass the buffer's length in `count`.
    let room = unsafe { count.replace(items.len() as u32) };
    if (room as usize) < items.len() {
        return Err(INSUFFICIENT_SIZE);
    }
    items
        .into_iter()
        .enumerate()
        .try_for_each(|(offset, item)| put(out.wrapping_add(offset), item))
}

fn processes(
    handle: usize,
    count: *mut u32,
    out: *mut ProcessInfo,
    wanted: fn(&Allocation) -> bool,
) -> u32 {
    with_gpu(handle, |sim, machine, gpu| {
        let instance = if machine.gpus[gpu].mig { 3 } else { u32::MAX };
        let bytes = |it: &Allocation| {
            if machine.gpus[gpu].no_memory_figures {
                u64::MAX
            } else {
                it.mib * MIB
            }
        };
        let listed = sim
            .allocations(machine, gpu)
            .into_iter()
            .filter(|(it, listed)| *listed && wanted(it));
        put_list(
            count,
            out,
            listed
                .map(|(it, _)| ProcessInfo {
                    pid: it.pid,
                    bytes: bytes(&it),
                    gpu_instance: instance,
                    compute_instance: instance,
                })
                .collect(),
        )
    })
}

macro_rules! exports {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) $body:block)+) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $kind),*) -> u32 $body
    )+};
}

exports! {
    fn nvmlInit_v2() {
        with_machine(|sim, machine| {
            if machine.init_error != 0 {
                return Err(machine.init_error);
            }
            let names = machine.gpus.iter().map(|gpu| format!("nvidia{}", gpu.minor)).chain(["nvidiactl".to_owned()]);
            OPEN.lock().unwrap().extend(names.filter_map(|name| sim.open(&name).ok()));
            Ok(())
        })
    }
    fn nvmlShutdown() {
        OPEN.lock().unwrap().clear();
        0
    }
    fn nvmlSystemGetDriverVersion(out: *mut u8, _room: u32) {
        with_machine(|_, machine| put_text(out, &machine.driver))
    }
    fn nvmlDeviceGetCount_v2(out: *mut u32) {
        with_machine(|_, machine| put(out, machine.gpus.len() as u32))
    }
    fn nvmlDeviceGetHandleByIndex_v2(index: u32, out: *mut usize) {
        with_gpu(index as usize + 1, |_, _, gpu| put(out, gpu + 1))
    }
    fn nvmlDeviceGetUUID(handle: usize, out: *mut u8, _room: u32) {
        with_gpu(handle, |_, machine, gpu| put_text(out, &machine.gpus[gpu].uuid))
    }
    fn nvmlDeviceGetName(handle: usize, out: *mut u8, _room: u32) {
        with_gpu(handle, |_, _, _| put_text(out, "Simulated GPU"))
    }
    fn nvmlDeviceGetMinorNumber(handle: usize, out: *mut u32) {
        with_gpu(handle, |_, machine, gpu| put(out, machine.gpus[gpu].minor))
    }
    fn nvmlDeviceGetMigMode(handle: usize, current: *mut u32, _pending: *mut u32) {
        with_gpu(handle, |_, machine, gpu| put(current, machine.gpus[gpu].mig.into()))
    }
    fn nvmlDeviceGetPciInfo_v3(handle: usize, out: *mut u8) {
        with_gpu(handle, |_, machine, gpu| put_text(out.wrapping_add(BUS_ID_OFFSET), &machine.gpus[gpu].bus_id()))
    }
    fn nvmlDeviceGetPersistenceMode(handle: usize, out: *mut u32) {
        tell(handle, out, |gpu| Some(gpu.settings.persistence.into()))
    }
    fn nvmlDeviceGetComputeMode(handle: usize, out: *mut u32) {
        tell(handle, out, |gpu| Some(if gpu.settings.exclusive { 3 } else { 0 }))
    }
    fn nvmlDeviceGetPowerManagementLimit(handle: usize, out: *mut u32) {
        tell(handle, out, |gpu| Some(gpu.settings.power_limit_watts.unwrap_or(700) * 1000))
    }
    fn nvmlDeviceGetDisplayActive(handle: usize, out: *mut u32) {
        tell(handle, out, |gpu| Some(gpu.display.into()))
    }
    fn nvmlDeviceGetNumaNodeId(handle: usize, out: *mut u32) {
        tell(handle, out, |gpu| gpu.unified.then_some(1))
    }
    fn nvmlDeviceGetCudaComputeCapability(handle: usize, major: *mut i32, _minor: *mut i32) {
        tell(handle, major, |gpu| gpu.generation)
    }
    fn nvmlDeviceGetNvLinkState(handle: usize, link: u32, out: *mut u32) {
        tell(handle, out, |gpu| gpu.link.as_ref().map(|_| (link == 0).into()))
    }
    fn nvmlDeviceGetNvLinkRemotePciInfo_v2(handle: usize, _link: u32, out: *mut u8) {
        with_gpu(handle, |_, machine, gpu| {
            put_text(out.wrapping_add(BUS_ID_OFFSET), machine.gpus[gpu].link.as_ref().ok_or(NOT_SUPPORTED)?)
        })
    }
    fn nvmlDeviceGetFieldValues(handle: usize, _count: i32, field: *mut [u32; 4]) {
        // Only the recovery action is asked for. These are the type, the field's own result, and the value.
        tell(handle, field.cast::<u8>().wrapping_add(24).cast::<[u32; 3]>(), |gpu| Some([1, 0, gpu.recovery]))
    }
    fn nvmlDeviceGetMemoryInfo_v2(handle: usize, out: *mut [u64; 5]) {
        with_gpu(handle, |sim, machine, gpu| {
            let used = sim.used_mib(machine, gpu);
            let figures = [0, TOTAL_MIB, RESERVED_MIB, TOTAL_MIB - RESERVED_MIB - used, used];
            if machine.gpus[gpu].no_memory_figures { Err(NOT_SUPPORTED) } else { put(out, figures.map(|mib| mib * MIB)) }
        })
    }
    fn nvmlDeviceGetComputeRunningProcesses_v3(handle: usize, count: *mut u32, out: *mut ProcessInfo) {
        processes(handle, count, out, |_| true)
    }
    fn nvmlDeviceGetMPSComputeRunningProcesses_v3(handle: usize, count: *mut u32, out: *mut ProcessInfo) {
        processes(handle, count, out, |it| it.mps)
    }
    fn nvmlDeviceGetProcessUtilization(handle: usize, out: *mut Sample, count: *mut u32, since_us: u64) {
        with_gpu(handle, |sim, machine, gpu| {
            let working = sim.allocations(machine, gpu).into_iter().filter(|(it, _)| it.working);
            let samples: Vec<_> = working.map(|(it, _)| Sample { pid: it.pid, at_us: since_us + 1, percent: [if it.spinning { 100 } else { 90 }, 0, 0, 0] }).collect();
            match (machine.gpus[gpu].mig, samples.is_empty()) {
                (true, _) => Err(NOT_SUPPORTED),
                (_, true) => Err(NOT_FOUND),
                _ => put_list(count, out, samples),
            }
        })
    }
}
