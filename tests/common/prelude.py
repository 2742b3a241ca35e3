"""What the Python of tests on real mounts shares. helpers.bash sets its environment."""

import contextlib
import ctypes
import errno
import mmap
import os
import random
import threading
import time

K = 1024
M = 1024 * K
T, MNT, DEV, STORE = map(os.environ.get, ("T", "MNT", "DEV", "STORE"))
STORED = bool(os.environ.get("STORED"))
PATIENCE = int(os.environ.get("PATIENCE", "30"))
LIBC = ctypes.CDLL(None, use_errno=True)
TRACE = []
chance = random.Random(os.environ.get("SEED", "1"))


def slurp(path):
    with open(path, "rb") as file:
        return file.read()


def spit(path, data):
    with open(path, "wb") as file:
        file.write(data)


@contextlib.contextmanager
def opened(path, flags):
    fd = os.open(path, flags, 0o644)
    try:
        yield fd
    finally:
        os.close(fd)


def write_all(fd, data, offset):
    while data:
        count = os.pwrite(fd, data, offset)
        data, offset = data[count:], offset + count


def call(function, *arguments):
    if function(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def fallocate(fd, mode, offset, length):
    call(LIBC.fallocate64, fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length))


def punch(fd, offset, length):
    keep_size, punch_hole = 1, 2
    fallocate(fd, keep_size | punch_hole, offset, length)


def fsync(path):
    with opened(path, os.O_RDONLY) as fd:
        os.fsync(fd)


def is_mounted(path):
    return f" {path} ".encode() in slurp("/proc/self/mounts")


def open_ctl():
    return os.open(f"{DEV}/ctl", os.O_WRONLY)


def ctl(command):
    with opened(f"{DEV}/ctl", os.O_WRONLY) as fd:
        os.write(fd, f"{command}\n".encode())


def stat_of(key):
    lines = slurp(f"{DEV}/stats").decode().splitlines()
    return int(dict(line.split(" ", 1) for line in lines)[key])


def attr(name, path):
    return os.getxattr(path, f"user.devmem.{name}").decode()


def let_daemon_take_descriptors():
    """Under Yama, an ordinary user's daemon needs this for `register`."""
    pr_set_ptracer = 0x59616D61
    LIBC.prctl(pr_set_ptracer, ctypes.c_ulong(int(attr("pid", DEV))))


class Broken(AssertionError):
    """A promise was not kept."""


def require(condition, complaint):
    if not condition:
        raise Broken(complaint)


def equal(actual, expected):
    if actual != expected:
        raise Broken(f"{actual!r:.200} is not {expected!r:.200}")


@contextlib.contextmanager
def fails_with(name):
    try:
        yield
    except OSError as error:
        assert error.errno == getattr(errno, name), f"should give {name}: {error}"
    else:
        raise AssertionError(f"succeeded, but should give {name}")


def eventually(condition, what="a condition"):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        require(time.monotonic() < deadline, f"waited {PATIENCE} s for {what}")
        time.sleep(0.005)


@contextlib.contextmanager
def traced(seed):
    """For a model checker: a failure shows the seed, and the last steps that were put in TRACE."""
    try:
        yield
    except Exception:
        print(f"seed {seed}, after:", *TRACE[-25:], sep="\n")
        raise


def is_gone(pid):
    try:
        return b") Z " in slurp(f"/proc/{pid}/stat")
    except (FileNotFoundError, ProcessLookupError):
        return True


def in_parallel(functions):
    """Runs each function in a thread, and raises the first failure."""
    failures = []

    def run(function):
        try:
            function()
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=run, args=(function,)) for function in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]


def map_and_close(path):
    """A shared mapping with no descriptor left open: the mmap module would keep one."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    size = os.stat(path).st_size
    fd = os.open(path, os.O_RDWR)
    access = mmap.PROT_READ | mmap.PROT_WRITE
    address = libc.mmap(None, ctypes.c_size_t(size), access, mmap.MAP_SHARED, fd, ctypes.c_long(0))
    os.close(fd)
    return (ctypes.c_char * size).from_address(address)


def sync_mapping(mapping):
    ms_sync = 4
    equal(ctypes.CDLL(None).msync(mapping, ctypes.c_size_t(len(mapping)), ms_sync), 0)
