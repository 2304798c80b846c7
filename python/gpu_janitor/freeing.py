"""`%gpu free`: gives back the memory that no variable needs."""

from __future__ import annotations

import gc
from dataclasses import dataclass

from . import cuda, frameworks
from .drawing import Drawn, Part, Sentence
from .frameworks import Framework
from .graph import Graph
from .machine import Gpus, gpus
from .roots import roots
from .units import listed, size, total


@dataclass(frozen=True)
class Change:
    """What the driver charged this process on one GPU, before and after."""

    gpu: int
    before_bytes: int | None
    after_bytes: int | None

    @property
    def freed_bytes(self) -> int | None:
        if self.before_bytes is None or self.after_bytes is None:
            return None
        return max(0, self.before_bytes - self.after_bytes)

    def sentence(self) -> Sentence:
        if self.freed_bytes is None:
            return Sentence(
                f"GPU {self.gpu}: the driver does not say how much it got back from this process."
            )
        freed = size(self.freed_bytes) if self.freed_bytes else "nothing"
        held = f"{size(self.after_bytes)} there" if self.after_bytes else "nothing there"
        return Sentence(f"GPU {self.gpu}: the driver got back {freed}. This process now holds {held}.")


@dataclass(frozen=True, repr=False)
class Freed(Drawn):
    #: The names of the hidden references that are gone.
    dropped: tuple[str, ...]
    changes: tuple[Change, ...]
    remarks: tuple[str, ...]

    @property
    def freed_bytes(self) -> int | None:
        return total(it.freed_bytes for it in self.changes)

    def parts(self) -> list[Part]:
        dropped = listed([f"`{name}`" for name in self.dropped], 8)
        parts: list[Part] = [Sentence(f"Dropped {dropped}.")] if dropped else []
        return [*parts, *(it.sentence() for it in self.changes), *map(Sentence, self.remarks)]


def free(all_outputs: bool = False) -> Freed:
    """Drops hidden references to GPU memory, collects garbage and empties the caches. Variables stay.

    Outputs that lead to no known tensor stay too, unless `all_outputs` is set.
    """
    before, in_use = gpus(), frameworks.in_use()
    dropped = _drop_hidden_references(in_use, all_outputs)
    gc.collect()
    remarks = empty_caches(in_use)
    changed = changes(before, gpus())
    if not changed:
        remarks.append("This process holds no GPU memory." if before else before.why_empty())
    elif not any(it.freed_bytes for it in changed):
        remarks.append("`%gpu why` shows what keeps the memory.")
    return Freed(tuple(dropped), tuple(changed), tuple(remarks))


def changes(before: Gpus, after: Gpus) -> list[Change]:
    now = {gpu.uuid: gpu.process_bytes for gpu in after}
    return [Change(it.index, it.process_bytes, now.get(it.uuid)) for it in before if it.process_bytes != 0]


def empty_caches(in_use: list[Framework]) -> list[str]:
    """Returns what there is to say of those that stay full."""
    remarks = []
    for framework in in_use:
        for ordinal in cuda.contexts():
            try:
                framework.empty_cache(ordinal)
                pool = framework.pool(ordinal)
                remarks += [pool.advice] if pool and pool.advice else []
            except Exception as error:  # noqa: BLE001
                # After a failed kernel, every CUDA call raises an error.
                remarks.append(f"{framework.name} could not empty its cache: {error!r}")
    return list(dict.fromkeys(remarks))


def _drop_hidden_references(in_use: list[Framework], all_outputs: bool) -> list[str]:
    hidden = [root for root in roots() if root.drop and not (type(root.value) is str and not root.value)]
    if not all_outputs:
        graph = Graph(hidden, in_use) if in_use else None
        hidden = [root for root in hidden if graph and graph.reached_from(root)]
    for root in hidden:
        if root.drop:
            root.drop()
    return list(dict.fromkeys(root.name for root in hidden))
