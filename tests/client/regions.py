"""The Python of regions.bats."""

import errno
import os

import devmemfs
from clients import ON_GPU, failure, store

from prelude import STORE, K, M, T, equal, slurp, spit, stat_of


def view():
    devmemfs.view("regions/outer", "buffers/f", offset=3 * M + 1)
    devmemfs.view("regions/inner", "regions/outer", offset=3, dtype="int16", shape=(2, 3))
    with devmemfs.attach("regions/inner", writable=True) as buffer:
        equal((buffer.dtype, buffer.shape), ("int16", (2, 3)))
        equal(buffer.tobytes(), slurp(f"{T}/f")[3 * M + 4 :][:12])
        store(buffer, 0, b"viewed")
        equal(failure(devmemfs.evict, "buffers/f").errno, errno.EBUSY)
        devmemfs.commit("regions/inner")
        equal(slurp(f"{STORE}/f")[3 * M + 4 :][:6], b"viewed")
    equal(stat_of("held"), 0)


def closed_source():
    equal(slurp("regions/v"), b"public")
    equal(failure(devmemfs.attach, "regions/v").errno, errno.EACCES)


def shrunk_source():
    devmemfs.alloc("buffers/f", M)
    devmemfs.view("regions/v", "buffers/f", offset=4 * K)
    fd = os.open("regions/v", os.O_RDONLY)
    os.unlink("regions/v")
    os.truncate("buffers/f", 1)
    equal((failure(devmemfs.attach, fd).errno, stat_of("held")), (errno.ERANGE, 0))


def mirror():
    spit(source := "../ram1/buffers/f", data := os.urandom(3 * M))
    devmemfs.map("regions/m", source, offset=5)
    with devmemfs.attach("regions/m", writable=True) as buffer:
        equal((buffer.gpu is not None, buffer.tobytes()), (ON_GPU, data[5:]))
        equal(failure(devmemfs.evict, "regions/m").errno, errno.EBUSY)
        store(buffer, 0, b"first")
        equal(slurp(source), data)
        devmemfs.flush("regions/m")
        equal(slurp(source)[5:10], b"first")
        store(buffer, 0, b"later")
    devmemfs.evict("regions/m")
    equal((slurp(source), stat_of("used")), (data[:5] + b"later" + data[10:], 0))


def one_name():
    spit("buffers/f", b"shared")
    for name in "ab":
        devmemfs.map(f"regions/{name}", "buffers/f", policy="fill")
    with devmemfs.attach("regions/a"), devmemfs.attach("regions/a"):
        equal(failure(devmemfs.attach, "regions/b").errno, errno.EBUSY)
    equal(devmemfs.attach("regions/b").tobytes(), b"shared")


def own_bank():
    devmemfs.alloc("buffers/f", M, bank="small")
    store(_attached := devmemfs.attach("buffers/f", writable=True), 7, b"banked")
    devmemfs.map("regions/m", "buffers/f", bank="large")
    equal(devmemfs.attach("regions/m").tobytes()[7:13], b"banked")
