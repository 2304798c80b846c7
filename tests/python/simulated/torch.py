"""A simulated PyTorch. Sizes are in MiB."""

import threading
from contextlib import nullcontext
from operator import attrgetter
from types import SimpleNamespace

import driver

LIMIT_MIB = 40 * 1024
pools, chosen = driver.Pools(), threading.local()


class OutOfMemoryError(RuntimeError):
    pass


class Storage(driver.Memory):
    device = property(lambda self: SimpleNamespace(type="cuda", index=self.device_id))

    def nbytes(self):
        return self.size

    def data_ptr(self):
        return self.ptr


class Tensor:
    dtype = property(lambda _: "torch.uint8")
    shape = property(lambda self: (self._size,))
    grad = property(attrgetter("_grad"))
    grad_fn = retains_grad = property(lambda _: None)

    def __init__(self, storage, size, grad=None):
        self._storage, self._size, self._grad = storage, size, grad

    def untyped_storage(self):
        return self._storage

    def numel(self):
        return self._size

    def element_size(self):
        return 1

    def __getitem__(self, part):
        return Tensor(self._storage, len(range(self._size)[part]))


class Module:
    def __init__(self, **parts):
        self._parameters = {name: it for name, it in parts.items() if isinstance(it, Tensor)}
        self._modules = {name: it for name, it in parts.items() if isinstance(it, Module)}


def empty(mib, device=0, grad=None):
    if mib > LIMIT_MIB:
        raise OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {mib / 1024:.2f} GiB. GPU {device} has"
        )
    return Tensor(Storage(pools[device], mib * driver.MIB), mib * driver.MIB, grad)


def set_device(ordinal):
    chosen.ordinal = ordinal
    driver.charge(ordinal)


def empty_cache():
    # Older versions make a context on the chosen device, as this does.
    driver.charge(getattr(chosen, "ordinal", 0))
    for pool in pools.values():
        if pool.reserved:
            pool.reserve(pool.in_use)


nn = SimpleNamespace(Module=Module)
_C = SimpleNamespace(DisableTorchFunction=nullcontext, _functions=SimpleNamespace())
cuda = SimpleNamespace(
    is_initialized=lambda: bool(pools),
    memory_allocated=lambda ordinal: pools[ordinal].in_use,
    memory_reserved=lambda ordinal: pools[ordinal].reserved,
    set_device=set_device,
    empty_cache=empty_cache,
)
