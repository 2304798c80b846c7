"""Reads a user's objects without running any of their code.

A property, a `__getattr__` or a `__repr__` may load a data set or start a computation. Even `isinstance`
asks an object for its `__class__`, so types are compared with `issubclass(type(thing), ...)`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType, GetSetDescriptorType, MemberDescriptorType, TracebackType
from typing import Any

from .units import shortened

# PyTorch keeps a model's attributes in these, and people write `model.head`, not `model._modules["head"]`.
ATTRIBUTE_TABLES = ("._modules", "._parameters", "._buffers")


def attributes(thing: object) -> Any:
    """Its `__dict__`, or an empty one."""
    for kind in type(thing).__mro__:
        reader = vars(kind).get("__dict__")
        if type(reader) in (GetSetDescriptorType, MemberDescriptorType):
            return reader.__get__(thing)  # type: ignore[union-attr]
    return {}


def path_through(start: str, chain: list[object], steps: list[str | None]) -> str:
    """Such as `runs[0].model`. Each object of `chain` refers to the next, by a step that may be known already."""
    path, is_in_attributes = start, False
    for parent, child, step in zip(chain, chain[1:], steps):
        if step is None and _is_only_plumbing(parent, child):
            is_in_attributes = issubclass(type(child), dict)
            continue
        if step is None:
            step = next((name for name, it in _members(parent, is_in_attributes) if it is child), None)
        # A step that Python has no words for, such as into a closure. Any later step would mislead.
        if step is None:
            break
        is_in_attributes = step in ATTRIBUTE_TABLES
        path += "" if is_in_attributes else step
    return path


def _is_only_plumbing(parent: object, child: object) -> bool:
    """Steps that nobody writes: to an object's attributes, to its class, and along a traceback."""
    is_a_classes_attributes = issubclass(type(parent), type) and type(child) is dict
    is_traceback = type(child) is TracebackType or type(parent) is TracebackType
    return is_a_classes_attributes or is_traceback or child is type(parent) or child is attributes(parent)


def _members(thing: Any, keys_are_attributes: bool) -> Iterator[tuple[str, object]]:
    kind = type(thing)
    if issubclass(kind, dict):
        for key, value in list(dict.items(thing)):
            yield (f".{key}" if keys_are_attributes and type(key) is str else f"[{_key(key)}]"), value
    for sequence in (list, tuple, deque):
        if issubclass(kind, sequence):
            yield from ((f"[{number}]", it) for number, it in enumerate(list(sequence.__iter__(thing))))
    if kind is FrameType:
        yield from ((f": {name} in {thing.f_code.co_name}()", it) for name, it in thing.f_locals.items())
        return
    yield from ((f".{name}", it) for name, it in list(attributes(thing).items()) if type(name) is str)
    for base in kind.__mro__:
        slots = vars(base).items() if "__slots__" in vars(base) else ()
        for name, reader in slots:
            if type(reader) is MemberDescriptorType:
                with suppress(AttributeError):
                    yield f".{name}", reader.__get__(thing)


def _key(key: object) -> str:
    return shortened(repr(key), 30) if type(key) in (str, int, float, bool) else "…"
