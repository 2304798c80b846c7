"""`%gpu watch`: keeps the picture of the GPUs up to date from a thread, while other cells run."""

from __future__ import annotations

import threading
import time
from collections import deque
from typing import NamedTuple

from . import notebook
from .drawing import BLUE, GREY, Chart, Drawn, Part, Sentence
from .janitorctl import JanitorError
from .machine import Gpu, Gpus, gpus
from .units import size

EVERY_SECONDS = 2.0
MOST_SAMPLES = 1800
# A forgotten notebook must come to look idle, or neither a rule nor Jupyter would ever put it away.
REST_AFTER_SECONDS = 600


class Sample(NamedTuple):
    #: As from `time.time()`.
    at: float
    #: Both by UUID. A GPU that could not be read is missing.
    used_bytes: dict[str, int | None]
    process_bytes: dict[str, int | None]


class Watch(Drawn):
    """The latest picture of the GPUs, with the `samples` so far."""

    def __init__(self, every: float) -> None:
        self.samples: deque[Sample] = deque(maxlen=MOST_SAMPLES)
        self._every, self._latest, self._state = every, Gpus(), ""
        self._output = notebook.Output() if notebook.can_redraw() else None
        self._is_stopped, self._may_look = threading.Event(), threading.Event()
        self._may_look.set()
        self._looking = threading.RLock()
        self._idle_since: float | None = None

    def parts(self) -> list[Part]:
        parts: list[Part] = []
        for gpu in self._latest:
            parts += [*gpu.summary(), *self._chart(gpu), *gpu.holder_table()]
        return [*(parts or self._latest.parts()), Sentence(self._state)]

    def stop(self) -> None:
        self._is_stopped.set()
        self.pause("The watch has stopped.")
        self._may_look.set()
        notebook.forget("pre_run_cell", self._before_cell)
        notebook.forget("post_run_cell", self._after_cell)

    def pause(self, why: str) -> None:
        """Until the next cell. When this returns, no `janitorctl` of the watch's is running."""
        self._may_look.clear()
        with self._looking:
            self._say(why)

    def _start(self) -> None:
        self._look()
        if shell := notebook.shell():
            shell.events.register("pre_run_cell", self._before_cell)
            shell.events.register("post_run_cell", self._after_cell)
        threading.Thread(target=self._keep_looking, name="gpu-janitor-watch", daemon=True).start()

    def _keep_looking(self) -> None:
        while not self._is_stopped.wait(self._every):
            self._may_look.wait()
            with self._looking:
                idle_since = self._idle_since
                if not self._may_look.is_set() or self._is_stopped.is_set():
                    continue
                if idle_since is not None and time.monotonic() - idle_since > REST_AFTER_SECONDS:
                    self.pause("The watch rests until the next cell.")
                else:
                    self._look()

    def _look(self) -> None:
        try:
            self._latest = now = gpus()
            state = f"Updated every {self._every:g} s, until `%gpu watch stop`."
        except JanitorError as error:
            now, state = Gpus(), f"No newer figures: {error}."
        used, own = {it.uuid: it.used_bytes for it in now}, {it.uuid: it.process_bytes for it in now}
        self.samples.append(Sample(time.time(), used, own))
        self._say(state)

    def _say(self, state: str) -> None:
        at = next((it.at for it in reversed(self.samples) if it.used_bytes), None)
        self._state = f"As of {time.strftime('%H:%M:%S', time.localtime(at))}. {state}" if at else state
        if self._output:
            self._output.draw(self)

    def _chart(self, gpu: Gpu) -> list[Part]:
        samples = list(self.samples)
        if not gpu.total_bytes:
            return []
        seconds = samples[-1].at - samples[0].at
        span = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
        lines = []
        for name, ink, values in (
            ("everybody", GREY, [it.used_bytes.get(gpu.uuid) for it in samples]),
            ("this process", BLUE, [it.process_bytes.get(gpu.uuid) for it in samples]),
        ):
            peak = max((it for it in values if it is not None), default=None)
            lines.append((f"{name}: peak {size(peak)} in {span}", ink, values))
        return [Chart(gpu.total_bytes, lines)]

    def _before_cell(self, _cell: object) -> None:
        self._idle_since = None
        self._may_look.set()

    def _after_cell(self, _result: object) -> None:
        self._idle_since = time.monotonic()


current: Watch | None = None


def watch(every: float = EVERY_SECONDS) -> Watch:
    """Samples the GPUs `every` so many seconds, in place of any earlier watch.

    In a notebook it redraws itself below the cell. Elsewhere, print the result to see the samples so far.
    """
    global current
    if not 0.1 <= every <= 3600:
        raise ValueError(f"the time between two looks must be from 0.1 to 3600 seconds, not {every:g}")
    stop_watching()
    current = Watch(every)
    current._start()
    return current


def stop_watching() -> Watch | None:
    """Returns the watch that was running, if any."""
    global current
    stopped, current = current, None
    if stopped:
        stopped.stop()
    return stopped
