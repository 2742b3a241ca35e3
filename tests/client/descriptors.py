"""The descriptor that a file was attached by."""

import fcntl
import itertools
import os
from pathlib import Path

import devmemfs
from clients import failure, store

FILE = Path("buffers/f")
SIZE = 3 * 4096 + 5


def flags(fd):
    return fcntl.fcntl(fd, fcntl.F_GETFL)


def is_direct(fd):
    return bool(flags(fd) & os.O_DIRECT)


def reads_stay_live():
    fd = os.open(FILE, os.O_RDWR)
    assert os.pread(fd, SIZE, 0) == bytes(SIZE)
    with devmemfs.attach(fd, writable=True) as buffer:
        for text in b"one", b"two":
            for offset in 1, 4095, SIZE - 3:
                store(buffer, offset, text)
                assert os.pread(fd, 3, offset) == text
        assert os.pwrite(fd, b"odd", 4099) == 3 and buffer.tobytes()[4099:4102] == b"odd"
        assert os.pread(fd, 2 * SIZE, 0) == buffer.tobytes()


def flags_are_restored():
    for own in 0, os.O_APPEND | os.O_NONBLOCK, os.O_DIRECT:
        fd = os.open(FILE, os.O_RDWR | own)
        before = flags(fd)
        with devmemfs.attach(fd):
            assert flags(fd) == before
        with devmemfs.attach(fd, writable=True):
            assert flags(fd) == before | os.O_DIRECT
            fcntl.fcntl(fd, fcntl.F_SETFL, flags(fd) ^ os.O_APPEND)
        assert flags(fd) == before ^ os.O_APPEND
    fd = os.open(FILE, os.O_RDONLY)
    assert failure(devmemfs.attach, fd, True) and not is_direct(fd)


def last_writer_restores():
    first, second = (os.open(FILE, os.O_RDWR) for _ in range(2))
    before = flags(first)
    for order in itertools.permutations(range(4)):
        fds = first, os.dup(first), first, second
        live = {i: devmemfs.attach(fd, writable=True) for i, fd in enumerate(fds)}
        for i in order:
            live.pop(i).close()
            assert (is_direct(first), is_direct(second)) == (bool(live.keys() - {3}), 3 in live)
        assert flags(first) == flags(second) == before

    with devmemfs.attach(first, writable=True) as buffer:
        if not os.fork():
            buffer.close()
            os._exit(0)
        assert os.wait()[1] == 0 and is_direct(first)
    assert flags(first) == before


FILE.write_bytes(bytes(SIZE))
