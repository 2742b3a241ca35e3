import os

import devmemfs
from clients import store

from prelude import MNT, STORE, M, T, equal, fails_with, slurp


def take_turns(*names):
    for name in names:
        with devmemfs.attach(f"buffers/{name}") as buffer:
            equal(buffer.gpu, 0)
            equal(buffer.tobytes(), slurp(f"{T}/{name}"))


def write_attached(writer, other):
    ours, theirs = (f"{MNT}/{device}/buffers/f" for device in (writer, other))
    old = slurp(f"{STORE}/f")
    new = old[: 3 * M] + writer.encode() + old[3 * M + len(writer) :]
    with devmemfs.attach(theirs) as earlier, devmemfs.attach(ours, writable=True) as buffer:
        store(buffer, 3 * M, writer.encode())
        with fails_with("EBUSY"):
            os.open(theirs, os.O_RDWR)
        equal(slurp(theirs), old)
        devmemfs.commit(ours)
        equal(slurp(f"{STORE}/f"), new)
        with devmemfs.attach(theirs) as later:
            equal(later.tobytes(), new)
        equal(earlier.tobytes(), new if other == "ram0" else old)
    devmemfs.commit(ours)
