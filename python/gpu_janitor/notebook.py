"""The running IPython, if there is one, and output that can be redrawn after its cell has ended."""

from __future__ import annotations

import sys
import uuid
from contextlib import suppress
from typing import Any

from .drawing import Drawn


def shell() -> Any:
    """`None` in a plain script."""
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def can_redraw() -> bool:
    """IPython on a terminal cannot."""
    return getattr(shell(), "kernel", None) is not None


def forget(event: str, callback: object) -> None:
    """Takes a callback off one of IPython's events, if it is on it."""
    if shell() is not None:
        with suppress(ValueError):
            shell().events.unregister(event, callback)


class Output:
    """A place below the current cell. What is drawn there never enters `Out`."""

    def __init__(self) -> None:
        # Taken now, since `%%capture` in a later cell swaps the shell's publisher.
        self._publisher = shell().display_pub if can_redraw() else None
        self._id = uuid.uuid4().hex
        self._has_drawn = False

    def draw(self, answer: Drawn) -> None:
        if self._publisher is None:
            print(answer)
            return
        forms = {"text/plain": repr(answer), "text/html": answer._repr_html_()}
        self._publisher.publish(forms, transient={"display_id": self._id}, update=self._has_drawn)
        self._has_drawn = True
