"""JAX, which takes most of a GPU at its first use, and never gives any back."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from typing import Any

from .base import Block, Framework, Pool, describe

ADVICE = (
    "JAX takes 75% of a GPU by default, and keeps it. To have it take only what it needs, restart and set "
    '`os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"` before importing it.'
)
ADVICE_WHEN_GROWING = "JAX keeps what it has once needed. Only a restart or `%gpu reset` gives that back."


class Jax(Framework):
    name = "JAX"
    module_name = "jax"

    def pool(self, ordinal: int) -> Pool | None:
        # `jax.devices()` would start the backends, which is what takes the memory.
        started = sys.modules["jax._src.xla_bridge"]._backends
        for device in started["cuda"].local_devices() if "cuda" in started else []:
            if device.local_hardware_id == ordinal and (figures := device.memory_stats()):
                in_use, taken = figures["bytes_in_use"], figures.get("pool_bytes")
                grows = os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE", "").lower() in ("false", "0")
                spare, advice = (
                    None if taken is None else taken - in_use,
                    ADVICE_WHEN_GROWING if grows else ADVICE,
                )
                return Pool(self.name, in_use, spare, advice, figures.get("bytes_limit"))
        return None

    def knows(self, kind: type) -> bool:
        return kind is sys.modules["jax._src.array"].ArrayImpl

    def blocks(self, thing: Any) -> Iterator[Block]:
        if thing.is_deleted():
            return
        shard_bytes = math.prod(thing.sharding.shard_shape(thing.shape)) * thing.dtype.itemsize
        description = describe(self.name, thing.dtype, thing.shape)
        for device in thing.sharding.addressable_devices:
            if device.platform == "gpu":
                # Asking for the address would wait for the computation, so the array stands for its memory.
                yield Block(device.local_hardware_id, id(thing), shard_bytes, description)
