"""The Python of starving.bats."""

import errno
import os
import threading

import devmemfs

from prelude import PATIENCE


def give_up(verb):
    ended = threading.Event()

    def refill(name):
        with open(f"buffers/{name}", "rb") as file:
            while not ended.is_set():
                os.pread(file.fileno(), 1, 0)

    with devmemfs.attach("buffers/held"):
        devmemfs.pin("buffers/pinned")
        for name in range(8):
            threading.Thread(target=refill, args=[name]).start()
        patience = threading.Timer(PATIENCE, ended.set)
        patience.start()
        try:
            getattr(devmemfs, verb)("buffers/wanted")
            raise AssertionError("it fitted")
        except OSError as error:
            assert error.errno == errno.ENOSPC, error
        finally:
            patience.cancel()
            ended.set()
