"""The Python of scarcity.bats."""

import mmap
import os

from prelude import K, T, ctl, equal, fails_with, slurp, spit


def change_through_view():
    for path in ("regions/v", f"{T}/f"):
        with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            mapping[200 * K : 200 * K + 6] = b"mapped"
            os.fsync(file.fileno())


def replaced_source():
    with fails_with("ESTALE"):
        slurp("regions/v")


def memory_without_descriptor():
    for i in range(20):
        fd = os.memfd_create("memory")
        os.write(fd, b"a" * 128 * K)
        ctl(f"register regions/{i} fd={fd}")
    ctl(f"register regions/ro fd={os.open(f'/proc/self/fd/{fd}', os.O_RDONLY)} offset=1")
    spit("regions/19", b"abc")
    equal(slurp("regions/ro")[:3], b"bca")
    with fails_with("EACCES"):
        spit("regions/ro", b"x")
    os.ftruncate(fd, 64 * K)
    with fails_with("EIO"):
        slurp("regions/19")


def too_many_dma_bufs():
    def register(name):
        fd = os.memfd_create("dma-buf")
        os.write(fd, b"a")
        ctl(f"register regions/{name} fd={fd}")

    for i in range(96):
        register(i)
    with fails_with("EMFILE"):
        register("more")
    spit("buffers/f", b"data")
    equal(slurp("buffers/f") + slurp("regions/95"), b"dataa")
    os.unlink("regions/0")
    register("more")
