"""The library beside a program's own use of CUDA."""

import ctypes
import errno
import os
import time
from pathlib import Path

import devmemfs
import driver
from clients import failure, held
from driver import cuda

from prelude import eventually

FILE, DATA = Path("buffers/f"), b"weights"


def is_active(gpu):
    flags, active = ctypes.c_uint(), ctypes.c_int()
    assert cuda().cuDevicePrimaryCtxGetState(gpu, ctypes.byref(flags), ctypes.byref(active)) == 0
    return bool(active.value)


def context_is_kept():
    for _ in range(10):
        with devmemfs.attach(FILE) as buffer:
            assert buffer.tobytes() == DATA
        assert is_active(buffer.gpu) and held() == 0
    if os.environ["RIG"] == "cuda-stand-in":
        assert (driver.count("contexts"), cuda().stand_in_objects()) == (1, 1)


def drop_during_capture(blocking):
    """Returns how the capture ended."""
    buffer = devmemfs.attach(FILE)
    address = buffer.address
    assert driver.enter(buffer.gpu) == 0
    stream = driver.new_stream(blocking)
    assert driver.begin_capture(stream) == 0
    buffer.close()
    time.sleep(0.25)
    assert held() == len(DATA)
    if os.environ["RIG"] == "cuda-stand-in":
        assert driver.count("cuMemUnmap") == 0
    result = driver.end_capture(stream)
    eventually(lambda: held() == 0)
    if os.environ["RIG"] == "cuda-stand-in":
        assert driver.read(address, 1) is None
    return result


def capture_of_blocking_stream():
    assert drop_during_capture(blocking=True) == 0


def capture_of_other_stream():
    assert drop_during_capture(blocking=False) in (0, driver.CAPTURE_INVALIDATED)


def copies_during_captures():
    switch = Path(os.environ["T"], "capture")
    os.environ["STAND_IN_CUDA_CAPTURE"] = str(switch)
    buffer = devmemfs.attach(FILE)
    objects = cuda().stand_in_objects()
    for _ in range(2):
        copies = [buffer.copy() for _ in range(3)]
        switch.touch()
        copies.clear()
        assert cuda().stand_in_objects() == objects + 6
        assert "capturing" in failure(buffer.copy).strerror
        switch.unlink()
        eventually(lambda: cuda().stand_in_objects() == objects)
        time.sleep(0.25)


def peers():
    """GPUs 0 and 1 in PCI order, which are ordinals 2 and 1, are peers."""
    devmemfs.attach(FILE).close()
    assert driver.count("contexts") == 1
    with devmemfs.attach(FILE) as buffer:
        assert buffer.gpu == 2
        assert driver.enter(0) == 0 and driver.read(buffer.address, len(DATA)) is None
        assert driver.enter(1) == 0 and driver.read(buffer.address, len(DATA)) == DATA
        assert driver.write(buffer.address, b"W") != 0

    # The stand-in copies only when it is waited for, and faults if the memory has gone by then.
    with devmemfs.attach(FILE, writable=True) as buffer:
        assert driver.write(buffer.address, b"W") == 0
    assert cuda().cuCtxSynchronize() == 0 and FILE.read_bytes() == b"Weights"

    with devmemfs.attach(FILE):
        assert driver.begin_capture(stream := driver.new_stream(blocking=True)) == 0
    assert held() == len(DATA) and driver.end_capture(stream) == 0
    eventually(lambda: held() == 0)


def compute_modes():
    error = failure(devmemfs.attach, FILE)
    assert error.errno == errno.ENODEV and "exclusive-process" in error.strerror, error
    os.environ["STAND_IN_CUDA_PROHIBITED"] = "0"
    error = failure(devmemfs.attach, FILE)
    assert error.errno == errno.ENODEV and "prohibited" in error.strerror, error
    assert held() == 0
    del os.environ["STAND_IN_CUDA_PROHIBITED"]
    os.environ["STAND_IN_CUDA_MPS"] = "0"
    assert devmemfs.attach(FILE).tobytes() == DATA


def check_forked_child(*functions):
    if not os.fork():
        errors = [failure(function) for function in functions]
        print(errors, flush=True)
        is_told = [e.errno == errno.ENODEV and "spawn" in e.strerror for e in errors]
        os._exit(not all(is_told) or "CUDA_VISIBLE_DEVICES" in str(errors))
    assert os.wait()[1] == 0


def fork():
    assert driver.enter() == 0
    check_forked_child(lambda: devmemfs.attach(FILE))
    buffer = devmemfs.attach(FILE)
    check_forked_child(lambda: devmemfs.attach(FILE), buffer.tobytes)


def sticky_error():
    fault = Path(os.environ["T"], "fault")
    os.environ["STAND_IN_CUDA_FAULT"] = str(fault)
    with devmemfs.attach(FILE) as buffer:
        fault.write_text(str(driver.ILLEGAL_ADDRESS))
        for error in failure(buffer.tobytes), failure(devmemfs.attach, FILE):
            assert "cannot use CUDA again" in error.strerror, error
        del error
    eventually(lambda: held() == 0)


FILE.write_bytes(DATA)
