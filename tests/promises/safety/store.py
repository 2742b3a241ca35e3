"""The Python of store.bats."""

import contextlib
import os

from rig import Disk, Injector

from prelude import STORE, K, M, T, ctl, map_and_close, spit


def commit_a_mapping():
    mapping = map_and_close("buffers/f")
    for offset in range(0, 4 * M, 64 * K):
        mapping[offset] = b"x"
    spit(f"{T}/faults/hold-read", b"")
    with contextlib.suppress(OSError):
        ctl("commit buffers/f")


def fsync(fd):
    os.fsync(int(fd))


def cut_power():
    Disk().cut_power()


def restart_disk():
    Disk().restart()


def fail_writes_of(name):
    Injector().arm("store-write", prefix=f"{STORE}/{name}")


def stop_failing():
    Injector().disarm()
