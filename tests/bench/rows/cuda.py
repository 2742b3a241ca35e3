"""A file on an NVIDIA GPU, beside the driver's own copies from and to pinned memory."""

import time
from functools import partial

from harness import (
    GB_S,
    MIB,
    MILLISECONDS,
    Failure,
    Row,
    make_file,
    package,
    run,
    seconds,
    warm_cache,
)
from libcuda import first_gpu, open_link


def mount_gpu(scene, **options):
    driver = first_gpu().enter()
    scene.emulated = driver.is_stand_in
    scene.link = scene.enter_context(open_link(driver, scene.size))
    scene.device = scene.mount("cuda0", size="90%", **options)
    scene.ours = scene.device.buffers / "file"


def in_memory(scene):
    mount_gpu(scene)
    scene.devmemfs = package()
    make_file(scene.ours, scene.size)


def in_store(scene):
    scene.stored = make_file(scene.directory() / "file", scene.size)
    mount_gpu(scene, store=scene.stored.parent)


def pinned_rate(direction, step, scene):
    return scene.size / scene.link.seconds(direction, scene.size, step)


def attach(scene):
    start = time.perf_counter()
    with scene.devmemfs.attach(scene.ours) as buffer:
        elapsed = time.perf_counter() - start
        if buffer.gpu is None or buffer.nbytes != scene.size:
            raise Failure(f"the attachment is {buffer!r}")
    return elapsed


def prefetch(scene):
    scene.device.ctl("evict buffers/file")
    warm_cache(scene.stored)
    before = scene.device.stat("store_read_bytes")
    elapsed = seconds(scene.device.ctl, "prefetch buffers/file")
    if scene.device.stat("store_read_bytes") - before < scene.size:
        raise Failure("prefetch did not load the whole file")
    return scene.size / elapsed


def dd(direction, flags, scene):
    ends = ["if=/dev/zero", f"of={scene.ours}", "conv=notrunc"]
    if direction == "read":
        ends = [f"if={scene.ours}", "of=/dev/null"]
    return scene.size / seconds(run, "dd", *ends, *flags, "bs=1M", f"count={scene.size // MIB}")


def dd_row(name, direction, call, *flags):
    return Row(
        f"cuda/dd-{name}",
        in_memory,
        partial(dd, direction, flags),
        partial(pinned_rate, direction, MIB),
        GB_S,
        at_least=5,
        is_absolute=True,
        against=f"pinned {call} calls of 1 MiB",
    )


ROWS = [
    Row(
        "cuda/attach",
        in_memory,
        attach,
        lambda scene: scene.link.seconds("write", scene.size),
        MILLISECONDS,
        at_most=100,
        is_absolute=True,
        against="a pinned cuMemcpyHtoD of as many bytes",
    ),
    dd_row("write", "write", "cuMemcpyHtoD"),
    dd_row("read", "read", "cuMemcpyDtoH"),
    dd_row("read-direct", "read", "cuMemcpyDtoH", "iflag=direct"),
    Row(
        "cuda/prefetch",
        in_store,
        prefetch,
        partial(pinned_rate, "write", None),
        GB_S,
        at_least=0.8,
        against="a pinned cuMemcpyHtoD",
    ),
]
