"""The NVIDIA driver, through ctypes: the baselines of the `cuda/` rows, and the GPU kit's checks.

Each call is looked up when it is first made, so a driver that lacks one loses only what needs it.
"""

import contextlib
import ctypes
import os
import time
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p

from harness import MIB, Failure, Skip

ERROR_STUB_LIBRARY = 34
ERROR_NO_DEVICE = 100
ERROR_JIT_COMPILER_NOT_FOUND = 221
MEM_ALLOCATION_TYPE_PINNED = 1
MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR = 1
MEM_LOCATION_TYPE_DEVICE = 1
MEM_ACCESS_FLAGS_PROT_READ = 1
MEM_ACCESS_FLAGS_PROT_READWRITE = 3
STREAM_NON_BLOCKING = 1
STREAM_CAPTURE_MODE_GLOBAL = 0


class MemAllocationProp(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("requested_handle_types", c_int),
        ("location_type", c_int),
        ("location_id", c_int),
        ("win32_handle_meta_data", c_void_p),
        ("alloc_flags", c_ubyte * 8),
    )


class MemAccessDesc(ctypes.Structure):
    _fields_ = (("location_type", c_int), ("location_id", c_int), ("flags", c_int))


class Out:
    """A parameter through which the call gives a value."""

    def __init__(self, kind):
        self.kind = kind


# Device addresses and allocations' handles are c_uint64; the other handles are c_void_p.
CALLS = {
    "cuInit": (c_uint,),
    "cuGetErrorString": (c_int, Out(c_char_p)),
    "cuDriverGetVersion": (Out(c_int),),
    "cuDeviceGetCount": (Out(c_int),),
    "cuDeviceGet": (Out(c_int), c_int),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDeviceGetAttribute": (Out(c_int), c_int, c_int),
    "cuDeviceTotalMem_v2": (Out(c_size_t), c_int),
    "cuDevicePrimaryCtxRetain": (Out(c_void_p), c_int),
    "cuCtxSetCurrent": (c_void_p,),
    "cuCtxSynchronize": (),
    "cuMemGetInfo_v2": (Out(c_size_t), Out(c_size_t)),
    "cuMemAlloc_v2": (Out(c_uint64), c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemHostAlloc": (Out(c_void_p), c_size_t, c_uint),
    "cuMemFreeHost": (c_void_p,),
    "cuMemcpyHtoD_v2": (c_uint64, c_void_p, c_size_t),
    "cuMemcpyDtoH_v2": (c_void_p, c_uint64, c_size_t),
    "cuMemcpyDtoDAsync_v2": (c_uint64, c_uint64, c_size_t, c_void_p),
    "cuMemsetD8Async": (c_uint64, c_ubyte, c_size_t, c_void_p),
    "cuMemGetAllocationGranularity": (Out(c_size_t), POINTER(MemAllocationProp), c_int),
    "cuMemCreate": (Out(c_uint64), c_size_t, POINTER(MemAllocationProp), c_uint64),
    "cuMemRelease": (c_uint64,),
    "cuMemAddressReserve": (Out(c_uint64), c_size_t, c_size_t, c_uint64, c_uint64),
    "cuMemMap": (c_uint64, c_size_t, c_size_t, c_uint64, c_uint64),
    "cuMemUnmap": (c_uint64, c_size_t),
    "cuMemSetAccess": (c_uint64, c_size_t, POINTER(MemAccessDesc), c_size_t),
    "cuMemExportToShareableHandle": (Out(c_int), c_uint64, c_int, c_uint64),
    "cuMemImportFromShareableHandle": (Out(c_uint64), c_void_p, c_int),
    "cuStreamCreate": (Out(c_void_p), c_uint),
    "cuStreamSynchronize": (c_void_p,),
    "cuStreamBeginCapture_v2": (c_void_p, c_int),
    "cuStreamEndCapture": (c_void_p, Out(c_void_p)),
    "cuGraphInstantiateWithFlags": (Out(c_void_p), c_void_p, c_uint64),
    "cuGraphLaunch": (c_void_p, c_void_p),
    "cuModuleLoadData": (Out(c_void_p), c_char_p),
    "cuModuleGetFunction": (Out(c_void_p), c_void_p, c_char_p),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), c_void_p),
}


