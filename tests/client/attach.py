"""The Python of attach.bats."""

import contextlib
import ctypes
import errno
import itertools
import os
import resource
import signal
import subprocess
import sys
import threading

import devmemfs
from clients import ON_GPU, failure, store

from prelude import (
    STORE,
    K,
    M,
    T,
    attr,
    equal,
    eventually,
    in_parallel,
    is_gone,
    map_and_close,
    slurp,
    spit,
    stat_of,
)


def any_size():
    for size in 0, 1, 4097, 2 * M, 9 * M + 5:
        data = os.urandom(size)
        spit("buffers/f", data)
        os.truncate("buffers/f", 2 * size)
        with devmemfs.attach("buffers/f") as buffer:
            equal(buffer.gpu is not None, ON_GPU)
            equal(buffer.tobytes(), data + bytes(size))
            equal(stat_of("held"), 2 * size)
        equal(stat_of("held"), 0)


def many_pieces():
    fd = os.open("buffers/f", os.O_RDWR | os.O_CREAT)
    os.ftruncate(fd, 200 * M)
    # Backwards, a GPU gives each write an allocation of its own.
    for at in range(198 * M, -1, -2 * M):
        os.pwrite(fd, bytes([at // M]) * 2 * M, at)
    buffer = devmemfs.attach(fd)
    equal(buffer.tobytes()[:: 2 * M], bytes(range(0, 200, 2)))
    if os.environ["RIG"] == "cuda-stand-in":
        assert ctypes.CDLL("libcuda.so.1").stand_in_objects() > 66


def detach():
    for _ in range(20):
        devmemfs.attach("buffers/f").close()
        equal(slurp("clients"), b"")
    equal(int(attr("resident", "buffers/f")), 5 * M)
    os.truncate("buffers/f", 1)


def write_both_ways():
    fd = os.open("buffers/f", os.O_RDWR)
    buffer = devmemfs.attach(fd, writable=True)
    store(buffer, 3 * M, b"from the client")
    equal(os.pread(fd, 15, 3 * M), b"from the client")
    devmemfs.commit("buffers/f")
    equal(stat_of("store_write_bytes"), 64 * K)
    equal(slurp(f"{STORE}/f"), buffer.tobytes())
    os.pwrite(fd, b"by write", 7)
    equal(devmemfs.attach(fd).tobytes()[7:15], b"by write")
    equal(buffer.tobytes()[7:15], b"by write")


def write_and_be_killed():
    store(_attached := devmemfs.attach("buffers/f", True), M, b"killed")
    os.kill(os.getpid(), signal.SIGKILL)


def write_and_end_the_daemon():
    store(buffer := devmemfs.attach("buffers/f", True), 0, b"living")
    os.kill(int(os.environ["DAEMON"]), signal.SIGTERM)
    eventually(lambda: is_gone(os.environ["DAEMON"]))
    equal(buffer.tobytes()[:6], b"living")


def push_mapping():
    spit("buffers/f", bytes(M))
    mapping = map_and_close("buffers/f")
    mapping[5000:5006] = b"mapped"
    equal(devmemfs.attach("buffers/f").tobytes()[5000:5006], b"mapped")


def grow_and_punch():
    data = os.urandom(3 * M + 1)
    spit("buffers/f", data)
    before = devmemfs.attach("buffers/f")
    with open("buffers/f", "ab") as file:
        file.write(data)
    subprocess.run(["fallocate", "-p", "-l", "2M", "buffers/f"], check=True)
    equal(before.tobytes(), bytes(2 * M) + data[2 * M :])
    equal(devmemfs.attach("buffers/f").tobytes(), before.tobytes() + data)


def read_only():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    buffer = devmemfs.attach("buffers/f")
    print("attached", flush=True)
    store(buffer, 0, b"damage")


def private_bytes(buffer):
    mapping = slurp("/proc/self/smaps").split(b"\n%x-" % buffer.address)[1]
    return int(mapping.split(b"Anonymous:")[1].split()[0]) * K


def copy_on_write():
    data = slurp(f"{T}/f")
    equal(failure(devmemfs.attach, "buffers/f", True, copy_on_write=True).errno, errno.EINVAL)
    if ON_GPU:
        equal(failure(devmemfs.attach, "buffers/f", copy_on_write=True).errno, errno.EOPNOTSUPP)
        return equal(stat_of("held"), 0)
    mine, other = (devmemfs.attach("buffers/f", copy_on_write=True) for _ in range(2))
    mine.memoryview()[3 * M : 3 * M + 4] = b"mine"
    if not os.fork():
        store(mine, 0, b"child")
        os._exit(0)
    equal(os.wait()[1], 0)
    devmemfs.commit("buffers/f")
    equal(mine.tobytes(), data[: 3 * M] + b"mine" + data[3 * M + 4 :])
    equal((other.tobytes(), slurp("buffers/f")), (data, data))
    equal((private_bytes(mine), private_bytes(other)), (resource.getpagesize(), 0))


def evict_or_refuse():
    with devmemfs.attach("buffers/held"), devmemfs.attach("buffers/pinned"):
        error = failure(devmemfs.attach, "buffers/large")
    equal(error.errno, errno.ENOSPC)
    for pid in os.environ["HOLDER"], os.getpid():
        equal(error.strerror.count(f"(pid {pid})"), 1)
    equal(stat_of("evictions"), 0)
    equal(devmemfs.attach("buffers/fits").tobytes(), slurp(f"{T}/fits"))
    assert stat_of("evictions")


def race_evictions():
    data = slurp(f"{T}/f")

    def attach():
        for _ in range(15):
            equal(devmemfs.attach("buffers/f").tobytes(), data)

    def disturb():
        fd = os.open("buffers/f", os.O_RDWR)
        for _ in range(10):
            os.pwrite(fd, data[M : 2 * M], M)
            with contextlib.suppress(OSError):
                devmemfs.evict(fd)

    in_parallel([attach, attach, disturb])
    devmemfs.evict("buffers/f")
    equal((stat_of("held"), stat_of("used")), (0, 0))


def interrupted():
    def interrupt():
        eventually(lambda: b"attach" in slurp("jobs"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        devmemfs.attach("buffers/f")
        sys.exit("not interrupted")
    except KeyboardInterrupt:
        equal(stat_of("held"), 0)


def from_a_container():
    assert os.getpid() == 1 and not os.listdir(f"{T}/mnt")
    equal(devmemfs.attach("inside/f").tobytes(), slurp("f"))
    devmemfs.pin("inside")


def call_back():
    with devmemfs.attach("buffers/f") as buffer:
        equal((buffer.tobytes(), stat_of("held")), (b"bytes\n", 6))
    equal((stat_of("held"), slurp("errors")), (0, b""))


def unreachable():
    error = failure(devmemfs.attach, "buffers/f")
    assert error.errno == errno.EPERM and "network namespace" in error.strerror, error


def open_mode():
    for flags, writable in (os.O_RDONLY, True), (os.O_WRONLY, True), (os.O_WRONLY, False):
        equal(failure(devmemfs.attach, os.open("buffers/f", flags), writable).errno, errno.EBADF)


def mere_reader():
    for name in "writable", "owned":
        equal(devmemfs.attach(f"buffers/{name}").tobytes(), b"bytes\n")
    if ON_GPU and not os.environ["TRUST"]:
        error = failure(devmemfs.attach, "buffers/readable")
        assert error.errno == errno.EACCES and "trust_readers" in error.strerror, error
    else:
        equal(devmemfs.attach("buffers/readable").tobytes(), b"bytes\n")


def forked_child():
    buffer = devmemfs.attach("buffers/f")
    if not os.fork():
        buffer.close()
        os._exit(0)
    equal(os.wait()[1], 0)
    equal((buffer.tobytes(), stat_of("held")), (b"bytes\n", 6))


def found_by_uuid():
    buffer = devmemfs.attach("buffers/f")
    equal((buffer.gpu, buffer.__dlpack_device__(), buffer.tobytes()), (1, (2, 1), b"bytes\n"))


def gpu_absent():
    error = failure(devmemfs.attach, "buffers/f")
    assert error.errno == errno.ENODEV and os.environ["UUID"] in error.strerror, error
    equal(stat_of("held"), 0)


def driver_failures():
    cuda = ctypes.CDLL("libcuda.so.1")
    cuda.stand_in_fail.restype = ctypes.c_bool
    devmemfs.attach("buffers/f")

    def leftovers():
        return cuda.stand_in_objects(), len(os.listdir("/proc/self/fd")), stat_of("held")

    before = leftovers()
    for nth in itertools.count(1):
        cuda.stand_in_fail(nth, 2)
        try:
            _attached = devmemfs.attach("buffers/f")
        except OSError as error:
            assert "GPU" in error.strerror, error
            equal(leftovers(), before)
        else:
            assert not cuda.stand_in_fail(0, 0) and nth > 5
            break


def no_room():
    equal(failure(devmemfs.attach, "buffers/f").errno, errno.ENOSPC)
