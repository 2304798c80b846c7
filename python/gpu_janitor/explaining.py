"""`%gpu why`: what the driver charges this process, and what for."""

from __future__ import annotations

from dataclasses import dataclass

from . import cuda, frameworks
from .drawing import BLUE, GREY, PALE_BLUE, Bar, Drawn, Heading, Part, Segment, Sentence, Table
from .frameworks import Framework, Pool
from .inventory import Inventory, Item, take_inventory
from .machine import Gpu, gpus
from .units import MIB, counted, listed, size

MOST_ITEMS = 10


@dataclass(frozen=True)
class Account:
    """This process on one GPU: `driver_bytes` = `context_bytes` + `in_use_bytes` + `cache_bytes`."""

    gpu: Gpu
    #: CUDA's number for it, as in `cuda:0`. `None` if no framework's context is on it.
    ordinal: int | None
    pools: tuple[Pool, ...]
    items: tuple[Item, ...]
    #: The part of `in_use_bytes` that only hidden references keep alive.
    hidden_bytes: int

    @property
    def driver_bytes(self) -> int | None:
        return self.gpu.process_bytes

    @property
    def in_use_bytes(self) -> int:
        return sum(pool.in_use_bytes for pool in self.pools)

    @property
    def cache_bytes(self) -> int:
        return sum(pool.spare_bytes or 0 for pool in self.pools)

    @property
    def context_bytes(self) -> int | None:
        """Nobody reports this. It is what the frameworks leave of the driver's figure."""
        if self.driver_bytes is None:
            return None
        rest = self.driver_bytes - self.in_use_bytes - self.cache_bytes
        return rest if rest >= 0 else None

    @property
    def freeable_bytes(self) -> int:
        """The most that `free` can give back."""
        if all(pool.advice for pool in self.pools):
            return 0
        return self.hidden_bytes + sum(pool.spare_bytes or 0 for pool in self.pools if not pool.advice)

    def parts(self, most_items: int) -> list[Part]:
        alias = "" if self.ordinal in (None, self.gpu.index) else f", your cuda:{self.ordinal}"
        charge = f"the driver charges this process {size(self.driver_bytes)}"
        if self.driver_bytes is None:
            charge = "the driver does not say what it charges this process"
        whole = None if self.context_bytes is None else self.driver_bytes
        parts: list[Part] = [Heading(f"GPU {self.gpu.index} ({self.gpu.name}{alias}): {charge}")]
        parts += [Bar(whole, self._segments()), *self._item_table(most_items)]
        return [*parts, *map(Sentence, self._remarks())]

    def _segments(self) -> list[Segment]:
        segments = []
        for pool in self.pools:
            spare = f"set aside by {pool.framework}" if pool.advice else f"{pool.framework} cache"
            label = f"{pool.framework} tensors {size(pool.in_use_bytes)}"
            segments.append(Segment(label, pool.in_use_bytes, BLUE))
            if pool.spare_bytes is not None:
                segments.append(Segment(f"{spare} {size(pool.spare_bytes)}", pool.spare_bytes, PALE_BLUE))
        silent = [pool.framework for pool in self.pools if pool.spare_bytes is None]
        rest = f"context, and set aside by {listed(silent)}" if silent else "context and libraries"
        return [*segments, Segment(f"{rest} {size(self.context_bytes)}", self.context_bytes, GREY)]

    def _item_table(self, most: int) -> list[Part]:
        rows = [
            (
                size(it.bytes),
                it.description,
                listed([f"`{name}`" for name in it.kept_by]) or "a library, a running function, or garbage",
            )
            for it in self.items[:most]
        ]
        if smaller := self.items[most:]:
            rows.append((size(sum(it.bytes for it in smaller)), counted(len(smaller), "smaller item"), ""))
        unlisted = self.in_use_bytes - sum(it.bytes for it in self.items)
        if unlisted >= MIB:
            rows.append((size(unlisted), "in use inside the framework", "workspaces and the like"))
        return [Table(("Memory", "What", "Kept alive by"), rows)] if rows else []

    def _remarks(self) -> list[str]:
        remarks = [pool.advice for pool in self.pools if pool.advice]
        if self.driver_bytes is None:
            remarks.append("That is so with some drivers, and in a container that has pids of its own.")
        elif self.context_bytes is None:
            remarks.append(
                "The frameworks count more than the driver: memory is managed, or has just changed."
            )
        if self.freeable_bytes >= MIB:
            kinds = {
                "behind hidden references": self.hidden_bytes,
                "of cache": self.freeable_bytes - self.hidden_bytes,
            }
            shares = [f"{size(count)} {kind}" for kind, count in kinds.items() if count]
            remarks.append(f"`%gpu free` can give back up to {' and '.join(shares)}.")
        return remarks


@dataclass(frozen=True, repr=False)
class Explanation(Drawn):
    #: One for each GPU that this process uses.
    accounts: tuple[Account, ...]
    #: The variables that lead to GPU memory.
    variables: tuple[str, ...]
    remarks: tuple[str, ...]
    most_items: int = MOST_ITEMS

    def parts(self) -> list[Part]:
        parts = [part for account in self.accounts for part in account.parts(self.most_items)]
        return [*parts, *map(Sentence, self.remarks)]


def why(top: int = MOST_ITEMS) -> Explanation:
    """Splits this process's GPU memory into context, tensors and cache, and shows the `top` largest items."""
    if top < 0:
        raise ValueError(f"the number of items to show cannot be {top}")
    in_use = frameworks.in_use()
    inventory, machine = take_inventory(in_use), gpus()
    ordinals = {uuid: ordinal for ordinal, uuid in cuda.contexts().items()}
    remarks: list[str] = []
    accounts = [
        _account(gpu, ordinals.get(gpu.uuid), in_use, inventory, remarks)
        for gpu in machine
        if gpu.process_bytes != 0
    ]
    if not accounts:
        remarks.append("This process holds no GPU memory." if machine else machine.why_empty())
    elif cuda.has_destroyed_a_context:
        remarks.append("Since `%gpu reset` the frameworks' own figures are wrong, so they are left out.")
    if not inventory.is_complete:
        remarks.append("There were too many objects to search them all, so some keepers may be missing.")
    return Explanation(tuple(accounts), inventory.variables, tuple(remarks), top)


def _account(
    gpu: Gpu, ordinal: int | None, in_use: list[Framework], inventory: Inventory, remarks: list[str]
) -> Account:
    if ordinal is None:
        return Account(gpu, None, (), (), 0)
    pools = []
    for framework in in_use:
        try:
            pools.append(framework.pool(ordinal))
        except Exception as error:  # noqa: BLE001
            # Its version may be one that we do not know, and the other frameworks can still answer.
            remarks.append(f"{framework.name} gave no figures, so its memory counts as context: {error!r}")
    items = tuple(it for it in inventory.items if it.ordinal == ordinal)
    return Account(gpu, ordinal, tuple(filter(None, pools)), items, inventory.hidden_bytes.get(ordinal, 0))
