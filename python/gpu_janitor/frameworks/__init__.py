"""What each GPU framework can tell of its own memory. To add one, subclass `Framework` and list it here."""

from __future__ import annotations

import sys

from .. import cuda
from .base import Block, Framework, Pool
from .cupy import CuPy
from .jax import Jax
from .pytorch import PyTorch
from .tensorflow import TensorFlow

__all__ = ["Block", "Framework", "Pool", "in_use"]


def in_use() -> list[Framework]:
    """Those that the user has imported. With no context there are none: a question might start one up."""
    if cuda.has_destroyed_a_context or not cuda.contexts():
        return []
    kinds = (PyTorch, CuPy, Jax, TensorFlow)
    return [kind(module) for kind in kinds if (module := sys.modules.get(kind.module_name)) is not None]
