"""The wheel in a real Jupyter kernel, on a real GPU, with PyTorch, CuPy and JAX, as an ordinary user.

`in_notebook.py WHEEL [TRANSCRIPT]` runs it alone, and can keep what the cells showed as JSON. It needs those
three and ipykernel. The wheel goes into an empty environment, and the kernel borrows the rest from this one.
"""

import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

from fleet import nvidia_smi
from kernel import Kernel

MIB, GIB = 2**20, 2**30
HERE = Path(__file__).resolve().parent
MODEL = """\
import torch
model = torch.nn.Sequential(*[torch.nn.Linear(8192, 8192) for _ in range(8)]).cuda()
optimizer = torch.optim.AdamW(model.parameters())
data = {"train": torch.randn(2**17, 8192, device="cuda")}
model(data["train"][:64]).sum().backward()
optimizer.step()"""
FAILS = """\
def evaluate(copies):
    features = data["train"].repeat(4, 1)
    return features.repeat(copies, 1)
evaluate({copies})"""
LEAKS = """\
import os, time, torch
held = torch.empty({bytes}, dtype=torch.uint8, device="cuda")
if os.fork() == 0:
    print(os.getpid(), flush=True)
    time.sleep(900)
os._exit(1)"""
ACCOUNT = (
    "[(it.driver_bytes, it.context_bytes, it.in_use_bytes, it.cache_bytes, it.hidden_bytes)"
    " for it in gpu_janitor.why().accounts][0]"
)


