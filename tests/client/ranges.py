"""The Python of ranges.bats and holds.bats."""

import errno
import json
import mmap
import os
import warnings

import devmemfs
from clients import ON_GPU, described, failure, held, is_mapped, safetensors
from devmemfs import _dtypes
from devmemfs._library import Memory

from prelude import (
    STORE,
    TRACE,
    K,
    M,
    T,
    attr,
    chance,
    ctl,
    equal,
    eventually,
    fails_with,
    in_parallel,
    opened,
    slurp,
    spit,
    stat_of,
    traced,
)

FILE = "buffers/f"
LAYER = 4 * M


def attach_ranges(path, *ranges):
    with opened(path, os.O_RDONLY) as fd:
        memory = Memory.attach(fd, False, path, ranges=ranges)
    return [devmemfs.Buffer(memory, start, _dtypes.BYTE, (length,)) for start, length in ranges]


def layer(n):
    return bytes([n + 1]) * LAYER


def write_layers(path, numbers):
    header = {
        f"layers.{n}": described("U8", [LAYER], i * LAYER, (i + 1) * LAYER)
        for i, n in enumerate(numbers)
    }
    header["empty"] = described("U8", [0], 0, 0)
    spit(path, safetensors(header, b"".join(map(layer, numbers)), start=8))


def own_layers():
    warnings.simplefilter("error")
    write_layers(f"{STORE}/f", range(8))
    equal(failure(devmemfs.load_file, FILE, "dlpack").errno, errno.ENOSPC)
    first = devmemfs.load_file(FILE, "dlpack", names=iter(["layers.2"]))
    equal((list(first), held()), (["layers.2"], 6 * M))
    # The header is read too, with the page that has it.
    assert stat_of("store_read_bytes") <= 8 * M + 256 * K, stat_of("store_read_bytes")
    second = devmemfs.load_file(FILE, "dlpack", names=lambda name: name[-1] in "37y")
    equal(sorted(second), ["empty", "layers.3", "layers.7"])
    equal(held(), 14 * M + os.path.getsize(FILE) % M)
    assert not is_mapped(second["layers.3"], 2 * LAYER)
    equal(slurp(FILE), slurp(f"{STORE}/f"))
    devmemfs.sleep(first)
    equal(held(), 10 * M + os.path.getsize(FILE) % M)
    devmemfs.evict(FILE, length=12 * M)
    devmemfs.wake(first)
    for n in 2, 3, 7:
        equal({**first, **second}[f"layers.{n}"].tobytes(), layer(n))


def shards():
    write_layers(f"{STORE}/0.safetensors", [0, 1])
    spit(f"{STORE}/1.safetensors", b"would fail if it were read")
    index = {f"layers.{n}": f"{n // 2}.safetensors" for n in range(4)}
    spit(path := "buffers/i.json", json.dumps({"weight_map": index}).encode())
    for source in path, "buffers/0.safetensors":
        error = failure(devmemfs.load_file, source, "dlpack", names=["layers.1", "layers.9"])
        assert type(error) is KeyError and "'layers.9'" in str(error), error
        for names in "layers.1", [1], 1:
            equal(type(failure(devmemfs.load_file, source, names=names)), TypeError)
        equal(devmemfs.load_file(source, "dlpack", names=[]), {})
    assert stat_of("store_read_bytes") < 3 * M
    for copy in False, True:
        tensors = devmemfs.load_file(path, "dlpack", names={"layers.1"}, copy=copy)
        equal({name: each.tobytes() for name, each in tensors.items()}, {"layers.1": layer(1)})
    empty = devmemfs.load_file("buffers/0.safetensors", "dlpack", names=["empty"])["empty"]
    equal((empty.tobytes(), empty.gpu is not None, held()), (b"", ON_GPU, 2 * M))


