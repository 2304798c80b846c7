"""`%gpu park`. The simulated driver crashes a process that synchronises while it is parked."""

import subprocess
import sys

import pytest
from conftest import PROGRAMS
from jobs import until

SETUP = "import torch, driver; x = torch.empty(1448)"
USE = "[driver.library.cuSimulatedSynchronize(), x.numel()][1]"


def has_been_tried(machine):
    return not list(machine.folder.glob("gpu-janitor-park-*"))


def tries_at(pid):
    """The running `janitorctl park` commands."""
    found = subprocess.run(
        ["pgrep", "--full", f"janitorctl --local park --pid {pid} "], capture_output=True, check=False
    )
    return set(found.stdout.split())


def park(machine, kernel, code="%gpu park"):
    cell = kernel.run(code)
    kernel.until("the parking has been tried", lambda: has_been_tried(machine))
    return cell


@pytest.mark.parametrize("has_agent", [False, True])
def test_it_parks_after_the_cell_and_the_next_one_wakes_it(machine, has_agent):
    if has_agent:
        machine.agent()
    kernel = machine.kernel(SETUP)
    watch = kernel.run("%gpu watch 0.1")
    cell = park(machine, kernel, f"%gpu park\n{USE}")
    # By the time that this has looked, the end of a child would have woken the kernel.
    assert "parked, 2.0 GiB in RAM" in machine.script("print(gpu_janitor.gpus())"), cell.text
    assert machine.charged_mib(kernel.pid) == {} and "so that the kernel can be parked" in watch.text

    assert kernel.value(USE) == 1448 * 2**20 and machine.charged_mib(kernel.pid) == {0: 2048}
    assert "the driver got back 2.0 GiB" in cell.text and "threads are held" in cell.text
    kernel.until("the watch goes on", lambda: "Updated every" in watch.text)
    assert "got back 1.4 GiB" in kernel.run("del x\n%gpu free").text


def test_where_threads_cannot_be_held_the_next_cell_restores_it(machine):
    kernel = machine.kernel(SETUP, under=[PROGRAMS / "sim-old-kernel"])
    cell = kernel.run("%gpu park")
    kernel.until("the outcome is shown", lambda: "the reason will appear here" not in cell.text)
    assert machine.charged_mib(kernel.pid) == {} and "threads are held" not in cell.text, cell.text

    crowd = machine.job("alloc=0:80000", "crowd")
    cell = kernel.send(USE)
    kernel.until("it waits for room", lambda: "This cell waits" in cell.text)
    crowd.kill()
    kernel.until("the cell has run", lambda: cell.has_ended)
    assert str(1448 * 2**20) in cell.text and machine.charged_mib(kernel.pid) == {0: 2048}


def test_a_refusal_reaches_the_user_and_a_later_cell_cancels(machine):
    kernel = machine.kernel(SETUP)
    cancelled = kernel.send("%gpu park")
    assert kernel.value(USE) and "Not parked: another cell came first" in cancelled.text

    machine.set_ram(gib=1)
    refused = kernel.run("%gpu park")
    kernel.until("the refusal is shown", lambda: "Not parked" in refused.text)
    assert "RAM" in refused.text and machine.charged_mib(kernel.pid) == {0: 2048}


def test_it_waits_until_the_gpu_work_has_ended(machine):
    kernel = machine.kernel(SETUP)
    machine.change_allocations(kernel.pid, working=True)
    cell = kernel.run("%gpu park")
    first = until("a try has begun", lambda: tries_at(kernel.pid), pause=0.02)
    until("another has begun", lambda: tries_at(kernel.pid) - first or has_been_tried(machine), pause=0.02)
    assert machine.charged_mib(kernel.pid) == {0: 2048}
    machine.change_allocations(kernel.pid, working=False)
    kernel.until("the parking has been tried", lambda: has_been_tried(machine))
    assert machine.charged_mib(kernel.pid) == {}, cell.text


def test_a_script_is_parked_while_it_waits(machine):
    code = (
        f"import gpu_janitor; {SETUP}; gpu_janitor.park(); print('waits', flush=True); input(); print({USE})"
    )
    script = machine.start(
        sys.executable, "-c", code, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    assert "waits\n" in iter(script.stdout.readline, "")
    until("the parking has been tried", lambda: has_been_tried(machine))
    assert machine.charged_mib(script.pid) == {}
    assert str(1448 * 2**20) in script.communicate("\n")[0] and script.returncode == 0
