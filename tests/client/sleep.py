"""The Python of sleep.bats and sleep-rules.bats."""

import errno
import itertools
import json
import os
import warnings
from pathlib import Path

import devmemfs
import driver
from clients import ON_GPU, described, failure, held, is_mapped, safetensors, store
from devmemfs import sleep, wake

from prelude import (
    DEV,
    STORE,
    K,
    M,
    T,
    chance,
    equal,
    eventually,
    in_parallel,
    map_and_close,
    opened,
    punch,
    slurp,
    spit,
    stat_of,
)

FILE = "buffers/f"
DATA = os.urandom(5 * M + 3)


def refused(function, thing, code, *words):
    error = failure(function, thing)
    assert error.errno == code and all(word in error.strerror for word in words), error


def poke(path, offset, data):
    with opened(path, os.O_WRONLY) as fd:
        os.pwrite(fd, data, offset)


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def round_trips():
    # On a GPU its data is shifted, which a later load must repeat.
    data = safetensors({"a": described("U8", [len(DATA)], 0, len(DATA))}, DATA, start=8)
    spit(FILE, data)
    tensors = devmemfs.load_file(FILE, "dlpack")
    buffer, address = tensors["a"], tensors["a"].address
    for evicts in False, True:
        wake(buffer)
        sleep(tensors)
        sleep([buffer, buffer])
        equal((held(), slurp("clients"), is_mapped(buffer)), (0, b"", False))
        assert buffer.asleep and "asleep" in repr(buffer)
        for use in buffer.tobytes, buffer.copy, buffer.__dlpack__:
            assert "asleep" in str(failure(use))
        if evicts:
            devmemfs.evict(FILE)
            equal(stat_of("used"), 0)
        wake(tensors)
        equal((buffer.address, buffer.tobytes(), held()), (address, DATA, len(data)))
        equal(stat_of("store_read_bytes"), evicts * len(data))

    sleep(buffer)
    os.chdir(T)
    Path("asleep").touch()
    eventually(lambda: not os.path.exists("asleep"))
    os.chdir(DEV)
    wake(buffer)
    equal((buffer.address, buffer.tobytes()), (address, DATA))

    sleep(buffer)
    before = descriptors()
    buffer.close()
    equal((descriptors(), held(), slurp("errors")), (before, 0, b""))
    if os.environ["RIG"] == "cuda-stand-in":
        equal((driver.count("cuMemAddressReserve"), driver.count("cuMemAddressFree")), (1, 1))
    equal([type(failure(sleep, thing)) for thing in (buffer, FILE)], [ValueError, TypeError])


def changes():
    def by_write():
        poke(FILE, 3 * M, b"other")

    def by_write_then_evict():
        by_write()
        devmemfs.evict(FILE)

    def by_mapping():
        mappings.append(map_and_close(FILE))
        mappings[-1][M : M + 5] = b"other"

    def by_attachment():
        store(devmemfs.attach(FILE, writable=True), len(DATA) - 5, b"other")

    def by_punch():
        with opened(FILE, os.O_WRONLY) as fd:
            punch(fd, 2 * M, 64 * K)

    def by_swapping_blocks():
        poke(FILE, 0, DATA[64 * K : 128 * K] + DATA[: 64 * K])

    def by_appending():
        poke(FILE, len(DATA), b"\0")

    def by_rename(directory="buffers"):
        spit(f"{directory}/new", DATA[::-1])
        os.rename(f"{directory}/new", f"{directory}/f")

    def outside_with_its_time_put_back():
        status = os.stat(f"{STORE}/f")
        poke(f"{STORE}/f", 4 * M, b"other")
        os.utime(f"{STORE}/f", ns=(status.st_atime_ns, status.st_mtime_ns))

    def outside_by_rename():
        by_rename(STORE)

    def by_removal():
        os.unlink(FILE)

    mappings = []
    ways = [by_write, by_attachment, by_punch, by_swapping_blocks, by_appending, by_rename]
    if has_store := b"store none" not in slurp("info"):
        ways += [by_write_then_evict, outside_with_its_time_put_back, outside_by_rename]
    spit(FILE, DATA)
    buffer = devmemfs.attach(FILE)
    for change in *ways, by_removal, by_mapping:
        print(change.__name__)
        if has_store:
            devmemfs.commit(FILE)
        sleep(buffer)
        change()
        refused(wake, buffer, errno.ESTALE, f"{DEV}/{FILE}")
        equal((buffer.asleep, is_mapped(buffer), held()), (True, False, 0))
        spit(FILE, DATA)
        wake(buffer)
        equal(buffer.tobytes(), DATA)

    # A change that it saw while it was awake is part of what it sleeps with.
    by_write()
    sleep(buffer)
    os.utime(FILE)
    os.chmod(FILE, 0o600)
    wake(buffer)
    equal(buffer.tobytes(), slurp(FILE))


