"""The stand-in driver's switches."""

import os
import subprocess
import sys
from pathlib import Path

import driver
from driver import cuda

from prelude import M


def in_another_process(expression):
    program = f"import driver; print({expression})"
    here = Path(driver.__file__).parent
    return int(subprocess.check_output([sys.executable, "-BS", "-c", program], cwd=here))


def memory():
    os.environ.update(STAND_IN_CUDA_MIB="16", STAND_IN_CUDA_CONTEXT_MIB="3")
    assert (driver.enter(), driver.enter(), driver.allocate(4 * M)) == (0, 0, 0)
    assert (driver.count("contexts"), driver.used()) == (1, 7 * M)
    assert in_another_process("driver.enter() or driver.used()") == 10 * M
    assert driver.allocate(7 * M) == 0
    assert in_another_process("driver.enter()") == driver.OUT_OF_MEMORY


def modes():
    os.environ.update(
        STAND_IN_CUDA_GPUS="3", STAND_IN_CUDA_EXCLUSIVE="2", STAND_IN_CUDA_PROHIBITED="1"
    )
    assert [driver.attribute(20, gpu) for gpu in range(3)] == [3, 2, 0]
    assert [driver.enter(gpu) for gpu in range(3)] == [0, driver.UNAVAILABLE, 0]
    assert in_another_process("driver.enter(0)") == driver.UNAVAILABLE
    assert in_another_process("driver.enter(2)") == 0
    assert cuda().cuDevicePrimaryCtxRelease_v2(0) == 0
    assert in_another_process("driver.enter(0)") == 0


def traits():
    os.environ.update(STAND_IN_CUDA_GPUS="3", STAND_IN_CUDA_NO_VMM="1")
    os.environ.update(STAND_IN_CUDA_INTEGRATED="0,1", STAND_IN_CUDA_RDMA="2")
    for number, expected in (102, [1, 0, 1]), (18, [0, 1, 1]), (110, [1, 0, 0]):
        assert [driver.attribute(number, gpu) for gpu in range(3)] == expected


def sticky():
    fault = Path(os.environ["STAND_IN_CUDA_STATE"], "fault")
    os.environ["STAND_IN_CUDA_FAULT"] = str(fault)
    assert (driver.enter(), driver.allocate(M)) == (0, 0)
    fault.write_text("719\n")
    assert driver.allocate(M) == 719
    fault.unlink()
    assert (cuda().cuCtxSynchronize(), cuda().cuMemRelease(0), driver.enter()) == (719, 719, 719)


def capture():
    switch = Path(os.environ["STAND_IN_CUDA_STATE"], "capture")
    os.environ["STAND_IN_CUDA_CAPTURE"] = str(switch)
    assert driver.enter() == 0
    stream = driver.new_stream()
    assert (driver.begin_capture(stream), driver.end_capture(stream)) == (0, 0)
    assert driver.begin_capture(stream) == 0
    assert cuda().cuCtxSynchronize() == driver.allocate(M) == driver.CAPTURE_UNSUPPORTED
    assert driver.end_capture(stream) == driver.CAPTURE_INVALIDATED
    assert cuda().cuCtxSynchronize() == 0
    switch.touch()
    assert cuda().cuCtxSynchronize() == driver.CAPTURE_UNSUPPORTED
