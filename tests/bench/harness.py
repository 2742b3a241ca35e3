"""What rows are made of: mounts, files, timed loops, units and targets."""

import contextlib
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD", SOURCE / "build"))
MOUNT_PATIENCE = 30


class Skip(Exception):
    """This machine cannot run the row."""


class Failure(Exception):
    """The row did not measure what it says."""


@dataclass(frozen=True)
class Unit:
    name: str
    scale: float


GB_S = Unit("GB/s", 1e9)
MICROSECONDS = Unit("us", 1e-6)
MILLISECONDS = Unit("ms", 1e-3)
KIBIBYTES = Unit("KiB", KIB)
MEBIBYTES = Unit("MiB", MIB)
PERCENT = Unit("%", 0.01)


@dataclass(frozen=True)
class Row:
    """One line of the report: the ratio of `subject` to `baseline`, and its target.

    `fixture` is a function of a Scene that mounts and makes what the row needs. `subject` and
    `baseline` take one sample each from the same Scene. Neighbouring rows with the same fixture
    share it. With `is_absolute`, the target is for the subject itself, in `unit`. `against` names
    the baseline, for reports that are read without the manual.
    """

    name: str
    fixture: Callable
    subject: Callable
    baseline: Callable
    unit: Unit
    at_least: Optional[float] = None
    at_most: Optional[float] = None
    rounds: int = 7
    warm_up: bool = True
    is_absolute: bool = False
    against: str = ""

    def target(self):
        bound = f">= {self.at_least}" if self.at_most is None else f"<= {self.at_most}"
        return f"{bound} {self.unit.name}" if self.is_absolute else bound

    def met_by(self, value, ratio):
        judged = value if self.is_absolute else ratio
        return judged >= self.at_least if self.at_most is None else judged <= self.at_most


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode:
        raise Failure(result.stderr.strip() or f"{command[0]} exited with {result.returncode}")
    return result.stdout


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def timed(loop, path, n=1):
    """Seconds that a loop of timed.c takes."""
    return float(run(BUILD / "tests/bench/timed", loop, path, n))


def rate(loop, path, n=1):
    """Bytes a second, for a loop that covers the file once, with none of it in the page cache."""
    drop_clean_pages(path)
    return path.stat().st_size / timed(loop, path, n)


def latency(loop, path, count=200_000):
    return timed(loop, path, count) / count


def make_file(path, size):
    """Sets the size first, then fills the file with noise."""
    with path.open("wb") as file:
        file.truncate(size)
    timed("write", path)
    return path


def drop_clean_pages(path):
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def drop_cache(path):
    """Writes out and forgets this one file's page cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
    drop_clean_pages(path)


def memory_sum(path, *keys):
    """Bytes, from a file such as /proc/meminfo."""
    fields = dict(line.split(":", 1) for line in Path(path).read_text().splitlines())
    return sum(int(fields[key].split()[0]) * KIB for key in keys)


def page_cache():
    """Of the whole machine, without shared memory."""
    return memory_sum("/proc/meminfo", "Active(file)", "Inactive(file)")


def warm_cache(path):
    block = bytearray(16 * MIB)
    with path.open("rb", buffering=0) as file:
        while file.readinto(block):
            pass


def package():
    """This tree's Python package, which child processes can then import too."""
    directory = str(SOURCE / "client/python")
    if directory not in sys.path:
        sys.path.insert(0, directory)
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if directory not in paths:
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [directory, *paths]))
    os.environ["DEVMEMFS_LIBRARY"] = str(BUILD / "libdevmemfs.so.0")
    return importlib.import_module("devmemfs")


class Device:
    """A device's directory in a mount."""

    def __init__(self, path):
        self.path = path
        self.buffers = path / "buffers"

    def beside(self, name):
        return Device(self.path.with_name(name))

    def ctl(self, command):
        with (self.path / "ctl").open("wb", buffering=0) as file:
            file.write(command.encode() + b"\n")

    def _lookup(self, name, key):
        lines = (self.path / name).read_text().splitlines()
        return next(line.partition(" ")[2] for line in lines if line.startswith(key + " "))

    def info(self, key):
        return self._lookup("info", key)

    def stat(self, key):
        return int(self._lookup("stats", key))

    def daemon_memory(self):
        """Device memory is shared memory, so it is not in this sum."""
        return memory_sum(f"/proc/{self.info('pid')}/status", "RssAnon", "VmPTE")


class Scene(contextlib.ExitStack):
    """Owns directories and mounts until it closes. A fixture keeps its own things on it too."""

    def __init__(self, size, disk):
        super().__init__()
        self.size = size
        self.disk = disk
        self.mount_seconds = None
        # A fixture sets it when the device is a stand-in. Targets are then not judged.
        self.emulated = False

    def inner(self):
        """A scene for what one sample alone needs."""
        return Scene(self.size, self.disk)

    def directory(self, parent=None):
        made = tempfile.TemporaryDirectory(prefix="devmemfs-bench.", dir=parent or self.disk)
        return Path(self.enter_context(made))

    def shm(self):
        return self.directory("/dev/shm")

    def serve(self, name, command, point, env=None):
        """Starts a filesystem that stays in the foreground, and waits until it is on `point`."""
        server = self.enter_context(subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL))
        self.callback(server.terminate)
        deadline = time.monotonic() + MOUNT_PATIENCE
        while not point.is_mount():
            if server.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"{name} did not mount")
            time.sleep(0.01)

    def bindfs(self, source):
        if not shutil.which("bindfs"):
            raise Skip("needs bindfs")
        point = Path(tempfile.mkdtemp(prefix="devmemfs-bench."))
        self.callback(point.rmdir)
        run("bindfs", "--no-allow-other", source, point)
        self.callback(run, "fusermount3", "-u", point)
        return point

    def mount(self, source="ram0", **options):
        """Returns the first device of `source`; the others are beside it."""
        # Not a TemporaryDirectory, which would empty a mount that failed to go away.
        point = Path(tempfile.mkdtemp(prefix="devmemfs-bench."))
        self.callback(point.rmdir)
        text = ",".join(f"{key}={value}" for key, value in options.items())
        try:
            self.mount_seconds = seconds(run, BUILD / "devmemfs", source, point, "-o", text)
        except Failure as failure:
            lacks_direct = options.get("access") == "direct" and "direct" in str(failure)
            if lacks_direct or "unknown option" in str(failure):
                raise Skip(failure) from None
            raise
        self.callback(run, BUILD / "umount.devmemfs", point)
        return Device(point / source.split(",")[0])
