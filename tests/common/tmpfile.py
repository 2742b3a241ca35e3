"""Uses files that are made with O_TMPFILE in the working directory, and links one as `linked`."""

import errno
import mmap
import os
from pathlib import Path

DATA = os.urandom(300 * 1024)


def link(fd, name):
    fds = os.open("/proc/self/fd", os.O_PATH)
    os.link(str(fd), name, src_dir_fd=fds)


def make(flags):
    fd = os.open(".", os.O_TMPFILE | os.O_RDWR | flags, 0o666)
    status = os.fstat(fd)
    assert (status.st_nlink, status.st_size, status.st_mode) == (0, 0, 0o100644)
    os.write(fd, DATA[:-1] + b"?")
    with mmap.mmap(fd, 0) as mapping:
        mapping[-1] = DATA[-1]
    assert os.pread(fd, len(DATA), 0) == DATA
    assert os.listdir() == []
    return fd


private = make(os.O_EXCL)
os.fsync(private)
try:
    link(private, "refused")
except OSError as error:
    assert error.errno == errno.ENOENT

public = make(0)
os.fchmod(public, 0o640)
link(public, "linked")
assert os.path.samestat(os.fstat(public), os.stat("linked"))
assert (os.fstat(public).st_nlink, os.listdir()) == (1, ["linked"])
os.write(public, b"more")
os.close(public)
assert Path("linked").read_bytes() == DATA + b"more"
Path(os.environ["T"], "expected").write_bytes(DATA + b"more")
