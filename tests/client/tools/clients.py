"""What the clients in the tests share."""

import ctypes
import json
import os
import signal

import devmemfs
import driver

ON_GPU = os.environ.get("RIG", "ram") != "ram"


def hold(path, writable=False):
    with devmemfs.attach(path, bool(writable)):
        open(f"{os.environ['T']}/attached.{os.getpid()}", "x").close()
        signal.pause()


def gpu_store(buffer, offset, data):
    """As a program of its own would, with the driver's calls. Returns the driver's result."""
    cuda = ctypes.CDLL("libcuda.so.1")
    context = ctypes.c_void_p()
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), buffer.gpu) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    address = ctypes.c_uint64(buffer.address + offset)
    result = cuda.cuMemcpyHtoD_v2(address, data, ctypes.c_size_t(len(data)))
    return result or cuda.cuCtxSynchronize()


def store(buffer, offset, data):
    if buffer.gpu is None:
        ctypes.memmove(buffer.address + offset, data, len(data))
    else:
        assert gpu_store(buffer, offset, data) == 0


def is_mapped(buffer, offset=0):
    """Whether the byte could be read, which this finds out with no fault."""
    address = buffer.address + offset
    if buffer.gpu is not None:
        assert driver.enter(buffer.gpu) == 0
        return driver.read(address, 1) is not None
    with open("/proc/self/maps") as maps:
        for span, rights, *_ in map(str.split, maps):
            start, end = (int(number, 16) for number in span.split("-"))
            if start <= address < end:
                return rights.startswith("r")
    raise AssertionError("the address is no longer reserved")


def failure(function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except Exception as error:
        return error
    raise AssertionError(f"{function.__name__}{arguments!r:.200} succeeded")


def held():
    """The bytes that clients hold, on the device whose directory is the current one."""
    with open("stats") as stats:
        return int(dict(line.split(" ", 1) for line in stats)["held"])


def safetensors(header, data=b"", start=0):
    """A file whose data begins at `start` modulo 256."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    text += b" " * ((start - 8 - len(text)) % 256)
    return len(text).to_bytes(8, "little") + text + data


def described(dtype, shape, start, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
