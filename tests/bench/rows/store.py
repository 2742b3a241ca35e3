"""A `ram` device over a store, against /dev/shm and against fio on the same disk."""

import json
import os
import random
import shutil
from functools import partial

from harness import (
    GB_S,
    KIB,
    KIBIBYTES,
    Failure,
    Row,
    Skip,
    drop_cache,
    make_file,
    rate,
    run,
    seconds,
    timed,
)

# Ways to read with O_DIRECT. The fastest on this disk becomes the baseline.
FIO_READS = [
    ["--ioengine=psync", "--bs=16M"],
    ["--ioengine=libaio", "--bs=256k", "--iodepth=64"],
    ["--ioengine=libaio", "--bs=1M", "--iodepth=16"],
    ["--ioengine=libaio", "--bs=4M", "--iodepth=8"],
    ["--ioengine=io_uring", "--bs=2M", "--iodepth=16"],
]


def fio(path, direction, *options):
    name = str(path).replace(":", r"\:")
    job = ["--name=bench", f"--filename={name}", f"--rw={direction}", *options]
    # With huge pages for its buffers, as devmemfs has, fio sends the disk larger requests.
    report = run(
        "env", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1", "fio", "--output-format=json", *job
    )
    return json.loads(report[report.index("{") :])["jobs"][0][direction]["bw_bytes"]


def fio_read(scene, options):
    return fio(scene.stored, "read", "--readonly", "--direct=1", *options)


def stored(scene, access="auto"):
    scene.stored = make_file(scene.directory() / "file", scene.size)
    drop_cache(scene.stored)
    scene.device = scene.mount(
        store=scene.stored.parent, size=3 * scene.size, commit_interval=0, access=access
    )
    scene.ours = scene.device.buffers / "file"


def pinned(scene):
    stored(scene, "direct")
    scene.device.ctl("pin buffers/file")
    scene.theirs = make_file(scene.shm() / "file", scene.size)


def on_disk(scene):
    if not shutil.which("fio"):
        raise Skip("needs fio")
    if run("stat", "--file-system", "--format=%T", scene.disk).strip() == "tmpfs":
        raise Skip(f"{scene.disk} is a tmpfs; name a directory on a disk with --disk")
    stored(scene)


def with_best_read(scene):
    def trial(options):
        try:
            return max(fio_read(scene, options) for _ in range(2))
        except Failure:
            return 0  # This kernel lacks that engine.

    on_disk(scene)
    scene.best_read = max(FIO_READS, key=trial)


def with_second_file(scene):
    on_disk(scene)
    scene.theirs = make_file(scene.directory() / "file", scene.size)
    drop_cache(scene.theirs)


def command_rate(scene, verb, counter):
    """Bytes a second of a command that must move the whole file."""
    before = scene.device.stat(counter)
    elapsed = seconds(scene.device.ctl, f"{verb} buffers/file")
    moved = scene.device.stat(counter) - before
    if moved < scene.size:
        raise Failure(f"{verb} moved only {moved} of {scene.size} bytes")
    return scene.size / elapsed


def cold_prefetch(scene):
    scene.device.ctl("evict buffers/file")
    drop_cache(scene.stored)
    return command_rate(scene, "prefetch", "store_read_bytes")


def commit(scene):
    timed("write", scene.ours)
    return command_rate(scene, "commit", "store_write_bytes")


def fio_write(scene):
    return fio(scene.theirs, "write", "--bs=1M", "--overwrite=1", "--end_fsync=1")


def small_commit(scene):
    before = scene.device.stat("store_write_bytes")
    with scene.ours.open("r+b", buffering=0) as file:
        os.pwrite(file.fileno(), os.urandom(4 * KIB), random.randrange(0, scene.size, 4 * KIB))
    scene.device.ctl("commit buffers/file")
    sent = scene.device.stat("store_write_bytes") - before
    if sent < 4 * KIB:
        raise Failure(f"commit sent only {sent} bytes")
    return sent


def small_commit_row(name, fixture):
    return Row(name, fixture, small_commit, lambda _: 64 * KIB, KIBIBYTES, at_most=1.0)


def mapping(side, scene):
    return rate("map", getattr(scene, side))


def best_read(scene):
    return fio_read(scene, scene.best_read)


MAPPINGS = partial(mapping, "ours"), partial(mapping, "theirs")

ROWS = [
    Row("store/pinned-map", pinned, *MAPPINGS, GB_S, at_least=1.2),
    small_commit_row("store/pinned-commit-4k", pinned),
    Row("store/prefetch", with_best_read, cold_prefetch, best_read, GB_S, at_least=0.9, rounds=5),
    Row("store/commit", with_second_file, commit, fio_write, GB_S, at_least=0.8, rounds=5),
    small_commit_row("store/commit-4k", stored),
]
