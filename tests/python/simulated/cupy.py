"""A simulated CuPy. Sizes are in MiB."""

import threading
from types import SimpleNamespace

import driver

pools, chosen = driver.Pools(), threading.local()


class ndarray:
    dtype = property(lambda _: "uint8")
    shape = property(lambda self: (self._memory.size,))
    data = property(lambda self: SimpleNamespace(mem=self._memory))

    def __init__(self, memory):
        self._memory = memory


class MemoryPool:
    own = property(lambda _: pools[getattr(chosen, "ordinal", 0)])

    def used_bytes(self):
        return self.own.in_use

    def free_bytes(self):
        return self.own.reserved - self.own.in_use

    def free_all_blocks(self):
        self.own.reserve(self.own.in_use)


def empty(mib, device=0):
    return ndarray(driver.Memory(pools[device], mib * driver.MIB))


def set_device(ordinal):
    chosen.ordinal = ordinal
    driver.charge(ordinal)


get_default_memory_pool = MemoryPool
cuda = SimpleNamespace(
    MemoryPool=MemoryPool, get_allocator=lambda: None, runtime=SimpleNamespace(setDevice=set_device)
)
