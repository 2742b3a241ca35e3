"""The Python of arrays.bats."""

import os
import struct

from prelude import STORE, M, attr, ctl, equal, fails_with, slurp, spit

ARRAY, POOL = int(attr("id", "regions/a")), int(attr("id", "buffers/pool"))


def record(**changes):
    """Unchanged, it maps the first tile of regions/a."""
    fields = {
        "resource": 0,
        "array": ARRAY,
        "subresource": 0,
        "level": 0,
        "layer": 0,
        "x": 0,
        "y": 0,
        "z": 0,
        "width": 256,
        "height": 256,
        "depth": 1,
        "operation": 1,
        "handle_type": 0,
        "pool": POOL,
        "offset": 0,
        "mask": 1,
        "flags": 0,
        "reserved0": 0,
        "reserved1": 0,
    }
    return struct.pack("=I4xQI4x8IIIQQ4I", *{**fields, **changes}.values())


def bad_records():
    for name, cause, changes in (
        ("EINVAL", "resourceType", {"resource": 2}),
        ("EINVAL", "mipmapped", {"level": 1}),
        ("EINVAL", "subresourceType", {"subresource": 2}),
        ("EINVAL", "memOperationType", {"operation": 0}),
        ("EINVAL", "memHandleType", {"handle_type": 1}),
        ("EINVAL", "null", {"operation": 2}),
        ("EINVAL", "memHandle", {"pool": 0}),
        ("EINVAL", "deviceBitMask", {"mask": 0}),
        ("EINVAL", "deviceBitMask", {"mask": 3}),
        ("EINVAL", "flags", {"flags": 1}),
        ("EINVAL", "reserved", {"reserved1": 1}),
        ("EINVAL", "no level 3", {"resource": 1, "level": 3}),
        ("EINVAL", "no layer 1", {"layer": 1}),
        ("EINVAL", "2D", {"depth": 0}),
        ("EINVAL", "zero", {"width": 0}),
        ("EINVAL", "multiple", {"width": 1, "height": 1}),
        ("ERANGE", "past", {"x": 2**32 - 256}),
        ("ERANGE", "pool", {"offset": 2**64 - 65536}),
        ("EINVAL", "not a sparse array", {"array": POOL}),
        ("ENOENT", "the array", {"array": 12345}),
        ("ENOENT", "the pool", {"pool": 12345}),
    ):
        with fails_with(name):
            spit("bind", record() + record(**changes) + record())
        last = slurp("errors").decode().splitlines()[-1]
        assert "record 2 of 3" in last and cause in last, last
    with fails_with("EINVAL"):
        spit("bind", record() + record()[:50])
    equal(attr("tiles", "regions/a"), "")


def gathered_records():
    pool = slurp("buffers/pool")
    with open("bind", "wb", buffering=0) as file:
        file.write(record()[:7])
        file.write(record()[7:])
        equal(attr("tiles", "regions/a"), "")
        os.fsync(file.fileno())
        equal(slurp("regions/a"), pool[:65536])
        file.write(record(mask=2))
        with fails_with("EINVAL"):
            os.fsync(file.fileno())
        file.write(record(offset=65536))
    equal(slurp("regions/a"), pool[65536:])
    spit("regions/a", b"durable")
    ctl("commit regions/a")
    equal(slurp(f"{STORE}/pool")[65536:65543], b"durable")


def long_batch():
    head, tail = record()[:32], record()[40:]
    places = (struct.pack("=II", n % 256 * 256, n // 256 * 256) for n in range(65536))
    records = b"".join(head + place + tail for place in places)
    fd = os.open("bind", os.O_WRONLY)
    os.write(fd, records)
    for call in (lambda: os.write(fd, record()), lambda: os.close(fd)):
        with fails_with("E2BIG"):
            call()
    equal(attr("resident", "regions/a"), "0")
    spit("bind", records)
    equal(attr("resident", "regions/a"), str(4096 * M))
