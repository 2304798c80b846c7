"""`%gpu` and `%gpu watch`."""

import sys

GIB = 2**30
FIGURES = (
    "[(it.process_bytes, it.mine_bytes, it.others_bytes, it.orphaned_bytes) for it in gpu_janitor.gpus()]"
)
EVERY_COMMAND = "%gpu\n%gpu why\n%gpu free\n%gpu park\n%gpu reset --yes\n%gpu watch\n%gpu watch stop"


def test_it_tells_mine_from_others_and_orphaned(machine):
    machine.orphan(4096)
    machine.job("exec=python|<b>sweep.py alloc=0:2048", "sweep")
    # Pid 1 stands for another user's job: it is root's, and we may not look into it.
    machine.change_allocations(machine.job("alloc=1:8192", "other").pid, pid=1)
    kernel = machine.kernel("import torch; x = torch.empty(424)")
    assert kernel.value(FIGURES) == [(GIB, 3 * GIB, 0, 4 * GIB), (0, 0, 8 * GIB, None)]

    cell = kernel.run("%gpu")
    for words in (
        "mine 3.0 GiB",
        "orphaned 4.0 GiB",
        "orphaned ?",
        "this process",
        "janitorctl --local reclaim",
    ):
        assert words in cell.text and words in cell.html
    assert "<b>sweep.py" in cell.text and "&lt;b&gt;sweep.py" in cell.html and "<b>" not in cell.html
    assert kernel.value("len(Out)") == 0
    assert kernel.run("gpu_janitor.gpus()").outputs == cell.outputs


def test_no_command_imports_a_framework_or_makes_a_context(machine):
    kernel = machine.kernel(EVERY_COMMAND)
    assert kernel.value("[it for it in ('torch', 'cupy', 'jax', 'tensorflow') if it in sys.modules]") == []
    assert not kernel.value("'libcuda' in open('/proc/self/maps').read()")
    cell = kernel.run(f"import torch, cupy, jax, tensorflow\n{EVERY_COMMAND}")
    assert "holds no GPU memory" in cell.text and machine.charged_mib(kernel.pid) == {}


def test_with_no_gpu_every_command_says_so_and_bad_input_is_named(machine):
    machine.change(init_error=9)
    kernel = machine.kernel()
    assert kernel.run(EVERY_COMMAND).text.count("No NVIDIA GPU is to be seen: ") == 5
    assert kernel.value("len(gpu_janitor.gpus())") == 0
    assert "`%gpu wyh` is not one of these" in kernel.run("%gpu wyh", may_fail=True).text
    assert "`%gpu reset --now` is not" in kernel.run("%gpu reset --now", may_fail=True).text
    assert "from 0.1 to 3600 seconds, not 0" in kernel.run("%gpu watch 0", may_fail=True).text
    kernel.run("%unload_ext gpu_janitor")
    assert "not found" in kernel.run("%gpu", may_fail=True).text


def test_unknown_is_not_drawn_as_zero(machine):
    kernel = machine.kernel("import torch; x, y = torch.empty(1024), torch.empty(1024, device=1)")
    machine.change(gpu=1, no_memory_figures=True)
    # As an older driver does in a container.
    machine.change_allocations(kernel.pid, pid=2**22 - 1)
    assert [it[:2] for it in kernel.value(FIGURES)] == [(None, None)] * 2
    text = kernel.run("%gpu\n%gpu why\n%gpu free").text
    assert "mine 0" not in text and "the driver gives no memory figures" in text
    assert text.count("context and libraries ?") == text.count("PyTorch tensors 1.0 GiB") == 2
    assert text.count("does not say how much it got back") == 2


def test_a_watch_follows_a_running_cell_rests_and_stops(machine):
    kernel = machine.kernel("import os, time, torch")
    watch = kernel.run("%gpu watch 0.1")
    assert "this process: peak 0" in watch.text
    busy = kernel.send("x = torch.empty(20 * 1024)\nwhile not os.path.exists('go'): time.sleep(0.02)")
    kernel.until("the watch shows it", lambda: "this process: peak 20.6 GiB" in watch.text)
    assert not busy.has_ended and "<svg" in watch.html and "▁▃" in watch.text and len(watch.outputs) == 1
    (machine.folder / "go").touch()

    kernel.run("gpu_janitor.watching.REST_AFTER_SECONDS = 0")
    kernel.until("the watch rests", lambda: "rests until the next cell" in watch.text)
    kernel.run("gpu_janitor.watching.REST_AFTER_SECONDS = 600")
    kernel.until("the watch goes on", lambda: "Updated every" in watch.text)
    kernel.run("%gpu watch stop")
    assert "The watch has stopped" in watch.text
    threads = "[it.name for it in __import__('threading').enumerate()]"
    kernel.until("its thread has ended", lambda: "gpu-janitor-watch" not in kernel.value(threads))


def test_ipython_on_a_terminal_gets_text(machine):
    cells = "%load_ext gpu_janitor\nimport torch; x = torch.empty(424)\n%gpu why\n%gpu watch\n%gpu watch stop"
    printed = machine.run(sys.executable, "-m", "IPython", "-c", cells)
    assert "charges this process 1.0 GiB" in printed and "The watch has stopped" in printed
    assert "<div" not in printed
