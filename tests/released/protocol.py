"""The Python of protocol.bats."""

import os

import devmemfs

from prelude import M, T, equal, eventually, slurp, stat_of

DATA = slurp(f"{T}/f")


def hold_low():
    buffer = devmemfs.attach("regions/low")
    eventually(lambda: os.path.exists(f"{T}/done"))
    equal(buffer.tobytes(), DATA[:M])


def attach_high():
    buffer = devmemfs.attach("regions/high")
    equal((buffer.tobytes(), stat_of("held")), (DATA[9 * M : 10 * M], 12 * M))


def cannot_sleep():
    buffer = devmemfs.attach("buffers/f")
    try:
        devmemfs.sleep(buffer)
    except OSError as error:
        assert "too old" in error.strerror, error
    equal((buffer.asleep, buffer.tobytes()), (False, DATA))
