"""The Python of gluster.bats."""

import errno
import os

import devmemfs

from prelude import K, M, equal, eventually, fails_with, slurp, spit


def await_contents(path, data):
    eventually(lambda: slurp(path) == data)


def old_bytes():
    writer, cached, exact = (os.environ[name] for name in ("W", "CACHED", "EXACT"))
    old = {name: slurp(name) for name in ("model", "attached")}
    fds = {top: os.open(f"{top}/model", os.O_RDONLY) for top in (cached, exact)}
    holds = [devmemfs.attach(f"{top}/attached") for top in fds]
    for name in old:
        new = os.urandom(len(old[name]))
        spit(f"{writer}/new", new)
        os.rename(f"{writer}/new", f"{writer}/{name}")
        for top in fds:
            await_contents(f"{top}/{name}", new)
    for hold in holds:
        equal(bytes(hold.memoryview()), old["attached"])
    equal(os.pread(fds[exact], 4 * M, 0), old["model"])
    # This client puts off opening, so the server has let the old file go.
    try:
        equal(os.pread(fds[cached], 4 * M, 0), old["model"])
    except OSError as error:
        equal(error.errno, errno.ESTALE)


def rewrite_is_no_rot():
    writer, *readers = (os.environ[name] for name in ("W", "CACHED", "EXACT"))
    fds = [os.open(f"{top}/f", os.O_RDONLY) for top in readers]
    new = os.urandom(2 * M)
    with open(f"{writer}/f", "r+b", buffering=0) as file:
        file.write(new)
        os.fsync(file.fileno())
    for top, fd in zip(readers, fds):
        with fails_with("ESTALE"):
            os.pread(fd, 4 * K, M)
        await_contents(f"{top}/f", new)
