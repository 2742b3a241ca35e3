"""The Python of access.bats."""

import mmap
import os

from prelude import STORE, M, attr, ctl, equal, opened, slurp


def mapping_agrees(access):
    expected = bytearray(slurp(f"{STORE}/f"))
    ctl("pin buffers/f")
    with opened("buffers/f", os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapping:
        equal(attr("access", "buffers/f").split()[0], access)
        mapping[M : M + 6] = expected[M : M + 6] = b"mapped"
        os.pwrite(fd, b"written", M + 6)
        expected[M + 6 : M + 13] = b"written"
        equal((mapping[M : M + 13], os.pread(fd, 13, M)), (b"mappedwritten",) * 2)
        os.fsync(fd)
        equal(slurp(f"{STORE}/f"), expected)
