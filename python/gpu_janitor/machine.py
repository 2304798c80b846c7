"""`%gpu`: this machine's GPUs, and whose memory is on them."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import cuda, janitorctl
from .drawing import BLUE, GREY, ORANGE, PURPLE, Bar, Drawn, Heading, Part, Segment, Sentence, Table
from .units import MIB, counted, shortened, size, total

# The driver's `used` is always a little above the sum of its processes.
OVERHEAD_BYTES = 256 * MIB
MOST_HOLDERS = 8


@dataclass(frozen=True)
class Holder:
    """One job's memory on one GPU."""

    bytes: int | None
    owner: str
    verdict: str
    pids: tuple[int, ...]
    command: str
    is_mine: bool
    is_this_process: bool
    #: What it has in RAM, and will want back.
    parked_bytes: int | None = None


@dataclass(frozen=True, repr=False)
class Gpu(Drawn):
    """A figure that cannot be known is `None`. Mine, others' and orphaned do not overlap."""

    #: As in `nvidia-smi`.
    index: int
    uuid: str
    name: str
    total_bytes: int | None
    used_bytes: int | None
    free_bytes: int | None
    #: What the driver charges this very process. It is part of `mine_bytes`.
    process_bytes: int | None
    mine_bytes: int | None
    others_bytes: int | None
    orphaned_bytes: int | None
    #: Used by nobody who can be seen from here. It may be others', or orphaned.
    unseen_bytes: int | None
    #: Some holders could not be judged, so `orphaned_bytes` is the least that it can be.
    may_have_more_orphans: bool
    holders: tuple[Holder, ...]
    problem: str | None

    def parts(self) -> list[Part]:
        return [*self.summary(), *self.holder_table()]

    def summary(self) -> list[Part]:
        def at_least(count: int | None, is_unsure: bool) -> str:
            return f"{size(count)} or more" if count and is_unsure else size(count)

        orphaned = at_least(self.orphaned_bytes, self.may_have_more_orphans)
        segments = [
            Segment(f"mine {size(self.mine_bytes)}", self.mine_bytes, BLUE),
            Segment(
                f"others' {at_least(self.others_bytes, bool(self.unseen_bytes))}", self.others_bytes, GREY
            ),
            Segment(f"orphaned {orphaned}", self.orphaned_bytes, ORANGE),
        ]
        rest = (self.used_bytes or 0) - sum(it.bytes or 0 for it in segments)
        if rest > OVERHEAD_BYTES:
            segments.append(Segment(f"holder unknown {size(rest)}", rest, PURPLE))
        figures = f"{size(self.free_bytes)} free of {size(self.total_bytes)}"
        if self.used_bytes is None:
            figures = "the driver gives no memory figures"
        parts: list[Part] = [Heading(f"GPU {self.index} ({self.name}): {figures}")]
        parts.append(Bar(None if self.used_bytes is None else self.total_bytes, segments))
        return [*parts, Sentence(self.problem)] if self.problem else parts

    def holder_table(self, most: int = MOST_HOLDERS) -> list[Part]:
        rows = [
            (
                size(it.bytes),
                it.owner,
                f"parked, {size(it.parked_bytes)} in RAM" if it.verdict == "parked" else it.verdict,
                " ".join(map(str, it.pids[:3])) + (" …" if len(it.pids) > 3 else ""),
                "this process" if it.is_this_process else shortened(it.command, 50),
            )
            for it in self.holders[:most]
        ]
        parts: list[Part] = [Table(("Memory", "Owner", "State", "Pids", "Command"), rows)] if rows else []
        if len(self.holders) > most:
            parts.append(Sentence(f"And {counted(len(self.holders) - most, 'smaller job')}."))
        return parts

    def my_orphans(self) -> list[Holder]:
        return [it for it in self.holders if it.is_mine and it.verdict == "orphan"]


