"""Another program on the stand-in GPU.

client.py free                  prints the free MiB
client.py take MIB...           allocates each in turn, waiting for room, then exits
client.py hold MIB READY_FILE   allocates at once, makes the file, and stays
"""

import ctypes
import signal
import sys
import time
from pathlib import Path

MIB = 1 << 20
PATIENCE = 30

cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0


def allocate(mib):
    address = ctypes.c_uint64()
    return cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(int(mib) * MIB)) == 0


def free():
    available, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert cuda.cuMemGetInfo_v2(ctypes.byref(available), ctypes.byref(total)) == 0
    print(available.value // MIB)


def take(*steps):
    deadline = time.monotonic() + PATIENCE
    for mib in steps:
        while not allocate(mib):
            assert time.monotonic() < deadline, f"no room for {mib} MiB"
            time.sleep(0.01)


def hold(mib, ready):
    assert allocate(mib)
    Path(ready).touch()
    signal.pause()


{"free": free, "take": take, "hold": hold}[sys.argv[1]](*sys.argv[2:])