def rest_is_freed():
    # A GPU of this size has extents of 16 MiB, which must be split.
    spit(f"{STORE}/f", data := os.urandom(M) * 40)
    # It is no model, so opens take no soft hold.
    devmemfs.prefetch(FILE)
    (first,) = attach_ranges(FILE, (21 * M, 2 * M))
    (second,) = attach_ranges(FILE, (26 * M, M))
    error = failure(devmemfs.evict, FILE)
    assert error.errno == errno.EBUSY and "6.0 MiB is held" in error.strerror, error
    with fails_with("EBUSY"):
        os.truncate(FILE, 39 * M)
    for start, end in (0, 20), (24, 26), (28, 40):
        devmemfs.evict(FILE, offset=start * M, length=(end - start) * M)
    equal((stat_of("used"), int(attr("resident", FILE))), (6 * M, 6 * M))
    first.close()
    devmemfs.evict(FILE, length=26 * M)
    equal((stat_of("used"), second.tobytes()), (2 * M, data[:M]))
    equal(devmemfs.attach(FILE).tobytes(), data)


def view():
    spit(f"{STORE}/f", data := os.urandom(12 * M))
    devmemfs.view("regions/v", FILE, offset=5 * M + 1, length=2 * M)
    with devmemfs.attach("regions/v") as buffer:
        equal(buffer.tobytes(), data[5 * M + 1 : 7 * M + 1])
        equal((held(), stat_of("used"), stat_of("store_read_bytes")), (4 * M,) * 3)
    (part,) = attach_ranges("regions/v", (M, 5))
    equal((part.tobytes(), held()), (data[6 * M + 1 :][:5], 2 * M))
    equal(failure(attach_ranges, "regions/v", (2 * M, 1)).errno, errno.ERANGE)
    with devmemfs.attach("regions/v", writable=True):
        equal(held(), 12 * M)


