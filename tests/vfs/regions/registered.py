"""The Python of registered.bats."""

import errno
import fcntl
import mmap
import os
import socket
import struct
import time

from prelude import M, T, attr, ctl, equal, eventually, fails_with, in_parallel, slurp, spit


def in_place():
    fd = os.memfd_create("frame")
    os.ftruncate(fd, M)
    memory = mmap.mmap(fd, M)
    ctl(f"register regions/r fd={fd} offset=1001 length=10")
    memory[1001:1006] = b"owner"
    with open("regions/r", "r+b", buffering=0) as file:
        equal(file.read(5), b"owner")
        file.write(b"mount")
    equal(memory[1000:1012], b"\0ownermount\0")
    equal(attr("source", "regions/r"), f"tmpfs inode={os.fstat(fd).st_ino} offset=1001 length=10")


def many_tensors(daemon):
    def count():
        return len(os.listdir(f"/proc/{daemon}/fd"))

    fd, before = os.memfd_create("weights"), count()
    os.write(fd, b"".join(b"%08d" % n for n in range(10000)))
    lines = (
        f"register regions/{n} fd={fd} offset={8 * n} dtype=int32 shape=2" for n in range(10000)
    )
    ctl("\n".join(["begin", *lines, "end"]))
    equal(count(), before + 1)
    equal(slurp("regions/9876"), b"00009876")
    ctl("unmap regions")
    eventually(lambda: count() == before)


def unusable_descriptors():
    pair = socket.socketpair()
    for fd, name in (
        (pair[0].fileno(), "EOPNOTSUPP"),
        (os.open("/dev/fd/5", os.O_PATH), "EBADF"),
        (os.memfd_create("empty"), "EINVAL"),
    ):
        with fails_with(name):
            ctl(f"register regions/x fd={fd}")


def access_mode():
    sealed = os.memfd_create("sealed", os.MFD_ALLOW_SEALING)
    os.write(sealed, b"sealed")
    fcntl.fcntl(sealed, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
    ctl(f"register regions/sealed fd={sealed}")
    equal(slurp("regions/sealed"), b"sealed")
    with fails_with("EACCES"):
        spit("regions/sealed", b"x")

    appending = os.open("/dev/fd/5", os.O_RDWR | os.O_APPEND)
    ctl(f"register regions/appending fd={appending} offset=1")
    spit("regions/appending", b"xy")
    equal((os.pread(5, 2, 1), os.fstat(5).st_size), (b"xy", 100))


def shrinking_owner():
    fd = os.memfd_create("shrinks")
    os.ftruncate(fd, 4 * M)
    ctl(f"register regions/r fd={fd}")
    region = os.open("regions/r", os.O_RDWR)
    os.ftruncate(fd, 10)
    for call in (lambda: os.pread(region, 11, 0), lambda: os.pwrite(region, b"x", 10)):
        with fails_with("EIO"):
            call()
    equal(os.fstat(fd).st_size, 10)

    def resize():
        for _ in range(300):
            os.ftruncate(fd, 0)
            os.ftruncate(fd, 4 * M)
            time.sleep(0.0003)

    def write():
        for _ in range(100):
            try:
                os.pwrite(region, bytes(4 * M), 0)
            except OSError as error:
                equal(error.errno, errno.EIO)

    in_parallel([resize, write])
    os.pwrite(region, b"alive", M)
    equal(os.pread(fd, 5, M), b"alive")


def hugetlbfs():
    fd = os.memfd_create("huge", os.MFD_HUGETLB)
    os.ftruncate(fd, os.fstat(fd).st_blksize)
    ctl(f"register regions/r fd={fd} length=4")
    equal((attr("source", "regions/r").split()[0], slurp("regions/r")), ("hugetlbfs", bytes(4)))
    for _ in range(50):
        try:
            spit("regions/r", b"huge")
        except OSError as error:
            equal((error.errno, os.pread(fd, 4, 0)), (errno.EIO, bytes(4)))
        else:
            equal(os.pread(fd, 4, 0), b"huge")


def dma_buf_syncs():
    fd = os.memfd_create("dma-buf")
    os.write(fd, b"a" * 4096)
    ctl(f"register regions/r fd={fd}")
    equal(attr("source", "regions/r").split()[0], "dma-buf")
    region = os.open("regions/r", os.O_RDWR)
    equal(os.pread(region, 2, 0), b"aa")
    os.pwrite(region, b"b", 0)
    equal(slurp(f"{T}/syncs"), b"start r a\nend r a\nstart rw a\nend rw b\n")
    spit(f"{T}/fault", b"")
    with fails_with("EIO"):
        os.pwrite(region, b"c", 0)
    equal(os.pread(fd, 1, 0), b"b")


def real_dma_buf():
    DMA_HEAP_IOCTL_ALLOC = 0xC0184800
    request = bytearray(struct.pack("QIIQ", M, 0, os.O_RDWR, 0))
    fcntl.ioctl(os.open("/dev/dma_heap/system", os.O_RDONLY), DMA_HEAP_IOCTL_ALLOC, request)
    fd = struct.unpack("QIIQ", request)[1]
    ctl(f"register regions/r fd={fd} offset=5 length=4")
    spit("regions/r", b"heap")
    equal((slurp("regions/r"), mmap.mmap(fd, M)[5:9]), (b"heap", b"heap"))
