"""A mount whose daemon is measured, step by step."""

import contextlib
import resource
import time

import rig

from prelude import DEV, STORE, K, M, eventually, require, slurp

DESCRIPTOR_LIMIT = 1024
# Threads, their stacks and their staging buffers, however little there is to do.
FIXED_MEMORY = 64 * M
FIXED_DESCRIPTORS = 24
# Each purpose of include/dm/descriptors.h may keep this many.
SHARE = DESCRIPTOR_LIMIT // 8


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Meter:
    def __init__(self, stored, full):
        resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTOR_LIMIT, DESCRIPTOR_LIMIT))
        self.stored, self.full = stored, full
        self.seconds = {}  # of the daemon's processor time, for each step
        self.most_memory = self.most_descriptors = 0

    def mount(self, memory, shares=0, options="size=8G"):
        """From now on, it may take `memory` beside its files' data, and keep `shares`."""
        if self.stored:
            options += f",store={STORE},page_size=64K,commit_interval=0"
        self.daemon = rig.Daemon(options)
        require(self.daemon.mounted, self.daemon.said())
        self.proc = f"/proc/{self.daemon.process.pid}"
        self.memory_bound = FIXED_MEMORY + memory
        self.descriptor_bound = FIXED_DESCRIPTORS + shares * SHARE
        if b"san.so" in slurp(f"{self.proc}/maps"):
            self.memory_bound = float("inf")

    def spent(self):
        """The clock id is the one that clock_getcpuclockid(3) would give."""
        return time.clock_gettime(~self.daemon.process.pid << 3 | 2)

    def memory(self):
        """Without root, data may lie in the daemon's own pages, which are kept out of dumps."""
        total = 0
        for line in slurp(f"{self.proc}/smaps").splitlines():
            if line.startswith(b"Anonymous:"):
                size = int(line.split()[1]) * K
            elif line.startswith(b"VmFlags:") and b"dd" not in line.split():
                total += size
        return total

    @contextlib.contextmanager
    def step(self, name):
        before = self.spent()
        yield
        self.seconds[name] = self.spent() - before
        eventually(
            lambda: self.daemon.descriptors() <= self.descriptor_bound,
            f"descriptors to close: {name}",
        )
        memory = self.memory()
        require(memory <= self.memory_bound, f"after {name}, it has {memory // M} MiB")
        self.most_memory = max(self.most_memory, memory)
        self.most_descriptors = max(self.most_descriptors, self.daemon.descriptors())

    def wait(self, name):
        """For the report: what the flusher spends while nothing happens."""
        if self.full:
            with self.step(name):
                time.sleep(5)

    def unmount(self, name="unmount"):
        require(not slurp(f"{DEV}/errors"), slurp(f"{DEV}/errors"))
        before = self.spent() + children_seconds()
        self.daemon.unmount()
        self.seconds[name] = children_seconds() - before


def compare(tenth, whole):
    yield "daemon's processor time at a tenth and at full size, in seconds, and their ratio"
    for name, seconds in whole.seconds.items():
        less = tenth.seconds[name]
        yield f"{name:24}{less:9.3f}{seconds:9.3f}{seconds / max(less, 1e-6):7.1f}"
    less, more = tenth.most_memory / M, whole.most_memory / M
    yield f"{'memory, MiB':24}{less:9.1f}{more:9.1f}{more / less:7.1f}"
    yield f"{'descriptors':24}{tenth.most_descriptors:9}{whole.most_descriptors:9}"
