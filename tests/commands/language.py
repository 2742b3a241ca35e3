"""The Python of language.bats."""

import contextlib
import os

from prelude import K, ctl, equal, fails_with, open_ctl, slurp


def failure_skips_its_write():
    fd = open_ctl()
    with fails_with("ENOENT"):
        os.write(fd, b"alloc buffers/a size=1\npin buffers/no\nalloc buffers/b size=1\n")
    os.write(fd, b"alloc buffers/c size=1\n")
    equal(sorted(os.listdir("buffers")), ["a", "c"])


def unended_line():
    def padded(line, size):
        return b"\n" * (size - len(line)) + line

    fd = open_ctl()
    os.write(fd, padded(b"alloc buffers/a size=1", 4095))
    equal(os.listdir("buffers"), ["a"])
    os.write(fd, padded(b"alloc buffers/b size=1", 4096))
    equal(os.listdir("buffers"), ["a"])
    os.write(fd, b"0\n")
    equal(os.stat("buffers/b").st_size, 10)
    os.write(fd, padded(b"alloc buffers/c size=1", 4096))
    os.close(fd)
    equal(os.stat("buffers/c").st_size, 1)


def long_line():
    fd = open_ctl()
    os.write(fd, b"alloc buffers/fits size=1".ljust(16 * K - 1) + b"\n")
    with fails_with("E2BIG"):
        os.write(fd, b"alloc buffers/long size=1".ljust(16 * K + 1) + b"\n")
    with fails_with("E2BIG"):
        os.write(fd, b"#" * 4 * K)
        os.write(fd, b"#" * 16 * K)
    with contextlib.suppress(OSError):
        os.write(fd, b"alloc buffers/tail size=1\n")
    equal(os.listdir("buffers"), ["fits"])


def failed_batch():
    fd = open_ctl()
    for bad in b"alloc buffers/b size=x\n", b"begin\n":
        os.write(fd, b"begin\nalloc buffers/a size=1\n")
        with fails_with("EINVAL"):
            os.write(fd, bad)
        with contextlib.suppress(OSError):
            os.write(fd, b"alloc buffers/c size=1\n")
        with fails_with("EINVAL"):
            os.write(fd, b"end\n")
        equal(os.listdir("buffers"), [])
    os.write(fd, b"begin\nalloc buffers/d size=1\nend\n")
    equal(os.listdir("buffers"), ["d"])


def long_batch():
    fd = open_ctl()
    os.write(fd, b"begin\n")
    for high in range(64):
        lines = (f"alloc buffers/{high}.{low} size=1\n" for low in range(1024))
        os.write(fd, "".join(lines).encode())
    with fails_with("E2BIG"):
        os.write(fd, b"alloc buffers/more size=1\n")
    equal(os.listdir("buffers"), [])


def many_errors():
    for i in range(1, 71):
        with fails_with("ENOENT"):
            ctl(f"pin buffers/missing-{i}")
    lines = slurp("errors").decode().splitlines()
    equal(
        [line.split(": ")[0] for line in lines],
        [f"{i} ENOENT pin buffers/missing-{i}" for i in range(7, 71)],
    )
