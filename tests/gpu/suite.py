"""The real-GPU suite: `suite.py PROGRAMS [NAME...]`. It changes no setting of the GPU, and resets nothing."""

import json
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from dataclasses import dataclass

from activity import hung_rank, lightly_used_server
from cycles import park_by_rule
from fleet import NODE, Fleet, nvidia_smi, used_mib
from in_notebook import wheel_in_notebook
from jobs import Job, parent_of, until
from parking import park_and_wake, park_refusals
from researchers import run_cleans_up
from speed import speed
from unpinning import unpin_writer_and_loaders

TRAIN = "python3 train.py"
TORCHRUN = "python3 -m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 train.py busy"
HEIR, WORKER = "orphan/dead-allocator", "orphan/lost-launcher"
MAYBE_HEIR, MAYBE_WORKER = "suspect/dead-allocator", "suspect/lost-launcher"
LINGERING_MIB = 32


@dataclass
class Shape:
    """One job. The verdicts, and whether it is a leftover, are model-labelled from how it is built."""

    command: str
    verdict: str
    unseen: str | None = None
    gets: int | None = None
    leftover: bool = False
    ready: int = 1
    shell_stays: bool = True


def killed(command, verdict, unseen=None, **rest):
    return Shape(command, verdict, unseen, **{"gets": signal.SIGKILL, "leftover": bool(verdict), **rest})


SHAPES = {
    "fork": [killed(f"{TRAIN} fork", HEIR)],
    "keep_ctl": [killed(f"{TRAIN} keep /dev/nvidiactl", HEIR)],
    "keep_gpu": [killed(f"{TRAIN} keep /dev/nvidia", HEIR)],
    "keep_uvm": [killed(f"{TRAIN} keep /dev/nvidia-uvm", HEIR, MAYBE_HEIR)],
    "keep_none": [killed(f"{TRAIN} keep none", HEIR, MAYBE_HEIR)],
    "loader_stuck": [killed(f"{TRAIN} loader stuck", HEIR)],
    "loader_clean": [killed(f"{TRAIN} loader", "")],
    "exec_child": [killed(f"{TRAIN} exec_child", "")],
    "spawn": [killed(f"{TRAIN} pool spawn", WORKER, ready=2)],
    "forkserver": [killed(f"{TRAIN} pool forkserver", WORKER)],
    "fork_first": [killed(f"{TRAIN} pool fork", WORKER, MAYBE_WORKER)],
    "fork_pool": [killed("python3 launched.py pool", WORKER, f"{MAYBE_WORKER}, {MAYBE_WORKER}", ready=2)],
    "lightning": [killed("python3 launched.py lightning", WORKER, MAYBE_WORKER, ready=2)],
    "accelerate": [killed("accelerate launch --num_processes 1 train.py idle 1", MAYBE_WORKER, "detached")],
    "helper": [Shape("python3 launched.py helper", MAYBE_HEIR, HEIR)],
    "torchrun": [killed(TORCHRUN, WORKER, MAYBE_WORKER, ready=2)],
    "engine": [killed(f"{TRAIN} engine", WORKER, MAYBE_WORKER)],
    "heir_working": [killed(f"{TRAIN} heir_working", MAYBE_HEIR, leftover=False)],
    "neighbours": [killed(f"{TRAIN} fork", HEIR)] * 2 + [Shape(f"{TRAIN} busy 2", "active")],
    "zombie_leader": [Shape(f"{TRAIN} zombie_leader", "active")],
    "stopped": [Shape(f"{TRAIN} busy", "stopped", gets=signal.SIGSTOP)],
    "nohup_busy": [Shape(f"nohup {TRAIN} busy 2", "detached", shell_stays=False)],
    "nohup_idle": [Shape(f"nohup {TRAIN} idle 3", "detached", shell_stays=False)],
    "setsid_idle": [Shape(f"setsid {TRAIN} idle 3", "detached", shell_stays=False)],
    "daemon": [Shape(f"{TRAIN} daemon", "detached")],
    "torchrun_detached": [Shape(f"setsid {TORCHRUN}", "detached", ready=2, shell_stays=False)],
    "container_pid1": [Shape(f"unshare -pf --mount-proc {TRAIN} busy 2", "active")],
    "context": [Shape(f"{TRAIN} idle 0", "active")],
    "monitor": [Shape(f"{TRAIN} monitor", "active")],
}


