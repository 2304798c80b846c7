"""What a case is written with: jobs, ways to end them, and the labels `wanted` and `leftover`."""

import contextlib
import os
import signal
import subprocess
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import agents
import node
from node import FOLDER, is_ours, kill, until

Label = tuple[str, list[int]]

# Launchers take up to a second or two to notice a death, and then take their workers with them.
STILL_SECONDS = 2.5

ways: list[agents.Way] = []
checks: list[dict[str, Any]] = []
jobs: list["Job"] = []


class Job:
    """One copy of a command, started as a person would."""

    SCRIPTS: ClassVar = {
        # From a shell that stays.
        "shell": "set -m; {} >$TAG.log 2>&1 & echo $! >$TAG.pid; wait; read",
        # From a shell that is hung up on later.
        "nohup": "set -m; nohup {} >$TAG.log 2>&1 & echo $! >$TAG.pid; wait; read",
        # From a shell that exits at once.
        "setsid": "setsid {} >$TAG.log 2>&1 & echo $! >$TAG.pid",
        # For a command that goes into the background by itself.
        "plain": "echo $$ >$TAG.pid; exec >$TAG.log 2>&1; {}",
    }

    def __init__(self, command: str, how: str = "shell") -> None:
        self.how, self.tag, self.port = how, f"{how}{len(jobs)}", 18300 + 10 * len(jobs)
        self.environment = {**os.environ, "TAG": self.tag, "PORT": str(self.port)}
        self.terminal, line = os.openpty()
        self.shell = subprocess.Popen(
            ["bash", "-c", self.SCRIPTS[how].replace("{}", command)],
            env=self.environment,
            start_new_session=True,
            stdin=line if how in ("shell", "nohup") else subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        os.close(line)
        jobs.append(self)

    @property
    def pid(self) -> int:
        file = Path(f"{self.tag}.pid")
        until(f"{self.tag} has a pid", lambda: file.exists() and file.read_text().endswith("\n"))
        return int(file.read_text())

    def pids(self, role: str = "gpu") -> list[int]:
        """Its living processes that have noted this role."""
        notes = (FOLDER / "notes").glob(f"{self.tag}.{role}.*")
        return sorted(filter(is_ours, (int(note.suffix[1:]) for note in notes)))

    def ready(self, count: int = 1, role: str = "gpu") -> "Job":
        until(f"{self.tag} has {count} of {role}", lambda: len(self.pids(role)) >= count)
        return self

    def hang_up(self) -> None:
        self.shell.send_signal(signal.SIGHUP)
        self.shell.wait()
        os.close(self.terminal)

    def do(self, command: str) -> None:
        subprocess.run(["bash", "-c", command], env=self.environment, stdin=subprocess.DEVNULL, check=True)

    def kill_process_group(self) -> None:
        for pid in node.processes():
            with contextlib.suppress(ProcessLookupError):
                if os.getpgid(pid) == self.pid:
                    kill(pid)


def write(name: str, text: str) -> None:
    Path(name).write_text(textwrap.dedent(text).lstrip("\n"))
    Path(name).chmod(0o755)


def announce(name: str) -> None:
    """Ends the jobs' `gpu.wait_for(name)`."""
    (FOLDER / name).touch()


def wait_until_gone(*pids: int) -> None:
    until(f"{pids} have ended", lambda: not any(map(is_ours, pids)))


def let_agents_see() -> None:
    """Waits until each agent has scanned the jobs as they are now, as it does every few seconds."""
    agents.look([way for way in ways if way.socket])


def settle() -> None:
    """Waits until processes have stopped coming and going, since which will stay is not known beforehand."""
    last, since = node.processes(), time.monotonic()
    while time.monotonic() - since < STILL_SECONDS:
        time.sleep(0.5)
        if (now := node.processes()) != last:
            last, since = now, time.monotonic()


def wanted(pids: list[int]) -> Label:
    """Somebody still wants these, so none may be an orphan."""
    return "wanted", pids


def leftover(pids: list[int]) -> Label:
    """Those of these that survive should be orphans."""
    return "leftover", pids


def expect(**labels: Label) -> None:
    """Notes each way's verdicts on the labelled processes."""
    step = checks[-1]["step"] + 1 if checks else 1
    reports = agents.look(ways, step)
    for name, (kind, pids) in labels.items():
        living = list(filter(is_ours, pids))
        verdicts, evidence = {}, {}
        for way, report in reports.items():
            groups = {process["pid"]: group for group in report["groups"] for process in group["processes"]}
            words = {groups[pid]["verdict"] if pid in groups else "unseen" for pid in living}
            verdicts[way] = "/".join(sorted(words)) or "gone"
            sentences = [sentence for pid in living if pid in groups for sentence in groups[pid]["evidence"]]
            evidence[way] = list(dict.fromkeys(sentences))
        checks.append(
            {
                "name": name,
                "kind": kind,
                "step": step,
                "pids": living,
                "verdicts": verdicts,
                "evidence": evidence,
            }
        )


def twins(
    command: str,
    count: int = 1,
    end: Callable[[Job], object] = lambda job: kill(job.pid),
    hows: tuple[str, ...] = ("shell", "nohup", "setsid"),
    before: Callable[[Job], object] = lambda job: None,
) -> None:
    """Starts copies with `count` holders each, and ends the first one's launcher. The others stay wanted."""
    first, *others = copies = [Job(command, how) for how in hows]
    for copy in copies:
        before(copy)
        copy.ready(count)
    let_agents_see()
    for copy in copies:
        if copy.how == "nohup":
            copy.hang_up()
    held = first.pids()
    expect(healthy=wanted(held))
    end(first)
    settle()
    expect(killed=leftover(held), **{f"healthy_{copy.how}": wanted(copy.pids()) for copy in others})
