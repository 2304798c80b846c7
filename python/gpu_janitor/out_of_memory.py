"""The note after a CUDA out-of-memory error: who holds that GPU, and what would free enough."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from .drawing import Drawn, Part, Sentence, Table
from .explaining import Account, why
from .machine import Gpu, gpus
from .units import GIB, MIB, listed, size

# As PyTorch, CuPy, JAX, TensorFlow and CUDA itself word it. Running out of RAM must not match.
SIGNS = re.compile(
    r"CUDA (error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|CUBLAS_STATUS_ALLOC_FAILED"
    r"|Out of memory allocating [\d,]+ bytes \(allocated so far"
    r"|RESOURCE_EXHAUSTED: .*Out of memory|OOM when allocating .*GPU"
)
WANTED = re.compile(r"allocat(?:e|ing) (\d[\d,]*(?:\.\d+)?) ?(bytes|B|[KMGT]iB)")
UNITS = {"bytes": 1, "B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
MOST_HOLDERS = MOST_REMEDIES = 4


@dataclass(frozen=True)
class Remedy:
    bytes: int
    action: str


@dataclass(frozen=True, repr=False)
class Advice(Drawn):
    gpu: Gpu
    #: The allocation that failed, if the error tells.
    wanted_bytes: int | None
    #: `None` also if that much is free by now, or if no freeing could make it fit.
    missing_bytes: int | None
    #: The gentlest first.
    remedies: tuple[Remedy, ...]
    remarks: tuple[str, ...]

    def parts(self) -> list[Part]:
        parts = [*self.gpu.summary(), *self.gpu.holder_table(MOST_HOLDERS)]
        missing = self.missing_bytes
        if self.wanted_bytes is not None:
            lack = f", and {size(missing)} more would have to be free" if missing else ""
            parts.append(Sentence(f"The allocation that failed was {size(self.wanted_bytes)}{lack}."))
        if self.remedies and missing:
            rows = [
                (size(it.bytes), "yes" if it.bytes >= missing else "no", it.action) for it in self.remedies
            ]
            parts.append(Table(("Up to", "Enough", "Would be freed by"), rows))
        elif self.remedies:
            parts.append(
                Table(("Up to", "Would be freed by"), [(size(it.bytes), it.action) for it in self.remedies])
            )
        return [*parts, *map(Sentence, self.remarks)]


def advise(error: BaseException) -> Advice | None:
    """What to do about a CUDA out-of-memory error. `None` for any other error, or with no GPU."""
    message = _message_of(error)
    if message is None:
        return None
    accounts, machine = why().accounts, gpus()
    if not machine:
        return None
    named = re.search(r"GPU[ :](\d+)", message)
    # Where the error names no GPU, the fullest that we use is the likeliest.
    candidates = [it for it in accounts if named and it.ordinal == int(named[1])] or accounts
    account = min(candidates, key=lambda it: it.gpu.free_bytes or 0, default=None)
    gpu = account.gpu if account else min(machine, key=lambda it: it.free_bytes or 0)

    amount = WANTED.search(message)
    wanted = int(float(amount[1].replace(",", "")) * UNITS[amount[2]]) if amount else None
    return _advice(gpu, account, machine, wanted, is_from_jax="RESOURCE_EXHAUSTED" in message)


def _advice(
    gpu: Gpu, account: Account | None, machine: list[Gpu], wanted: int | None, is_from_jax: bool
) -> Advice:
    if wanted and gpu.total_bytes and wanted > gpu.total_bytes:
        return Advice(
            gpu, wanted, None, (), ("That is more than the whole GPU has, so it must be made smaller.",)
        )
    for pool in account.pools if account and is_from_jax else ():
        # No other process's memory would help then.
        if wanted and pool.limit_bytes and (over := pool.in_use_bytes + wanted - pool.limit_bytes) > 0:
            remark = (
                f"JAX allows itself {size(pool.limit_bytes)}, and uses {size(pool.in_use_bytes)} of that. "
                "To allow more, restart with `XLA_PYTHON_CLIENT_MEM_FRACTION=0.95`."
            )
            return Advice(gpu, wanted, over, tuple(_deletions(account)), (remark,))

    remedies = [it for it in [*_remedies(gpu, account), *_deletions(account)] if it.bytes >= MIB]
    missing = max(0, wanted - gpu.free_bytes) if wanted and gpu.free_bytes is not None else 0
    # The few that are shown must include one that is enough, if there is one.
    shown = sorted(remedies, key=lambda it: it.bytes < missing)[:MOST_REMEDIES]
    remarks = _remarks(gpu, account, machine, wanted, sum(it.bytes for it in remedies) >= missing)
    return Advice(gpu, wanted, missing or None, tuple(it for it in remedies if it in shown), tuple(remarks))


def _message_of(error: BaseException | None) -> str | None:
    """Trainers wrap the error in one of their own."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if SIGNS.search(message := str(error)):
            return message
        error = error.__cause__ or error.__context__
    return None


def _remedies(gpu: Gpu, account: Account | None) -> Iterator[Remedy]:
    if account:
        yield Remedy(account.freeable_bytes, "`%gpu free`, which keeps your variables")
    own_orphans = sum(it.bytes or 0 for it in gpu.my_orphans())
    yield Remedy(
        own_orphans, f"`janitorctl --local reclaim --gpu {gpu.index}`, which ends your dead jobs' leftovers"
    )
    yield Remedy(
        (gpu.orphaned_bytes or 0) - own_orphans, "an admin's `janitorctl reclaim` of others' orphans"
    )
    for it in gpu.holders:
        if it.is_mine and not it.is_this_process and it.verdict != "orphan":
            yield Remedy(
                it.bytes or 0, f"ending your other job, or `janitorctl --local park --pid {it.pids[0]}`"
            )


def _deletions(account: Account | None) -> Iterator[Remedy]:
    for item in [it for it in account.items if it.has_variable][:2] if account else []:
        yield Remedy(item.bytes, f"deleting {listed([f'`{name}`' for name in item.kept_by])}")


def _remarks(
    gpu: Gpu, account: Account | None, machine: list[Gpu], wanted: int | None, can_fit: bool
) -> Iterator[str]:
    if wanted and wanted <= (gpu.free_bytes or 0):
        yield "That much is free now. A framework's own limit was reached, or memory has been freed since."
    yield from (pool.advice for pool in (account.pools if account else ()) if pool.advice)
    unneeded = account.cache_bytes + account.hidden_bytes if account else 0
    needed = (wanted or 0) + max(0, (gpu.process_bytes or 0) - unneeded)
    roomy = [it for it in machine if it.uuid != gpu.uuid and (it.free_bytes or 0) > needed]
    if roomy and wanted:
        best = max(roomy, key=lambda it: it.free_bytes or 0)
        yield f"GPU {best.index} has {size(best.free_bytes)} free: `CUDA_VISIBLE_DEVICES={best.uuid}`."
    elif not can_fit:
        yield f"All that is not enough. Use a smaller batch, or `janitorctl free --memory {-(-needed // GIB)}GiB --wait`."
