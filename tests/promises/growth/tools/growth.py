"""Scenarios at a size past the descriptor limit; or at full size, and at a tenth of that."""

import argparse
import errno
import os
import shutil

from meter import Meter, compare
from rig import BUFFERS

from prelude import (
    DEV,
    STORE,
    K,
    M,
    attr,
    ctl,
    equal,
    eventually,
    let_daemon_take_descriptors,
    opened,
    punch,
    require,
    stat_of,
    write_all,
)

REGIONS = f"{DEV}/regions"
# Without root, large spaces have memfds.
MEMFDS = int(os.geteuid() != 0)


def put(path, data, offset=0, size=None):
    with opened(path, os.O_WRONLY | os.O_CREAT) as fd:
        if size:
            os.ftruncate(fd, size)
        write_all(fd, data, offset)


def get(path, length=16, offset=0):
    with opened(path, os.O_RDONLY) as fd:
        return os.pread(fd, length, offset)


def commands(lines):
    with opened(f"{DEV}/ctl", os.O_WRONLY) as fd:
        for line in lines:
            os.write(fd, f"{line}\n".encode())


def mark(number, version=0):
    return b"%07d.%d" % (number, version)


def command_tree(meter, top, size):
    """The verbs and the sums, on a tree that holds `size` bytes, all of them new."""
    with meter.step("sum"):
        equal(int(attr("resident", top)), size)
        equal(int(attr("dirty", top)), size if meter.stored else 0)
    with meter.step("commit"):
        ctl(f"commit {top}")
    equal(stat_of("dirty"), 0)
    if meter.stored:
        with meter.step("verify"):
            ctl(f"verify {top}")
        with meter.step("evict"):
            ctl(f"evict {top}")
        equal(stat_of("used"), 0)
        meter.unmount("unmount, clean")


def files(meter, count):
    """A tenth of them are in one directory. At full size, one in five has data."""
    wide, stride = count // 10, 5 if meter.full else 1
    names = [f"t/wide/{i}" if i < wide else f"t/{i // 100}/{i}" for i in range(count)]
    directories = {os.path.dirname(name) for name in names}
    size = len(mark(0)) * len(names[::stride])

    def content(number, version=0):
        return b"" if number % stride else mark(number, version)

    meter.mount(count * 2 * K)
    with meter.step("create"):
        for directory in directories:
            os.makedirs(f"{BUFFERS}/{directory}")
        for i, name in enumerate(names):
            put(f"{BUFFERS}/{name}", content(i))
    meter.wait("5 s of waiting")
    command_tree(meter, f"{BUFFERS}/t", size)
    if meter.stored:
        meter.mount(count * 2 * K)
    with meter.step("look up"):
        for i, name in enumerate(names):
            equal(os.stat(f"{BUFFERS}/{name}").st_size, len(content(i)))
    with meter.step("list"):
        listed = (f"{d}/{name}" for d in directories for name in os.listdir(f"{BUFFERS}/{d}"))
        equal(sorted(listed), sorted(names))
    with meter.step("pin"):
        ctl("pin buffers/t")
    equal(stat_of("pinned"), size)
    with meter.step("unpin"):
        ctl("unpin buffers/t")
    equal(stat_of("pinned"), 0)
    with meter.step("rename"):
        for i in range(wide):
            os.rename(f"{BUFFERS}/{names[i]}", f"{BUFFERS}/{names[i]}.moved")
            names[i] += ".moved"
        os.rename(f"{BUFFERS}/t", f"{BUFFERS}/u")
        names = [f"u{name[1:]}" for name in names]
    with meter.step("remove half"):
        for name in names[1::2]:
            os.unlink(f"{BUFFERS}/{name}")
    kept = range(0, count, 2 * stride)
    eventually(lambda: stat_of("used") == len(kept) * 4 * K, "memory to come back")
    with meter.step("read and write"):
        for i in kept:
            equal(get(f"{BUFFERS}/{names[i]}"), content(i))
            put(f"{BUFFERS}/{names[i]}", content(i, 1))
    meter.unmount()
    for i in kept if meter.stored else ():
        equal(get(f"{STORE}/{names[i]}"), content(i, 1))


