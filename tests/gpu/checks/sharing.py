"""The `cuda` back end in one process, and the library in others, with no mount between them."""

import time
import warnings
from functools import partial

import devmemfs

import libcuda as cu
from harness import GIB, MIB, Failure

from . import support
from .records import check, fact
from .support import (
    ON_STAND_IN,
    assert_bytes,
    attach,
    download,
    exporter,
    gpu,
    in_child,
    noise,
    sparse_file,
    upload,
    write_file,
)

# Extents are at most 1/32 of the device, so on one this small a file has many.
SMALL_DEVICE_MIB = 64
MANY_PIECES = 24 * MIB


@check
def any_size():
    """Another process imports a file of any size, and reads its bytes."""
    with exporter():
        for size in 1, 0, 4097, 2 * MIB, 9 * MIB + 5:
            data = noise(size, size)
            with attach(write_file(f"file{size}", data)) as buffer:
                assert buffer.gpu == 0, buffer
                assert_bytes(buffer.tobytes(), data, f"the bytes of a file of {size}")


@check
def copies_cross_pieces():
    """One copy reads across many imported allocations, to the host and within the GPU."""
    data = noise(MANY_PIECES)
    with exporter(mib=SMALL_DEVICE_MIB), attach(write_file("file", data)) as buffer:
        assert_bytes(download(gpu(), buffer.address, len(data)), data, "copied to the host")
        assert_bytes(buffer.copy().tobytes(), data, "copied within the GPU")


@check
def kernel_crosses_pieces():
    """A kernel reads across many imported allocations."""
    driver, data = gpu(), noise(MANY_PIECES)
    kernel, target = support.CopyKernel(driver), driver.cuMemAlloc_v2(len(data))
    with exporter(mib=SMALL_DEVICE_MIB), attach(write_file("file", data)) as buffer:
        kernel.launch(target, buffer.address, len(data))
        assert_bytes(download(driver, target, len(data)), data)


def write_in_place(path, offset, text):
    with attach(path, writable=True) as buffer:
        upload(gpu(), buffer.address + offset, text.encode())


@check
def writes_are_shared():
    """What one importer writes, a second importer and the exporter see."""
    data, offset, text = noise(5 * MIB), 2 * MIB - 3, "from another process"
    expected = data[:offset] + text.encode() + data[offset + len(text) :]
    with exporter(), attach(write_file("file", data)) as buffer:
        in_child(write_in_place, "file", offset, text)
        assert_bytes(buffer.tobytes(), expected, "the second importer's bytes")
    with open("file", "rb") as file:
        assert_bytes(file.read(), expected, "the bytes that the exporter saved")


def try_to_write(path, with_kernel):
    """Returns the driver's complaint. It may leave the context broken."""
    driver, buffer = gpu(), attach(path)
    if with_kernel:
        kernel, source = support.CopyKernel(driver), driver.cuMemAlloc_v2(4096)
        upload(driver, source, bytes(4096))
        write = partial(kernel.launch, buffer.address, source, 4096)
    else:
        write = partial(upload, driver, buffer.address, bytes(4096))
    try:
        write()
        driver.cuCtxSynchronize()
    except cu.DriverError as error:
        return str(error)
    return None


def stays_read_only(writer, with_kernel):
    data = noise(2 * MIB)
    with exporter(), attach(write_file("file", data)) as buffer:
        complaint = in_child(try_to_write, "file", with_kernel)
        fact(f"{writer} to a read-only attachment", complaint or "no error")
        assert_bytes(buffer.tobytes(), data, "the bytes after the write")
        if not complaint:
            raise Failure("the bytes are unchanged, but the writer got no error")


# A fault on the GPU runs alone, in case it disturbs other processes.
@check(alone=True)
def copy_cannot_write():
    """A copy cannot write to a read-only attachment."""
    stays_read_only("a copy", with_kernel=False)


@check
def import_outlives_exporter():
    """Imported memory outlives an exporter that is killed."""
    data = noise(9 * MIB)
    with exporter() as process, attach(write_file("file", data)) as buffer:
        process.kill()
        process.wait()
        # Had the memory been freed, this would be likely to get it.
        driver = gpu()
        upload(driver, driver.cuMemAlloc_v2(4 * len(data)), bytes(4 * len(data)))
        assert_bytes(buffer.tobytes(), data)


@check
def checkpoint_in_place():
    """load_file gives a checkpoint's tensors in place, with no framework."""
    tensors = {f"weight{n}": ("F32", [256, 256], noise(256 * 1024, n)) for n in range(20)}
    warnings.simplefilter("error", devmemfs.CopyWarning)
    with exporter():
        loaded = devmemfs.load_file(support.write_checkpoint("file", tensors), "dlpack")
        for name, (_, _, data) in tensors.items():
            assert loaded[name].gpu == 0 and not loaded[name].writable, loaded[name]
            assert_bytes(loaded[name].tobytes(), data, name)


@check
def scalars_before_weights():
    """A scalar before a checkpoint's weights does not make load_file copy them."""
    weights = {f"weight{n}": ("F32", [256, 256], noise(256 * 1024, n)) for n in range(20)}
    tensors = {"scale": ("F32", [], noise(4)), **weights}
    with exporter(), warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", devmemfs.CopyWarning)
        loaded = devmemfs.load_file(support.write_checkpoint("file", tensors), "dlpack")
        for name, (_, _, data) in tensors.items():
            assert_bytes(loaded[name].tobytes(), data, name)
    copied = {name for each in seen for name in getattr(each.message, "names", ())}
    if copied & weights.keys():
        raise Failure(f"these were copied: {', '.join(sorted(copied))}")