class NoGpu(Skip):
    """There is no driver, or it has no GPU."""


class DriverError(Failure):
    def __init__(self, call, code, text):
        super().__init__(f"{call} gave error {code}: {text}")
        self.code = code


class Driver:
    """Has each of CALLS as a method, which returns the Out values, or raises DriverError."""

    def __init__(self):
        try:
            self.library = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise NoGpu(f"needs an NVIDIA GPU: {error}") from None
        self.is_stand_in = hasattr(self.library, "stand_in_objects")
        try:
            self.cuInit(0)
        except DriverError as error:
            if error.code in (ERROR_NO_DEVICE, ERROR_STUB_LIBRARY):
                raise NoGpu(f"needs an NVIDIA GPU: {error}") from None
            raise
        if not self.cuDeviceGetCount():
            raise NoGpu("needs an NVIDIA GPU: the driver has none")
        self.device = self.cuDeviceGet(0)

    def needs(self, *names):
        for name in names:
            if not hasattr(self.library, name):
                raise Skip(f"the {'stand-in' if self.is_stand_in else 'driver'} has no {name}")

    def __getattr__(self, name):
        if name not in CALLS:
            raise AttributeError(name)
        self.needs(name)
        function, parameters = self.library[name], CALLS[name]
        function.argtypes = [POINTER(p.kind) if isinstance(p, Out) else p for p in parameters]
        outs = [(place, p.kind) for place, p in enumerate(parameters) if isinstance(p, Out)]

        def call(*given):
            arguments = list(given)
            for place, kind in outs:
                arguments.insert(place, kind())
            if code := function(*arguments):
                text = "unknown" if name == "cuGetErrorString" else self._describe(code)
                raise DriverError(name, code, text)
            values = [arguments[place].value for place, _ in outs]
            return values[0] if len(values) == 1 else values

        setattr(self, name, call)
        return call

    def _describe(self, code):
        try:
            return (self.cuGetErrorString(code) or b"unknown").decode()
        except DriverError:
            return "unknown"

    def enter(self):
        """Makes the primary context of the first GPU current, for the life of the process."""
        self.cuCtxSetCurrent(self.cuDevicePrimaryCtxRetain(self.device))
        return self

    def free_bytes(self):
        return self.cuMemGetInfo_v2()[0]


def first_gpu():
    """The driver, with the GPU that the daemon calls cuda0 as its first, here and in children."""
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    return Driver()


class Link(contextlib.ExitStack):
    """Pinned host memory and device memory, between which the driver copies as fast as it can."""

    def __init__(self, driver, length):
        super().__init__()
        self.driver, self.length = driver, length
        self.host = driver.cuMemHostAlloc(length, 0)
        self.callback(driver.cuMemFreeHost, self.host)
        self.device = driver.cuMemAlloc_v2(length)
        self.callback(driver.cuMemFree_v2, self.device)
        ctypes.memset(self.host, 1, length)

    def seconds(self, direction, size, step=None):
        """To "write" or "read" `size` bytes with blocking calls of `step`, by default `length`."""
        step = step or self.length
        start = time.perf_counter()
        for done in range(0, size, step):
            at, count = done % self.length, min(step, size - done)
            if direction == "write":
                self.driver.cuMemcpyHtoD_v2(self.device + at, self.host + at, count)
            else:
                self.driver.cuMemcpyDtoH_v2(self.host + at, self.device + at, count)
        self.driver.cuCtxSynchronize()
        return time.perf_counter() - start


def open_link(driver, size):
    """A Link for copies of `size` bytes in all, a whole number of MiB."""
    return Link(driver, min(size, 256 * MIB))
