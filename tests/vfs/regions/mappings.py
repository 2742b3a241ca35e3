"""The Python of mappings.bats."""

import mmap
import os
import signal

from prelude import M, ctl, equal, eventually, fails_with, is_gone, slurp


def mapping(path):
    with open(path, "r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def view_and_buffer():
    source, view = mapping("buffers/b"), mapping("regions/v")
    equal(view[:], source[100:])
    source[100:106] = b"source"
    view[50000:50004] = b"view"
    ctl("invalidate regions/v")
    equal((view[:6], source[50100:50104]), (b"source", b"view"))
    equal(view[:], source[100:])
    with open("regions/v", "rb") as file:
        private = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    private[:6] = b"unseen"
    equal(slurp("regions/v")[:6], b"source")


def mirror():
    source, mirror, twin = map(mapping, ("buffers/b", "regions/m", "regions/twin"))
    equal((mirror[:], twin[:]), (source[7:], source[7:]))
    source[7:11] = b"fill"
    ctl("fill regions/m")
    equal((mirror[:4], twin[:4]), (b"fill", b"fill"))
    for verb in ("flush", "evict"):
        twin[9000:9005] = verb.encode()
        ctl(f"{verb} regions/m")
        equal(source[9007:9012], verb.encode())
    mirror[:7] = b"changed"
    with fails_with("EBUSY"):
        ctl("invalidate regions/m")
    ctl("invalidate regions/m discard")
    equal(mirror[:], source[7:])


def registered_memory():
    fd = os.memfd_create("memory")
    os.ftruncate(fd, M)
    ctl(f"register regions/r fd={fd} offset=3")
    owner, region = mmap.mmap(fd, M), mapping("regions/r")
    region[:6] = b"region"
    region.flush()
    equal(owner[3:9], b"region")
    owner[3:8] = b"owner"
    ctl("invalidate regions/r")
    equal(region[:5], b"owner")


def array():
    array, pool = mapping("regions/a"), slurp("buffers/pool")
    equal(array[:512], bytes(512))
    ctl("bind regions/a origin=256,0 extent=256x256 from=buffers/pool")
    equal(array[:512], bytes(256) + pool[:256])
    array[256:259] = b"old"
    ctl("bind regions/a origin=256,0 extent=256x256 from=buffers/pool offset=64K")
    equal((array[256:512], slurp("buffers/pool")[:3]), (pool[65536:65792], b"old"))
    array[256:259] = b"new"
    array.flush()
    array[255:257] = b"!N"
    with fails_with("ENXIO"):
        ctl("commit regions/a")
    equal((array[255:259], slurp("buffers/pool")[65536:65539]), (b"\0New", b"New"))


def terminate():
    mirror = mapping("regions/m")
    mirror[5:10] = b"saved"
    os.kill(int(os.environ["DAEMON"]), signal.SIGTERM)
    eventually(lambda: is_gone(os.environ["DAEMON"]))
