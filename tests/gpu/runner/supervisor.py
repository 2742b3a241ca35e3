"""Runs a command, and leaves nothing of it behind: supervisor.py DIRECTORY COMMAND...

When the command ends, or standard input closes, as it does if the runner dies, the supervisor kills
every descendant, unmounts what is under DIRECTORY and removes it. It exits as the command did.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

PR_SET_CHILD_SUBREAPER = 36
SECONDS_TO_DIE = 4
MNT_FORCE, MNT_DETACH = 1, 2

libc = ctypes.CDLL(None)


class Process(NamedTuple):
    pid: int
    name: str
    state: str
    parent: int
    session: int
    threads: int


def processes() -> list[Process]:
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError):
            head, _, tail = Path("/proc", pid, "stat").read_text(errors="replace").rpartition(") ")
            state, parent, _, session, *rest = tail.split()
            numbers = map(int, (parent, session, rest[13]))
            found.append(Process(int(pid), head.partition(" (")[2], state, *numbers))
    return found


def descendants() -> list[Process]:
    """The session finds orphans too, on a kernel without subreapers."""
    everyone, me = processes(), os.getpid()
    family = {me} | {each.pid for each in everyone if each.session == me}
    while more := {each.pid for each in everyone if each.parent in family} - family:
        family |= more
    alive = (each for each in everyone if each.state != "Z" or each.threads > 1)
    return [each for each in alive if each.pid in family and each.pid != me]


def say(what: str, found: list[Process]) -> None:
    names = ", ".join(f"{each.name} (pid {each.pid}, state {each.state})" for each in found)
    with contextlib.suppress(OSError):
        os.write(2, f"{what}: {names}\n".encode())


def mounts_under(directory: str) -> list[bytes]:
    """Newest first. The runner's directories have no character that mountinfo escapes."""
    points = [line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines()]
    ours = [point for point in points if point.startswith(os.fsencode(directory) + b"/")]
    return [point.decode("unicode_escape").encode("latin-1") for point in reversed(ours)]


def unmount(point: bytes) -> None:
    """MNT_FORCE aborts a FUSE connection, which frees whoever waits on it."""
    if libc.umount2(point, MNT_FORCE | MNT_DETACH) and shutil.which("fusermount3"):
        subprocess.run([b"fusermount3", b"-uzq", point], stderr=subprocess.DEVNULL, check=False)


def clean_up(directory: str) -> None:
    deadline = time.monotonic() + SECONDS_TO_DIE
    while True:
        alive, points = descendants(), mounts_under(directory)
        if not (alive or points):
            shutil.rmtree(directory, ignore_errors=True)
        if not (alive or os.path.exists(directory)) or time.monotonic() > deadline:
            break
        for process in alive:
            with contextlib.suppress(OSError):
                os.kill(process.pid, signal.SIGKILL)
        for point in points:
            unmount(point)
        time.sleep(0.01)
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    if alive:
        say("these cannot be killed", alive)


def reap(child: int) -> int | None:
    """Reaps orphans too, since a test may wait for a daemon to be gone."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == child:
            status = os.waitstatus_to_exitcode(ended[1])
            return status if status >= 0 else 128 - status
    return None


def supervise(command: list[str], directory: str) -> int:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, cwd=directory)
    while (status := reap(child.pid)) is None:
        if select.select([0], [], [], 0.02)[0]:
            say("still running", descendants())
            # A check in Python answers with its stack.
            os.kill(child.pid, signal.SIGTERM)
            time.sleep(0.2)
            return 128 + signal.SIGTERM
    return status


def main(directory: str, *command: str) -> int:
    libc.prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return supervise(list(command), directory)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        clean_up(directory)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
