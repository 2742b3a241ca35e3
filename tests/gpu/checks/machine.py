"""The driver and its link, with no code of devmemfs: what the other stages' figures rest on."""

import ctypes
import os
import shutil
import statistics
import subprocess
import time
from functools import partial

import libcuda as cu
from harness import GIB, MIB, Failure, Skip, seconds

from . import support
from .records import check, fact, figure
from .support import ON_STAND_IN, assert_bytes, download, gpu, median_of, noise, upload
from .survey import describe

SMI_FIELDS = """driver_version persistence_mode pcie.link.gen.max pcie.link.gen.current
    pcie.link.width.max pcie.link.width.current memory.used utilization.gpu"""
# The longest extent that the daemon makes.
EXTENT = 128 * MIB


@check
def suits_devmemfs():
    """The GPU can export memory, and takes several processes."""
    driver = cu.first_gpu()
    found = describe(driver, driver.device)
    for key in "virtual_memory_management", "exports_descriptors":
        if not found[key]:
            raise Failure(f"the GPU's {key} is {found[key]}")
    if found["compute_mode"] and not found["mps"]:
        raise Failure(f"its compute mode is {found['compute_mode']}, not the default, and no MPS")


def ask_nvidia_smi(query):
    if ON_STAND_IN:
        raise Skip("the stand-in has no nvidia-smi")
    if not shutil.which("nvidia-smi"):
        raise Skip("needs nvidia-smi")
    command = ["nvidia-smi", query, "--format=csv,noheader"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise Skip(f"nvidia-smi failed: {done.stdout.strip()} {done.stderr.strip()}")
    return done.stdout.splitlines()


@check
def link_state():
    """nvidia-smi describes the link."""
    fields = SMI_FIELDS.split()
    lines = ask_nvidia_smi(f"--query-gpu={','.join(fields)}")
    if not lines:
        raise Failure("it lists no GPU")
    fact("nvidia-smi", [dict(zip(fields, line.split(", "))) for line in lines])


@check
def kernel_runs():
    """The kit's own kernel copies plain device memory."""
    driver, data = gpu(), noise(MIB + 4)
    kernel = support.CopyKernel(driver)
    source, target = (driver.cuMemAlloc_v2(len(data)) for _ in range(2))
    upload(driver, source, data)
    kernel.launch(target, source, len(data))
    assert_bytes(download(driver, target, len(data)), data)


def start_context():
    start = time.perf_counter()
    driver = cu.first_gpu()
    started = time.perf_counter()
    driver.enter()
    return started - start, time.perf_counter() - started, driver.free_bytes()


@check(alone=True)
def context_cost():
    """A second process gets a context."""
    free = gpu().free_bytes()
    starting, entering, left = support.in_child(start_context)
    figure("cuInit", starting * 1e3, "ms")
    figure("making a context", entering * 1e3, "ms")
    figure("a context's device memory", (free - left) / MIB, "MiB")


@check(alone=True)
def link_speed():
    """Bytes cross the link both ways unchanged."""
    driver, size = gpu(), 32 * MIB if ON_STAND_IN else GIB
    with cu.open_link(driver, size) as link:
        for direction, call in ("write", "cuMemcpyHtoD"), ("read", "cuMemcpyDtoH"):
            for step in link.length, MIB:
                taken = median_of(3, partial(link.seconds, direction, size, step))
                figure(f"pinned {call}, {step // MIB} MiB a call", size / taken / 1e9, "GB/s")
        data = noise(link.length)
        taken = median_of(3, partial(seconds, upload, driver, link.device, data))
        figure("pageable cuMemcpyHtoD", len(data) / taken / 1e9, "GB/s")
        assert_bytes(download(driver, link.device, len(data)), data)
        taken = median_of(3, partial(seconds, ctypes.memmove, link.host, data, len(data)))
        figure("memcpy to pinned memory, one thread", len(data) / taken / 1e9, "GB/s")


@check(alone=True)
def call_costs():
    """An extent can be created, exported, imported, mapped and unmapped."""
    driver, size, samples = gpu(), 4 * MIB if ON_STAND_IN else EXTENT, {}

    def timed(name, function, *arguments):
        start = time.perf_counter()
        result = function(*arguments)
        samples.setdefault(name, []).append(time.perf_counter() - start)
        return result

    granule = driver.cuMemGetAllocationGranularity(support.properties(driver), 0)
    figure("granule", granule / MIB, "MiB")
    address = driver.cuMemAddressReserve(size, 0, 0, 0)
    for _ in range(9):
        handle = timed("cuMemCreate", support.allocate, driver, size)
        fd = timed("cuMemExportToShareableHandle", support.export, driver, handle)
        imported = timed("cuMemImportFromShareableHandle", support.import_, driver, fd)
        timed("cuMemMap", driver.cuMemMap, address, size, 0, imported, 0)
        timed("cuMemSetAccess", support.set_access, driver, address, size)
        timed("cuMemUnmap", driver.cuMemUnmap, address, size)
        os.close(fd)
        driver.cuMemRelease(imported)
        timed("cuMemRelease", driver.cuMemRelease, handle)
    for name, taken in samples.items():
        figure(name, statistics.median(taken) * 1e3, "ms", bytes=size)
