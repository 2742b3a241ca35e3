"""A checkpoint on a GPU, beside the stock safetensors loader. The Python that runs these rows
needs safetensors, and a PyTorch that can use the GPU."""

import importlib
import json
import subprocess
import sys
import time
import warnings
from functools import partial

from harness import (
    MEBIBYTES,
    MILLISECONDS,
    Failure,
    Row,
    Skip,
    drop_cache,
    package,
    run,
    seconds,
    warm_cache,
)
from libcuda import first_gpu

TENSORS = 512
SECOND_CLIENT = "import devmemfs, sys; t = devmemfs.load_file(sys.argv[1], 'dlpack'); input('.')"
STOCK = "safetensors.torch.load_file"


def expected_start(tensors, metadata):
    """Where stock safetensors will put the data, for tensors of one type and size."""
    header = {"__metadata__": metadata}
    for n, (name, tensor) in enumerate(tensors.items()):
        offsets = [n * tensor.nbytes, (n + 1) * tensor.nbytes]
        header[name] = {"dtype": "BF16", "shape": list(tensor.shape), "data_offsets": offsets}
    length = 8 + len(json.dumps(header, separators=(",", ":")))
    return length + -length % 8


def write_checkpoint(scene):
    """Stock safetensors pads its header to 8 bytes, so a longer note moves the data by that."""
    length = scene.size // TENSORS // 2
    weights = scene.torch.randn(length, dtype=scene.torch.bfloat16)
    tensors = {f"layers.{n}.weight": weights + n for n in range(TENSORS)}
    notes = [{"note": ""}, {"note": "8 bytes."}]
    # The likelier note goes first, since writing gigabytes twice takes long.
    for note in sorted(notes, key=lambda note: expected_start(tensors, note) % 16 != 8):
        scene.safetensors.save_file(tensors, scene.stored, metadata=note)
        with scene.stored.open("rb") as file:
            if (8 + int.from_bytes(file.read(8), "little")) % 16 == 8:
                return
    raise Failure("cannot make the data start at 8 modulo 16")


def prepare(scene, device, target):
    scene.devmemfs = package()
    try:
        scene.torch, scene.safetensors = map(
            importlib.import_module, ("torch", "safetensors.torch")
        )
    except ImportError as error:
        raise Skip(f"{sys.executable} needs PyTorch and safetensors: {error}") from None
    if target == "cuda" and not scene.torch.cuda.is_available():
        raise Skip("this PyTorch cannot use the GPU")
    scene.target = target
    scene.stored = scene.directory() / "model.safetensors"
    write_checkpoint(scene)
    scene.device = scene.mount(device, store=scene.stored.parent, pin_limit="100%")
    scene.ours = scene.device.buffers / scene.stored.name
    ours, stock = attach(scene), load_stock(scene)
    if not all(scene.torch.equal(ours[name], tensor) for name, tensor in stock.items()):
        raise Failure("the attached tensors differ from the stock loader's")


def gpu(scene):
    if first_gpu().is_stand_in:
        raise Skip("PyTorch cannot use the stand-in, which runs no kernels")
    prepare(scene, "cuda0", "cuda")


def gpu_and_disk(scene):
    if run("stat", "--file-system", "--format=%T", scene.disk).strip() == "tmpfs":
        raise Skip(f"{scene.disk} is a tmpfs, and not a disk")
    gpu(scene)


def attach(scene):
    with warnings.catch_warnings(record=True) as copies:
        warnings.simplefilter("always", scene.devmemfs.CopyWarning)
        tensors = scene.devmemfs.load_file(scene.ours)
    if any(copy.category is scene.devmemfs.CopyWarning for copy in copies):
        raise Failure("some tensors were copied")
    return tensors


def load_stock(scene):
    return scene.safetensors.load_file(scene.stored, device=scene.target)


def time_load(load, scene):
    """Until the tensors can be used. Freeing them does not count."""
    start = time.perf_counter()
    tensors = load(scene)
    if scene.target == "cuda":
        scene.torch.cuda.synchronize()
    elapsed = time.perf_counter() - start
    tensors.clear()
    scene.torch.cuda.empty_cache()
    return elapsed


def resident(scene):
    scene.devmemfs.prefetch(scene.ours)
    return time_load(attach, scene)


def stock(set_cache, scene):
    set_cache(scene.stored)
    return time_load(load_stock, scene)


def cold(set_cache, scene):
    scene.devmemfs.unmap(scene.ours)
    set_cache(scene.stored)
    return time_load(attach, scene)


def pin(scene):
    scene.devmemfs.unmap(scene.ours)
    warm_cache(scene.stored)
    return seconds(scene.devmemfs.pin, scene.ours)


def used_by(clients, scene):
    """The device's `used`. Each client's own CUDA context is no part of it."""
    with scene.inner() as inner:
        for _ in range(clients):
            command = [sys.executable, "-Bc", SECOND_CLIENT, scene.ours]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            client = inner.enter_context(subprocess.Popen(command, **pipes))
            inner.callback(client.kill)
            if not client.stdout.read(1):
                raise Failure("a client could not attach")
        return scene.device.stat("used")


def against_stock(name, subject, at_most, **more):
    more.update(at_most=at_most, rounds=3, against=f"{STOCK} from the page cache")
    return Row(f"cuda/{name}", gpu, subject, partial(stock, warm_cache), MILLISECONDS, **more)


ROWS = [
    against_stock("load-file", resident, 100, is_absolute=True),
    against_stock("load-file-vs-stock", resident, 0.05),
    against_stock("cold-load", partial(cold, warm_cache), 0.333),
    against_stock("pin-vs-stock", pin, 0.333),
    Row(
        "cuda/second-client",
        gpu,
        lambda scene: used_by(2, scene),
        lambda scene: used_by(1, scene),
        MEBIBYTES,
        at_most=1.0,
        rounds=1,
        warm_up=False,
        against="the device's `used` with one client",
    ),
    Row(
        "cuda/load-from-disk",
        gpu_and_disk,
        partial(cold, drop_cache),
        partial(stock, drop_cache),
        MILLISECONDS,
        at_most=1.0,
        rounds=3,
        warm_up=False,
        against=f"{STOCK} from the disk",
    ),
]
