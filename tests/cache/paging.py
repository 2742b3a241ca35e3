"""The Python of paging.bats."""

import errno
import os
import random

from prelude import STORE, K, M, T, attr, ctl, equal, in_parallel, slurp, spit, stat_of

VERBS = "prefetch", "pin", "unpin", "commit", "evict", "unmap", "invalidate", "verify"


def race_on_a_tiny_device():
    names = [f"buffers/{n}" for n in range(3)]
    data = {name: bytearray(M) for name in names}
    busy = set(names)

    def work(name):
        chance = random.Random(name)
        fd = os.open(name, os.O_RDWR)
        try:
            for _ in range(200):
                at, size = chance.randrange(M - 100 * K), chance.randrange(1, 100 * K)
                equal(os.pread(fd, size, at), data[name][at : at + size])
                data[name][at : at + size] = os.urandom(size)
                os.pwrite(fd, data[name][at : at + size], at)
        finally:
            busy.remove(name)

    def command(seed):
        chance = random.Random(seed)
        while busy:
            verb = chance.choice(VERBS)
            span = "" if verb == "verify" else f"offset={chance.randrange(4) * 256}K length=256K"
            try:
                ctl(f"{verb} {chance.choice(names)} {span}")
            except OSError as error:
                assert error.errno in (errno.EBUSY, errno.EDQUOT, errno.ENOSPC), (verb, error)

    for name in names:
        spit(name, data[name])
    in_parallel(
        [lambda name=name: work(name) for name in names]
        + [lambda seed=seed: command(seed) for seed in range(2)]
    )
    ctl("unmap buffers")
    for name in names:
        equal(slurp(name.replace("buffers", STORE)), data[name])
    equal([stat_of(key) for key in ("used", "pinned", "dirty", "checksum_errors")], [0] * 4)


def read_at_random():
    expected = slurp(f"{T}/f")
    fd = os.open("buffers/f", os.O_RDONLY | os.O_DIRECT)

    def read(offset):
        equal(os.pread(fd, 4 * K, offset), expected[offset : offset + 4 * K])

    for page in range(31, 0, -2):
        read(page * 2 * M + 200 * K)
    equal(stat_of("store_read_bytes"), 4 * 2 * M + 12 * 64 * K)
    equal(attr("resident", "buffers/f"), str(8 * M))
    for block in range(31, 15, -1):
        read(8 * M + block * 64 * K)
    equal(attr("resident", "buffers/f"), str(10 * M))
    read(40 * M)
    read(40 * M + 4 * K)
    equal(attr("resident", "buffers/f"), str(12 * M))
