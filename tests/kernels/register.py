"""The Python of register.bats."""

import fcntl
import mmap
import os
import struct

from prelude import (
    LIBC,
    M,
    attr,
    ctl,
    equal,
    fails_with,
    let_daemon_take_descriptors,
    opened,
    slurp,
    spit,
)

UDMABUF_CREATE = 0x40187542
DMA_HEAP_IOCTL_ALLOC = 0xC0184800
PR_SET_DUMPABLE = 4


def memfd():
    fd = os.memfd_create("memory", os.MFD_ALLOW_SEALING)
    os.ftruncate(fd, M)
    return fd


def udmabuf():
    pages = memfd()
    fcntl.fcntl(pages, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    with opened("/dev/udmabuf", os.O_RDWR) as driver:
        return fcntl.ioctl(driver, UDMABUF_CREATE, bytearray(struct.pack("IIQQ", pages, 0, 0, M)))


def heap_buffer():
    request = bytearray(struct.pack("QIIQ", M, 0, os.O_RDWR, 0))
    with opened("/dev/dma_heap/system", os.O_RDONLY) as heap:
        fcntl.ioctl(heap, DMA_HEAP_IOCTL_ALLOC, request)
    return struct.unpack("QIIQ", request)[1]


def works_in_place(fd):
    memory = mmap.mmap(fd, M)
    ctl(f"register regions/{fd} fd={fd} offset=4093 length=10")
    memory[4093:4098] = b"owner"
    with opened(f"regions/{fd}", os.O_RDWR) as region:
        equal(os.read(region, 5), b"owner")
        os.write(region, b"mount")
    equal(memory[4092:4104], b"\0ownermount\0")
    return f"regions/{fd}"


def dma_bufs():
    for fd in udmabuf(), heap_buffer():
        region = works_in_place(fd)
        equal(attr("source", region).split()[0], "dma-buf")
        equal(slurp(region), b"ownermount")


def memfd_is_taken():
    works_in_place(memfd())


def yama_refuses(user):
    import devmemfs

    os.setresgid(*[int(user)] * 3)
    os.setresuid(*[int(user)] * 3)
    LIBC.prctl(PR_SET_DUMPABLE, 1)
    spit("buffers/f", b"attached")
    with devmemfs.attach("buffers/f") as buffer:
        equal(buffer.tobytes(), b"attached")
    with fails_with("EPERM"):
        works_in_place(memfd())
    let_daemon_take_descriptors()
    works_in_place(memfd())