def verdicts(node, job):
    pids = job.pids()
    groups = [group for group in node["groups"] if any(it["pid"] in pids for it in group["processes"])]
    return ", ".join("/".join(filter(None, [group["verdict"], group["reason"]])) for group in groups)


def run_shapes(fleet, shapes, jobs, score):
    baseline = used_mib()
    jobs += [Job(shape.command, shape.shell_stays) for shape in shapes]
    pairs = list(zip(shapes, jobs, strict=True))
    for shape, job in pairs:
        job.wait_ready(shape.ready)
    running = {group["verdict"] for group in fleet.node()["groups"]}
    expected = {shape.verdict.split("/")[0] for shape in shapes if not shape.gets}
    assert not running & {"orphan", "suspect"} - expected, f"accused while it ran: {running}"
    for shape, job in pairs:
        if shape.gets:
            job.signal(job.main, shape.gets)
            until(
                "the signal has acted", lambda s=shape, j=job: s.gets != signal.SIGKILL or not j.owns(j.main)
            )
        if not shape.verdict:
            until("the holders have left by themselves", lambda job=job: not job.holders())
    # Lets the driver finish with the dead, and start-up work pass out of the window that `busy` looks at.
    time.sleep(2.5)
    seen, unseen = fleet.node(), fleet.node(unseen=True)
    for shape, job in pairs:
        found = (verdicts(seen, job), verdicts(unseen, job))
        assert found == (shape.verdict, shape.unseen or shape.verdict), (
            f"{found}\n{json.dumps(seen['groups'])}"
        )

    listed = {int(pid) for pid in nvidia_smi("--query-compute-apps=pid") if pid.strip().isdigit()}
    ours = fleet.planned("--include busy", jobs)
    ours_unseen = {it["pid"] for g in unseen["groups"] if g["verdict"] == "orphan" for it in g["processes"]}
    for shape, job in pairs:
        if holders := job.holders():
            methods = {
                "GPU Janitor, with a running agent": ours,
                "GPU Janitor, with no history": ours_unseen,
                "`fuser -k`: every holder": holders,
                "holders whose parent is pid 1": {pid for pid in holders if parent_of(pid) == 1},
                "the pids in NVML's list": listed,
            }
            score["leftovers" if shape.leftover else "wanted"] += 1
            for method, victims in methods.items():
                score[method, "found"] += shape.leftover and holders <= victims
                score[method, "killed"] += not shape.leftover and bool(holders & victims)

    wanted = {job: job.holders() for shape, job in pairs if not shape.verdict.startswith("orphan")}
    said = (
        fleet.ctl(f"reclaim {NODE} --include busy --yes").stdout.strip().splitlines()[-1]
        if ours
        else "spared"
    )
    assert all(job.holders() == wanted.get(job, set()) for job in jobs), "the wrong processes are left"
    assert wanted or used_mib() <= baseline + LINGERING_MIB, f"{used_mib() - baseline} MiB did not come back"
    return f"{', '.join(shape.verdict or 'no holder' for shape in shapes)}: {said}"


