//! The calls of `libcuda.so.1` by which a process finds its GPUs and its own contexts. A device is the
//! GPU's index. Ordinals follow `CUDA_VISIBLE_DEVICES`, of which only lists of indexes are understood.

use crate::{context, put, with_machine};
use janitor_sim::Machine;

const INVALID_DEVICE: u32 = 101;

fn visible(machine: &Machine) -> Vec<u32> {
    match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(list) => list.split(',').map_while(|it| it.parse().ok()).collect(),
        Err(_) => (0..machine.gpus.len() as u32).collect(),
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDeviceGetCount(out: *mut u32) -> u32 {
    with_machine(|_, machine| put(out, visible(machine).len() as u32))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDeviceGet(out: *mut u32, ordinal: u32) -> u32 {
    with_machine(|_, machine| {
        let device = visible(machine).get(ordinal as usize).copied();
        put(out, device.ok_or(INVALID_DEVICE)?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDeviceGetUuid(out: *mut [u8; 16], device: u32) -> u32 {
    with_machine(|_, machine| {
        let gpu = machine.gpus.get(device as usize).ok_or(INVALID_DEVICE)?;
        let digits = gpu.uuid.trim_start_matches("GPU").replace('-', "");
        let number = u128::from_str_radix(&digits, 16).map_err(|_| INVALID_DEVICE)?;
        put(out, number.to_be_bytes())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDevicePrimaryCtxGetState(
    device: u32,
    _flags: *mut u32,
    is_active: *mut u32,
) -> u32 {
    with_machine(|_, _| put(is_active, context::exists_on(device as usize).into()))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDevicePrimaryCtxReset_v2(device: u32) -> u32 {
    context::destroy_on(device as usize);
    0
}
