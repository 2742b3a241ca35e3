"""Regions: transfers and reads beside plain ones, and how batches and empty arrays scale."""

import ctypes
import mmap
import os
from functools import partial

from harness import (
    GB_S,
    MEBIBYTES,
    MIB,
    MILLISECONDS,
    Device,
    Row,
    make_file,
    rate,
    seconds,
)

WIDTH = 16384


def huge_memory(size):
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    pointer = (ctypes.c_char * size).from_buffer(memory)
    ctypes.memset(pointer, 1, size)
    return pointer


def two_devices(scene):
    host = scene.mount("ram0,ram1", **{f"ram{n}.size": 2 * scene.size for n in (0, 1)})
    make_file(host.buffers / "file", scene.size)
    scene.device = Device(host.path.with_name("ram1"))
    scene.device.ctl("map regions/mirror from=../ram0/buffers/file policy=manual")
    scene.ends = huge_memory(scene.size), huge_memory(scene.size)


def transfer(verb, scene):
    return scene.size / seconds(scene.device.ctl, f"{verb} regions/mirror")


def memcpy(scene):
    return scene.size / seconds(ctypes.memmove, *scene.ends, scene.size)


def windows(scene):
    scene.device = scene.mount(access="copy", size=2 * scene.size)
    make_file(scene.device.buffers / "file", scene.size)
    extent = f"extent={WIDTH // 4}x{scene.size // WIDTH}"
    scene.device.ctl("view regions/view from=buffers/file")
    scene.device.ctl(f"array regions/array dtype=float32 {extent}")
    scene.device.ctl(f"bind regions/array origin=0,0 {extent} from=buffers/file")


def read(path, scene):
    return rate("read", scene.device.path / path)


def empty_device(scene):
    scene.device = scene.mount(size="64M")
    scene.device.ctl("alloc buffers/pool size=64K")
    scene.memory = os.memfd_create("tensors")
    scene.callback(os.close, scene.memory)
    os.ftruncate(scene.memory, MIB)


def batch(scene, lines):
    elapsed = seconds(scene.device.ctl, "\n".join(["begin", *lines, "end"]))
    scene.device.ctl("unmap regions")
    return elapsed


def binds(count, scene):
    scene.device.ctl("array regions/a dtype=uint8 extent=65536x65536")
    origins = (f"{n % 256 * 256},{n // 256 * 256}" for n in range(count))
    line = "bind regions/a origin={} extent=256x256 from=buffers/pool"
    return batch(scene, map(line.format, origins))


def registrations(count, scene):
    line = "register regions/{0} fd={1} offset={0} dtype=uint8 shape=1"
    return batch(scene, (line.format(n, scene.memory) for n in range(count)))


def unbound_array(scene):
    with scene.inner() as inner:
        device = inner.mount(size="64M")
        before = device.daemon_memory()
        device.ctl("array regions/a dtype=uint8 extent=65536x65536")
        return device.daemon_memory() - before + device.stat("used")


def transfer_row(verb):
    return Row(f"regions/{verb}", two_devices, partial(transfer, verb), memcpy, GB_S, at_least=0.7)


def read_row(kind, target):
    sides = partial(read, f"regions/{kind}"), partial(read, "buffers/file")
    return Row(f"regions/read-{kind}", windows, *sides, GB_S, at_least=target)


def batch_row(subject, count):
    sides = partial(subject, count), partial(subject, count // 10)
    name = f"regions/{count}-{subject.__name__}"
    return Row(name, empty_device, *sides, MILLISECONDS, at_most=15)


ROWS = [
    transfer_row("fill"),
    transfer_row("flush"),
    read_row("view", 0.9),
    read_row("array", 0.5),
    batch_row(binds, 65536),
    batch_row(registrations, 10000),
    Row(
        "regions/unbound-array",
        empty_device,
        unbound_array,
        lambda _: 8 * MIB,
        MEBIBYTES,
        at_most=1.0,
        rounds=3,
        warm_up=False,
    ),
]
