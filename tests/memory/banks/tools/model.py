"""model.py SEED OPERATIONS NODE: random changes to buffers in four HBM channels of 256 KiB.

Runs in the device's directory. After each change, everything that the manual promises of
addresses must hold, and if NODE exists, the buffer's bytes must lie there.
"""

import errno
import itertools
import os
import random
import sys

from prelude import TRACE, traced

BLOCK = 4096
CHANNEL = 256 * 1024
HBM = 0x4000000000
BANKS = {f"hbm{n}": (HBM + n * CHANNEL, HBM + (n + 1) * CHANNEL) for n in (0, 2)}
BANKS["vnoc"] = (HBM, HBM + 4 * CHANNEL)

rng = random.Random(int(sys.argv[1]))
node = os.open(sys.argv[3], os.O_RDONLY) if os.path.exists(sys.argv[3]) else None


class Buffer:
    def __init__(self, path, bank):
        self.fd = os.open(path, os.O_RDWR | os.O_CREAT)
        os.setxattr(self.fd, "user.devmem.bank", bank.encode())
        self.bank = bank
        self.data = bytearray()
        self.pinned = False

    def address(self):
        try:
            return int(os.getxattr(self.fd, "user.devmem.address"), 16)
        except OSError as error:
            assert error.errno == errno.ENODATA and not self.data
            return None

    def run(self):
        start = self.address()
        return start and (start, start + max(-(-len(self.data) // BLOCK), 1) * BLOCK)

    def extend(self, size):
        self.data += bytes(max(size - len(self.data), 0))

    def write(self):
        offset = rng.randrange(len(self.data) + 10000)
        data = rng.randbytes(rng.randrange(1, 60000))
        data = data[: os.pwrite(self.fd, data, offset)]
        self.extend(offset)
        self.data[offset : offset + len(data)] = data

    def truncate(self):
        size = rng.choice((0, rng.randrange(CHANNEL // 4), rng.randrange(2 * CHANNEL)))
        os.ftruncate(self.fd, size)
        self.extend(size)
        del self.data[size:]

    def allocate(self):
        size = rng.randrange(1, CHANNEL // 2)
        os.posix_fallocate(self.fd, 0, size)
        self.extend(size)

    def switch_pin(self):
        self.pinned = not self.pinned and rng.random() < 0.5
        os.setxattr(self.fd, "user.devmem.ctl", b"pin" if self.pinned else b"unpin")

    def check(self):
        assert os.pread(self.fd, 8 * CHANNEL, 0) == self.data
        if node is not None and self.data:
            assert os.pread(node, len(self.data), self.address()) == self.data
        if run := self.run():
            low, high = BANKS[self.bank]
            assert run[0] % BLOCK == 0 and low <= run[0] and run[1] <= high, run


def check_account(buffers):
    runs = sorted(filter(None, (buffer.run() for buffer in buffers)))
    assert all(a[1] <= b[0] for a, b in itertools.pairwise(runs)), runs
    with open("banks") as banks:
        used = [int(line.rsplit("=", 1)[1]) for line in banks][:4]
    for n, low in enumerate(range(*BANKS["vnoc"], CHANNEL)):
        parts = (min(end, low + CHANNEL) - max(start, low) for start, end in runs)
        assert used[n] == sum(max(part, 0) for part in parts), (used, runs)


def main():
    buffers = [Buffer(f"buffers/{n}", bank) for n, bank in enumerate([*BANKS, *BANKS, "vnoc"])]
    changes = (Buffer.write, Buffer.write, Buffer.truncate, Buffer.allocate, Buffer.switch_pin)
    moves = refusals = 0
    for _ in range(int(sys.argv[2])):
        buffer = rng.choice(buffers)
        before, stays = buffer.address(), buffer.pinned
        change = rng.choice(changes)
        TRACE.append(f"{change.__name__} of buffer {buffers.index(buffer)}, at {before}")
        try:
            change(buffer)
        except OSError as error:
            assert error.errno == errno.ENOSPC, error
            refusals += 1
            stays = True
        if before and buffer.address() != before:
            assert not stays
            moves += 1
        buffer.check()
        check_account(buffers)
    for buffer in buffers:
        buffer.check()
    assert moves and refusals


with traced(sys.argv[1]):
    main()
