"""The Python of attach.bats."""

import errno

import devmemfs
from clients import failure

from prelude import M, equal, stat_of


def attach_takes_memory():
    equal(failure(devmemfs.attach, "buffers/large").errno, errno.ENOSPC)
    equal(stat_of("used"), 0)
    _attached = devmemfs.attach("buffers/small", writable=True)
    equal(stat_of("used"), 4 * M)


def no_room():
    equal(failure(devmemfs.attach, "buffers/large").errno, errno.ENOSPC)
