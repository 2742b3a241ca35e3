"""Each file is a counter, in all of its blocks. Writers on any device add one, and sync.

Within a device they take a lock; between devices only EBUSY keeps them apart."""

import collections
import errno
import glob
import os
import random
import struct
import threading
from functools import partial

from prelude import MNT, STORE, K, equal, in_parallel, opened, require, slurp, spit, write_all

NAMES = "abcd"
BLOCKS, BLOCK = 12, 64 * K


def counters(data):
    equal(len(data), BLOCKS * BLOCK)
    return [struct.unpack_from("Q", data, at)[0] for at in range(0, len(data), BLOCK)]


def contend(steps):
    devices = sorted(glob.glob(f"{MNT}/*/buffers"))
    locks = {f"{device}/{name}": threading.Lock() for device in devices for name in NAMES}
    added = {name: [] for name in NAMES}
    outcomes = collections.Counter()
    for name in NAMES:
        spit(f"{STORE}/{name}", bytes(BLOCKS * BLOCK))

    def add(path):
        with locks[path], opened(path, os.O_RDWR) as fd:
            (count,) = set(counters(os.pread(fd, BLOCKS * BLOCK, 0)))
            write_all(fd, struct.pack("Q", count + 1) * (BLOCKS * BLOCK // 8), 0)
            os.fsync(fd)
            added[path[-1]].append(count + 1)

    def read(path):
        committed = len(added[path[-1]])
        with opened(path, os.O_RDONLY) as fd:
            least = min(counters(os.pread(fd, BLOCKS * BLOCK, 0).ljust(BLOCKS * BLOCK, b"\xff")))
        require(least >= committed, f"{path} has {least} after {committed} was committed")

    def evict(path):
        os.setxattr(path, "user.devmem.ctl", b"evict")

    # The page cache may turn ESTALE into EIO.
    excuses = {add: [errno.EBUSY], read: [errno.ESTALE, errno.EIO], evict: [errno.ESTALE]}

    def work(seed):
        chance = random.Random(f"{os.environ.get('SEED')} {seed}")
        for _ in range(int(steps)):
            step = chance.choice([add, add, read, read, evict])
            try:
                step(chance.choice(list(locks)))
                outcomes[step.__name__] += 1
            except OSError as error:
                if error.errno not in excuses[step]:
                    raise
                outcomes[f"{step.__name__} {errno.errorcode[error.errno]}"] += 1

    in_parallel(partial(work, seed) for seed in range(8))
    for name, counts in added.items():
        equal(counts, list(range(1, len(counts) + 1)))
        for directory in *devices, STORE:
            equal(set(counters(slurp(f"{directory}/{name}"))), {len(counts)})
    require(outcomes["add"] and outcomes["read"], f"nothing got through: {outcomes}")
    print(", ".join(f"{count} {what}" for what, count in sorted(outcomes.items())))


def brawl(steps):
    """Any call may be refused, but each file is only ever zeros and ones."""
    devices = sorted(glob.glob(f"{MNT}/*/buffers"))
    refusals = {"EBUSY", "ENOENT", "ESTALE", "EEXIST", "ENOTEMPTY", "ENOSPC", "EDQUOT", "EIO"}

    def write(path, _, chance):
        with opened(path, os.O_WRONLY | os.O_CREAT) as fd:
            write_all(fd, b"\1" * chance.randrange(300 * K), chance.randrange(300 * K))

    def read(path, *_):
        require(not slurp(path).translate(None, b"\0\1"), f"{path} has foreign bytes")

    def command(path, _, chance):
        verb = chance.choice(["commit", "commit", "evict", "pin", "unpin", "prefetch"])
        os.setxattr(path, "user.devmem.ctl", verb.encode())

    calls = (
        *(write, read, command) * 3,
        lambda path, _, chance: os.truncate(path, chance.randrange(300 * K)),
        lambda path, other, _: os.rename(path, other),
        lambda path, other, _: os.rename(os.path.dirname(path), os.path.dirname(other)),
        lambda path, other, _: os.link(path, other),
        lambda path, *_: os.unlink(path),
        lambda path, *_: os.mkdir(os.path.dirname(path)),
    )

    def work(seed):
        chance = random.Random(f"{os.environ.get('SEED')} {seed}")
        for _ in range(int(steps)):
            device = chance.choice(devices)
            paths = (f"{device}/{chance.choice('xy')}/{chance.choice('abc')}" for _ in range(2))
            try:
                chance.choice(calls)(*paths, chance)
            except OSError as error:
                if errno.errorcode[error.errno] not in refusals:
                    raise

    in_parallel(partial(work, seed) for seed in range(8))
