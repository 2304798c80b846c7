"""Each test has a simulated machine of its own. `run` has installed the wheel into this interpreter."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import until
from kernel import Kernel

TESTS = Path(__file__).parent
PROGRAMS = TESTS.parent / "bin"
INSTALLED = Path(sys.executable).parent


class Machine:
    def __init__(self, folder):
        self.folder, self.sim, self.kernels, self.processes = folder, folder / "sim", [], []
        # The environment's own programs are not on this PATH, as is usual for a kernel.
        self.environment = {
            **os.environ,
            "TMPDIR": str(folder),
            "JANITOR_SIM": str(self.sim),
            "JANITOR_DEV_ROOT": str(self.sim / "dev"),
            "JANITOR_STATE_DIR": str(folder / "state"),
            "JANITOR_AGENT_CONFIG": os.devnull,
            "LD_LIBRARY_PATH": str(self.sim / "lib"),
            "PYTHONPATH": f"{os.environ['PYTHONPATH']}:{TESTS / 'simulated'}",
        }
        self.run(PROGRAMS / "sim-gpu")
        for name in ("sys/fs/cgroup/memory.max", "sys/fs/cgroup/memory/memory.limit_in_bytes"):
            self.write(name, "max")
        self.set_ram(gib=100)

    def write(self, name, text):
        draft = self.sim / "draft"
        draft.write_text(text)
        (self.sim / name).parent.mkdir(parents=True, exist_ok=True)
        draft.rename(self.sim / name)

    def set_ram(self, gib):
        self.write("proc/meminfo", f"MemTotal: 104857600 kB\nMemAvailable: {gib * 2**20} kB\n")

    def change(self, gpu=None, **settings):
        """Of the machine, or of one GPU. `tests/sim/src/lib.rs` has the settings."""
        machine = json.loads((self.sim / "machine.json").read_text())
        (machine if gpu is None else machine["gpus"][gpu]).update(settings)
        self.write("machine.json", json.dumps(machine))

    def change_allocations(self, pid, /, **settings):
        for file in (self.sim / "allocations").glob("*.json"):
            if (allocation := json.loads(file.read_text()))["pid"] == pid:
                self.write(file, json.dumps({**allocation, **settings}))

    def run(self, *command):
        ran = subprocess.run(command, env=self.environment, capture_output=True, text=True, check=False)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    def script(self, code):
        return self.run(sys.executable, "-c", f"import gpu_janitor\n{code}")

    def start(self, *command, **options):
        self.processes.append(subprocess.Popen(command, env=self.environment, **options))
        return self.processes[-1]

    def job(self, steps, name):
        process = self.start(PROGRAMS / "sim-job", f"setpgid {steps} as={name}")
        until("the job has started", (self.sim / "pids" / name).exists)
        return process

    def orphan(self, mib):
        job = self.job(f"alloc=0:{mib} fork[ as=heir ]", "allocator")
        until("the heir has started", (self.sim / "pids/heir").exists)
        job.kill()
        job.wait()

    def agent(self):
        socket = self.environment["JANITOR_SOCKET"] = str(self.folder / "agent.sock")
        self.start(INSTALLED / "janitor-agent", "run", "--socket", socket)
        until("the agent listens", Path(socket).exists)

    def kernel(self, code="", under=()):
        self.kernels.append(Kernel([*under, sys.executable], self.folder, self.environment))
        self.kernels[-1].run(f"%load_ext gpu_janitor\nimport gpu_janitor, sys\n{code}")
        return self.kernels[-1]

    def charged_mib(self, pid):
        """By GPU, from the simulated driver's own files. A parked or ended allocation has no lock."""
        locks = Path("/proc/locks").read_text()
        allocations = [json.loads(it.read_text()) for it in (self.sim / "allocations").glob("*.json")]
        return {it["gpu"]: it["mib"] for it in allocations if it["pid"] == pid and f" {it['id']} " in locks}

    def end(self):
        for kernel in self.kernels:
            kernel.end()
        for process in self.processes:
            process.kill()
            process.wait()
        # The simulated jobs' forks end when their machine does.
        self.sim.rename(self.folder / "ended")


@pytest.fixture
def machine(tmp_path_factory):
    # A socket's path must be short.
    machine = Machine(tmp_path_factory.mktemp("m"))
    yield machine
    machine.end()