def sleep_refusals():
    def replace(directory):
        spit(f"{directory}/new", b"other")
        os.rename(f"{directory}/new", f"{directory}/f")

    for change in (
        lambda: replace("buffers"),
        lambda: replace(STORE),
        lambda: poke(f"{STORE}/f", 0, b"other"),
        lambda: os.unlink(FILE),
    ):
        spit(FILE, b"first")
        devmemfs.commit(FILE)
        with devmemfs.attach(FILE) as buffer:
            change()
            refused(sleep, buffer, errno.ESTALE, "wake")
            equal(buffer.tobytes(), b"first")
    spit(FILE, b"first")
    buffer = devmemfs.attach(FILE)
    os.rename(FILE, "buffers/g\n")
    sleep(buffer)
    wake(buffer)
    equal(buffer.tobytes(), b"first")


def all_or_none():
    size = 4 * M - 256
    for name in "abc":
        header = {name: described("U8", [size], 0, size)}
        spit(f"{STORE}/{name}.safetensors", safetensors(header, name.encode() * size))
    index = {"weight_map": {name: f"{name}.safetensors" for name in "abc"}}
    spit(f"{STORE}/model.safetensors.index.json", json.dumps(index).encode())
    spit(f"{STORE}/other", bytes(10 * M))
    tensors = devmemfs.load_file("buffers", "dlpack")

    def expect(asleep, others=0):
        equal([(t.asleep, is_mapped(t)) for t in tensors.values()], [(asleep, not asleep)] * 3)
        equal(held(), others + (0 if asleep else 12 * M))

    for name in "abc":
        path = f"buffers/{name}.safetensors"
        sleep(tensors)
        poke(path, M, b"!")
        refused(wake, tensors, errno.ESTALE, path)
        expect(asleep=True)
        poke(path, M, name.encode())
        wake(tensors)
    sleep(tensors)
    with devmemfs.attach("buffers/other"):
        refused(wake, tensors, errno.ENOSPC, f"pid {os.getpid()}")
        expect(asleep=True, others=10 * M)
    wake(tensors)
    os.unlink("buffers/b.safetensors")
    refused(sleep, tensors, errno.ESTALE, "b.safetensors")
    expect(asleep=False)
    equal([tensors[name].tobytes() == name.encode() * size for name in "abc"], [True] * 3)


def sleep_through_eviction(buffer, *paths):
    before = buffer.address, buffer.tobytes()
    sleep(buffer)
    equal(held(), 0)
    for path in paths:
        devmemfs.evict(path)
    equal(stat_of("used"), 0)
    wake(buffer)
    equal((buffer.address, buffer.tobytes()), before)


def kinds():
    spit(FILE, DATA)
    with devmemfs.attach(FILE, writable=True) as buffer:
        # A header that would place the file differently on a GPU.
        header = safetensors({"a": described("U8", [M], 0, M)}, start=8)
        store(buffer, 0, header)
        sleep_through_eviction(buffer, FILE)
        store(buffer, M, b"awake")
        equal(slurp(FILE), header + DATA[len(header) : M] + b"awake" + DATA[M + 5 :])

    for size in 0, 3 * M:
        spit(FILE, DATA[:size])
        with devmemfs.attach(FILE) as buffer:
            poke(FILE, size, DATA)
            sleep_through_eviction(buffer, FILE)

    devmemfs.view("regions/view", FILE, offset=3 * M + 1, length=M)
    with devmemfs.attach("regions/view") as buffer:
        sleep_through_eviction(buffer, FILE)
    devmemfs.map("regions/mirror", FILE, length=M, policy="fill")
    with devmemfs.attach("regions/mirror") as buffer:
        sleep_through_eviction(buffer, "regions/mirror", FILE)
    with devmemfs.attach("regions/mirror", writable=True) as buffer:
        refused(sleep, buffer, errno.EOPNOTSUPP, "mirror")
        copy = buffer.copy()
    with warnings.catch_warnings(record=True) as caught:
        sleep(copy)
    assert "frees nothing" in str(caught[0].message)
    equal((copy.asleep, copy.tobytes()), (False, DATA[:M]))