class Check:
    """Runs as the ordinary user, in a folder of theirs."""

    def __init__(self, folder):
        self.folder, self.bin, self.transcript = folder, folder / "empty/bin", []

    @contextmanager
    def kernel(self, **variables):
        self.now = Kernel([self.bin / "python"], self.folder, {**os.environ, **variables})
        try:
            self.now.run("%load_ext gpu_janitor\nimport gpu_janitor, sys")
            yield self.now
        finally:
            self.now.end()

    def show(self, code, may_fail=False):
        started = time.monotonic()
        cell = self.now.run(code, may_fail)
        seconds = time.monotonic() - started
        print(f"\nIn [{seconds:.2f} s]: {code}\n{(cell.error or '')[:200]}{cell.text}")
        self.transcript.append(vars(cell))
        return cell

    def charged(self):
        """By `nvidia-smi`, so without the janitor's help."""
        rows = (line.split(", ") for line in nvidia_smi("--query-compute-apps=pid,used_memory"))
        return sum(int(mib) * MIB for pid, mib in rows if int(pid) == self.now.pid)

    def adds_up(self):
        """The context is a remainder, so it must also be of a context's size. Returns the other figures."""
        driver, context, in_use, cache, hidden = self.now.value(ACCOUNT)
        figures = [round(it / MIB) for it in (context, in_use, cache, self.charged())]
        print("context {} + tensors {} + cache {} MiB; nvidia-smi says {} MiB".format(*figures))
        assert context + in_use + cache == driver and abs(driver - self.charged()) <= MIB
        assert 200 * MIB < context < 1.5 * GIB
        return in_use, cache, hidden

    def parks(self, answer):
        expected, before = self.now.value(answer), self.charged()
        cell, started = self.show(f"{answer}\n%gpu park"), time.monotonic()
        self.now.until("it is parked", lambda: self.charged() == 0 or "Not parked" in cell.text)
        assert "Not parked" not in cell.text, cell.text
        print(f"{before // MIB} MiB left the GPU {time.monotonic() - started:.1f} s after the cell")
        self.now.until("the parking is over", lambda: not list(self.folder.glob("gpu-janitor-park-*")))
        assert self.charged() == 0, "it woke by itself"
        started = time.monotonic()
        assert self.now.value(answer) == expected
        print(f"the next cell took {time.monotonic() - started:.1f} s\n{cell.text}")
        assert "threads are held" in cell.text

    def resets(self):
        assert "Nothing was done" in self.show("%gpu reset").text and self.charged() > 0
        self.show("%gpu reset --yes")
        assert self.charged() == 0
        assert "holds no GPU memory" in self.show("%gpu why").text
        assert self.now.value("sum(range(10))") == 45

    @contextmanager
    def orphan(self, size):
        script = self.folder / "train.py"
        script.write_text(LEAKS.format(bytes=size))
        job = subprocess.Popen([sys.executable, script.name], stdout=subprocess.PIPE, process_group=0)
        heir = os.pidfd_open(int(job.stdout.readline()))
        job.wait()
        try:
            yield
        finally:
            signal.pidfd_send_signal(heir, signal.SIGKILL)

    def makes_no_context(self):
        with self.kernel() as kernel:
            commands = "%gpu\n%gpu why\n%gpu free\n%gpu park\n%gpu reset --yes\n%gpu watch\n%gpu watch stop"
            kernel.run(commands)
            assert not kernel.value("[it for it in ('torch', 'cupy', 'jax', 'numpy') if it in sys.modules]")
            kernel.run("import torch, cupy, jax")
            kernel.run(commands)
            assert not kernel.value("torch.cuda.is_initialized()")
            kernel.run(f"torch.cuda.init()\n{commands}")
            assert self.charged() == 0

    def pytorch(self):
        with self.kernel() as kernel, self.orphan(12 * GIB):
            watch = self.show("%gpu watch 0.5")
            self.show(MODEL)
            self.show('data["train"].repeat(2, 1)').outputs.clear()
            kernel.run("scratch = data['train'] + 1; del scratch")
            assert "12." in self.show("%gpu").text
            assert kernel.value("gpu_janitor.gpus()[0].orphaned_bytes") > 12 * GIB

            copies = kernel.value("gpu_janitor.gpus()[0].free_bytes") // (16 * GIB) + 1
            failed = self.show(FAILS.format(copies=copies), may_fail=True)
            assert "OutOfMemoryError" in failed.error and "would have to be free" in failed.text
            text = self.show("%gpu why").text
            for words in (
                "model Sequential",
                "data['train']",
                "optimizer.state",
                "Out[",
                "features in evaluate()",
            ):
                assert words in text, words
            in_use, cache, hidden = self.adds_up()
            assert in_use == kernel.value("torch.cuda.memory_allocated()") and hidden == 24 * GIB

            before = self.charged()
            self.show("%gpu free")
            print(f"nvidia-smi: {before // MIB} MiB before, and {self.charged() // MIB} MiB after")
            assert 24 * GIB <= before - self.charged() <= hidden + cache
            assert self.adds_up()[0] == in_use - hidden

            kernel.run("losses = [model(data['train'][:8192]).sum() for _ in range(2)]")
            assert "losses[" in self.show("%gpu why 4").text
            kernel.run("del losses\n%gpu free")
            self.parks("(torch.cuda.synchronize(), data['train'].sum().item())")
            kernel.run("%gpu watch stop")
            print(watch.text)
            self.resets()

    def cupy(self):
        with self.kernel() as kernel:
            kernel.run("import cupy; grid = {'u': cupy.ones(2**28)}; edge = grid['u'][:9]; cupy.ones(2**27);")
            self.show("cupy.zeros(2**29)")
            kernel.run("cupy.zeros(2**26); pass")
            assert "grid['u']" in self.show("%gpu why").text
            assert self.adds_up()[::2] == (6 * GIB, 4 * GIB)
            self.show("%gpu free")
            assert self.adds_up()[0] == 2 * GIB
            assert "whole GPU" in self.show("cupy.zeros(2**37)", may_fail=True).text
            self.resets()

    def jax(self):
        with self.kernel() as kernel:
            kernel.run("import jax.numpy as jnp; params = {'w': jnp.ones(2**28).block_until_ready()}")
            text = self.show("%gpu why").text
            assert "XLA_PYTHON_CLIENT_PREALLOCATE" in text and "params['w']" in text
            assert self.adds_up()[1] > 40 * GIB
            assert "XLA_PYTHON_CLIENT_PREALLOCATE" in self.show("%gpu free").text
            failed = self.show("jnp.ones((2**18, 2**17)).block_until_ready()", may_fail=True)
            assert "The allocation that failed was 128.0 GiB" in failed.text
            assert "JAX allows itself" in failed.text or "whole GPU" in failed.text
            self.resets()

    def parking_through_an_agent(self):
        socket = self.folder / "agent.sock"
        command = [
            self.bin / "janitor-agent",
            "run",
            "--state-dir",
            self.folder / "agent",
            "--socket",
            socket,
        ]
        agent = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        try:
            with self.kernel(JANITOR_SOCKET=str(socket), XLA_PYTHON_CLIENT_PREALLOCATE="false") as kernel:
                kernel.until("the agent listens", socket.exists)
                kernel.run("import cupy, jax.numpy as jnp; a, b = cupy.arange(2**27), jnp.arange(2**27) % 7")
                self.show("%gpu why")
                self.adds_up()
                self.parks("(int(a.sum()), int(b.sum()))")
        finally:
            agent.terminate()
            agent.wait()

    def run(self, wheel):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.bin.parent], check=True)
        pip = [sys.executable, "-m", "pip", "--python", self.bin / "python"]
        subprocess.run([*pip, "install", "--quiet", "--no-index", wheel], check=True)
        borrowed = [it for it in sys.path if Path(it).resolve() != HERE and os.path.isdir(it)]
        (next(self.folder.glob("empty/lib/*/site-packages")) / "borrowed.pth").write_text("\n".join(borrowed))
        print(f"uid {os.getuid()}", *nvidia_smi("--query-gpu=name,driver_version"), sep="; ")
        failures = 0
        for check in (
            self.makes_no_context,
            self.pytorch,
            self.cupy,
            self.jax,
            self.parking_through_an_agent,
        ):
            try:
                check()
                print(f"ok    {check.__name__}")
            except Exception:  # noqa: BLE001
                print(f"FAIL  {check.__name__}: {traceback.format_exc()}")
                failures += 1
        (self.folder / "transcript.json").write_text(json.dumps(self.transcript))
        sys.exit(failures > 0)


def check_wheel(wheel, transcript=None):
    with tempfile.TemporaryDirectory(prefix="janitor-wheel-") as folder:
        # The ordinary user may not be able to read the checkout.
        shutil.copytree(HERE, f"{folder}/checks")
        wheel, user = shutil.copy(wheel, folder), {}
        if os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        start = "import sys; sys.path[0] = 'checks'; import in_notebook as it; it.Check(it.HERE.parent).run(sys.argv[1])"
        environment = {**os.environ, "HOME": folder, "TMPDIR": folder}
        command = [sys.executable, "-u", "-c", start, wheel]
        ran = subprocess.run(command, cwd=folder, env=environment, check=False, **user)
        if transcript:
            shutil.copy(f"{folder}/transcript.json", transcript)
    assert ran.returncode == 0, "a check of the wheel failed: see above"


def wheel_in_notebook(fleet, _jobs):
    """For the suite, which has programs and no wheel."""
    with tempfile.TemporaryDirectory(prefix="janitor-wheel-") as folder:
        command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--wheel-dir", folder, HERE.parent.parent]
        subprocess.run(command, env={**os.environ, "JANITOR_BIN": str(fleet.programs)}, check=True)
        check_wheel(next(Path(folder).glob("*.whl")))
    return "every command, with PyTorch, CuPy and JAX"


if __name__ == "__main__":
    check_wheel(*sys.argv[1:])
