"""What the daemon itself costs: its memory and page cache, and the time it takes to mount."""

import os
from functools import partial

from harness import KIB, MEBIBYTES, MIB, MILLISECONDS, Failure, Row, make_file, page_cache, timed

FILES = 100_000


def cost(device, cached_before):
    return device.daemon_memory() + max(page_cache() - cached_before, 0)


def allowance(data, files):
    return 64 * MIB + data / 1000 + files * KIB


def make_files(root, contents):
    for number in range(FILES):
        directory = root / f"directory-{number // 1000}"
        if number % 1000 == 0:
            directory.mkdir()
        descriptor = os.open(directory / f"file-{number}", os.O_WRONLY | os.O_CREAT)
        if contents:
            os.write(descriptor, contents)
        os.close(descriptor)


def nothing(scene):
    pass


def large_store(scene):
    scene.full, scene.empty = scene.directory(), scene.directory()
    make_files(scene.full, b"")


def after_data(access, stored, scene):
    """Writes and reads one file. With a store, it is four times the size of the device."""
    cached = page_cache()
    with scene.inner() as inner:
        options = {"size": 2 * scene.size}
        if stored:
            options = {"size": max(scene.size // 4, 8 * MIB), "store": inner.directory()}
        device = inner.mount(access=access, **options)
        timed("read", make_file(device.buffers / "file", scene.size))
        device.ctl("commit .")
        return cost(device, cached)


def after_creating_files(scene):
    cached = page_cache()
    with scene.inner() as inner:
        device = inner.mount(size="1G")
        make_files(device.buffers, b"x")
        return cost(device, cached)


def after_listing_files(scene):
    cached = page_cache()
    with scene.inner() as inner:
        device = inner.mount(store=scene.full)
        seen = sum(path.is_file() for path in device.buffers.glob("*/*"))
        if seen != FILES:
            raise Failure(f"the mount shows {seen} of {FILES} files")
        return cost(device, cached)


def mount_time(store, scene):
    with scene.inner() as inner:
        inner.mount(store=getattr(scene, store))
        return inner.mount_seconds


def memory_row(name, fixture, subject, limit):
    settings = {"at_most": 1.0, "rounds": 3, "warm_up": False}
    return Row(f"memory/{name}", fixture, subject, limit, MEBIBYTES, **settings)


def for_data(scene):
    return allowance(scene.size, 1)


def for_cached_data(scene):
    """A file that is not direct is read through the page cache, as on a disk."""
    return for_data(scene) + scene.size


def for_files(scene):
    return allowance(0, FILES)


MOUNTS = partial(mount_time, "full"), partial(mount_time, "empty")

ROWS = [
    memory_row("direct", nothing, partial(after_data, "direct", False), for_data),
    memory_row("copy", nothing, partial(after_data, "copy", False), for_cached_data),
    memory_row("store", nothing, partial(after_data, "auto", True), for_cached_data),
    memory_row("100k-files", nothing, after_creating_files, for_files),
    memory_row("100k-stored-files", large_store, after_listing_files, for_files),
    # Two equal times come out on either side of 1, so a tenth is allowed for noise.
    Row("mount/100k-stored-files", large_store, *MOUNTS, MILLISECONDS, at_most=1.1, rounds=31),
]