class Gpus(Drawn, list[Gpu]):
    """A list, with one entry for each GPU. If it is empty, `problems` says why."""

    problems: tuple[str, ...] = ()

    def parts(self) -> list[Part]:
        if not self:
            return [Sentence(self.why_empty())]
        parts = [part for gpu in self for part in gpu.parts()]
        if any(gpu.my_orphans() for gpu in self):
            parts.append(Sentence("To end your own orphans: `janitorctl --local reclaim`, in a terminal."))
        if any(gpu.may_have_more_orphans for gpu in self):
            parts += [Sentence(f"Not everything can be seen: {it}.") for it in self.problems[:2]]
        return parts

    def why_empty(self) -> str:
        return f"No NVIDIA GPU is to be seen{''.join(f': {it}' for it in self.problems[:1])}."


def gpus() -> Gpus:
    """Every GPU of this machine, with what is mine, others' and orphaned. With no GPU the list is empty."""
    node = janitorctl.ask("ps")["nodes"][0]
    with_context = set(cuda.contexts().values())
    found = Gpus(_read_gpu(gpu, node["groups"], gpu["uuid"] in with_context) for gpu in node["gpus"])
    found.problems = tuple(node["problems"])
    return found


def _read_gpu(gpu: Any, groups: list[Any], has_context: bool) -> Gpu:
    uuid, unexplained = gpu["uuid"], gpu["unexplained_bytes"]
    holders = [it for group in groups if (it := _read_holder(group, uuid))]
    unseen = unexplained if unexplained is None or unexplained > OVERHEAD_BYTES else 0

    own = [
        it["bytes"]
        for group in filter(_has_this_process, groups)
        for it in group["allocations"]
        if (it["uuid"], it["pid"], it["alive"]) == (uuid, os.getpid(), True)
    ]
    # In a container, an older driver lists the host's pids, and ours is not among them.
    is_unlisted = has_context and not own

    orphans = [it for it in holders if it.verdict == "orphan"]
    mine = [it for it in holders if it.is_mine and it.verdict != "orphan"]
    others = [it for it in holders if not it.is_mine and it.verdict != "orphan"]
    is_unsure = unseen != 0 or any(it.verdict == "unknown" and it.bytes != 0 for it in holders)

    def known(jobs: list[Holder], may_be_more: bool) -> int | None:
        count = total(it.bytes for it in jobs)
        return None if may_be_more and not count else count

    holders = [it for it in holders if it.bytes != 0 or it.verdict == "parked"]
    return Gpu(
        index=gpu["index"],
        uuid=uuid,
        name=gpu["name"],
        total_bytes=gpu["total_bytes"],
        used_bytes=gpu["used_bytes"],
        free_bytes=gpu["free_bytes"],
        process_bytes=None if is_unlisted else total(own),
        mine_bytes=None if is_unlisted else known(mine, bool(mine) and unseen != 0),
        others_bytes=known(others, unseen != 0),
        orphaned_bytes=known(orphans, is_unsure),
        unseen_bytes=unseen,
        may_have_more_orphans=is_unsure,
        holders=tuple(sorted(holders, key=lambda it: -(it.bytes or 0))),
        problem=gpu["problem"],
    )


def _read_holder(group: Any, uuid: str) -> Holder | None:
    def shares(record: Any) -> list[int | None]:
        return [it["bytes"] for it in record["memory"] if it["uuid"] == uuid]

    if not shares(group):
        return None
    members = group["processes"]
    return Holder(
        bytes=total(shares(group)),
        owner=group["owner"],
        verdict=group["verdict"],
        pids=tuple(it["pid"] for it in members),
        command=group["command"],
        is_mine=bool(members) and all(it["uid"] == os.getuid() for it in members),
        is_this_process=_has_this_process(group),
        parked_bytes=total(shares(group["parked"])) if group["parked"] else None,
    )


def _has_this_process(group: Any) -> bool:
    """The start time counts too: an agent outside our container may know a stranger by our pid."""
    return any(it["pid"] == os.getpid() and it["start_ticks"] == _start_ticks() for it in group["processes"])


def _start_ticks() -> int:
    after_the_name = Path("/proc/self/stat").read_bytes().rpartition(b")")[2]
    return int(after_the_name.split()[19])
