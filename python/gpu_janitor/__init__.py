"""Shows who holds GPU memory, explains what this process holds, and gives it back.

In a notebook, `%load_ext gpu_janitor` adds `%gpu`. Each of its commands is also a function here, whose
result has the figures as attributes and draws itself when it is printed or displayed.

Nothing here imports a framework, or makes a CUDA context.
"""

from __future__ import annotations

from .explaining import Explanation, why
from .freeing import Freed, free
from .janitorctl import JanitorError
from .machine import Gpu, Gpus, Holder, gpus
from .magics import load_ipython_extension, unload_ipython_extension
from .out_of_memory import Advice, advise
from .parking import Parking, park
from .resetting import Reset, reset
from .watching import Watch, stop_watching, watch

__all__ = [
    "Advice",
    "Explanation",
    "Freed",
    "Gpu",
    "Gpus",
    "Holder",
    "JanitorError",
    "Parking",
    "Reset",
    "Watch",
    "advise",
    "free",
    "gpus",
    "load_ipython_extension",
    "park",
    "reset",
    "stop_watching",
    "unload_ipython_extension",
    "watch",
    "why",
]
