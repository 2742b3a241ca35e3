"""The Python of views.bats."""

import os

from prelude import equal, fails_with, slurp


def removed_while_open():
    fd = os.open("regions/v", os.O_RDWR)
    os.remove("regions/v")
    os.pwrite(fd, b"x", 0)
    equal(slurp("buffers/b"), b"01234x6789\n")
    os.truncate("buffers/b", 7)
    with fails_with("EIO"):
        os.pwrite(fd, b"yyyy", 1)
    equal(os.getxattr(fd, "user.devmem.pinned"), b"0")
    equal(slurp("buffers/b"), b"01234x6")
    os.remove("buffers/b")
