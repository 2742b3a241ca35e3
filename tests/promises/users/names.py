"""The Python of names.bats."""

import errno
import os

import devmemfs
from clients import failure


def whole_device():
    for verb, code in (devmemfs.evict, errno.EBUSY), (devmemfs.invalidate, errno.EACCES):
        error = failure(verb, "buffers")
        assert error.errno == code and "withheld" in error.strerror, error


def full_device():
    error = failure(devmemfs.prefetch, "buffers/wanted")
    assert "cannot evict" in error.strerror and "secret" not in error.strerror, error


def other_name():
    for error in [
        failure(devmemfs.commit, "buffers/open/f", offset="1G"),
        failure(devmemfs.view, "regions/w", "buffers/open/f"),
        failure(os.unlink, "buffers/open/f"),
    ]:
        assert "secret" not in str(error), error


def prefetch_in_background():
    devmemfs.prefetch("buffers/open/plain", background=True)
