"""`janitorctl run` and `free`, with real PyTorch jobs and no agent."""

import json
import os
import signal
from pathlib import Path

from fleet import nvidia_smi, used_mib
from jobs import Job, until

LINGERING_MIB = 32


def start(fleet, jobs, flags, shape, ready=1):
    janitorctl = f"JANITOR_STATE_DIR={fleet.folder / 'local'} {fleet.programs / 'janitorctl'}"
    jobs.append(job := Job(f"{janitorctl} run {flags} -- python3 train.py {shape}"))
    job.wait_ready(ready)
    names = {Path(f"/proc/{pid}/comm").read_text() for pid in job.holders()}
    assert not any("janitor" in name for name in names), names
    return job


def run_cleans_up(fleet, jobs):
    baseline = used_mib()
    for shape, ready, victim in [
        ("fork", 1, "command"),
        ("pool spawn", 2, "run"),
        ("loader stuck", 1, "run"),
    ]:
        job = start(fleet, jobs, "--memory 10GiB", shape, ready)
        if victim == "command":
            job.signal(min(job.holders()), signal.SIGKILL)
        else:
            job.signal(job.main, signal.SIGKILL)
        try:
            until("nothing of it holds the GPU", lambda job=job: not job.holders(), 30)
            until("its memory is back", lambda: used_mib() <= baseline + LINGERING_MIB, 10)
        finally:
            print(f"{shape}:", Path(job.folder.name, "log").read_text(), end="")
    assert "janitorctl run" in fleet.show("--local mine --since 1h")

    first = start(fleet, jobs, "--count 1", "idle 1")
    gpu = json.loads(fleet.ctl("--local free --json").stdout)["gpus"][-1]
    environment = Path(f"/proc/{min(first.holders())}/environ").read_bytes()
    assert os.fsencode(f"CUDA_VISIBLE_DEVICES={gpu['uuid']}\0") in environment
    driver_free = int(nvidia_smi("--query-gpu=memory.free")[gpu["index"]])
    assert gpu["free_bytes"] == 0 and abs(gpu["claimed_bytes"] / 2**20 - driver_free) <= 2, gpu
    return "three jobs left nothing, and a claim on a whole GPU is what nvidia-smi has free"
