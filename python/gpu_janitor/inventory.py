"""Lists the tensors and models on the GPUs, and what keeps each alive. Shared memory counts once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from .frameworks import Block, Framework
from .graph import Graph
from .roots import Root, roots
from .units import counted, shortened

# A tensor below this part of the whole is summed with the others that the same names keep alive.
SMALL = 1 / 20
# Finding a path takes a pass through each container on the way, so only this many keepers get one.
MOST_PATHS = 4


@dataclass(frozen=True)
class Item:
    """A model, a large tensor, or several small ones. It has no reference to any of them."""

    ordinal: int
    bytes: int
    description: str
    #: Such as `runs[0].model`, `Out[7]` or `the last exception: batch in train()`. Empty if no name leads to it.
    kept_by: tuple[str, ...]
    #: One of those is a variable, so `free` leaves it.
    has_variable: bool


@dataclass(frozen=True)
class Inventory:
    #: The largest first.
    items: tuple[Item, ...] = ()
    #: By ordinal: what only hidden references keep alive.
    hidden_bytes: dict[int, int] = field(default_factory=dict)
    #: The variables that lead to GPU memory.
    variables: tuple[str, ...] = ()
    is_complete: bool = True


@dataclass(eq=False)
class _Memory:
    block: Block
    #: Each root that keeps it alive, with a tensor of it that the root leads to.
    keepers: dict[Root, int] = field(default_factory=dict)


def take_inventory(frameworks: list[Framework]) -> Inventory:
    return _Survey(frameworks).inventory() if frameworks else Inventory()


class _Survey:
    def __init__(self, frameworks: list[Framework]) -> None:
        all_roots = roots()
        self.graph = Graph(all_roots, frameworks)
        self.reached = {root: found for root in all_roots if (found := self.graph.reached_from(root))}
        self.memories: dict[tuple[int, int], _Memory] = {}
        for blocks in self.graph.blocks.values():
            for block in blocks:
                memory = self.memories.setdefault((block.ordinal, block.address), _Memory(block))
                # The tensor itself describes it better than a view does.
                memory.block = min(memory.block, block, key=lambda it: (-it.bytes, "view" in it.description))
        for root, reached in self.reached.items():
            for tensor in reached:
                for memory in self._memories_of(tensor):
                    memory.keepers.setdefault(root, tensor)

    def inventory(self) -> Inventory:
        items: list[Item] = []
        hidden: defaultdict[int, int] = defaultdict(int)
        by_gpu: defaultdict[int, list[_Memory]] = defaultdict(list)
        for memory in self.memories.values():
            by_gpu[memory.block.ordinal].append(memory)
            if memory.keepers and all(root.drop for root in memory.keepers):
                hidden[memory.block.ordinal] += memory.block.bytes
        for memories in by_gpu.values():
            items += self._items(memories)
        return Inventory(
            items=tuple(sorted(items, key=lambda it: -it.bytes)),
            hidden_bytes=dict(hidden),
            variables=tuple(root.name for root in self.reached if not root.drop),
            is_complete=self.graph.is_complete,
        )

    def _items(self, memories: list[_Memory]) -> Iterator[Item]:
        unlisted = set(memories)
        submodels = {part for parts in self.graph.models.values() for part in parts}
        for model in self.graph.models:
            own = [] if model in submodels else [it for it in self._memories_in(model) if it in unlisted]
            if own:
                unlisted.difference_update(own)
                yield self._item(own, f"model {type(self.graph.objects[model]).__name__}", model)

        small = SMALL * sum(it.block.bytes for it in memories)
        groups: defaultdict[object, list[_Memory]] = defaultdict(list)
        for memory in filter(unlisted.__contains__, memories):
            groups[memory if memory.block.bytes >= small else tuple(memory.keepers)].append(memory)
        for group in groups.values():
            group.sort(key=lambda it: -it.block.bytes)
            several = f"{counted(len(group), 'tensor')}, such as " if len(group) > 1 else ""
            yield self._item(group, several + group[0].block.description)

    def _item(self, memories: list[_Memory], description: str, model: int | None = None) -> Item:
        keepers: dict[Root, int] = {}
        for memory in memories:
            keepers = {**memory.keepers, **keepers}
        paths: dict[str, str] = {}
        for root, reached in self.reached.items():
            if root in keepers and root.name not in paths:
                end = model if model is not None and model in reached else keepers[root]
                path = self.graph.path(root, reached, end) if len(paths) < MOST_PATHS else root.name
                paths[root.name] = shortened(path, 70)
        size = sum(it.block.bytes for it in memories)
        has_variable = any(not root.drop for root in keepers)
        return Item(memories[0].block.ordinal, size, description, tuple(paths.values()), has_variable)

    def _memories_of(self, tensor: int) -> list[_Memory]:
        return [self.memories[it.ordinal, it.address] for it in self.graph.blocks.get(tensor, ())]

    def _memories_in(self, model: int) -> list[_Memory]:
        """Its weights, buffers and gradients."""
        parts, seen = [model], {model}
        for part in parts:
            gradients = [end for end, step in self.graph.links.get(part, {}).items() if step == ".grad"]
            for inner in [*self.graph.models.get(part, ()), *gradients]:
                if inner not in seen:
                    seen.add(inner)
                    parts.append(inner)
        return list(dict.fromkeys(memory for part in parts for memory in self._memories_of(part)))
