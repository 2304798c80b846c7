"""CuPy. Its pool answers for whichever GPU the calling thread has chosen."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from .base import Block, Framework, Pool, Result, describe, in_another_thread


class CuPy(Framework):
    name = "CuPy"
    module_name = "cupy"

    def pool(self, ordinal: int) -> Pool | None:
        figures = self._with_pools(ordinal, lambda pool: (pool.used_bytes(), pool.free_bytes()))
        in_use, spare = map(sum, zip(*figures))
        return Pool(self.name, in_use, spare) if in_use or spare else None

    def empty_cache(self, ordinal: int) -> None:
        self._with_pools(ordinal, lambda pool: pool.free_all_blocks())

    def knows(self, kind: type) -> bool:
        return issubclass(kind, self.module.ndarray)

    def blocks(self, thing: Any) -> Iterator[Block]:
        array = self.module.ndarray
        memory = array.data.__get__(thing).mem
        if memory.size:
            description = describe(self.name, array.dtype.__get__(thing), array.shape.__get__(thing))
            yield Block(memory.device_id, memory.ptr, memory.size, description)

    def _with_pools(self, ordinal: int, work: Callable[[Any], Result]) -> list[Result]:
        """The default pool, and any that the user has put in its place."""
        pools = [self.module.get_default_memory_pool()]
        chosen = getattr(self.module.cuda.get_allocator(), "__self__", None)
        if isinstance(chosen, self.module.cuda.MemoryPool) and chosen is not pools[0]:
            pools.append(chosen)

        def on_that_gpu() -> list[Result]:
            self.module.cuda.runtime.setDevice(ordinal)
            return [work(pool) for pool in pools]

        return in_another_thread(on_that_gpu)
