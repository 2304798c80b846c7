"""The small program that has a process parked. Its arguments are a pid and a FILE.

A process cannot wait for its own parking, and the end of a child would wake it. So this runs as nobody's
child. It writes the outcome to its standard output, which is FILE, and gives up if FILE is removed.
"""

from __future__ import annotations

import json
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

from . import janitorctl

# The driver goes on reporting GPU work for some seconds after it has ended.
BUSY_PATIENCE_SECONDS = 30
# The process may have been sending its last output, or answering a client.
TRIES_WHEN_DISTURBED = 3
PAUSE_SECONDS = 0.5
# Above the agent's own limit for a call to the driver.
DRIVER_PATIENCE_SECONDS = 900


class Outcome(NamedTuple):
    #: "parked", "refused", "failed" or "cancelled".
    status: str
    why: str = ""
    freed_bytes: int | None = None


def outcome_of(answer: Any) -> Outcome:
    """From the JSON of `janitorctl park` or `unpark`."""
    for order in answer["orders"]:
        outcome = order["outcome"] or {"status": "failed", "notes": ["the agent gave no outcome"]}
        return Outcome(outcome["status"], "; ".join(outcome["notes"]), outcome.get("freed_bytes"))
    node = answer["plan"]["nodes"][0]
    reasons = [it["why"] for it in node["spared"]] or node["problems"] or ["it holds no GPU"]
    return Outcome("refused", "; ".join(reasons))


def have_parked(pid: str, wish: Path) -> Outcome:
    deadline, tries = time.monotonic() + BUSY_PATIENCE_SECONDS, 0
    while True:
        time.sleep(PAUSE_SECONDS)
        if not wish.exists():
            return Outcome("cancelled")
        words = ("park", "--pid", pid, "--yes", "--reason", "the process asked for it")
        answer = janitorctl.ask(*words, patience=DRIVER_PATIENCE_SECONDS)
        outcome = outcome_of(answer)
        is_busy = any(it["group"]["busy"] is not False for it in answer["plan"]["nodes"][0]["spared"])
        tries += bool(answer["orders"])
        is_disturbed = bool(answer["orders"]) and outcome.status == "refused" and tries < TRIES_WHEN_DISTURBED
        if not (is_disturbed or (is_busy and time.monotonic() < deadline)):
            is_overtaken = outcome.status == "refused" and not wish.exists()
            return Outcome("cancelled") if is_overtaken else outcome


def main(pid: str, file: str) -> None:
    if os.fork():
        os._exit(0)
    try:
        outcome = have_parked(pid, Path(file))
    except janitorctl.JanitorError as error:
        outcome = Outcome("failed", str(error))
    finally:
        Path(file).unlink(missing_ok=True)
    print(json.dumps(outcome))