def random_ranges(steps):
    size, page = 24 * M + 5, 512 * K
    data = bytearray(safetensors({"a": described("U8", [M], 0, M)}, start=8))
    header = len(data)
    data += os.urandom(size - header)
    spit(f"{STORE}/f", data)
    attached = []

    def some_range(most):
        start = chance.randrange(header, size)
        return start, chance.randint(1, min(most, size - start))

    def held_pages():
        ranges = [each for ranges, _ in attached for each in ranges]
        return {n for at, length in ranges for n in range(at // page, -(-(at + length) // page))}

    def attach():
        ranges = [some_range(chance.choice([K, 5 * M])) for _ in range(chance.randint(1, 3))]
        attached.append((ranges, attach_ranges(FILE, *ranges)))

    def detach():
        del attached[chance.randrange(len(attached) + 1) :]

    def evict():
        for n in set(range(size // page + 1)) - held_pages():
            devmemfs.evict(FILE, offset=n * page, length=1)

    def write():
        start, length = some_range(M)
        data[start : start + length] = os.urandom(length)
        with opened(FILE, os.O_WRONLY) as fd:
            os.pwrite(fd, data[start : start + length], start)

    def prefetch():
        devmemfs.prefetch(FILE)

    def nap():
        if attached:
            sleeper = attached.pop(chance.randrange(len(attached)))
            devmemfs.sleep(sleeper[1])
            chance.choice([evict, prefetch, attach])()
            devmemfs.wake(sleeper[1])
            attached.append(sleeper)

    def check():
        for ranges, buffers in attached:
            for (start, length), buffer in zip(ranges, buffers):
                equal(buffer.tobytes(), data[start : start + length])
        equal(held(), sum(min(page, size - n * page) for n in held_pages()))

    with traced(os.environ.get("SEED")):
        for _ in range(int(steps)):
            step = chance.choice([attach, attach, detach, evict, write, prefetch, nap])
            TRACE.append(f"{step.__name__} with {[ranges for ranges, _ in attached]}")
            step()
            check()
    # More ranges than one request carries.
    ranges = [(at, 1) for at in range(size - 1, 0, -24 * K)]
    equal(b"".join(each.tobytes() for each in attach_ranges(FILE, *ranges)), data[:: -24 * K])
    attached.clear()
    devmemfs.evict(FILE)
    equal((stat_of("used"), slurp(f"{STORE}/f")), (0, data))


def race(rounds):
    data = slurp(f"{T}/f")

    def attach():
        for _ in range(int(rounds)):
            start, length = chance.randrange(38 * M), chance.randint(1, 2 * M)
            (buffer,) = attach_ranges(FILE, (start, length))
            devmemfs.sleep(buffer)
            devmemfs.wake(buffer)
            equal(buffer.tobytes(), data[start : start + length])
            buffer.close()

    def disturb():
        with opened(FILE, os.O_RDWR) as fd:
            for _ in range(int(rounds)):
                start = chance.randrange(36 * M)
                os.pwrite(fd, data[start : start + 4 * M], start)

    in_parallel([attach, attach, attach, disturb])
    devmemfs.evict(FILE)
    equal((held(), stat_of("used"), slurp(f"{STORE}/f")), (0, 0, data))


def hold_all():
    buffers = [devmemfs.attach(f"buffers/{name}") for name in "abc"]
    equal(held(), sum(buffer.nbytes for buffer in buffers))


def at_the_limit():
    """Another process of this user holds a, which is 4 MiB of the 6 allowed."""
    error = failure(devmemfs.attach, "buffers/b")
    assert error.errno == errno.EDQUOT and "hold_limit (6.0 MiB)" in error.strerror, error
    equal(attr("resident", "buffers/b"), "0")
    devmemfs.attach("buffers/a")
    (part,) = attach_ranges("buffers/b", (0, M))
    equal(failure(attach_ranges, "buffers/c", (0, 1)).errno, errno.EDQUOT)
    with opened("buffers/a", os.O_WRONLY | os.O_APPEND) as fd:
        for grow in lambda: os.write(fd, b"x"), lambda: os.ftruncate(fd, 5 * M):
            equal(failure(grow).errno, errno.EDQUOT)
    devmemfs.sleep(part)
    with attach_ranges("buffers/c", (0, 1))[0]:
        equal(failure(devmemfs.wake, part).errno, errno.EDQUOT)
    devmemfs.wake(part)
    equal(part.tobytes(), slurp(f"{T}/b")[:M])


def within_the_limit():
    with devmemfs.attach("buffers/b"):
        equal((failure(devmemfs.attach, "buffers/a").errno, held()), (errno.EDQUOT, 8 * M))


def direct_opens(access):
    """Opens a and b, which are pinned, as the user, and then evicts b as root."""
    os.seteuid(int(os.environ["NOBODY"]))
    fds = [os.open(f"buffers/{name}", os.O_RDONLY) for name in "ab"]
    os.seteuid(0)
    mappings = [mmap.mmap(fd, 0, prot=mmap.PROT_READ) for fd in fds]
    equal((held(), attr("access", "buffers/b").split()[0]), (4 * M, access))
    ctl("unmap buffers/b")
    equal(attr("resident", "buffers/b"), "0")
    equal([mapping[:] for mapping in mappings], [slurp(f"{T}/{name}") for name in "ab"])


def joining_opens(is_admitted):
    """Root has b open directly, and so must the user, who is at the limit."""
    ctl("pin buffers/b")
    first = os.open("buffers/b", os.O_RDONLY)
    os.seteuid(int(os.environ["NOBODY"]))
    os.open("buffers/a", os.O_RDONLY)
    if not is_admitted:
        return equal(failure(os.open, "buffers/b", os.O_RDONLY).errno, errno.EDQUOT)
    joined = os.open("buffers/b", os.O_RDONLY)
    os.seteuid(0)
    os.close(first)
    eventually(lambda: held() == 4 * M)
    ctl("unmap buffers/b")
    equal(os.read(joined, 4 * M), slurp(f"{T}/b"))