@check
def some_tensors():
    """load_file maps only the tensors that are named, out of allocations that it splits."""
    tensors = {f"weight{n}": ("U8", [3 * MIB], noise(3 * MIB, n)) for n in range(8)}
    names = "weight1", "weight4", "weight5"
    with exporter(mib=512):
        path = support.write_checkpoint("file", tensors)
        loaded = devmemfs.load_file(path, "dlpack", names=names)
        for name in names:
            assert_bytes(loaded[name].tobytes(), tensors[name][2], name)
        assert_bytes(attach(path).tobytes()[-3 * MIB :], tensors["weight7"][2], "the rest")


def replay_across_sleep(driver, queue_copy):
    """`queue_copy` takes a target, a source, a size and a stream."""
    driver.needs("cuStreamBeginCapture_v2", "cuGraphInstantiateWithFlags", "cuGraphLaunch")
    data = noise(8 * MIB)
    target, stream = driver.cuMemAlloc_v2(len(data)), driver.cuStreamCreate(cu.STREAM_NON_BLOCKING)
    with exporter(mib=SMALL_DEVICE_MIB), attach(write_file("file", data)) as buffer:
        # The first launch may load the kernel, which a capture should not have to do.
        queue_copy(target, buffer.address, len(data), stream)
        driver.cuStreamSynchronize(stream)
        driver.cuStreamBeginCapture_v2(stream, cu.STREAM_CAPTURE_MODE_GLOBAL)
        queue_copy(target, buffer.address, len(data), stream)
        graph = driver.cuGraphInstantiateWithFlags(driver.cuStreamEndCapture(stream), 0)
        for turn in range(3):
            driver.cuMemsetD8Async(target, 0, len(data), stream)
            driver.cuGraphLaunch(graph, stream)
            # Nothing else waits for the launch.
            devmemfs.sleep(buffer)
            assert_bytes(download(driver, target, len(data)), data, f"the output of launch {turn}")
            # The exporter frees the first file for this one, which is likely to get its memory.
            with attach(write_file(f"other{turn}", bytes(len(data)))):
                devmemfs.wake(buffer)


@check(alone=True)
def graph_of_copy_across_sleep():
    """A captured graph's copy replays after a sleep, an eviction and a wake."""
    driver = gpu()
    replay_across_sleep(driver, driver.cuMemcpyDtoDAsync_v2)


@check(alone=True)
def graph_of_kernel_across_sleep():
    """A captured graph's kernel replays after a sleep, an eviction and a wake."""
    driver = gpu()
    replay_across_sleep(driver, support.CopyKernel(driver).launch)


@check
def save_within_gpu():
    """save_file copies attached tensors to a new file within the GPU."""
    data = noise(5 * MIB)
    with exporter(), attach(write_file("source", data)) as buffer:
        devmemfs.save_file({"bytes": buffer}, "saved")
    with open("saved", "rb") as file:
        file.seek(8 + int.from_bytes(file.read(8), "little"))
        assert_bytes(file.read(), data)


@check
def detach_during_capture():
    """Detaching during a graph's capture spares the work that is already queued."""
    driver, data = gpu(), noise(8 * MIB if ON_STAND_IN else 128 * MIB)
    driver.needs("cuStreamBeginCapture_v2", "cuStreamEndCapture")
    working, capturing = (driver.cuStreamCreate(cu.STREAM_NON_BLOCKING) for _ in range(2))
    target = driver.cuMemAlloc_v2(len(data))
    with exporter():
        buffer = attach(write_file("file", data))
        for _ in range(8 if ON_STAND_IN else 500):
            driver.cuMemcpyDtoDAsync_v2(target, buffer.address, len(data), working)
        driver.cuStreamBeginCapture_v2(capturing, cu.STREAM_CAPTURE_MODE_GLOBAL)
        buffer.close()
        try:
            driver.cuStreamEndCapture(capturing)
            fact("a capture during which a buffer is detached", "survives")
        except cu.DriverError as error:
            fact("a capture during which a buffer is detached", str(error))
        driver.cuStreamSynchronize(working)
        assert_bytes(download(driver, target, len(data)), data)


@check(alone=True)
def memory_returns():
    """The driver gets the memory back when the exporter and the importer have let go."""
    driver, size = gpu(), 64 * MIB if ON_STAND_IN else GIB
    size = min(size, driver.free_bytes() // 4)
    before = driver.free_bytes()
    with exporter():
        buffer = attach(sparse_file("file", size))
    kept = before - driver.free_bytes()
    buffer.close()
    deadline = time.monotonic() + 5
    while (lost := before - driver.free_bytes()) > size // 4 and time.monotonic() < deadline:
        time.sleep(0.05)
    if kept < size * 3 // 4 or lost > size // 4:
        raise Failure(f"of {size} bytes, {kept} were in use with the importer, and {lost} after it")


@check(alone=True)
def sleeper_keeps_no_memory():
    """The driver gets a sleeper's memory back, though its addresses stay reserved."""
    driver = gpu()
    size = min(32 * MIB if ON_STAND_IN else GIB, driver.free_bytes() // 4)
    with exporter(), attach(sparse_file("file", size)) as buffer:
        before = driver.free_bytes()
        devmemfs.sleep(buffer)
        # The exporter frees the first file for this one.
        attach(write_file("other", b""))
        deadline = time.monotonic() + 5
        while (freed := driver.free_bytes() - before) < size * 3 // 4:
            if time.monotonic() > deadline:
                raise Failure(f"of {size} bytes, {freed} came back")
            time.sleep(0.05)


@check(alone=True)
def kernel_cannot_write():
    """A kernel cannot write to a read-only attachment."""
    support.CopyKernel(gpu())
    stays_read_only("a kernel's write", with_kernel=True)