def large(meter, count):
    meter.mount(count * 4 * K, MEMFDS)
    with meter.step("create"):
        for i in range(count):
            put(f"{BUFFERS}/{i}", mark(i), M - 4, 2 * M - 1)
    with meter.step("read"):
        for i in range(count):
            equal(get(f"{BUFFERS}/{i}", 11, M - 5), b"\0" + mark(i) + b"\0")
    equal(stat_of("used"), count * 8 * K)
    meter.unmount()


def links(meter, count):
    first = f"{BUFFERS}/first"
    meter.mount(count * K)
    put(first, mark(0))
    with meter.step("link"):
        for i in range(count):
            os.link(first, f"{BUFFERS}/{i}")
    equal(os.stat(first).st_nlink, count + 1)
    with meter.step("sum"):
        equal(int(attr("resident", BUFFERS)), len(mark(0)))
    # Oldest first and newest first, for either may be the far end of a list.
    with meter.step("remove the older half"):
        for i in range(count // 2):
            os.unlink(f"{BUFFERS}/{i}")
    with meter.step("remove the newer half"):
        for i in reversed(range(count // 2, count)):
            os.unlink(f"{BUFFERS}/{i}")
    equal((os.listdir(BUFFERS), os.stat(first).st_nlink, get(first)), (["first"], 1, mark(0)))
    meter.unmount()


def islands_of(path):
    with opened(path, os.O_RDONLY) as fd:
        hole = 0
        while True:
            try:
                data = os.lseek(fd, hole, os.SEEK_DATA)
            except OSError as error:
                return equal(error.errno, errno.ENXIO)
            hole = os.lseek(fd, data, os.SEEK_HOLE)
            require(hole - data <= 2 * M, f"there is data from {data} to {hole}")
            yield data


def runs_of(path, state):
    runs = (line.split() for line in attr("pages", path).splitlines())
    return [int(offset) for offset, _, found in runs if found == state]


def sparse(meter, count):
    """Islands of data, 2 GiB apart at full size."""
    size = count << 31 if meter.full else 1 << 40
    path, offsets = f"{BUFFERS}/sparse", list(range(0, size, size // count))
    meter.mount(count * 16 * K, MEMFDS)
    with meter.step("write"):
        put(path, b"", size=size)
        for i, offset in enumerate(offsets):
            put(path, mark(i), offset)
    require(stat_of("used") <= count * 2 * M, "the holes take memory")
    meter.wait("5 s of waiting")
    with meter.step("seek"):
        equal(list(islands_of(path)), offsets)
    with meter.step("pages"):
        equal(runs_of(path, "dirty"), offsets if meter.stored else [])
    with meter.step("pin"):
        commands(f"pin {path} offset={offset} length=1" for offset in offsets)
    save_pinned_islands(meter, path, offsets)
    with meter.step("read"):
        for i, offset in enumerate(offsets):
            equal(get(path, 10, offset), mark(i) + b"\0")
    with meter.step("punch and truncate"):
        with opened(path, os.O_WRONLY) as fd:
            punch(fd, 0, offsets[count // 2])
        os.truncate(path, offsets[-1])
    equal(list(islands_of(path)), offsets[count // 2 : -1])
    meter.unmount()


def save_pinned_islands(meter, path, offsets):
    with meter.step("commit"):
        ctl(f"commit {path}")
    equal(runs_of(path, "pinned"), offsets)
    ctl(f"unpin {path}")
    if not meter.stored:
        return
    with meter.step("verify"):
        ctl(f"verify {path}")
    with meter.step("evict"):
        ctl(f"evict {path}")
    equal(list(islands_of(path)), offsets)
    equal((stat_of("used"), runs_of(path, "absent")), (0, [0]))


def register(number):
    let_daemon_take_descriptors()
    with open(os.memfd_create("memory"), "wb", buffering=0) as memory:
        memory.write(mark(number))
        ctl(f"register regions/foreign/{number} fd={memory.fileno()}")


def regions(meter, count):
    """Each has a source of its own, but for the view, mirror and array of one number."""
    numbers, length = range(count), len(mark(0))
    makers = {
        "view": "view regions/view/{0} from=buffers/{0} length=4K",
        "mirror": "map regions/mirror/{0} from=buffers/{0} length=4K",
        "manual": "map regions/manual/{0} from=buffers/{0} offset=4K length=4K policy=manual",
        "array": "array regions/array/{0} dtype=uint8 extent=256x256\n"
        "bind regions/array/{0} origin=0,0 extent=256x256 from=buffers/{0}",
    }
    meter.mount(count * 16 * K, 2)
    for i in numbers:
        put(f"{BUFFERS}/{i}", mark(i), size=64 * K)
    for kind in (*makers, "foreign"):
        os.mkdir(f"{REGIONS}/{kind}")
    for kind, line in makers.items():
        with meter.step(f"make: {kind}"):
            commands(map(line.format, numbers))
    with meter.step("make: foreign"):
        for i in numbers:
            register(i)
    for kind in ("view", "array", "mirror", "foreign"):
        with meter.step(f"read: {kind}"):
            for i in numbers:
                equal(get(f"{REGIONS}/{kind}/{i}", length), mark(i))
    with meter.step("pin"):
        ctl("pin regions/mirror")
    with meter.step("sum"):
        equal(int(attr("pinned", REGIONS)), count * 4 * K)
    with meter.step("write: mirror"):
        for i in numbers:
            put(f"{REGIONS}/mirror/{i}", mark(i, 1))
    with meter.step("remove half"):
        for kind in os.listdir(REGIONS):
            for i in numbers[::2]:
                os.unlink(f"{REGIONS}/{kind}/{i}")
    equal([get(f"{BUFFERS}/{i}", length) for i in (0, 1)], [mark(0, 1), mark(1)])
    meter.unmount()
    for i in numbers if meter.stored else ():
        equal(get(f"{STORE}/{i}", length), mark(i, 1))


def crowd(meter, count):
    """Half of the mirrors fit beside their source."""
    meter.mount(count * 4 * K, options=f"size={count * 6}K")
    ctl(f"alloc buffers/source size={count * 4}K")
    commands(f"map regions/{i} from=buffers/source offset={4 * i}K length=4K" for i in range(count))
    with meter.step("write"):
        for i in range(count):
            put(f"{REGIONS}/{i}", mark(i))
    with meter.step("read"):
        for i in range(count):
            equal(get(f"{REGIONS}/{i}", len(mark(i))), mark(i))
    equal(stat_of("evictions"), count * 3 // 2)
    meter.unmount()


# The size of each for a quick run, and its full size.
SIZES = {
    files: (1100, 1_000_000),
    large: (1100, 100_000),
    links: (300, 60_000),
    sparse: (16, 512),
    regions: (1050, 10_000),
    crowd: (200, 10_000),
}


def run(scenario, options, size):
    meter = Meter(options.store, options.full)
    scenario(meter, size)
    for entry in os.scandir(STORE):
        (shutil.rmtree if entry.is_dir() else os.unlink)(entry.path)
    return meter


def main():
    scenarios = {scenario.__name__: scenario for scenario in SIZES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=scenarios)
    parser.add_argument("--store", action="store_true")
    parser.add_argument("--full", action="store_true")
    options = parser.parse_args()
    scenario = scenarios[options.scenario]
    quick, full = SIZES[scenario]
    if not options.full:
        run(scenario, options, quick)
        return
    for line in compare(run(scenario, options, full // 10), run(scenario, options, full)):
        print(f"# {line}")


main()
