"""The Python of metadata.bats."""

import fcntl
import os

from prelude import equal, fails_with, slurp


def times():
    times = (1_000_000_000_123_456_789, 1_100_000_000_987_654_321)
    fd = os.open("f", os.O_RDWR | os.O_CREAT)
    os.write(fd, b"data")
    os.mkdir("d")
    os.symlink("f", "link")
    for name in "f", "d", "link":
        os.utime(name, ns=times, follow_symlinks=False)
        equal((os.lstat(name).st_atime_ns, os.lstat(name).st_mtime_ns), times)
    os.fsync(fd)
    os.close(fd)
    slurp("f")
    equal(os.stat("f").st_mtime_ns, times[1])


def user_attributes():
    for name in "f", "d":
        equal(os.listxattr(name), [])
        os.setxattr(name, "user.a", b"\0\xff", os.XATTR_CREATE)
        os.setxattr(name, "user.empty", b"")
        with fails_with("EEXIST"):
            os.setxattr(name, "user.a", b"", os.XATTR_CREATE)
        with fails_with("ENODATA"):
            os.setxattr(name, "user.b", b"", os.XATTR_REPLACE)
        equal(os.getxattr(name, "user.a"), b"\0\xff")
        equal(os.getxattr(name, "user.empty"), b"")
        os.setxattr(name, "user.a", b"x" * 2000)
        equal(os.getxattr(name, "user.a"), b"x" * 2000)
        equal(sorted(os.listxattr(name)), ["user.a", "user.empty"])
        os.removexattr(name, "user.a")
        with fails_with("ENODATA"):
            os.getxattr(name, "user.a")


def locks():
    def child_gets(lock):
        if not os.fork():
            try:
                lock(os.open("f", os.O_RDWR))
            except BlockingIOError:
                os._exit(1)
            os._exit(0)
        return os.wait()[1] == 0

    TRY = fcntl.LOCK_EX | fcntl.LOCK_NB
    fd = os.open("f", os.O_RDWR)
    fcntl.flock(fd, TRY)
    fcntl.lockf(fd, TRY, 10, 0)
    assert not child_gets(lambda fd: fcntl.flock(fd, TRY))
    assert not child_gets(lambda fd: fcntl.lockf(fd, TRY, 1, 9))
    assert child_gets(lambda fd: fcntl.lockf(fd, TRY, 1, 10))
    os.close(fd)
    assert child_gets(lambda fd: fcntl.flock(fd, TRY))
    assert child_gets(lambda fd: fcntl.lockf(fd, TRY))
