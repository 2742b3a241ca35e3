"""The Python of uio.bats."""

import mmap
import os

from prelude import equal, opened, slurp


def card_holds(bar, address, path):
    expected = slurp(path)
    with opened(bar, os.O_RDWR) as fd, mmap.mmap(fd, len(expected), offset=int(address)) as memory:
        equal(memory[:], expected)
