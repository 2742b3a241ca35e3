"""Runs the Python program on stdin with these helpers at hand: see `py` in helpers.bash."""

import contextlib
import ctypes
import errno
import fcntl
import linecache
import mmap
import os
import select
import signal
import sys
import threading
import time
import traceback

K = 1024
M = 1024 * K
T, DEV, STORE = (os.environ[name] for name in ("T", "DEV", "STORE"))
PATIENCE = int(os.environ.get("PATIENCE", "30"))


def slurp(path):
    with open(path, "rb") as file:
        return file.read()


def spit(path, data):
    with open(path, "wb") as file:
        file.write(data)


def open_ctl():
    return os.open(f"{DEV}/ctl", os.O_WRONLY)


def ctl(command):
    fd = open_ctl()
    try:
        os.write(fd, f"{command}\n".encode())
    finally:
        os.close(fd)


def stat_of(key):
    lines = slurp(f"{DEV}/stats").decode().splitlines()
    return int(dict(line.split(" ", 1) for line in lines)[key])


def attr(name, path):
    return os.getxattr(path, f"user.devmem.{name}").decode()


def equal(actual, expected):
    assert actual == expected, f"{actual!r:.200} is not {expected!r:.200}"


@contextlib.contextmanager
def fails_with(name):
    try:
        yield
    except OSError as error:
        assert error.errno == getattr(errno, name), f"should give {name}: {error}"
    else:
        raise AssertionError(f"succeeded, but should give {name}")


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"still not so after {PATIENCE} s"
        time.sleep(0.01)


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


def main():
    source = sys.stdin.read()
    linecache.cache["test"] = (len(source), None, source.splitlines(True), "test")
    modules = {"fcntl": fcntl, "select": select, "signal": signal}
    try:
        exec(compile(source, "test", "exec"), {**globals(), **modules})
    except Exception:
        sys.exit(traceback.format_exc())


main()
