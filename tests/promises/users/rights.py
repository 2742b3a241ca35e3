"""The Python of rights.bats."""

import ctypes
import errno
import mmap
import os

import devmemfs
from acting import GUEST, OWNER, TEAM, acting
from clients import failure

from prelude import K, attr, equal, fails_with, open_ctl, slurp, spit


def each_verb():
    needs = {"prefetch": 4, "verify": 4, "invalidate": 4, "commit": 2}
    needs |= dict.fromkeys(["pin", "unpin", "evict", "unmap"], 0o10)
    spit("buffers/f", b"data")
    os.chown("buffers/f", 0, TEAM)
    fd = os.open("buffers/f", os.O_RDONLY)

    def is_allowed(function, *arguments):
        try:
            function(*arguments)
        except PermissionError as error:
            equal(error.errno, errno.EACCES)
            return False
        return True

    for bits in 0, 2, 4, 6:
        for mode, groups, has in (bits, [], bits), (bits << 3, [TEAM], bits), (bits << 3, [], 0):
            os.chmod("buffers/f", mode)
            with acting(GUEST, groups):
                for verb, right in needs.items():
                    by_library = is_allowed(getattr(devmemfs, verb), fd)
                    by_attribute = is_allowed(os.setxattr, fd, "user.devmem.ctl", verb.encode())
                    equal((verb, mode, by_library), (verb, mode, bool(has & right)))
                    equal((verb, mode, by_attribute), (verb, mode, by_library and bool(has & 2)))


def control_files():
    for name in [*sorted(set(os.listdir(".")) - {"buffers", "regions"}), ".", ".."]:
        for function, *arguments in [
            (os.chmod, 0o777),
            (os.chown, os.getuid(), -1),
            (os.setxattr, "user.devmem.ctl", b"unpin-all"),
            (devmemfs.unpin_all,),
            (devmemfs.unpin,),
        ]:
            assert isinstance(failure(function, name, *arguments), PermissionError), name
        if os.path.isfile(name):
            equal(failure(os.open, name, os.O_WRONLY).errno, errno.EACCES)
            equal(failure(os.link, name, "buffers/alias").errno, errno.EPERM)
    equal(failure(devmemfs.batch, ".", ["alloc buffers/x size=1"]).errno, errno.EACCES)


def openers_rights():
    with acting(OWNER):
        fd = open_ctl()
    with fails_with("EACCES"):
        os.write(fd, b"alloc buffers/roots/f size=1\n")
    os.write(fd, b"alloc buffers/f size=1\n")
    equal(os.stat("buffers/f").st_uid, OWNER)


def attributes():
    spit("buffers/closed", b"data")
    os.chmod("buffers/closed", 0o602)
    spit("buffers/readable", b"")
    with acting(GUEST):
        for name in "xxh128", "pages", "resident", "dirty", "id", "bank", "address", "dtype":
            equal(failure(attr, name, "buffers/closed").errno, errno.EACCES)
        for name, value in ("dtype", b"uint8"), ("bank", b"l2"), ("ctl", b"prefetch"):
            for path in "buffers/readable", "buffers":
                with fails_with("EACCES"):
                    os.setxattr(path, f"user.devmem.{name}", value)


def registered_memory():
    memory = os.memfd_create("frame")
    os.write(memory, b"frame")
    readable = os.open(f"/proc/self/fd/{memory}", os.O_RDONLY)
    devmemfs.register("regions/roots", memory)
    with acting(GUEST):
        equal(failure(slurp, "regions/roots").errno, errno.EACCES)
        equal(failure(devmemfs.register, "regions/mine", readable).errno, errno.EACCES)
        devmemfs.register("regions/open/mine", readable)
        os.chmod("regions/open/mine", 0o666)
        devmemfs.view("regions/open/view", "regions/open/mine")
        os.chmod("regions/open/view", 0o666)
        for path in "regions/open/mine", "regions/open/view":
            equal(slurp(path), b"frame")
            equal(failure(spit, path, b"other").errno, errno.EACCES)


def readers_attachment():
    fd = os.open("buffers/f", os.O_RDONLY)
    equal(failure(devmemfs.attach, fd, True).errno, errno.EBADF)
    equal(failure(devmemfs.attach, "buffers/f", True).errno, errno.EACCES)
    with devmemfs.attach(fd) as buffer:
        libc = ctypes.CDLL(None, use_errno=True)
        access = mmap.PROT_READ | mmap.PROT_WRITE
        equal(libc.mprotect(ctypes.c_void_p(buffer.address), ctypes.c_size_t(4 * K), access), -1)
        equal(ctypes.get_errno(), errno.EACCES)
