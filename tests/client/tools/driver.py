"""The CUDA driver, as a program of its own would call it. Each call returns the driver's result."""

import ctypes
import functools
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

OUT_OF_MEMORY, UNAVAILABLE, ILLEGAL_ADDRESS = 2, 46, 700
CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED = 900, 901


@functools.cache
def cuda():
    library = ctypes.CDLL("libcuda.so.1")
    assert library.cuInit(0) == 0
    return library


def enter(gpu=0):
    """Makes a GPU's primary context current."""
    context = c_void_p()
    return cuda().cuDevicePrimaryCtxRetain(byref(context), gpu) or cuda().cuCtxSetCurrent(context)


def allocate(size):
    return cuda().cuMemAlloc_v2(byref(c_uint64()), c_size_t(size))


def used():
    available, total = c_size_t(), c_size_t()
    assert cuda().cuMemGetInfo_v2(byref(available), byref(total)) == 0
    return total.value - available.value


def attribute(number, gpu):
    value = c_int()
    assert cuda().cuDeviceGetAttribute(byref(value), number, gpu) == 0
    return value.value


def read(address, size):
    """The bytes as the current context sees them, or None if it cannot reach them."""
    data = ctypes.create_string_buffer(size)
    return None if cuda().cuMemcpyDtoH_v2(data, c_uint64(address), c_size_t(size)) else data.raw


def write(address, data):
    return cuda().cuMemcpyHtoD_v2(c_uint64(address), data, c_size_t(len(data)))


def new_stream(blocking=False):
    stream = c_void_p()
    assert cuda().cuStreamCreate(byref(stream), int(not blocking)) == 0
    return stream


def begin_capture(stream):
    return cuda().cuStreamBeginCapture_v2(stream, 0)


def end_capture(stream):
    return cuda().cuStreamEndCapture(stream, byref(c_void_p()))


def count(what):
    """The stand-in's count of a call, or of "contexts"."""
    return cuda().stand_in_count(what.encode())
