"""The Python of mappings.bats."""

import mmap
import os
import signal
import threading

from prelude import (
    STORE,
    K,
    M,
    T,
    ctl,
    equal,
    eventually,
    fails_with,
    in_parallel,
    is_gone,
    map_and_close,
    slurp,
    stat_of,
)


def map_buffer(name):
    path = f"buffers/{name}"
    fd = os.open(path, os.O_RDWR)
    return path, fd, mmap.mmap(fd, 0)


def save_live_mapping(name):
    path, fd, mapping = map_buffer(name)
    for save in (
        lambda: ctl(f"commit {path}"),
        lambda: os.fsync(fd),
        lambda: os.setxattr(path, "user.devmem.ctl", b"commit"),
        lambda: ctl("commit ."),
    ):
        written = stat_of("store_write_bytes")
        mapping[3 * M : 3 * M + 4 * K] = os.urandom(4 * K)
        save()
        equal(slurp(f"{STORE}/{name}"), mapping[:])
        ctl(f"commit {path}")
        assert 0 < stat_of("store_write_bytes") - written <= 64 * K


def invalidate(name):
    path, fd, mapping = map_buffer(name)
    data = bytearray(mapping)
    mapping[:4] = data[:4] = b"host"
    data[M : M + 4 * K] = os.urandom(4 * K)
    os.pwrite(fd, data[M : M + 4 * K], M)
    ctl(f"invalidate {path} offset=1M length=4K")
    equal(mapping[:], data)
    ctl(f"invalidate {path}")
    equal(mapping[:], data)
    equal(os.pread(fd, 4 * M, 0), data)


def exit_unsynced(name):
    _, _, mapping = map_buffer(name)
    mapping[M : M + 6] = b"unsync"
    os._exit(0)


def terminate(daemon):
    mappings = [map_and_close(f"buffers/{name}") for name in ("pinned", "loose")]
    for mapping in mappings:
        mapping[M : M + 4] = b"live"
    daemon = int(daemon)
    os.kill(daemon, signal.SIGTERM)
    eventually(lambda: is_gone(daemon))


def larger_than_device():
    with open("buffers/f", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        equal(mapping[:], slurp(f"{T}/f"))
        mapping[:] = data = os.urandom(16 * M)
        ctl("commit buffers/f")
        equal(slurp(f"{STORE}/f"), data)


def race_invalidate():
    data = slurp(f"{T}/f")
    start = threading.Barrier(400)

    def read(n):
        start.wait()
        with open("buffers/f", "rb") as file:
            with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
                # A system call takes the page faults, so Python's lock is not held.
                os.pwrite(sink, memoryview(mapping)[n * 8 * K :][: 64 * K], n * 64 * K)
            equal(os.pread(file.fileno(), 64 * K, n * K), data[n * K :][: 64 * K])
        equal(os.pread(sink, 64 * K, n * 64 * K), data[n * 8 * K :][: 64 * K])

    def invalidate():
        start.wait()
        ctl("invalidate buffers/f")

    sink = os.memfd_create("sink")
    in_parallel([lambda n=n: read(n) for n in range(200)] + [invalidate] * 200)


def direct_mapping():
    fd = os.open("buffers/f", os.O_RDWR)
    mapping = mmap.mmap(fd, 0)
    mapping[:6] = b"mapped"
    equal(os.pread(fd, 6, 0), b"mapped")
    os.pwrite(fd, b"direct", 0)
    equal(mapping[:6], b"direct")


def direct_hold():
    mapping = map_and_close("buffers/f")
    ctl("unpin buffers/f")
    slurp("buffers/other")
    with fails_with("EBUSY"):
        ctl("evict buffers/f")
    equal(stat_of("held"), 4 * M)
    equal(bytes(mapping), slurp(f"{T}/f"))
    mapping[:4] = b"late"
    equal(slurp("buffers/f")[:4], b"late")


def timer():
    mapping = map_and_close("buffers/f")
    mapping[:5] = b"timer"
    eventually(lambda: slurp(f"{STORE}/f")[:5] == b"timer")


def pin_while_open():
    for first, second in ("unpin", "pin"), ("pin", "unpin"):
        ctl(f"{first} buffers/f")
        with open("buffers/f", "r+b", 0) as early:
            ctl(f"{second} buffers/f")
            with open("buffers/f", "r+b", 0) as late, mmap.mmap(late.fileno(), 0) as mapping:
                mapping[:8] = mark = os.urandom(8)
                mapping.flush()
                equal(early.read(8), mark)
