"""The Python of resident.bats."""

import contextlib
import ctypes
import mmap
import os
import random

import devmemfs

from prelude import LIBC, STORE, M, T, attr, call, ctl, equal, eventually, slurp, stat_of

OURS, PLAIN = "buffers/model", f"{T}/model"


def reads_as(fd, path):
    fd, expected = int(fd), slurp(path)
    equal(os.fstat(fd).st_size, len(expected))
    equal(os.pread(fd, len(expected) + 1, 0), expected)
    with mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping:
        equal(mapping[:], expected)


def attach_once(path):
    devmemfs.attach(path).close()


def cancel_and_wait(path):
    devmemfs.cancel(path)
    devmemfs.wait(path)


def mapping_outlives_eviction():
    with mapped_and_closed(OURS) as mapping:
        ctl(f"evict {OURS}")
        equal(stat_of("used"), 0)
        equal(bytes(mapping), slurp(PLAIN))
        assert stat_of("overdraft")
    eventually(lambda: not stat_of("overdraft"))


@contextlib.contextmanager
def mapped_and_closed(path):
    size, fd = os.stat(path).st_size, os.open(path, os.O_RDONLY)
    LIBC.mmap.restype = ctypes.c_void_p
    length = ctypes.c_size_t(size)
    address = LIBC.mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, fd, ctypes.c_long(0))
    os.close(fd)
    yield (ctypes.c_char * size).from_address(address)
    call(LIBC.munmap, ctypes.c_void_p(address), length)


def poke(mapping, offset, data):
    mapping[offset : offset + len(data)] = data
    with open(PLAIN, "r+b") as plain:
        os.pwrite(plain.fileno(), data, offset)


def is_saved():
    return slurp(f"{STORE}/model") == slurp(PLAIN)


def write_through_mapping():
    with open(OURS, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        poke(mapping, M, b"fsync")
        os.fsync(file.fileno())
        assert is_saved()
        poke(mapping, 5 * M, b"commit")
        ctl(f"commit {OURS}")
        assert is_saved()
        poke(mapping, 9 * M, b"close")


def read_then_msync():
    for turn in range(5):
        eventually(lambda: attr("access", OURS) == "direct")
        slurp(OURS)
        with open(OURS, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            poke(mapping, M, b"turn %d" % turn)
            mapping.flush()
            assert is_saved()


class Life:
    def __init__(self, chance):
        self.chance, self.readers = chance, []

    def span(self):
        offset = self.chance.randrange(os.stat(PLAIN).st_size - M)
        return offset, self.chance.randrange(1, M)

    def change(self, action, flags=os.O_WRONLY):
        for path in OURS, PLAIN:
            fd = os.open(path, flags)
            action(fd)
            os.close(fd)

    def do_open(self):
        if not self.readers and os.stat(PLAIN).st_size < 26 * M:
            ctl(f"prefetch {OURS}")
        self.readers.append(os.open(OURS, os.O_RDONLY))

    def do_close(self):
        while self.readers:
            os.close(self.readers.pop())

    def do_write(self):
        offset, length = self.span()
        data = self.chance.randbytes(length)
        self.change(lambda fd: os.pwrite(fd, data, offset + M // 2))

    def do_mapped_write(self):
        offset, length = self.span()
        with open(OURS, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            poke(mapping, offset, self.chance.randbytes(length))

    def do_resize(self):
        size = self.chance.randrange(16 * M, self.chance.choice([24, 24, 60]) * M)
        self.change(lambda fd: os.ftruncate(fd, size))

    def do_discard(self):
        offset = self.chance.randrange(7) * 2 * M
        ctl(f"unmap {OURS} discard offset={offset} length=2M")
        with open(PLAIN, "r+b") as plain:
            os.pwrite(plain.fileno(), bytes(2 * M), offset)

    def do_evict(self):
        offset = self.span()[0]
        length = self.chance.randrange(1, os.stat(PLAIN).st_size - offset)
        ctl(f"evict {OURS} offset={offset} length={length}")

    def do_crowd_out(self):
        ctl(f"{self.chance.choice(['pin', 'prefetch'])} buffers/other")
        ctl("unpin-all")

    def do_commit(self):
        ctl(f"commit {OURS}")
        assert is_saved()

    def check(self):
        for fd in self.readers[-1:]:
            offset, length = self.span()
            with open(PLAIN, "rb") as plain:
                equal(os.pread(fd, length, offset), os.pread(plain.fileno(), length, offset))


def random_life(steps):
    seed = os.environ.get("SEED", "1")
    life = Life(random.Random(seed))
    actions = [name for name in dir(life) if name.startswith("do_")]
    overdrawn = 0
    for step in range(int(steps)):
        action = life.chance.choice(actions)
        try:
            getattr(life, action)()
            life.check()
        except Exception as error:
            raise AssertionError(f"seed {seed}, step {step}: {action}") from error
        overdrawn += stat_of("overdraft") > 0
    assert overdrawn, "no step met an overdraft"
    life.do_close()
