"""The Python of names.bats."""

import ctypes
import errno
import os
import socket

from prelude import M, equal, fails_with, in_parallel, slurp, spit


def any_name():
    names = [b"a b", b"-", b"\n", b"\xff\xfe", "é".encode(), b"ctl", b"#'\"\\", b"x" * 255]
    for name in names:
        spit(name, name)
    equal(sorted(os.listdir(b".")), sorted(names))
    equal([slurp(name) for name in names], names)
    with fails_with("ENAMETOOLONG"):
        spit("x" * 256, b"")


def long_listing():
    names = sorted(f"{i:04}" + "x" * (i % 200) for i in range(500))
    for name in names:
        spit(name, b"")
    equal(sorted(os.listdir()), names)
    seen = []
    for entry in os.scandir():
        equal(entry.inode(), os.lstat(entry).st_ino)
        seen.append(entry.name)
        os.unlink(entry)
    equal(sorted(seen), names)
    equal(os.listdir(), [])


def rename_directory():
    fd = os.open("a/b/f", os.O_RDWR | os.O_CREAT)
    os.write(fd, b"before ")
    with fails_with("ENOTEMPTY"):
        os.rename("a", "full")
    with fails_with("EINVAL"):
        os.rename("a", "a/b/c")
    with fails_with("EISDIR"):
        os.rename("a/b/f", "empty")
    os.rename("a", "empty")
    os.rename("empty/b", "full/b")
    os.write(fd, b"after")
    os.fsync(fd)
    equal(slurp("full/b/f"), b"before after")
    equal((os.stat("full").st_nlink, os.stat("empty").st_nlink), (4, 2))


def renameat2():
    libc = ctypes.CDLL(None, use_errno=True)
    AT_FDCWD, NOREPLACE, EXCHANGE = -100, 1, 2
    equal(libc.renameat2(AT_FDCWD, b"f", AT_FDCWD, b"d/g", NOREPLACE), -1)
    equal(ctypes.get_errno(), errno.EEXIST)
    equal(libc.renameat2(AT_FDCWD, b"f", AT_FDCWD, b"d", EXCHANGE), 0)


def unlinked_file():
    data = os.urandom(6 * M)
    fd = os.open("f", os.O_RDWR | os.O_CREAT)
    os.write(fd, data[:M])
    os.unlink("f")
    equal(os.listdir(), [])
    spit("f", b"successor")
    os.write(fd, data[M:])
    os.fsync(fd)
    os.fchmod(fd, 0o600)
    os.ftruncate(fd, 5 * M)
    equal(os.fstat(fd).st_nlink, 0)
    equal(os.pread(fd, 6 * M, 0), data[: 5 * M])
    equal(slurp(f"/proc/self/fd/{fd}"), data[: 5 * M])
    equal(slurp("f"), b"successor")


def pipes_and_sockets():
    server = socket.socket(socket.AF_UNIX)
    server.bind("socket")
    server.listen()
    socket.socket(socket.AF_UNIX).connect("socket")


def race():
    def churn(n):
        os.mkdir(f"d{n}")
        for _ in range(15):
            spit(f"d{n}/new", bytes([n]) * 5000)
            os.rename(f"d{n}/new", "shared")
            data = slurp("shared")
            equal(data, data[:1] * 5000)
        os.rmdir(f"d{n}")

    in_parallel(lambda n=n: churn(n) for n in range(4))
    equal(os.listdir(), ["shared"])
