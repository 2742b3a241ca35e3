"""Resident data on `ram`, against a file on /dev/shm."""

import time
from functools import partial

from harness import GB_S, MIB, MICROSECONDS, Row, latency, make_file, rate, run

# A file that was appended to gets huge pages in the background, about two seconds after its close.
SETTLING_SECONDS = 6

DIRECT = [
    ("write-1m", partial(rate, "write"), GB_S, {"at_least": 1.5}),
    ("read-1m", partial(rate, "read"), GB_S, {"at_least": 1.2}),
    ("map", partial(rate, "map"), GB_S, {"at_least": 1.5}),
    ("read-4k", partial(latency, "read-4k"), MICROSECONDS, {"at_most": 1.3}),
    ("write-4k", partial(latency, "write-4k"), MICROSECONDS, {"at_most": 1.5}),
]

COPY = [
    ("write-1m", partial(rate, "write"), GB_S, {"at_least": 0.7}),
    ("read-1m", partial(rate, "read"), GB_S, {"at_least": 0.7}),
    ("write-only-1m", partial(rate, "write-only"), GB_S, {"at_least": 0.7}),
    ("read-direct-1m", partial(rate, "read-direct"), GB_S, {"at_least": 0.7}),
]


def paths(access, scene):
    scene.ours = scene.mount(access=access, size=3 * scene.size).buffers / "file"
    scene.theirs = scene.shm() / "file"


def sized_first(access, scene):
    paths(access, scene)
    make_file(scene.ours, scene.size)
    make_file(scene.theirs, scene.size)


def original(scene):
    paths("direct", scene)
    scene.original = make_file(scene.shm() / "original", scene.size)


def copy(scene, path):
    run("cp", scene.original, path)
    return path


def settled(scene):
    original(scene)
    copy(scene, scene.ours)
    copy(scene, scene.theirs)
    time.sleep(SETTLING_SECONDS * max(1, scene.size / (1024 * MIB)))


def as_it_is(measure, side, scene):
    return measure(getattr(scene, side))


def on_a_new_copy(measure, side, scene):
    """Removes the copy at once, so that no work on it disturbs the other side's sample."""
    path = copy(scene, getattr(scene, side))
    try:
        return measure(path)
    finally:
        path.unlink()


def against_shm(prefix, fixture, table, take=as_it_is, **more):
    for name, measure, unit, target in table:
        sides = [partial(take, measure, side) for side in ("ours", "theirs")]
        yield Row(f"{prefix}/{name}", fixture, *sides, unit, **target, **more)


def one_mapping(access, scene):
    device = scene.mount(access=access, size=2 * scene.size)
    scene.ours = make_file(device.buffers / "file", max(MIB, scene.size // 4 // MIB * MIB))


def threads(count, scene):
    return rate("map-threads", scene.ours, count)


def against_one_thread(access):
    sides = partial(threads, 8), partial(threads, 1)
    return Row(f"{access}/map-8-threads", partial(one_mapping, access), *sides, GB_S, at_least=1.0)


ROWS = [
    *against_shm("direct", partial(sized_first, "direct"), DIRECT),
    against_one_thread("direct"),
    *against_shm("direct/cp-at-once", original, DIRECT, on_a_new_copy, rounds=3, warm_up=False),
    *against_shm("direct/cp-settled", settled, DIRECT),
    *against_shm("copy", partial(sized_first, "copy"), COPY),
    against_one_thread("copy"),
]
