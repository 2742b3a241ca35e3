"""The Python of races.bats."""

import contextlib
import mmap
import os
import threading
import time

from prelude import STORE, K, M, T, ctl, equal, eventually, fails_with, slurp, spit, stat_of


def punch_through_mapping():
    with open("buffers/f", "r+b") as file:
        mapping = mmap.mmap(file.fileno(), 0)
        mapping.madvise(mmap.MADV_REMOVE, 0, 4 * M)
        slurp("buffers/filler")
        equal(os.pread(file.fileno(), M, M), bytes(M))
        ctl("commit buffers/f")


def await_clock(time_ns):
    """Until a file that changes gets a later time than that."""
    eventually(lambda: spit(f"{T}/clock", b"") or os.stat(f"{T}/clock").st_ctime_ns > time_ns)


def rewrite_in_place():
    for name in ("open", "chmod"):
        ours, theirs = f"buffers/{name}", f"{STORE}/{name}"
        spit(ours, b"a" * M)
        ctl(f"evict {ours}")
        before = os.stat(theirs)
        fd = os.open(ours, os.O_RDONLY)
        await_clock(before.st_ctime_ns)
        spit(theirs, b"b" * M)
        os.utime(theirs, ns=(before.st_atime_ns, before.st_mtime_ns))
        if name == "chmod":
            os.chmod(theirs, 0o600)
        with fails_with("ESTALE"):
            os.pread(fd, 4, 0)
        equal(slurp(ours), b"b" * M)
    equal(stat_of("checksum_errors"), 0)


def write_under_removed_name():
    data = os.urandom(32 * M)
    with open("buffers/a", "r+b") as file:
        os.unlink("buffers/a")
        file.write(data)
    assert slurp("buffers/b") == data


def replace_after_lookup():
    spit("buffers/f", b"old")
    found = os.open("buffers/f", os.O_PATH)
    spit("buffers/new", b"")
    os.rename("buffers/new", "buffers/f")
    equal(slurp(f"/proc/self/fd/{found}"), b"old")


def set_time_after_mapping():
    with open("buffers/f", "r+b") as file:
        with mmap.mmap(file.fileno(), 0) as mapping:
            mapping[:4] = b"ours"
        os.utime(file.fileno(), (1000, 1000))


def remove_during_write_back():
    def save():
        with contextlib.suppress(FileNotFoundError):
            ctl("commit buffers/f")

    for turn in range(60):
        spit("buffers/new", b"new")
        with open("buffers/f", "wb", buffering=0) as file:
            for block in range(0, 128, 2):
                os.pwrite(file.fileno(), b"old", block * 64 * K)
            saver = threading.Thread(target=save)
            saver.start()
            time.sleep(turn % 10 / 5000)
            os.rename("buffers/new", "buffers/f") if turn % 3 else os.remove("buffers/f")
            saver.join()
