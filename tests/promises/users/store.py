"""The Python of store.bats."""

import ctypes
import errno
import os
import sys
import threading

import devmemfs
from acting import GUEST, OWNER, TEAM, acting
from clients import failure, store

from prelude import STORE, K, M, ctl, equal, eventually, slurp, spit


def ownership():
    makers = {
        "file": lambda path: spit(path, b"data"),
        "buffer": lambda path: devmemfs.alloc(path, 1),
        "node": os.mknod,
        "fifo": os.mkfifo,
        "directory": os.mkdir,
        "link": lambda path: os.symlink("file", path),
    }
    for directory, group in (".", GUEST), ("team", TEAM):
        for name, make in makers.items():
            with acting(GUEST):
                make(f"buffers/{directory}/{name}")
            ctl("commit .")
            status = os.lstat(f"{STORE}/{directory}/{name}")
            equal((name, status.st_uid, status.st_gid), (name, GUEST, group))
    # The threads that lent the guest's ids have their own again.
    for number in range(32):
        os.mkdir(f"buffers/{number}")
        equal(os.stat(f"{STORE}/{number}")[4:6], (0, 0))


def set_gid():
    for name in "f", "team/f":
        os.close(os.open(f"buffers/{name}", os.O_CREAT, 0o2755))
        os.mknod(f"buffers/{name}-node", 0o102755)


def set_id_cleared():
    libc = ctypes.CDLL(None)

    def punch(path):
        fd = os.open(path, os.O_WRONLY)
        equal(libc.fallocate(fd, 3, ctypes.c_long(0), ctypes.c_long(64 * K)), 0)
        os.close(fd)

    def copy(path):
        with open("buffers/plain", "rb") as source, open(path, "r+b") as target:
            os.copy_file_range(source.fileno(), target.fileno(), 1)

    def write(path):
        with open(path, "r+b") as file:
            file.write(b"new")

    def attach(path):
        with devmemfs.attach(path, True) as buffer:
            store(buffer, 0, b"new")

    def through(verb, change):
        def run(path):
            if verb == "bind":
                ctl("array regions/r dtype=uint8 extent=256x256")
            ctl(f"{verb} regions/r from={path}" + " origin=0,0 extent=256x256" * (verb == "bind"))
            change("regions/r")
            os.unlink("regions/r")

        return run

    ways = [write, punch, copy, attach, lambda path: ctl(f"unmap {path} discard")]
    ways += [through(verb, way) for verb in ("view", "map") for way in (write, punch, attach)]
    ways += [through("bind", write)]
    spit("buffers/plain", b"new")
    for number, change in enumerate(ways):
        spit(f"{STORE}/{number}", b"x" * 64 * K)
        os.chmod(f"{STORE}/{number}", 0o6777)
        with acting(OWNER):
            change(f"buffers/{number}")
    ctl("commit .")
    equal([n for n in range(len(ways)) if os.stat(f"{STORE}/{n}").st_mode != 0o100777], [])


def set_id_in_store():
    with acting(GUEST):
        fd = os.open("buffers/f", os.O_WRONLY)
        devmemfs.prefetch(fd)
    os.chown(f"{STORE}/f", 0, 0)
    os.chmod(f"{STORE}/f", 0o4755)
    with acting(GUEST):
        os.write(fd, b"changed")
        os.fsync(fd)


def old_descriptor():
    with acting(GUEST):
        directory, file = (os.open(f"buffers/{name}", os.O_RDONLY) for name in "df")
        writer = os.open("buffers/set-id", os.O_WRONLY)
    for name in "d", "f", "set-id":
        os.chown(f"{STORE}/{name}", 0, 0)
        os.chmod(f"{STORE}/{name}", 0o700)

    def is_refused():
        try:
            os.close(os.open(f"/proc/self/fd/{file}", os.O_RDONLY))
        except PermissionError:
            return True

    with acting(GUEST):
        os.write(writer, b"x")
        equal(failure(devmemfs.prefetch, directory).errno, errno.EACCES)
        eventually(is_refused)


def former_owner():
    changes = (os.fchmod, 0o4777), (os.fchown, -1, GUEST)
    for make in os.mkdir, os.mknod:
        for change, *arguments in changes:
            name = make.__name__ + change.__name__
            make(f"{STORE}/{name}", 0o755)
            os.chown(f"{STORE}/{name}", GUEST, GUEST)
            fd = os.open(f"buffers/{name}", os.O_RDONLY)
            os.chown(f"{STORE}/{name}", 0, 0)
            with acting(GUEST):
                equal(failure(change, fd, *arguments).errno, errno.EPERM)


def reused_inode():
    path = f"/proc/self/fd/{os.open('buffers/f', os.O_PATH)}"
    os.chown(f"{STORE}/f", 0, 0)
    spit(f"{STORE}/f", b"root's own")
    with acting(GUEST):
        for change, *arguments in (
            (os.chmod, 0o4777),
            (os.setxattr, "user.x", b"x"),
            (os.truncate, 0),
        ):
            failure(change, path, *arguments)


def moved_over_new_file():
    # fanotify stops the daemon between making the file and looking at it.
    CLASS_CONTENT, MARK_ADD, OPEN_PERM, ON_CHILD, ALLOW = 4, 1, 0x10000, 0x8000000, 1
    libc = ctypes.CDLL(None)

    def swap(events, name):
        event = os.read(events, 24)
        os.rename(f"{STORE}/{name}-closed", f"{STORE}/{name}")
        os.write(events, event[16:20] + ALLOW.to_bytes(4, sys.byteorder))
        os.close(events)

    makers = {
        "opened": lambda path: spit(path, b"x"),
        "allocated": lambda path: devmemfs.alloc(path, M),
    }
    for name, make in makers.items():
        spit(f"{STORE}/{name}-closed", b"secret")
        os.chmod(f"{STORE}/{name}-closed", 0o600)
        events = libc.fanotify_init(CLASS_CONTENT, os.O_RDONLY)
        mask = ctypes.c_uint64(OPEN_PERM | ON_CHILD)
        if events < 0 or libc.fanotify_mark(events, MARK_ADD, mask, -1, STORE.encode()):
            sys.exit(77)
        threading.Thread(target=swap, args=(events, name), daemon=True).start()
        with acting(GUEST):
            assert failure(make, f"buffers/{name}").errno in (errno.EACCES, errno.EEXIST)
        ctl("commit .")
        equal(slurp(f"{STORE}/{name}"), b"secret")
