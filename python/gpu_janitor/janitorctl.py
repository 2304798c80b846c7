"""Runs the `janitorctl` that came with this package. All of the driver's figures come from it."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 60


class JanitorError(RuntimeError):
    """Something could not be done. The message says why."""


def find() -> str:
    """A kernel's PATH often lacks its own environment, or leads to another version, so it comes last."""
    from importlib import metadata

    packages = Path(__file__).resolve().parent.parent
    candidates = [
        Path(str(file.locate()))
        for installed in metadata.distributions(name="gpu-janitor", path=[str(packages)])
        for file in installed.files or []
        if file.name == "janitorctl"
    ]
    # `pip install --target` puts it here, and records a place where it is not.
    candidates.append(packages / "bin" / "janitorctl")
    found = next((str(it.resolve()) for it in candidates if os.access(it, os.X_OK)), None)
    found = found or shutil.which("janitorctl")
    if found is None:
        raise JanitorError("janitorctl is neither in this environment nor on the PATH: reinstall gpu-janitor")
    return found


def ask(*words: str, patience: float = PATIENCE_SECONDS) -> Any:
    """The JSON of a command about this machine. A refusal is an answer too."""
    command = f"`janitorctl {' '.join(words)}`"
    try:
        ran = subprocess.run(
            [find(), "--local", *words, "--json"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=patience,
            check=False,
            # Jupyter interrupts a cell by signalling the kernel's whole process group.
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise JanitorError(f"{command} gave no answer in {patience:.0f} s: the driver may hang") from None
    except OSError as error:
        raise JanitorError(f"cannot run {command}: {error}") from None
    try:
        return json.loads(ran.stdout)
    except ValueError:
        raise JanitorError(ran.stderr.strip() or f"{command} ended with status {ran.returncode}") from None
