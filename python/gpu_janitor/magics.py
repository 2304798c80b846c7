"""The `%gpu` command, and the hook that adds a note to an out-of-memory error."""

from __future__ import annotations

import re
from typing import Any

from . import notebook, parking
from .drawing import Drawn
from .explaining import why
from .freeing import free
from .janitorctl import JanitorError
from .machine import gpus
from .out_of_memory import advise
from .resetting import reset
from .watching import stop_watching, watch

USAGE = """\
%gpu                  every GPU, with what is mine, others' and orphaned
%gpu watch [SECONDS]  keep that up to date while other cells run
%gpu watch stop
%gpu why [ROWS]       what this kernel holds, and what keeps it alive
%gpu free [--all]     give back what no variable needs; --all drops every output
%gpu park             move this kernel's GPU memory to RAM, from the end of this cell until the next
%gpu reset [--yes]    destroy this kernel's CUDA context; without --yes, only say what would be lost"""


def gpu(line: str) -> None:
    try:
        answer = _run(" ".join(line.partition("#")[0].split()))
    except (JanitorError, ValueError) as error:
        # IPython shows this kind with no traceback, and does not make it the last exception.
        from IPython.core.error import UsageError

        raise UsageError(str(error)) from None
    # Returning it would push the user's own results out of `_`.
    if answer is not None:
        notebook.Output().draw(answer)


gpu.__doc__ = USAGE


def _run(command: str) -> Drawn | None:
    """Returns the answer, unless it has drawn itself."""
    name, _, option = command.partition(" ")
    if not command:
        return gpus()
    if name == "why" and re.fullmatch(r"\d*", option):
        return why(int(option)) if option else why()
    if name == "free" and option in ("", "--all"):
        return free(all_outputs=bool(option))
    if name == "reset" and option in ("", "--yes", "-y"):
        return reset(yes=bool(option))
    if command == "park":
        parking.park()
    elif command == "watch stop":
        stopped = stop_watching()
        if stopped is None:
            print("No watch is running.")
        return None if notebook.can_redraw() else stopped
    elif name == "watch" and re.fullmatch(r"(\d*\.?\d+)?", option):
        started = watch(float(option)) if option else watch()
        return None if notebook.can_redraw() else started
    elif command in ("help", "--help", "-h"):
        print(USAGE)
    else:
        raise JanitorError(f"`%gpu {command}` is not one of these:\n{USAGE}")
    return None


def _note_out_of_memory(result: Any) -> None:
    error = getattr(result, "error_in_exec", None)
    try:
        advice = None if error is None else advise(error)
    except Exception as trouble:  # noqa: BLE001
        # A second traceback would bury the user's own, and replace it for `%debug`.
        print(f"gpu_janitor could not look into this error: {trouble}")
        return
    if advice:
        notebook.Output().draw(advice)


def load_ipython_extension(shell: Any) -> None:
    shell.register_magic_function(gpu, "line", "gpu")
    shell.events.register("post_run_cell", _note_out_of_memory)


def unload_ipython_extension(shell: Any) -> None:
    stop_watching()
    parking.cancel()
    notebook.forget("post_run_cell", _note_out_of_memory)
    shell.magics_manager.magics["line"].pop("gpu", None)
