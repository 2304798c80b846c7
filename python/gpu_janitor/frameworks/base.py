"""The questions that are put to every framework."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Pool:
    """What one framework has taken from the driver on one GPU."""

    framework: str
    in_use_bytes: int
    #: Taken, and not in use. `None` if the framework does not tell.
    spare_bytes: int | None
    #: For a framework that never gives spare memory back: how to make it take less.
    advice: str | None = None
    #: The most that it will take, however much is free.
    limit_bytes: int | None = None


@dataclass(frozen=True)
class Block:
    """One allocation. Tensors that share it, such as views, give equal blocks."""

    ordinal: int
    address: int
    bytes: int
    description: str


class Framework:
    """An `ordinal` is CUDA's number for a GPU on which this process has a context."""

    name: ClassVar[str]
    module_name: ClassVar[str]

    def __init__(self, module: Any) -> None:
        self.module = module

    def pool(self, ordinal: int) -> Pool | None:
        raise NotImplementedError

    def empty_cache(self, ordinal: int) -> None:
        """Gives spare memory back to the driver, if the framework can."""

    def knows(self, kind: type) -> bool:
        """Whether objects of this type have `blocks`, `links` or `model_parts`."""
        return False

    def blocks(self, thing: Any) -> Iterable[Block]:
        return ()

    def links(self, thing: Any) -> Iterable[tuple[str, object]]:
        """What it keeps alive out of Python's sight, each with the step that leads there."""
        return ()

    def model_parts(self, thing: Any) -> Iterable[object] | None:
        """A model's own tensors and submodels. `None` for anything but a model."""
        return None


def in_another_thread(work: Callable[[], Result]) -> Result:
    """For work that chooses a GPU. Choosing the former one again would make a context there, if it had none.

    Each thread has a choice of its own, so this leaves the user's alone.
    """
    with ThreadPoolExecutor(1) as threads:
        return threads.submit(work).result()


def describe(framework: str, dtype: object, shape: Iterable[int]) -> str:
    return f"{framework} {str(dtype).rpartition('.')[2]} [{', '.join(map(str, shape))}]"
