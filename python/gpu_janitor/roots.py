"""The names that keep objects alive: the user's variables, and those that Python and IPython add unasked."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from . import notebook

LAST_EXCEPTION = "the last exception"
UNDERSCORES = ("_", "__", "___")


@dataclass(eq=False, repr=False)
class Root:
    name: str
    value: object
    #: Lets go of a hidden reference. A variable has none.
    drop: Callable[[], object] | None = None


def roots() -> list[Root]:
    """Variables come first. Several hidden references may go by one name."""
    shell = notebook.shell()
    names = shell.user_ns if shell else vars(sys.modules["__main__"])
    variables = [Root(name, value) for name, value in list(names.items()) if not _is_ipythons(shell, name)]
    return [*variables, *(_outputs(shell) if shell else ()), *_last_exception(shell)]


def machinery() -> list[object]:
    """IPython's own objects, from which every root can be reached."""
    shell = notebook.shell()
    if shell is None:
        return []
    names = ("user_ns", "user_ns_hidden", "displayhook", "history_manager", "InteractiveTB", "kernel")
    return [shell, shell.history_manager.output_hist, *(getattr(shell, name, None) for name in names)]


def _is_ipythons(shell: Any, name: str) -> bool:
    """After `_ = model(x)` or `_1 = …`, that name is a variable like any other."""
    hidden = shell.user_ns_hidden if shell else {}
    return name in hidden and name in shell.user_ns and shell.user_ns[name] is hidden[name]


def _outputs(shell: Any) -> Iterator[Root]:
    def drop_name(name: str) -> None:
        tables = [shell.user_ns] * _is_ipythons(shell, name) + [shell.user_ns_hidden]
        for table in tables:
            if name in UNDERSCORES:
                table[name] = ""
            else:
                del table[name]

    outputs = shell.history_manager.output_hist
    for number, value in list(outputs.items()):
        yield Root(f"Out[{number}]", value, partial(outputs.pop, number, None))
    for name, value in list(shell.user_ns_hidden.items()):
        if re.fullmatch(r"_\d+", name):
            yield Root(f"Out[{name[1:]}]", value, partial(drop_name, name))
        elif name in UNDERSCORES:
            yield Root(name, value, partial(drop_name, name))
    for name in UNDERSCORES:
        yield from _attribute(name, shell.displayhook, name, "")
    yield from _attribute("_", shell.last_execution_result, "result")


def _last_exception(shell: Any) -> Iterator[Root]:
    """Its traceback has every local variable of every function that was running."""

    def drop_from_sys() -> None:
        # `%debug` and `%tb` take a missing name for "no exception", and fail on `None`.
        for name in ("last_exc", "last_type", "last_value", "last_traceback"):
            vars(sys).pop(name, None)

    for name in ("last_exc", "last_value", "last_traceback"):
        if name in vars(sys):
            yield Root(LAST_EXCEPTION, vars(sys)[name], drop_from_sys)
    if shell:
        yield from _attribute(LAST_EXCEPTION, shell.InteractiveTB, "tb")
        yield from _attribute(LAST_EXCEPTION, shell.last_execution_result, "error_in_exec")


def _attribute(name: str, owner: object, attribute: str, empty: object = None) -> Iterator[Root]:
    value = getattr(owner, attribute, None)
    if value is not None:
        yield Root(name, value, partial(setattr, owner, attribute, empty))
