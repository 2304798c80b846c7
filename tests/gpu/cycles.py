"""A rule parks real Jupyter kernels and a model server, and their users wake them, over and over.

The suite runs it on a real GPU. `cycles.py PROGRAMS ROUNDS` runs it on the simulated one, for tests/jupyter/run.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from fleet import NODE, Fleet
from jobs import until
from users import JupyterServer, ModelServer, Notebook

TORCH = "import torch; data = torch.arange(2**28, device='cuda') % 7"
LOADER = (
    "loader = torch.utils.data.DataLoader(range(8), num_workers=2, persistent_workers=True); list(loader)"
)
TORCH_ANSWER = "(torch.cuda.synchronize(), torch.cuda.mem_get_info()[1], data.sum().item())"
JAX = "import os; os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'] = 'false'; import jax.numpy as jnp"

# Each has its set-up, and an expression whose value must never change. The last is the model server's.
REAL = [
    (f"{TORCH}; {LOADER}", f"({TORCH_ANSWER}, sum(loader).item())"),
    (f"{JAX}; data = jnp.arange(2**28) % 7", "int(data.sum())"),
    ("import cupy; data = cupy.arange(2**27) % 7", "(cupy.cuda.Device().synchronize(), int(data.sum()))"),
    (TORCH, TORCH_ANSWER),
]
STAND_IN = "import ctypes; cuda = ctypes.CDLL('libcuda.so.1'); cuda.cuSimulatedAllocate(0, 2048)"
TRACEABLE = "ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(-1))"
LIKE_JAX = """
import threading, time
def synchronize():
    while True:
        cuda.cuSimulatedSynchronize(); time.sleep(0.5)
threading.Thread(target=synchronize, daemon=True).start()"""
SIMULATED = [
    (f"{STAND_IN}; {TRACEABLE}{more}", "[cuda.cuSimulatedSynchronize(), 42][1]")
    for more in ("", LIKE_JAX, "")
]

RULE = "[[rule]]\nname = '{}'\nverdict = ['active', 'idle', 'detached']\nidle_for = '2s'\nafter = '0s'\naction = 'park'\n"
POLICY = f"""mode = 'enforce'
[limits]
per_node = 1000
breaker = 1000
[parking]
back_off = '0s'
libraries = 'other'
{RULE.format("notebooks")}
{RULE.format("servers")}command = 'model_server.py'
"""
#: An editor takes its kernel for dead sooner than this.
STAYS_PARKED_SECONDS = 7


def parked_pids(fleet):
    groups = [it for it in fleet.node()["groups"] if it["parked"] and not it["allocations"]]
    return {group["processes"][0]["pid"] for group in groups}


def apply(fleet, policy):
    (fleet.folder / "policy.toml").write_text(policy)
    fleet.ctl(f"policy apply {fleet.folder / 'policy.toml'} --yes")


def orders(fleet, action):
    return json.loads(fleet.ctl(f"audit --action {action} --limit 1000 --json").stdout)["entries"]


def is_refused_as_running(fleet, notebook, first_outcome):
    summaries = [entry["summary"] for entry in orders(fleet, "outcome")[first_outcome:]]
    return any(
        f"pid {notebook.pid}: it is not a notebook kernel that waits for a cell" in it for it in summaries
    )


def wait_until_parked(fleet, pids):
    try:
        until("the rule has parked them all", lambda: parked_pids(fleet) == pids, 25 * len(pids), pause=0.5)
    except TimeoutError:
        fleet.show("audit --limit 12")
        fleet.show("ps")
        raise


def check_a_running_cell_is_left(fleet, notebook):
    for cell in ("__import__('time').sleep(3600)", "await __import__('asyncio').sleep(3600)"):
        notebook.send(cell)
        seen = len(orders(fleet, "outcome"))
        until("the rule is refused", lambda seen=seen: is_refused_as_running(fleet, notebook, seen), pause=1)
        # Jupyter cannot interrupt a cell that awaits.
        if not cell.startswith("await"):
            notebook.interrupt()


def run_cycles(fleet, programs, rounds):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="janitor-users-")))
        jupyter = JupyterServer(folder)
        stack.callback(jupyter.end)
        users = [Notebook(jupyter, *program) for program in programs[:-1]] + [
            ModelServer(folder, *programs[-1])
        ]
        for user in users:
            stack.callback(user.end)
        expected, pids, seconds = [user.use() for user in users], {user.pid for user in users}, []
        stack.callback(fleet.ctl, f"unpark {NODE} --all", (0, 1, 3))
        stack.callback(apply, fleet, "mode = 'observe'")
        apply(fleet, POLICY)

        for number in range(rounds):
            wait_until_parked(fleet, pids)
            if number == 0:
                wakings, missed = len(orders(fleet, "unpark")), [it.heartbeats_missed for it in users[:-1]]
                time.sleep(STAYS_PARKED_SECONDS)
                assert parked_pids(fleet) == pids and len(orders(fleet, "unpark")) == wakings, (
                    "one woke by itself"
                )
                assert missed == [it.heartbeats_missed for it in users[:-1]], (
                    "an editor took its kernel for dead"
                )
            if number % 2:
                fleet.crash_agent()
            for user, answer in zip(users, expected, strict=True):
                started = time.monotonic()
                assert user.use() == answer
                seconds.append(time.monotonic() - started)
            if number % 2:
                fleet.start_agent()
            print(f"round {number + 1}: woke in", *(f"{it:.2f} s" for it in seconds[-len(users) :]))
        check_a_running_cell_is_left(fleet, users[0])
    times = f"{statistics.median(seconds):.2f} s from input to result, and {max(seconds):.2f} s at most"
    return f"{len(seconds)} cycles, none lost; {times}"


def park_by_rule(fleet, _jobs):
    return run_cycles(fleet, REAL, rounds=int(os.environ.get("JANITOR_PARKING_ROUNDS", "13")))


def main(programs, rounds):
    with tempfile.TemporaryDirectory(prefix="janitor-jupyter-") as folder:
        fleet = Fleet(programs, folder)
        try:
            fleet.start()
            print("on the simulated GPU:", run_cycles(fleet, SIMULATED, int(rounds)))
        except BaseException:
            print(fleet.ctl("audit --limit 20").stdout, fleet.ctl("ps", (0, 1)).stdout)
            raise
        finally:
            fleet.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
