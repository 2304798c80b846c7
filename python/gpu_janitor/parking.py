"""`%gpu park`: moves this process's GPU memory to RAM once the cell has ended, until the next one."""

from __future__ import annotations

import ctypes
import fcntl
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import IO

from . import janitorctl, notebook, parker, watching
from .drawing import Drawn, Part, Sentence
from .janitorctl import JanitorError
from .machine import gpus
from .parker import Outcome
from .units import size

ROOM_PAUSE_SECONDS = 1
PR_SET_PTRACER = 0x59616D61
ANY_OF_MY_PROCESSES, ONLY_ANCESTORS = -1, 0
# By its full path, since this package may be on no path that a new interpreter searches.
START_PARKER = (
    "import sys; sys.path.append(sys.argv[1]); from gpu_janitor.parker import main; main(*sys.argv[2:])"
)


class Parking(Drawn):
    """`outcome` is `None` until the parking has been tried."""

    def __init__(self, outcome: Outcome | None = None) -> None:
        self.outcome = outcome
        self._output = notebook.Output()
        self._wish: Path | None = None
        self._listener: threading.Thread | None = None

    def parts(self) -> list[Part]:
        if self.outcome is None:
            when = "this cell has ended" if notebook.shell() else "this process waits"
            return [
                Sentence(
                    f"Parking once {when}. The GPU memory waits in RAM, and comes back at the next use."
                ),
                Sentence("If parking is refused, the reason will appear here."),
            ]
        status, why, freed_bytes = self.outcome
        if status == "parked":
            return [Sentence(f"Was parked, and the driver got back {size(freed_bytes)} meanwhile ({why}).")]
        return [Sentence(f"Not parked: {'another cell came first' if status == 'cancelled' else why}.")]

    def _start(self, _result: object = None) -> None:
        notebook.forget("post_run_cell", self._start)
        if watching.current:
            watching.current.pause("The watch rests until the next cell, so that the kernel can be parked.")
        # Where Yama is on, only an ancestor may trace a process, and the warden that holds it is none.
        _allow_tracing(ANY_OF_MY_PROCESSES)
        try:
            self._listener = threading.Thread(target=self._listen, args=[self._start_parker()], daemon=True)
            self._listener.start()
        except (OSError, subprocess.CalledProcessError) as error:
            self._conclude(Outcome("failed", f"cannot start the program that parks: {error}"))
        if shell := notebook.shell():
            shell.events.register("pre_run_cell", self._end)

    def _start_parker(self) -> IO[bytes]:
        """Returns the file for its answer, which it has locked until it ends. A pipe would wake us."""
        with tempfile.NamedTemporaryFile(prefix="gpu-janitor-park-", delete=False) as theirs:
            self._wish = Path(theirs.name)
            fcntl.flock(theirs, fcntl.LOCK_EX)
            ours = self._wish.open("rb")
            packages = str(Path(__file__).parent.parent)
            subprocess.run(
                [sys.executable, "-I", "-S", "-c", START_PARKER, packages, str(os.getpid()), theirs.name],
                stdin=subprocess.DEVNULL,
                stdout=theirs,
                stderr=theirs,
                start_new_session=True,
                check=True,
            )
        return ours

    def _listen(self, answer: IO[bytes]) -> None:
        with answer:
            fcntl.flock(answer, fcntl.LOCK_SH)
            text = answer.read().decode(errors="replace")
        try:
            outcome = Outcome(*json.loads(text))
        except ValueError:
            outcome = Outcome(
                "failed", f"the program that parks ended without an answer {text[-300:]}".strip()
            )
        self._conclude(outcome)

    def _conclude(self, outcome: Outcome) -> None:
        self.outcome = outcome
        _allow_tracing(ONLY_ANCESTORS)
        self._output.draw(self)

    def _end(self, _cell: object = None) -> None:
        """Sees to it that the next cell finds its memory on the GPU, and is not parked while it runs."""
        notebook.forget("post_run_cell", self._start)
        notebook.forget("pre_run_cell", self._end)
        if self._wish:
            self._wish.unlink(missing_ok=True)
        # In short steps, since a process that keeps waking is refused.
        while self._listener and self._listener.is_alive():
            self._listener.join(0.02)
        if self.outcome and self.outcome.status == "parked":
            _restore()


current: Parking | None = None


def park() -> Parking:
    """Has this process parked once the cell has ended, or in a script once it waits. It returns at once."""
    global current
    cancel()
    machine = gpus()
    if all(gpu.process_bytes == 0 for gpu in machine):
        why = "this process holds no GPU memory" if machine else machine.why_empty().rstrip(".")
        parking = Parking(Outcome("refused", why))
    else:
        parking = current = Parking()
    parking._output.draw(parking)
    if parking.outcome is None:
        if shell := notebook.shell():
            shell.events.register("post_run_cell", parking._start)
        else:
            parking._start()
    return parking


def cancel() -> None:
    global current
    parking, current = current, None
    if parking:
        parking._end()


def _restore() -> None:
    """Where threads cannot be held, nothing else would do it, and the cell might crash without its memory."""
    has_told = False
    while _is_parked():
        words = ("unpark", "--pid", str(os.getpid()), "--yes")
        outcome = parker.outcome_of(janitorctl.ask(*words, patience=parker.DRIVER_PATIENCE_SECONDS))
        if outcome.status == "failed":
            raise JanitorError(f"this process could not be restored: {outcome.why}")
        if outcome.status == "refused":
            if not has_told:
                print(f"This cell waits until its GPU memory can be restored: {outcome.why}", flush=True)
            has_told = True
            time.sleep(ROOM_PAUSE_SECONDS)


def _is_parked() -> bool:
    return any(it.is_this_process and it.verdict == "parked" for gpu in gpus() for it in gpu.holders)


def _allow_tracing(tracer: int) -> None:
    """Without Yama the call fails, and is not needed."""
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, *map(ctypes.c_ulong, (tracer, 0, 0, 0)))
