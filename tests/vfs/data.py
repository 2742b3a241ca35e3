"""The Python of data.bats."""

import mmap
import os

from prelude import (
    K,
    M,
    T,
    equal,
    fails_with,
    in_parallel,
    map_and_close,
    slurp,
    spit,
    sync_mapping,
)


def awkward_sizes():
    sizes = [0, 1, 4095, 4097, 64 * K, 64 * K + 1, 2 * M - 1, 2 * M + 1, 9 * M + 5]
    data = {str(size): os.urandom(size) for size in sizes}
    for name in data:
        spit(name, data[name])
    for name in data:
        equal(os.stat(name).st_size, int(name))
        equal(slurp(name), data[name])


def sparse_file():
    far = 5 * 1024 * M
    fd = os.open("f", os.O_RDWR | os.O_CREAT)
    os.pwrite(fd, b"near", 0)
    os.pwrite(fd, b"far", far)
    os.ftruncate(fd, 2 * far)
    for _ in "dirty", "clean":
        assert 0 < os.fstat(fd).st_blocks * 512 <= 5 * M
        equal(os.pread(fd, 5, far - 1), b"\0far\0")
        equal(os.lseek(fd, 0, os.SEEK_DATA), 0)
        assert 4 <= os.lseek(fd, 0, os.SEEK_HOLE) <= 2 * M
        equal(os.lseek(fd, 2 * M, os.SEEK_DATA), far)
        with fails_with("ENXIO"):
            os.lseek(fd, far + 2 * M, os.SEEK_DATA)
        os.fsync(fd)


def small_hole():
    for reserve in os.ftruncate, lambda fd, size: os.posix_fallocate(fd, 0, size):
        fd = os.open("f", os.O_RDWR | os.O_CREAT | os.O_TRUNC)
        unit = os.fstat(fd).st_blksize
        reserve(fd, 6 * M)
        starts = [0, 2 * unit, 2 * M, 4 * M + 3 * unit]
        for start in starts:
            os.pwrite(fd, b"a" * unit, start)
        at = 0
        for start in starts:
            equal(os.lseek(fd, at, os.SEEK_DATA), start)
            equal(os.lseek(fd, start + 1, os.SEEK_DATA), start + 1)
            at = os.lseek(fd, start + 1, os.SEEK_HOLE)
            equal(at, start + unit)
        with fails_with("ENXIO"):
            os.lseek(fd, at, os.SEEK_DATA)
    spit("zeros", bytes(4 * M))
    equal(os.lseek(os.open("zeros", os.O_RDONLY), 0, os.SEEK_HOLE), 4 * M)


def parallel_appends():
    def append(letter):
        fd = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for _ in range(200):
            os.write(fd, letter * 999 + b"\n")

    letters = [b"a", b"b", b"c", b"d"]
    in_parallel(lambda letter=letter: append(letter) for letter in letters)
    equal(sorted(slurp("log").split()), sorted(letter * 999 for letter in letters * 200))


def parallel_writers():
    piece, data = 30011, os.urandom(8 * M)

    def write(n):
        fd = os.open("f", os.O_RDWR | os.O_CREAT)
        for at in range(n * piece, len(data), 4 * piece):
            os.pwrite(fd, data[at : at + piece], at)
            equal(os.pread(fd, piece, at), data[at : at + piece])

    in_parallel(lambda n=n: write(n) for n in range(4))
    equal(slurp("f"), data)


def direct_io():
    data = os.urandom(M + 3)
    fd = os.open("f", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
    equal(os.pwrite(fd, data, 7), len(data))
    equal(os.pread(fd, 11, 8), data[1:12])
    equal(os.pread(fd, 2 * M, 0), bytes(7) + data)
    equal(slurp("f"), bytes(7) + data)


def copy_in_kernel():
    source = os.open("source", os.O_RDWR | os.O_CREAT)
    for _ in range(2):
        data = os.urandom(3 * M)
        os.pwrite(source, data, 0)
        with open("copy", "wb") as copy, open(f"{T}/sent", "wb") as sent:
            at = 5
            while count := os.copy_file_range(source, copy.fileno(), 4 * M, at):
                at += count
            at = 0
            while count := os.sendfile(sent.fileno(), source, at, 4 * M):
                at += count
        equal(slurp("copy"), data[5:])
        equal(slurp(f"{T}/sent"), data)


def shared_and_private():
    data = bytearray(os.urandom(6 * M + 10))
    spit("f", data)
    with open("f", "r+b") as file:
        with mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as private:
            equal(private[:], data)
            private[:4] = b"mine"
        with mmap.mmap(file.fileno(), 0) as one, mmap.mmap(file.fileno(), 0) as other:
            for at in 100, 2 * M - 2, len(data) - 4:
                one[at : at + 4] = data[at : at + 4] = b"ours"
            equal(other[:], data)
    equal(slurp("f"), data)


def mapping_outlives_name():
    spit("f", b"x" * M)
    mapping = map_and_close("f")
    mapping[:5] = b"later"
    sync_mapping(mapping)
    equal(slurp("f")[:6], b"laterx")
    os.unlink("f")
    spit("g", b"y" * 6 * M)
    equal(bytes(mapping), b"later" + b"x" * (M - 5))
