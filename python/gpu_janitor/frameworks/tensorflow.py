"""TensorFlow, which takes nearly all of a GPU, and tells only how much of that is in use."""

from __future__ import annotations

import os
import sys

from .base import Framework, Pool

ADVICE = (
    "TensorFlow takes nearly all of a GPU by default, and keeps it. To have it take only what it needs, "
    'restart and set `os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"` before importing it.'
)
ADVICE_WHEN_GROWING = (
    "TensorFlow keeps what it has once needed. Only a restart or `%gpu reset` gives that back."
)


class TensorFlow(Framework):
    name = "TensorFlow"
    module_name = "tensorflow"

    def pool(self, ordinal: int) -> Pool | None:
        # The public calls would start the runtime, which is what takes the memory.
        runtime = sys.modules["tensorflow.python.eager.context"].context_safe()
        if runtime is None or not runtime._initialized:
            return None
        config, first, names = self.module.config, 0, []
        grows = os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH") == "true"
        # It numbers its devices anew: it leaves out hidden GPUs, and may split one into several.
        for physical in config.get_visible_devices("GPU"):
            count = len(config.get_logical_device_configuration(physical) or [physical])
            if physical.name.endswith(f":{ordinal}"):
                names = [f"GPU:{number}" for number in range(first, first + count)]
                grows = grows or config.experimental.get_memory_growth(physical)
            first += count
        in_use = sum(config.experimental.get_memory_info(name)["current"] for name in names)
        return Pool(self.name, in_use, None, ADVICE_WHEN_GROWING if grows else ADVICE) if names else None
