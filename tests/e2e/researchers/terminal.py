"""Plays a shell with job control, and a person at its terminal, for `janitorctl run`."""

import fcntl
import os
import select
import signal
import subprocess
import sys
import termios

# It takes its signals one at a time, so a repeat of one would be seen before the next.
JOB = """
import os, signal
wanted = {signal.SIGINT, signal.SIGUSR1, signal.SIGWINCH, signal.SIGRTMIN, signal.SIGRTMAX}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("read", input("name? "), os.tcgetpgrp(0) == os.getpgrp(), flush=True)
while True:
    print("got", signal.sigwaitinfo(wanted).si_signo, flush=True)
"""

os.setsid()
screen, terminal = os.openpty()
fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
modes = termios.tcgetattr(terminal)
modes[3] &= ~termios.ECHO
termios.tcsetattr(terminal, termios.TCSANOW, modes)
signal.signal(signal.SIGTTOU, signal.SIG_IGN)


def become_the_foreground():
    os.setpgid(0, 0)
    os.tcsetpgrp(terminal, os.getpid())
    signal.signal(signal.SIGTTOU, signal.SIG_DFL)


def expect(text):
    seen = b""
    while len(seen) < len(text):
        assert select.select([screen], [], [], 60)[0], f"no {text!r} after {seen!r}"
        seen += os.read(screen, 1).strip(b"\r")
    assert seen.decode() == text, f"{seen!r} in place of {text!r}"


def expect_once(number):
    """`run` has dealt with that signal by the time that it passes on a later one."""
    expect(f"got {number}\n")
    os.kill(run.pid, signal.SIGRTMAX)
    expect(f"got {signal.SIGRTMAX}\n")


run = subprocess.Popen(
    [sys.argv[1], "run", "--", sys.executable, "-c", JOB],
    stdin=terminal,
    stdout=terminal,
    stderr=terminal,
    preexec_fn=become_the_foreground,  # noqa: PLW1509  This program has one thread.
)
try:
    expect("name? ")
    os.write(screen, b"ada\n")
    expect("read ada True\n")
    os.kill(run.pid, signal.SIGUSR1)
    expect_once(signal.SIGUSR1)
    os.write(screen, b"\x03")
    expect_once(signal.SIGINT)
    for number in (signal.SIGINT, signal.SIGWINCH, signal.SIGRTMIN):
        for send in (os.killpg, os.kill):
            send(run.pid, number)
            expect_once(number)

    os.write(screen, b"\x1a")
    assert os.WSTOPSIG(os.waitpid(run.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
    os.killpg(run.pid, signal.SIGCONT)
    os.kill(run.pid, signal.SIGUSR1)
    expect_once(signal.SIGUSR1)

    run.terminate()
    assert run.wait() == -signal.SIGTERM
finally:
    run.kill()
print("all as without run")
