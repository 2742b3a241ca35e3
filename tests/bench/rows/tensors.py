"""A checkpoint on a GPU, beside the stock safetensors loader. The Python that runs these rows
needs safetensors, and a PyTorch that can use the GPU."""

import importlib
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

from harness import BUILD, MEBIBYTES, MILLISECONDS, Failure, Row, Skip, seconds

PACKAGE = Path(__file__).resolve().parents[3] / "client/python"
TENSORS = 512
LOAD_TARGET = 0.1
SECOND_CLIENT = "import devmemfs, sys; t = devmemfs.load_file(sys.argv[1], 'dlpack'); input('.')"


def write_checkpoint(scene):
    """Stock safetensors pads its header to 8 bytes, so a longer note moves the data by that."""
    length = scene.size // TENSORS // 2
    weights = scene.torch.randn(length, dtype=scene.torch.bfloat16)
    tensors = {f"layers.{n}.weight": weights + n for n in range(TENSORS)}
    for note in "", "8 bytes.":
        scene.safetensors.save_file(tensors, scene.stored, metadata={"note": note})
        with scene.stored.open("rb") as file:
            if (8 + int.from_bytes(file.read(8), "little")) % 16 == 8:
                return
    raise Failure("cannot make the data start at 8 modulo 16")


def prepare(scene, device, target):
    sys.path.append(str(PACKAGE))
    os.environ.update(PYTHONPATH=str(PACKAGE), DEVMEMFS_LIBRARY=str(BUILD / "libdevmemfs.so.0"))
    try:
        scene.torch, scene.safetensors, scene.devmemfs = map(
            importlib.import_module, ("torch", "safetensors.torch", "devmemfs")
        )
    except ImportError as error:
        raise Skip(f"{error}; set PYTHON") from None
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
    if not Path("/dev/nvidiactl").exists():
        raise Skip("needs an NVIDIA GPU")
    prepare(scene, "cuda0", "cuda")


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


def warm_cache(scene):
    with scene.stored.open("rb", buffering=0) as file:
        while file.read(1 << 24):
            pass


def stock(scene):
    warm_cache(scene)
    return time_load(load_stock, scene)


def pin(scene):
    scene.devmemfs.unmap(scene.ours)
    warm_cache(scene)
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


ROWS = [
    Row("cuda/load-file", gpu, resident, lambda _: LOAD_TARGET, MILLISECONDS, at_most=1.0),
    Row("cuda/load-file-vs-stock", gpu, resident, stock, MILLISECONDS, at_most=0.05, rounds=3),
    Row(
        "cuda/second-client",
        gpu,
        lambda scene: used_by(2, scene),
        lambda scene: used_by(1, scene),
        MEBIBYTES,
        at_most=1.0,
        rounds=1,
    ),
    Row("cuda/pin-vs-stock", gpu, pin, stock, MILLISECONDS, at_most=0.333, rounds=3),
]
