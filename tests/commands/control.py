"""The Python of control.bats."""

import os

from prelude import ctl, equal, slurp


def snapshot():
    before = slurp("stats")
    fd = os.open("stats", os.O_RDONLY)
    start = os.read(fd, 3)
    ctl("alloc buffers/f size=10M")
    equal(start + os.read(fd, 9999), before)
    equal(os.pread(fd, 9999, 0), slurp("stats"))
    assert slurp("stats") != before
