"""The Python of memory.bats."""

import ctypes
import mmap
import os
import random

from prelude import K, M, equal, slurp, stat_of


def long_overwrite():
    chance = random.Random(1)
    writer, reader = os.open("buffers/f", os.O_WRONLY), os.open("buffers/f", os.O_RDONLY)
    view = os.open("regions/v", os.O_RDONLY | os.O_DIRECT)
    aligned = mmap.mmap(-1, 4 * K)
    for turn in range(200):
        data = chance.randbytes(4 * K) * chance.randrange(64, 256)
        offset = chance.randrange(39 * M // (4 * K)) * 4 * K
        last = offset + len(data) - 4 * K
        os.utime(writer, (1, 1))
        equal(os.pwrite(writer, data, offset), len(data))
        if turn % 4 == 0:
            equal(os.pread(reader, 4 * K, last), data[-4 * K :])
        elif turn % 4 == 1:
            os.preadv(view, [aligned], last)
            equal(aligned[:], data[-4 * K :])
        elif turn % 4 == 2:
            os.pwrite(writer, b"later", last)
            equal(os.pread(reader, 4 * K, last), b"later" + data[5 - 4 * K :])
        assert os.fstat(reader).st_mtime > 1
        equal(os.pread(reader, 4 * K, offset), data[: 4 * K])


def tail_stays_small(daemon):
    libc, daemon = ctypes.CDLL(None), int(daemon)
    pidfd, process_madvise, collapse = os.pidfd_open(daemon), 440, 25

    def do_as_khugepaged():
        for line in slurp(f"/proc/{daemon}/maps").decode().splitlines():
            start, end = (int(word, 16) for word in line.split()[0].split("-"))
            for page in range(start, end, 2 * M) if " rw-s " in line else ():
                vector = (ctypes.c_size_t * 2)(page, 2 * M)
                libc.syscall(process_madvise, pidfd, vector, ctypes.c_size_t(1), collapse, 0)

    def stays(size):
        equal(len(slurp("buffers/f")), size)
        used = stat_of("used")
        do_as_khugepaged()
        equal(stat_of("used"), used)

    fd = os.open("buffers/f", os.O_WRONLY | os.O_CREAT)
    for size in 3 * M, 7 * M:
        os.write(fd, os.urandom(size - os.fstat(fd).st_size))
        stays(size)
    for size in 5 * M, 9 * M + 5, 2 * M + 4 * K:
        os.ftruncate(fd, size)
        os.pwrite(fd, os.urandom(size), 0)
        stays(size)


def write_through_mapping():
    with open("buffers/f", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:] = b"x" * 8 * M
