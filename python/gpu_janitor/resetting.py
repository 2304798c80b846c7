"""`%gpu reset`: destroys this process's CUDA contexts, for frameworks that never give memory back."""

from __future__ import annotations

from dataclasses import dataclass

from . import cuda, frameworks
from .drawing import Drawn, Heading, Part, Sentence
from .explaining import why
from .freeing import Change, changes, empty_caches
from .machine import gpus
from .notebook import Output
from .units import listed, size, total


@dataclass(frozen=True, repr=False)
class Reset(Drawn):
    #: What is lost, or would be, as sentences. Empty if there is no context.
    losses: tuple[str, ...]
    is_done: bool = False
    changes: tuple[Change, ...] = ()

    @property
    def freed_bytes(self) -> int | None:
        return total(it.freed_bytes for it in self.changes)

    def parts(self) -> list[Part]:
        if self.is_done:
            restart = Sentence("Save what you need, and restart before you use the GPU again.")
            return [*(it.sentence() for it in self.changes), restart]
        if not self.losses:
            return [Sentence("This process has no CUDA context, so there is nothing to reset.")]
        ask = Sentence("Nothing was done. To go ahead: `%gpu reset --yes`, or `gpu_janitor.reset(yes=True)`.")
        return [*_Warning(self.losses).parts(), ask]


@dataclass(frozen=True, repr=False)
class _Warning(Drawn):
    losses: tuple[str, ...]

    def parts(self) -> list[Part]:
        return [Heading("What a reset loses"), *map(Sentence, self.losses)]


def reset(yes: bool = False) -> Reset:
    """Says what destroying this process's CUDA contexts would lose. With `yes`, it then destroys them.

    Other processes and the GPU itself are not touched.
    """
    if not cuda.contexts():
        return Reset(())
    losses = _losses()
    if not yes:
        return Reset(losses)
    Output().draw(_Warning(losses))
    before = gpus()
    # A cache that outlived its context would hand out addresses that no longer exist.
    empty_caches(frameworks.in_use())
    cuda.destroy_contexts()
    return Reset(losses, True, tuple(changes(before, gpus())))


def _losses() -> tuple[str, ...]:
    explanation = why()
    losses = [
        f"All that this process has on GPU {it.gpu.index}: {size(it.driver_bytes)}."
        for it in explanation.accounts
    ]
    if explanation.variables:
        losses.append(f"The GPU data in {listed([f'`{name}`' for name in explanation.variables], 20)}.")
    names = dict.fromkeys(pool.framework for it in explanation.accounts for pool in it.pools)
    losses.append(
        f"The GPU itself, until a restart: {listed(list(names)) or 'a framework'} cannot recover, and using a "
        "lost tensor may crash this process or give wrong numbers. Data in RAM stays."
    )
    return tuple(losses)
