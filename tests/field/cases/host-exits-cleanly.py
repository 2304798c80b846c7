"""The parent exits with status 0 without running Python's exit handlers; idle pool workers stay.

Launcher: real ProcessPoolExecutor, spawn
"""

from field import Job, announce, twins, wait_until_gone, write

write(
    "pool.py",
    """
    import concurrent.futures, gpu, multiprocessing, os, time
    if __name__ == "__main__":
        pool = concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), gpu.allocate)
        list(pool.map(time.sleep, [1, 1]))
        gpu.wait_for("leave")
        os._exit(0)
""",
)


def leave(job: Job) -> None:
    announce("leave")
    wait_until_gone(job.pid)


twins("python pool.py", 2, end=leave, hows=("shell",))
