"""Root fills the device and frees it, and a guest then takes memory in every way there is.

The guest writes only ones, so any byte that is neither 0 nor 1 was somebody else's.
"""

import contextlib
import ctypes
import mmap
import os

import devmemfs
from acting import GUEST, acting

from prelude import K, M, ctl, equal, eventually, slurp, spit, stat_of

SIZES = 1, 4 * K + 1, 300 * K + 7, 2 * M + 1
HAS_STORE = b"store none" not in slurp("info")
ATTACHES = os.environ["RIG"].startswith(("ram", "cuda"))


def soil():
    """Small files too, since they share allocations."""
    names = []
    with contextlib.suppress(OSError):
        for size in [5 * K] * 8 + [M] * 8:
            names.append(f"buffers/old{len(names)}")
            spit(names[-1], b"S" * size)
    assert stat_of("used") >= 6 * M
    if HAS_STORE:
        return
    for name in names:
        os.unlink(name)
    eventually(lambda: stat_of("used") == 0)


def check(way, data):
    equal((way, data.translate(None, b"\0\1")[:8]), (way, b""))


def check_file(way, path):
    check(way, slurp(path))
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
        # The rest of the last page, too.
        check(way, mapping[:] + past_the_end(file.fileno(), len(mapping)))
    if ATTACHES and way != "array":
        with devmemfs.attach(path) as buffer:
            check(way, buffer.tobytes())


def past_the_end(fd, size):
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    length = ctypes.c_size_t(size)
    address = libc.mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, fd, ctypes.c_long(0))
    rest = ctypes.string_at(address + size, -size % mmap.PAGESIZE)
    libc.munmap(ctypes.c_void_p(address), length)
    return rest


def truncated(fd, size):
    os.ftruncate(fd, size)


def allocated(fd, size):
    os.posix_fallocate(fd, 0, size)


def written_at_the_end(fd, size):
    os.pwrite(fd, b"\1", size - 1)


def written_and_grown(fd, size):
    os.pwrite(fd, b"\1", 0)
    os.ftruncate(fd, size)


def allocated_and_written(fd, size):
    os.posix_fallocate(fd, 0, size)
    os.pwrite(fd, b"\1", size // 2)


def buffer_made(fill):
    def make(size):
        with open("buffers/new", "xb") as file:
            fill(file.fileno(), size)
        return ["buffers/new"]

    return make


def alloc(size):
    devmemfs.alloc("buffers/new", size)
    return ["buffers/new"]


def scratch(size):
    devmemfs.map("regions/new", length=size)
    return ["regions/new"]


def unfilled_mirror(size):
    made = alloc(size)
    devmemfs.map("regions/new", "buffers/new", policy="manual")
    devmemfs.flush("regions/new")
    return ["regions/new", *made]


def array(size):
    made = alloc(max(size, 64 * K))
    devmemfs.array("regions/new", dtype="uint8", extent=(512, 256))
    devmemfs.bind("regions/new", "buffers/new", origin=(0, 0), extent=(256, 256))
    return ["regions/new", *made]


def reuse():
    fills = truncated, allocated, written_at_the_end, written_and_grown, allocated_and_written
    ways = {fill.__name__: buffer_made(fill) for fill in fills}
    ways |= {way.__name__: way for way in (alloc, scratch, unfilled_mirror, array)}
    for way, make in ways.items():
        soil()
        if HAS_STORE:
            ctl("evict buffers")
        with acting(GUEST):
            # Upwards, so that each size reaches memory that no smaller one has cleaned.
            for size in SIZES:
                for path in make(size):
                    check_file(way, path)
                    os.unlink(path)
