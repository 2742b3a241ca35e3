"""Questions about the driver that its manual leaves open. Either answer passes."""

import os
import socket
import time
from functools import partial

import libcuda as cu
from harness import MIB, Failure, Skip

from . import support
from .machine import ask_nvidia_smi
from .records import check, fact
from .support import ON_STAND_IN, assert_bytes, download, gpu, in_child, noise, upload

SIZE = 8 * MIB if ON_STAND_IN else 256 * MIB
# Long enough for the driver to tear down a GPU that nothing uses.
IDLE_SECONDS = 0 if ON_STAND_IN else 3


def answer(question, why_not):
    found = f"no: {why_not}" if why_not else "yes"
    fact(question, f"not known; the stand-in says {found}" if ON_STAND_IN else found)


def failure_of(function):
    """What went wrong, where that is the answer."""
    try:
        function()
    except Failure as failure:
        return str(failure)
    return None


def filled_descriptor(driver, data):
    """Leaves no handle and no mapping."""
    handle = support.allocate(driver, len(data))
    fd = support.export(driver, handle)
    address = support.map_(driver, handle, len(data))
    upload(driver, address, data)
    driver.cuMemUnmap(address, len(data))
    return fd


def export_and_exit(socket_number):
    with socket.socket(fileno=socket_number) as channel:
        socket.send_fds(channel, [b"."], [filled_descriptor(gpu(), noise(SIZE))])


def import_and_compare(fd):
    driver = gpu()
    # Had the memory been freed, this would be likely to get it.
    driver.cuMemsetD8Async(driver.cuMemAlloc_v2(2 * SIZE), 0, 2 * SIZE, None)
    driver.cuCtxSynchronize()

    def compare():
        address = support.map_(driver, support.import_(driver, fd), SIZE)
        assert_bytes(download(driver, address, SIZE), noise(SIZE))

    return failure_of(compare)


def note_users(when):
    try:
        used = ask_nvidia_smi("--query-gpu=memory.used,persistence_mode")
        users = len(ask_nvidia_smi("--query-compute-apps=pid"))
        fact(when, f"used and persistence mode: {'; '.join(used)}; {users} contexts in sight")
    except Skip as reason:
        fact(when, f"not known: {reason}")


@check(alone=True)
def bare_descriptor():
    """Probe: does a bare exported descriptor keep memory alive with no context anywhere?

    This process never loads the driver. The exporter has exited before the importer starts.
    """
    ours, theirs = socket.socketpair()
    theirs.set_inheritable(True)
    note_users("the GPU before the export")
    in_child(export_and_exit, theirs.fileno())
    fd = socket.recv_fds(ours, 1, 1)[1][0]
    os.set_inheritable(fd, True)
    time.sleep(IDLE_SECONDS)
    note_users("the GPU with only the descriptor left")
    answer("a bare descriptor keeps memory alive", in_child(import_and_compare, fd))


def replay_after_remapping(driver, queue_copy):
    """`queue_copy` takes a target, a source, a size and a stream. Returns why not, or None."""
    driver.needs("cuStreamBeginCapture_v2", "cuGraphInstantiateWithFlags", "cuGraphLaunch")
    size = 4 * MIB
    # Both exist from the start, so the second cannot be the first's memory again.
    contents = noise(size, 1), noise(size, 2)
    first, second = (filled_descriptor(driver, data) for data in contents)
    address = support.map_(driver, support.import_(driver, first), size)
    target, stream = driver.cuMemAlloc_v2(size), driver.cuStreamCreate(cu.STREAM_NON_BLOCKING)
    # The first launch may load the kernel, which a capture should not have to do.
    queue_copy(target, address, size, stream)
    driver.cuStreamSynchronize(stream)
    driver.cuStreamBeginCapture_v2(stream, cu.STREAM_CAPTURE_MODE_GLOBAL)
    queue_copy(target, address, size, stream)
    graph = driver.cuGraphInstantiateWithFlags(driver.cuStreamEndCapture(stream), 0)

    def replay(expected):
        driver.cuMemsetD8Async(target, 0, size, stream)
        driver.cuGraphLaunch(graph, stream)
        driver.cuStreamSynchronize(stream)
        assert_bytes(download(driver, target, size), expected, "the graph's output")

    replay(contents[0])
    driver.cuMemUnmap(address, size)
    os.close(first)
    support.map_(driver, support.import_(driver, second), size, address)
    return failure_of(partial(replay, contents[1]))


@check(alone=True)
def graph_of_kernel():
    """Probe: does a CUDA graph's kernel survive unmapping and mapping again at the same address?"""
    driver = gpu()
    why_not = replay_after_remapping(driver, support.CopyKernel(driver).launch)
    answer("a graph's kernel survives remapping", why_not)


@check(alone=True)
def graph_of_copy():
    """Probe: does a CUDA graph's copy survive unmapping and mapping again at the same address?"""
    driver = gpu()
    why_not = replay_after_remapping(driver, driver.cuMemcpyDtoDAsync_v2)
    answer("a graph's copy survives remapping", why_not)
