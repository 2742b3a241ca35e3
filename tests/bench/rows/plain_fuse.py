"""Against a plain FUSE mount with a page cache: bindfs over /dev/shm."""

import time
from functools import partial

from harness import BUILD, GB_S, MICROSECONDS, Row, make_file, rate, run

FILES = 5000
# Both let the kernel trust a name for one second.
EXPIRY_SECONDS = 1.1


def directories(access, scene):
    scene.theirs = scene.bindfs(scene.shm())
    scene.ours = scene.mount(access=access, size=2 * scene.size).buffers


def files(scene):
    directories("copy", scene)
    for side in scene.ours, scene.theirs:
        make_file(side / "file", scene.size)


def mapping(loop, side, scene):
    return rate(loop, getattr(scene, side) / "file")


def step(name, directory):
    return float(run(BUILD / "tests/bench/names", name, directory, FILES)) / FILES


def create(how, directory):
    took = step(how, directory)
    step("unlink", directory)
    return took


def stat(directory):
    step("create-4k", directory)
    time.sleep(EXPIRY_SECONDS)
    took = step("stat", directory)
    step("unlink", directory)
    return took


def unlink(directory):
    step("create-4k", directory)
    return step("unlink", directory)


NAMES = {
    "create": partial(create, "create"),
    "create-4k": partial(create, "create-4k"),
    "stat": stat,
    "unlink": unlink,
}


def on_side(measure, side, scene):
    return measure(getattr(scene, side))


def both(function, *arguments):
    return [partial(function, *arguments, side) for side in ("ours", "theirs")]


def name_rows(access):
    fixture = partial(directories, access)
    for name, measure in NAMES.items():
        sides = both(on_side, measure)
        yield Row(f"names/{access}/{name}", fixture, *sides, MICROSECONDS, at_most=1.0, rounds=5)


ROWS = [
    *(
        Row(f"copy/{loop}", files, *both(mapping, loop), GB_S, at_least=1.5, rounds=5)
        for loop in ("map", "map-write")
    ),
    *name_rows("direct"),
    *name_rows("copy"),
]