def private_pages():
    spit(FILE, DATA)
    buffer, expected = devmemfs.attach(FILE, copy_on_write=True), bytearray(DATA)

    def write(offset, length):
        expected[offset : offset + length] = data = chance.randbytes(length)
        store(buffer, offset, data)

    write(len(DATA) - 1, 1)
    for most in 1, 10 * K, M:
        for _ in range(5):
            write(chance.randrange(len(DATA) - most), chance.randint(1, most))
        sleep_through_eviction(buffer, FILE)
        equal(buffer.tobytes(), expected)
    sleep(buffer)
    poke(FILE, 0, b"other")
    refused(wake, buffer, errno.ESTALE)
    poke(FILE, 0, DATA[:5])
    if not os.fork():
        wake(buffer)
        write(0, M)
        sleep_through_eviction(buffer, FILE)
        os._exit(buffer.tobytes() != expected)
    equal(os.wait()[1], 0)
    wake(buffer)
    equal((buffer.tobytes(), slurp(FILE)), (expected, DATA))


def tier():
    below = f"../ram1/{FILE}"
    spit(f"{STORE}/f", DATA)
    buffer = devmemfs.attach(FILE)
    sleep_through_eviction(buffer, FILE)
    assert b"store_read_bytes %d\n" % len(DATA) in slurp("../ram1/stats")
    for data in b"other", DATA[M : M + 5]:
        sleep(buffer)
        poke(below, M, data)
        devmemfs.commit(below)
        if data == b"other":
            refused(wake, buffer, errno.ESTALE)
    wake(buffer)
    equal(buffer.tobytes(), DATA)


def threads():
    for name in "abc":
        spit(f"buffers/{name}", name.encode())
    buffers = [devmemfs.attach(f"buffers/{name}") for name in "abc"]
    before = descriptors()

    def toggle():
        for _ in range(30):
            chance.choice([sleep, wake])(chance.sample(buffers, 2))

    in_parallel([toggle] * 3)
    wake(buffers)
    equal(([each.tobytes() for each in buffers], descriptors()), ([b"a", b"b", b"c"], before))


def gpu_work():
    spit(FILE, b"weights")
    buffer = devmemfs.attach(FILE, writable=True)
    assert ON_GPU and driver.enter(buffer.gpu) == 0
    stream = driver.new_stream(blocking=True)
    assert driver.begin_capture(stream) == 0
    refused(sleep, buffer, errno.EBUSY, "captured")
    assert driver.end_capture(stream) == 0
    if not os.fork():
        os._exit(failure(sleep, buffer).errno != errno.ENODEV)
    equal(os.wait()[1], 0)
    # The stand-in copies only when it is waited for, and faults if the memory has gone by then.
    assert driver.write(buffer.address, b"W") == 0
    sleep(buffer)
    assert driver.cuda().cuCtxSynchronize() == 0
    wake(buffer)
    equal(buffer.tobytes(), b"Weights")


def driver_failures():
    cuda = driver.cuda()
    for name in "fg":
        spit(f"buffers/{name}", DATA)
    buffers = [devmemfs.attach(f"buffers/{name}") for name in "fg"]
    sleep(buffers)
    equal(driver.count("cuMemUnmap"), driver.count("cuMemMap"))
    before = cuda.stand_in_objects(), descriptors(), held()
    for nth in itertools.count(1):
        cuda.stand_in_fail(nth, driver.OUT_OF_MEMORY)
        try:
            wake(buffers)
        except OSError:
            equal((cuda.stand_in_objects(), descriptors(), held()), before)
        else:
            # A peer that refuses is no failure.
            if not cuda.stand_in_fail(0, 0) & 1:
                break
            sleep(buffers)
    assert nth > 10 and driver.count("cuMemAddressReserve") == 2
    for gpu in 0, 1:
        assert driver.enter(gpu) == 0 and driver.read(buffers[1].address, len(DATA)) == DATA
    assert driver.write(buffers[0].address, b"read-only") != 0
