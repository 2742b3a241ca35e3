"""Stored files with no pin, used as stock programs use them, against the store's own filesystem."""

import io
import itertools
import json
import mmap
import os
import random
import tarfile
import time
from functools import partial

from harness import (
    GB_S,
    KIB,
    MEBIBYTES,
    MIB,
    MILLISECONDS,
    PERCENT,
    Row,
    Scene,
    Unit,
    drop_cache,
    make_file,
    memory_sum,
    package,
    page_cache,
    run,
    seconds,
    timed,
)

THOUSANDS = Unit("k/s", 1e3)
TIMES = Unit("x", 1)

HEADER = 4 * KIB
REOPENS, WINDOW = 300, 64 * KIB
SMALL_FILES, SMALL_FILE = 2000, 32 * KIB
UNPACKED_FILES, UNPACKED_FILE = 10_000, 4 * KIB
FILES_PER_DIRECTORY = 100
RANDOM_READS, RANDOM_READ = 2000, 4 * KIB
MODEL, TURNS = 64 * MIB, 4
# The kernel is not told to remember a file that has changed in the last second.
SETTLING_SECONDS = 1.1


def half(scene):
    return max(scene.size // 2 // MIB, 1) * MIB


def make_model(path, size):
    """A safetensors file of one tensor of noise."""
    length = size - HEADER
    header = json.dumps({"w": {"dtype": "U8", "shape": [length], "data_offsets": [0, length]}})
    with make_file(path, size).open("r+b") as file:
        file.write((HEADER - 8).to_bytes(8, "little") + header.encode().ljust(HEADER - 8))
    drop_cache(path)
    return path


def model(scene):
    scene.theirs = scene.directory()
    scene.model = make_model(scene.theirs / "model", half(scene))


def mounted_model(scene, **options):
    model(scene)
    scene.ours = scene.mount(store=scene.theirs, size=2 * scene.size, **options).buffers


def whole(loop, top):
    return (top / "model").stat().st_size / timed(loop, top / "model")


def reopen(top):
    chance = random.Random(1)
    path = str(top / "model")
    start = time.perf_counter()
    for _ in range(REOPENS):
        descriptor = os.open(path, os.O_RDONLY)
        with mmap.mmap(descriptor, 0, prot=mmap.PROT_READ) as mapping:
            mapping.seek(chance.randrange(len(mapping) - WINDOW))
            mapping.read(WINDOW)
        os.close(descriptor)
    return REOPENS / (time.perf_counter() - start)


def cold_map(scene, **options):
    drop_cache(scene.model)
    with scene.inner() as inner:
        device = inner.mount(store=scene.theirs, size=2 * scene.size, **options)
        return whole("open-map", device.buffers)


def cold_map_on_disk(scene):
    drop_cache(scene.model)
    return whole("open-map", scene.theirs)


def host_memory():
    return page_cache() + memory_sum("/proc/meminfo", "Shmem")


def while_mapped(path, measure):
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
        mapping[:: mmap.PAGESIZE]
        return measure()


def memory_for_model(scene):
    """While it is mapped for the second time."""
    drop_cache(scene.model)
    before = host_memory()
    with scene.inner() as inner:
        device = inner.mount(store=scene.theirs, size=2 * scene.size)
        path = device.buffers / "model"
        timed("map", path)
        return while_mapped(path, lambda: host_memory() - before + device.daemon_memory())


def memory_for_model_on_disk(scene):
    drop_cache(scene.model)
    before = host_memory()
    return while_mapped(scene.model, lambda: host_memory() - before)


def random_reads(scene):
    """On a device a sixteenth of the file's size: reads a second, and bytes loaded for one read."""
    drop_cache(scene.model)
    with scene.inner() as inner:
        device = inner.mount(store=scene.theirs, size=max(half(scene) // 16, 8 * MIB))
        took = timed("read-4k", device.buffers / "model", RANDOM_READS)
        return RANDOM_READS / took, device.stat("store_read_bytes") / (RANDOM_READS * RANDOM_READ)


def random_reads_on_disk(scene):
    return RANDOM_READS / timed("read-4k-direct", scene.model, RANDOM_READS)


def three_models(scene):
    store = scene.directory()
    for name in "abc":
        make_model(store / name, MODEL)
    scene.device = scene.mount(store=store, size=MODEL * 5 // 2)
    share_loaded(scene)


def share_loaded(scene):
    before = scene.device.stat("store_read_bytes")
    for name in "abc" * TURNS:
        package().attach(scene.device.buffers / name).close()
    return (scene.device.stat("store_read_bytes") - before) / (3 * TURNS * MODEL)


def small_names(count):
    return [f"{number // FILES_PER_DIRECTORY}/{number}" for number in range(count)]


def small_files(scene):
    scene.theirs = scene.directory()
    for name in small_names(SMALL_FILES):
        (scene.theirs / name).parent.mkdir(exist_ok=True)
        (scene.theirs / name).write_bytes(os.urandom(SMALL_FILE))
    scene.ours = scene.mount(store=scene.theirs, size=2 * scene.size, metadata_ttl=600).buffers
    time.sleep(SETTLING_SECONDS)


def read_small_files(top):
    paths = [f"{top}/{name}" for name in small_names(SMALL_FILES)]
    start = time.perf_counter()
    for path in paths:
        with open(path, "rb") as file:
            file.read()
    return SMALL_FILES / (time.perf_counter() - start)


def walk(top):
    start = time.perf_counter()
    for directory, _, names in os.walk(top):
        for name in names:
            os.lstat(f"{directory}/{name}")
    return SMALL_FILES / (time.perf_counter() - start)


def archive(scene):
    scene.archive = scene.directory() / "files.tar"
    with tarfile.open(scene.archive, "w") as tar:
        for name in small_names(UNPACKED_FILES):
            entry = tarfile.TarInfo(name)
            entry.size, entry.uid, entry.gid = UNPACKED_FILE, os.getuid(), os.getgid()
            tar.addfile(entry, io.BytesIO(os.urandom(UNPACKED_FILE)))


def unpack(mount, scene):
    """Unmounts, so that no write-back disturbs the next sample, but leaves the files: ext4 is slow
    to create files after many were removed."""
    with scene.inner() as inner:
        return seconds(run, "tar", "-xf", scene.archive, "-C", mount(inner, scene.directory()))


def as_store(scene, directory):
    return scene.mount(store=directory, size=2 * scene.size).buffers


def empty_store(scene):
    scene.ours, scene.theirs = as_store(scene, scene.directory()), scene.directory()


def save(side, scene):
    """A rename in the mount makes the data durable, which on the disk takes an fsync."""
    top, block = getattr(scene, side), os.urandom(16 * MIB)
    start = time.perf_counter()
    with (top / "checkpoint.tmp").open("wb") as file:
        file.writelines(itertools.repeat(block, max(half(scene) // len(block), 1)))
        if side == "theirs":
            os.fsync(file.fileno())
    (top / "checkpoint.tmp").rename(top / "checkpoint")
    return time.perf_counter() - start


def both(measure):
    return (lambda scene: measure(scene.ours)), (lambda scene: measure(scene.theirs))


def row(name, fixture, sides, unit, **more):
    return Row(f"unpinned/{name}", fixture, *sides, unit, **{"rounds": 5, **more})


SLOW = {"rounds": 3, "warm_up": False}
ABSOLUTE = {"rounds": 1, "warm_up": False, "is_absolute": True}
MAPS = both(partial(whole, "open-map"))
COLD_MAPS = cold_map, cold_map_on_disk
LOADED_MAPS = partial(cold_map, load="open"), cold_map_on_disk
MEMORIES = memory_for_model, memory_for_model_on_disk
RANDOM_RATES = (lambda scene: random_reads(scene)[0]), random_reads_on_disk
RANDOM_LOADS = (lambda scene: random_reads(scene)[1]), (lambda _: 1)
UNPACKS = partial(unpack, as_store), partial(unpack, Scene.bindfs)
SAVES = partial(save, "ours"), partial(save, "theirs")

ROWS = [
    row("map", mounted_model, MAPS, GB_S, at_least=1.0),
    row("read", mounted_model, both(partial(whole, "open-read")), GB_S, at_least=0.95),
    row("reopen", mounted_model, both(reopen), THOUSANDS, at_least=0.3),
    row("copy-map", partial(mounted_model, access="copy"), MAPS, GB_S, at_least=0.3),
    row("cold-map", model, COLD_MAPS, GB_S, at_least=0.9, **SLOW),
    row("cold-map-load-open", model, LOADED_MAPS, GB_S, at_least=1.2, **SLOW),
    row("memory", model, MEMORIES, MEBIBYTES, at_most=1.05, **SLOW),
    row("random-reads", model, RANDOM_RATES, THOUSANDS, at_least=0.25, **SLOW),
    row("random-reads-loaded", model, RANDOM_LOADS, TIMES, at_most=24, **ABSOLUTE),
    row("three-models", three_models, (share_loaded, lambda _: 1), PERCENT, at_most=50, **ABSOLUTE),
    row("small-files", small_files, both(read_small_files), THOUSANDS, at_least=0.25),
    row("walk", small_files, both(walk), THOUSANDS, at_least=0.5),
    row("unpack", archive, UNPACKS, MILLISECONDS, at_most=0.5, **SLOW),
    row("save-and-rename", empty_store, SAVES, MILLISECONDS, at_most=1.2, rounds=3),
]
