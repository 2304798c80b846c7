"""A simulated JAX, which takes its memory when it is started. Sizes are in MiB."""

import sys
from types import SimpleNamespace

import driver

bridge = sys.modules["jax._src.xla_bridge"] = SimpleNamespace(_backends={})


def start(taken_mib, in_use_mib):
    driver.Pool(0).reserve(taken_mib * driver.MIB)
    figures = {"bytes_in_use": in_use_mib * driver.MIB, "pool_bytes": taken_mib * driver.MIB}
    figures["bytes_limit"] = 60 * 2**30
    device = SimpleNamespace(local_hardware_id=0, memory_stats=lambda: figures)
    bridge._backends["cuda"] = SimpleNamespace(local_devices=lambda: [device])
