"""The Python of capacity.bats."""

import mmap
import os

from prelude import M, equal, eventually, fails_with, in_parallel, stat_of


def every_way_of_writing():
    fd = os.open("buffers/l2/b", os.O_RDWR | os.O_CREAT)
    os.ftruncate(fd, M)
    with mmap.mmap(fd, M) as mapping, fails_with("ENOSPC"):
        mapping[:4] = b"over"
        mapping.flush()


def racing_writers():
    def fill(name):
        with open(name, "wb", buffering=0) as file, fails_with("ENOSPC"):
            for _ in range(257):
                file.write(b"x" * 4096)

    names = [f"buffers/{i}" for i in range(6)]
    in_parallel([lambda name=name: fill(name) for name in names])
    equal(sum(os.stat(name).st_size for name in names), M)


def change_bank():
    os.unlink("buffers/a")
    eventually(lambda: stat_of("used") == 0)
    fd = os.open("buffers/b", os.O_RDWR | os.O_CREAT)
    os.setxattr(fd, "user.devmem.bank", b"l2")
    os.write(fd, b"x" * M)
    with fails_with("ENOSPC"):
        os.write(fd, b"x")


def open_direct():
    fd = os.open("buffers/a", os.O_RDWR)
    os.ftruncate(fd, 0)
    with fails_with("EBUSY"):
        os.setxattr(fd, "user.devmem.bank", b"l2")
