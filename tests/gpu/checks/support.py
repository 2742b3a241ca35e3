"""What the checks share: an exporter in place of a mount, a kernel, and second processes."""

import contextlib
import ctypes
import errno
import json
import os
import random
import socket
import statistics
import subprocess
import sys
from unittest import mock

import devmemfs

import libcuda as cu
from harness import BUILD, Failure, Skip

ON_STAND_IN = os.environ.get("RIG") == "cuda-stand-in"

# One thread copies each 32-bit word. The driver compiles it for whichever GPU there is.
COPY_PTX = b"""
.version 6.3
.target sm_50
.address_size 64

.visible .entry copy(.param .u64 to, .param .u64 from, .param .u32 count)
{
    .reg .pred %done;
    .reg .b32 %block, %width, %thread, %index, %count, %word;
    .reg .b64 %to, %from, %offset;

    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %index, %block, %width, %thread;
    ld.param.u32 %count, [count];
    setp.ge.u32 %done, %index, %count;
    @%done ret;
    ld.param.u64 %to, [to];
    ld.param.u64 %from, [from];
    mul.wide.u32 %offset, %index, 4;
    add.u64 %from, %from, %offset;
    add.u64 %to, %to, %offset;
    ld.u32 %word, [%from];
    st.u32 [%to], %word;
    ret;
}
"""
THREADS_A_BLOCK = 256

CHILD = """
import importlib, json, sys
module, name, arguments = json.loads(sys.argv[1])
result = getattr(importlib.import_module(module), name)(*arguments)
print("\\n" + json.dumps(result))
"""


class CopyKernel:
    def __init__(self, driver):
        if driver.is_stand_in:
            raise Skip("the stand-in runs no kernels")
        try:
            module = driver.cuModuleLoadData(COPY_PTX)
        except cu.DriverError as error:
            if error.code == cu.ERROR_JIT_COMPILER_NOT_FOUND:
                raise Skip(f"needs the driver's libnvidia-ptxjitcompiler: {error}") from None
            raise
        self.driver = driver
        self.function = driver.cuModuleGetFunction(module, b"copy")

    def launch(self, to, source, size, stream=None):
        words = size // 4
        values = ctypes.c_uint64(to), ctypes.c_uint64(source), ctypes.c_uint32(words)
        parameters = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        grid, block = (-(-words // THREADS_A_BLOCK), 1, 1), (THREADS_A_BLOCK, 1, 1)
        self.driver.cuLaunchKernel(self.function, *grid, *block, 0, stream, parameters, None)


def gpu():
    return cu.first_gpu().enter()


def noise(size, seed=0):
    """Its period is prime, so that no misplaced block or granule can match."""
    period = random.Random(seed).randbytes(65521)
    return (period * (size // len(period) + 1))[:size]


def assert_bytes(got, expected, what="the bytes"):
    if got == expected:
        return
    if len(got) != len(expected):
        raise Failure(f"{what}: there are {len(got)}, not {len(expected)}")
    at = next(n for n, pair in enumerate(zip(got, expected)) if pair[0] != pair[1])
    found, wanted = got[at : at + 8].hex(), expected[at : at + 8].hex()
    raise Failure(f"{what}: at {at} of {len(got)} are {found}, not {wanted}")


def upload(driver, address, data):
    driver.cuMemcpyHtoD_v2(address, data, len(data))
    driver.cuCtxSynchronize()


def download(driver, address, size):
    data = ctypes.create_string_buffer(size)
    driver.cuMemcpyDtoH_v2(data, address, size)
    return data.raw


def median_of(count, function):
    function()
    return statistics.median(function() for _ in range(count))


def allocate(driver, size):
    """Exportable physical memory, as the daemon asks for it."""
    return driver.cuMemCreate(size, properties(driver), 0)


def properties(driver):
    kind, handles = cu.MEM_ALLOCATION_TYPE_PINNED, cu.MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
    return cu.MemAllocationProp(kind, handles, cu.MEM_LOCATION_TYPE_DEVICE, driver.device)


def export(driver, handle):
    return driver.cuMemExportToShareableHandle(handle, cu.MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0)


def import_(driver, fd):
    return driver.cuMemImportFromShareableHandle(fd, cu.MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)


def set_access(driver, address, size, flags=cu.MEM_ACCESS_FLAGS_PROT_READWRITE):
    access = cu.MemAccessDesc(cu.MEM_LOCATION_TYPE_DEVICE, driver.device, flags)
    driver.cuMemSetAccess(address, size, access, 1)


def map_(driver, handle, size, address=None):
    """Maps it at `address`, or else at new addresses, and gives up the handle."""
    address = address or driver.cuMemAddressReserve(size, 0, 0, 0)
    driver.cuMemMap(address, size, 0, handle, 0)
    driver.cuMemRelease(handle)
    set_access(driver, address, size)
    return address


@contextlib.contextmanager
def exporter(kind="cuda", mib=None):
    """Lets this process and its children attach plain files: see tools/unmounted.h."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    command = [BUILD / "tests/gpu/exporter", kind, *([str(mib)] if mib else [])]
    with theirs:
        process = subprocess.Popen(command, stdin=theirs)
    os.environ["DEVMEMFS_LIBRARY"] = str(BUILD / "tests/gpu/libdevmemfs.so.0")
    # The socket stays open for tensors that are dropped as the interpreter exits.
    ours.set_inheritable(True)
    os.environ["DEVMEMFS_EXPORTER_SOCKET"] = str(ours.detach())
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def plain_files():
    """A plain file declares no dtype, and its filesystem may know no attributes at all."""

    def no_attribute(*arguments):
        raise OSError(errno.ENODATA, "no such attribute")

    return mock.patch("os.getxattr", no_attribute)


def attach(path, writable=False):
    with plain_files():
        return devmemfs.attach(path, writable)


def sparse_file(name, size):
    with open(name, "wb") as file:
        file.truncate(size)
    return name


def write_file(name, data):
    """In the working directory, which is this check's own."""
    with open(name, "wb") as file:
        file.write(data)
    return name


def write_checkpoint(name, tensors):
    """Of {name: (dtype, shape, bytes)}, in that order. The data starts at a multiple of 256."""
    header, at = {}, 0
    for key, (dtype, shape, data) in tensors.items():
        header[key] = {"dtype": dtype, "shape": shape, "data_offsets": [at, at + len(data)]}
        at += len(data)
    text = json.dumps(header).encode()
    text += b" " * (-(8 + len(text)) % 256)
    payload = b"".join(data for _, _, data in tensors.values())
    return write_file(name, len(text).to_bytes(8, "little") + text + payload)


def in_child(function, *arguments):
    """Calls it in a new interpreter, and returns its result. Both ways, values pass as JSON."""
    call = json.dumps([function.__module__, function.__name__, arguments])
    command = [sys.executable, "-c", CHILD, call]
    child = subprocess.run(command, stdout=subprocess.PIPE, close_fds=False, check=False)
    if child.returncode:
        raise Failure(f"a second process, in {function.__name__}, ended with {child.returncode}")
    return json.loads(child.stdout.splitlines()[-1])
