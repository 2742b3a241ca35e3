"""The Python of stand-ins.bats."""

import ctypes
import os
import struct

from prelude import STORE, K, M, T, equal, eventually, fails_with, slurp, spit


def restamp(record_path, path):
    record, status = bytearray(slurp(record_path)), os.stat(path)
    struct.pack_into("<4Q", record, 32, int(status.st_mtime), 0, int(status.st_ctime), 0)
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype = ctypes.c_uint64
    struct.pack_into("<Q", record, 8, xxh3(bytes(record[16:]), ctypes.c_size_t(len(record) - 16)))
    spit(record_path, record)


def same_second():
    def times():
        status = os.stat(f"{STORE}/f")
        return status.st_mtime, status.st_ctime

    while True:
        spit(f"{T}/disk/f", os.urandom(64 * K))
        before = times()
        slurp("buffers/f")
        new = os.urandom(64 * K)
        spit(f"{T}/disk/f", new)
        if times() == before:
            break
    eventually(lambda: slurp("buffers/f") == new)


def fsync_fails():
    with fails_with("EIO"):
        os.fsync(int(os.environ["FD"]))


def publish():
    def rename(old, new, flags):
        if ctypes.CDLL(None, use_errno=True).renameat2(-100, old, -100, new, flags):
            raise OSError(ctypes.get_errno(), "renameat2")

    no_replace, exchange = 1, 2
    rename(b"buffers/a", b"buffers/c", no_replace)
    with fails_with("EEXIST"):
        rename(b"buffers/b", b"buffers/c", no_replace)
    with fails_with("EINVAL"):
        rename(b"buffers/b", b"buffers/c", exchange)


def removed_while_open():
    fd = os.open("buffers/f", os.O_RDWR | os.O_CREAT)
    os.remove("buffers/f")
    for _ in range(3):
        data = os.urandom(3 * M)
        equal(os.pwrite(fd, data, 0), 3 * M)
        os.fsync(fd)
        equal(os.pread(fd, 3 * M, 0), data)
