"""A simulated TensorFlow, which takes its memory when it is started. Sizes are in MiB."""

import sys
from types import SimpleNamespace

import driver

runtime, in_use = SimpleNamespace(_initialized=False), {}
sys.modules["tensorflow.python.eager.context"] = SimpleNamespace(context_safe=lambda: runtime)


def start(ordinal, taken_mib, in_use_mib):
    driver.Pool(ordinal).reserve(taken_mib * driver.MIB)
    runtime._initialized, in_use["GPU:0"] = True, in_use_mib * driver.MIB
    config.get_visible_devices = lambda _: [SimpleNamespace(name=f"/physical_device:GPU:{ordinal}")]


config = SimpleNamespace(
    get_logical_device_configuration=lambda _: None,
    experimental=SimpleNamespace(
        get_memory_growth=lambda _: False, get_memory_info=lambda name: {"current": in_use[name]}
    ),
)