def main_job(fleet, jobs):
    """The README's example."""
    jobs += [Job(f"{TRAIN} fork"), Job(f"nohup {TRAIN} busy", stays=False)]
    dying, healthy = jobs
    for job in jobs:
        job.wait_ready(1)
    fleet.node()
    dying.signal(dying.main, signal.SIGKILL)
    until("the job is dead", lambda: not dying.owns(dying.main))
    time.sleep(2.5)
    before, heirs = used_mib(), dying.holders()
    fleet.show(f"ps {NODE}")
    fleet.show(f"explain {NODE} --pid {dying.main}")
    assert fleet.planned("--gpu 0", jobs) == heirs == dying.holders() and len(heirs) == 2
    fleet.show(f"reclaim {NODE} --gpu 0 --yes --reason leak")
    assert not dying.holders() and healthy.holders()
    outcome = json.loads(fleet.ctl("audit --json").stdout)["entries"][-1]["outcome"]
    assert abs(outcome["freed_bytes"] / 2**20 - (before - used_mib())) <= LINGERING_MIB, outcome
    assert "reclaimed by admin (order" in fleet.show(f"history {NODE}")
    assert "leak" in fleet.show("audit --limit 2")
    return f"nvidia-smi agrees: {before - used_mib()} MiB came back"


def reset_dry_run(fleet, jobs):
    """Only ever with --dry-run, and the agent could not reset in any case."""
    fleet.show(f"reset {NODE} --gpu 0 --dry-run", codes=(0, 3))

    def blockers():
        plan = json.loads(fleet.ctl(f"reset {NODE} --gpu 0 --dry-run --json", codes=(0, 3)).stdout)["plan"]
        return [blocker["what"] for blocker in plan["nodes"][0]["preflight"]["blockers"]]

    without = blockers()
    jobs.append(Job(f"{TRAIN} idle 1"))
    jobs[0].wait_ready(1)
    fleet.show(f"reset {NODE} --gpu 0 --dry-run", codes=(3,))
    added = [what for what in blockers() if what not in without]
    assert len(added) == 1 and f"pid {jobs[0].main}," in added[0], added
    return f"blockers: {len(without)} with no holder, and one more with a holder"


def print_score(score):
    print(
        f"\n| Method | Leftovers cleared, of {score['leftovers']} | Wanted jobs killed, of {score['wanted']} |"
    )
    print("|---|---|---|")
    for method in [key[0] for key in score if key[1] == "found"]:
        print(f"| {method} | {score[method, 'found']} | {score[method, 'killed']} |")


def main(programs, *chosen):
    # Under `nohup` every job would inherit an ignored HUP, which changes its verdict.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    print(*nvidia_smi("--query-gpu=name,driver_version"), f"Linux {os.uname().release}", sep="; ")
    score, tally = Counter(), Counter()
    tests = {
        test.__name__: test
        for test in (
            main_job,
            unpin_writer_and_loaders,
            reset_dry_run,
            park_and_wake,
            park_by_rule,
            park_refusals,
            run_cleans_up,
            wheel_in_notebook,
            speed,
            hung_rank,
            lightly_used_server,
        )
    }
    tests |= {name: lambda fleet, jobs, s=s: run_shapes(fleet, s, jobs, score) for name, s in SHAPES.items()}
    with tempfile.TemporaryDirectory(prefix="janitor-gpu-") as folder:
        fleet = Fleet(programs, folder)
        try:
            fleet.start()
            if any(group["verdict"] != "system" for group in fleet.node()["groups"]):
                raise SystemExit("the suite needs GPUs that nobody else is using:\n" + fleet.ctl("ps").stdout)
            for name in chosen or [name for name in tests if name != "speed"]:
                if (name == "container_pid1" and os.geteuid() != 0) or (
                    name == "accelerate" and not shutil.which(name)
                ):
                    tally["skipped"] += 1
                    continue
                jobs, baseline = [], used_mib()
                try:
                    print(f"ok    {name}: {tests[name](fleet, jobs)}")
                    tally["passed"] += 1
                except (AssertionError, OSError):
                    print(f"FAIL  {name}: {traceback.format_exc()}")
                    tally["failed"] += 1
                finally:
                    for job in jobs:
                        job.end()
                until("the GPU is empty again", lambda b=baseline: used_mib() <= b + LINGERING_MIB)
        finally:
            fleet.stop()
    if score:
        print_score(score)
    print(f"\n{tally['passed']} passed, {tally['failed']} failed, {tally['skipped']} skipped")
    sys.exit(tally["failed"] > 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
