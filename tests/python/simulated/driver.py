"""What the simulated frameworks share: a caching allocator over the simulated GPU.

They have only the calls that `gpu_janitor` makes. `tests/gpu/in_notebook.py` checks those against the real ones.
"""

import ctypes
import itertools
from collections import defaultdict

MIB = 2**20
CONTEXT_MIB = 600
library = ctypes.CDLL("libcuda.so.1")
addresses = itertools.count(2**40, 2**36)
pools = defaultdict(list)


def charge(ordinal):
    """Makes a context if there is none, as any real call on that device would."""
    device = ctypes.c_int()
    assert library.cuDeviceGet(ctypes.byref(device), ordinal) == 0
    library.cuSimulatedResize(device, CONTEXT_MIB + sum(pool.reserved for pool in pools[ordinal]) // MIB)


class Pool:
    def __init__(self, ordinal):
        self.ordinal, self.in_use, self.reserved = ordinal, 0, 0
        pools[ordinal].append(self)

    def reserve(self, size):
        self.reserved = size
        charge(self.ordinal)


class Pools(dict):
    def __missing__(self, ordinal):
        return self.setdefault(ordinal, Pool(ordinal))


class Memory:
    def __init__(self, pool, size):
        self.pool, self.size, self.ptr, self.device_id = pool, size, next(addresses), pool.ordinal
        pool.in_use += size
        pool.reserve(max(pool.reserved, pool.in_use))

    def __del__(self):
        self.pool.in_use -= self.size
