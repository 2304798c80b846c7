"""Asks the CUDA driver about this process's contexts, but only if a framework has loaded it.

`cuInit` is never called: after it, a forked worker could no longer use CUDA.
"""

from __future__ import annotations

import ctypes
import os
import uuid
from collections.abc import Iterator

from .janitorctl import JanitorError

# From then on the frameworks' own books describe memory that no longer exists.
has_destroyed_a_context = False


def contexts() -> dict[int, str]:
    """The UUID of each GPU that has a context, by the number that frameworks use for it.

    That number is not the one in `nvidia-smi`: it depends on CUDA_VISIBLE_DEVICES and on CUDA's own order.
    """
    library = _loaded_library()
    if library is None:
        return {}
    return {ordinal: _uuid_of(library, device) for ordinal, device in _devices_with_a_context(library)}


def destroy_contexts() -> None:
    """Affects this process alone. It is no reset of the GPU."""
    global has_destroyed_a_context
    library = _loaded_library()
    if library is None:
        return
    destroy = getattr(library, "cuDevicePrimaryCtxReset_v2", None) or library.cuDevicePrimaryCtxReset
    for ordinal, device in list(_devices_with_a_context(library)):
        code = destroy(device)
        if code != 0:
            raise JanitorError(f"the driver did not destroy the context on cuda:{ordinal}: CUDA error {code}")
        has_destroyed_a_context = True


def _loaded_library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return None


def _devices_with_a_context(library: ctypes.CDLL) -> Iterator[tuple[int, ctypes.c_int]]:
    count = ctypes.c_int()
    # It fails until somebody has called `cuInit`.
    if library.cuDeviceGetCount(ctypes.byref(count)) != 0:
        return
    for ordinal in range(count.value):
        device, flags, is_active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
        if library.cuDeviceGet(ctypes.byref(device), ordinal) == 0:
            library.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(is_active))
        if is_active:
            yield ordinal, device


def _uuid_of(library: ctypes.CDLL, device: ctypes.c_int) -> str:
    # Under MIG this first version of the call names the whole GPU, as `janitorctl` does.
    raw = ctypes.create_string_buffer(16)
    library.cuDeviceGetUuid(raw, device)
    return f"GPU-{uuid.UUID(bytes=raw.raw)}"
