"""The daemon, its injected faults and its disk, in a scratch directory from helpers.bash."""

import contextlib
import ctypes
import errno
import fcntl
import functools
import glob
import mmap
import os
import struct
import subprocess
import sys
from pathlib import Path

from prelude import (
    DEV,
    LIBC,
    MNT,
    STORE,
    Broken,
    T,
    call,
    eventually,
    is_mounted,
    opened,
    require,
    slurp,
)

BUILD = os.environ["BUILD"]
BUFFERS = f"{DEV}/buffers"
TIERED = bool(os.environ.get("TIERED"))


def contents(path):
    """The file's contents, or None if there is no such file."""
    try:
        return slurp(path)
    except FileNotFoundError:
        return None


def write_mapped(mapping, data, offset):
    """The kernel does the storing, so that a dead daemon means an error and not SIGBUS."""
    with open(os.memfd_create("source"), "r+b", buffering=0) as source:
        source.write(data)
        with memoryview(mapping) as whole, whole[offset : offset + len(data)] as part:
            if os.preadv(source.fileno(), [part], 0) != len(data):
                raise OSError(errno.EFAULT, "a page could not be had")


@functools.cache
def tiered(options):
    script = Path(__file__).parents[3] / "common/tiered"
    return subprocess.check_output([script, "ram0", options], text=True).strip()


def stat_of(key):
    """The sum over the devices."""
    lines = b"".join(map(slurp, glob.glob(f"{MNT}/*/stats"))).decode().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"{key} "))


class Injector:
    """The `struct plan` of inject.c."""

    KINDS = (
        *("nothing", "store", "allocation", "store-write"),
        *("no-file-sync", "no-directory-sync", "device"),
    )
    FOREVER = 2**31 - 1

    class Plan(ctypes.Structure):
        _fields_ = (
            *((name, ctypes.c_int) for name in ("kind", "calls", "first", "last", "error")),
            ("prefix", ctypes.c_char * 4096),
            ("failed_call", ctypes.c_char * 32),
            ("failed_path", ctypes.c_char * 4096),
        )

    def __init__(self):
        self.environment = {
            "INJECT_PLAN": f"{T}/plan",
            "LD_PRELOAD": f"{BUILD}/tests/promises/safety/inject.so",
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        }
        with opened(f"{T}/plan", os.O_RDWR | os.O_CREAT) as fd:
            os.ftruncate(fd, ctypes.sizeof(self.Plan))
            self.plan = self.Plan.from_buffer(mmap.mmap(fd, 0))

    def arm(self, kind, first=1, last=FOREVER, error=errno.EIO, prefix=STORE):
        plan = self.plan
        plan.calls, plan.first, plan.last, plan.error = 0, first, last, error
        plan.prefix, plan.failed_call, plan.failed_path = prefix.encode(), b"", b""
        plan.kind = self.KINDS.index(kind)

    def disarm(self):
        """Returns the call that was failed first, if any."""
        self.plan.kind = 0
        return self.plan.failed_call.decode()


class Daemon:
    """Mounts ram0. `mounted` is false if it gave up instead."""

    def __init__(self, options, injector=None):
        environment = {**os.environ, **(injector.environment if injector else {})}
        source = "ram0"
        if TIERED and "store=" in options:
            source, options = "ram0,tier0", tiered(options)
        with open(f"{T}/log", "wb") as log:
            command = [f"{BUILD}/devmemfs", source, MNT, "-f", "-o", options]
            self.process = subprocess.Popen(command, cwd=T, env=environment, stdout=log, stderr=log)
        started = slurp(f"/proc/{self.process.pid}/stat").rsplit(b") ", 1)[1].split()[19]
        with open(f"{T}/pids", "a") as pids:
            print(self.process.pid, int(started), file=pids)
        eventually(lambda: self.answers() or not self.is_alive(), "the mount")
        self.mounted = self.is_alive()
        self.first_descriptors = self.descriptors() if self.mounted else 0

    def answers(self):
        """Changing directory is its last step in mounting."""
        with contextlib.suppress(FileNotFoundError, PermissionError):
            return os.readlink(f"/proc/{self.process.pid}/cwd") == "/" and is_mounted(MNT)

    def is_alive(self):
        return self.process.poll() is None

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def said(self):
        return slurp(f"{T}/log").decode(errors="replace")

    @staticmethod
    def detach():
        if os.geteuid() == 0:
            call(LIBC.umount2, MNT.encode(), 2)
        else:
            subprocess.run(["fusermount3", "-uz", MNT], check=True)

    def wait(self):
        try:
            eventually(lambda: not self.is_alive(), "the daemon to end")
        except Broken:
            for stack in glob.glob(f"/proc/{self.process.pid}/task/*/stack"):
                with contextlib.suppress(OSError):
                    print(stack, slurp(stack).decode(), sep="\n", file=sys.stderr)
            raise
        return self.process.returncode

    def unmount(self):
        self.detach()
        require(self.wait() == 0, f"the daemon ended with {self.process.returncode}")

    def kill(self):
        self.process.kill()
        require(self.wait() == -9, f"the daemon had ended with {self.process.returncode}")


class Disk:
    """A store on a disk image, which the caller has made and mounted."""

    SHUTDOWN, WITHOUT_FLUSHING = 0x8004587D, 2
    LOOP_MAJOR = 7

    def cut_power(self):
        with opened(STORE, os.O_RDONLY) as fd:
            # On any other filesystem, this would stop the machine's own.
            ours = os.path.ismount(STORE) and os.major(os.fstat(fd).st_dev) == self.LOOP_MAJOR
            require(ours, "the store is not on a disk image")
            fcntl.ioctl(fd, self.SHUTDOWN, struct.pack("I", self.WITHOUT_FLUSHING))

    def restart(self):
        image = f"{T}/image"
        is_xfs = f" {STORE} xfs ".encode() in slurp("/proc/self/mounts")
        subprocess.run(["umount", STORE], check=True)
        # Another mount namespace may keep the dead filesystem, which a new mount would then join.
        if subprocess.check_output(["losetup", "--associated", image]):
            subprocess.run(["cp", "--sparse=always", image, f"{image}.new"], check=True)
            os.rename(f"{image}.new", image)
        options = "loop,nouuid" if is_xfs else "loop"
        subprocess.run(["mount", "-o", options, image, STORE], check=True)

    def flush(self):
        with opened(STORE, os.O_RDONLY) as fd:
            call(LIBC.syncfs, fd)
