"""Follows references from the roots to whatever has GPU memory.

It uses the garbage collector's view, which covers every container, attribute and closure and runs no code
of the user's. A graph holds all that it has seen, so it must not outlive the call that made it.
"""

from __future__ import annotations

import gc
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType, ModuleType

from .frameworks import Block, Framework
from .inspection import attributes, path_through
from .roots import Root, machinery

# About a second's work. Each root may use half of what is left, so a huge data set cannot crowd out a model.
MOST_OBJECTS = 500_000
LEAST_OBJECTS_FOR_A_ROOT = 20_000


class Graph:
    """Objects go by their `id`."""

    def __init__(self, roots: list[Root], frameworks: list[Framework]) -> None:
        self.objects: dict[int, object] = {}
        self.blocks: dict[int, list[Block]] = {}
        #: Each model's own tensors and submodels.
        self.models: dict[int, list[int]] = {}
        #: The steps that only a framework knows of, by where they start and end.
        self.links: dict[int, dict[int, str]] = {}
        #: Whether the search saw all there is.
        self.is_complete = True
        self._frameworks = frameworks
        self._framework_by_type: dict[int, Framework | None] = {}
        self._parents: defaultdict[int, list[int]] = defaultdict(list)

        # Everything can be reached through a module or the shell, which would make every name a keeper.
        modules = [it for it in list(sys.modules.values()) if issubclass(type(it), ModuleType)]
        self._barriers = {id(it) for it in [*machinery(), *map(attributes, modules)]}

        with _no_collections():
            strays = self._all_known_objects()
            for root in roots:
                self._explore([root.value])
            self._explore(strays)
            self._children = self._ways_to_blocks()

    def reached_from(self, root: Root) -> dict[int, int | None]:
        """All that leads from the root to GPU memory, each with the object before it on the shortest way."""
        start = id(root.value)
        if start not in self._children:
            return {}
        before: dict[int, int | None] = {start: None}
        queue = deque([start])
        while queue:
            parent = queue.popleft()
            for child in self._children[parent]:
                if child not in before:
                    before[child] = parent
                    queue.append(child)
        return before

    def path(self, root: Root, reached: dict[int, int | None], end: int) -> str:
        chain = [end]
        while (parent := reached[chain[-1]]) is not None:
            chain.append(parent)
        chain.reverse()
        steps = [self.links.get(parent, {}).get(child) for parent, child in zip(chain, chain[1:])]
        return path_through(root.name, [self.objects[it] for it in chain], steps)

    def _all_known_objects(self) -> list[object]:
        """Also the tensors and models that only a library or a running function holds."""
        everything = gc.get_objects()
        kinds = {id(kind): kind for kind in map(type, everything)}
        known = {number for number, kind in kinds.items() if self._framework_of(kind)}
        return [it for it in everything if id(type(it)) in known]

    def _explore(self, starts: Iterable[object]) -> None:
        limit = len(self.objects) + max(LEAST_OBJECTS_FOR_A_ROOT, (MOST_OBJECTS - len(self.objects)) // 2)
        queue = deque(it for it in starts if id(it) not in self._barriers)
        while queue:
            thing = queue.popleft()
            if id(thing) in self.objects:
                continue
            if len(self.objects) >= limit and not self._framework_of(type(thing)):
                self.is_complete = False
                continue
            self.objects[id(thing)] = thing
            for child in self._referents(thing):
                if id(child) not in self._barriers:
                    self._parents[id(child)].append(id(thing))
                    queue.append(child)

    def _referents(self, thing: object) -> list[object]:
        kind = type(thing)
        is_a_librarys_class = issubclass(kind, type) and vars(thing).get("__module__") != "__main__"
        if is_a_librarys_class or issubclass(kind, ModuleType):
            return []
        # What the collector does not track, such as a number or a string, refers to nothing.
        referents = list(filter(gc.is_tracked, gc.get_referents(thing)))
        if kind is list or kind is tuple:
            # The collector lists them from the end, and an example reads better as `losses[0]`.
            return referents[::-1]
        if kind is FrameType:
            # Its callers are in the traceback anyway, up to where IPython's own begin.
            return [it for it in referents if type(it) is not FrameType]
        framework = self._framework_of(kind)
        return referents + self._ask(framework, thing) if framework else referents

    def _ask(self, framework: Framework, thing: object) -> list[object]:
        """A tensor that cannot answer, such as a sparse one, still counts in its framework's total."""
        with suppress(Exception):
            if blocks := list(framework.blocks(thing)):
                self.blocks[id(thing)] = blocks
        with suppress(Exception):
            if (parts := framework.model_parts(thing)) is not None:
                self.models[id(thing)] = [id(it) for it in parts]
        with suppress(Exception):
            links = [(step, it) for step, it in framework.links(thing) if it is not None]
            self.links[id(thing)] = {id(it): step for step, it in links}
            return [it for _, it in links]
        return []

    def _framework_of(self, kind: type) -> Framework | None:
        if id(kind) not in self._framework_by_type:
            self._framework_by_type[id(kind)] = None
            for framework in self._frameworks:
                with suppress(Exception):
                    if framework.knows(kind):
                        self._framework_by_type[id(kind)] = framework
        return self._framework_by_type[id(kind)]

    def _ways_to_blocks(self) -> dict[int, list[int]]:
        """Leaves out all that leads to no GPU memory, which makes a search from each root cheap."""
        children: dict[int, list[int]] = {it: [] for it in self.blocks}
        queue = deque(children)
        while queue:
            child = queue.popleft()
            for parent in self._parents.get(child, ()):
                if parent not in children:
                    children[parent] = []
                    queue.append(parent)
                children[parent].append(child)
        return children


@contextmanager
def _no_collections() -> Iterator[None]:
    """The search makes many lists, and each few would set off a pass over all of the user's objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
