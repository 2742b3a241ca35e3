"""One mount for all the tests. Its cuda0 is real if RIG is cuda-gpu, and else the stand-in."""

import gc
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch

REAL_GPU = os.environ.get("RIG") == "cuda-gpu"


class Device:
    def __init__(self, path, store, name):
        self.path = path
        self.buffers = path / "buffers" / name
        self.store = store / name
        self.on_gpu = path.name == "cuda0"
        self.torch = "cuda" if self.on_gpu else "cpu"
        self.buffers.mkdir()

    def stat(self, key):
        lines = (self.path / "stats").read_text().splitlines()
        return int(dict(line.split() for line in lines)[key])


@pytest.fixture(scope="session")
def mount(tmp_path_factory):
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs access to /dev/fuse")
    assert torch.cuda.is_available() or not REAL_GPU, "this PyTorch cannot use the GPU"
    stores = {name: tmp_path_factory.mktemp(name) for name in ("ram0", "cuda0")}
    options = ",".join(f"{name}.store={store},{name}.size=5G" for name, store in stores.items())
    point = Path(tempfile.mkdtemp(prefix="devmemfs-test."))
    command = [f"{os.environ['BUILD']}/devmemfs", "ram0,cuda0", point, "-o", options]
    try:
        subprocess.run(command, check=True, env={**os.environ, "STAND_IN_CUDA_MIB": "8192"})
        yield point, stores
        subprocess.run(["fusermount3", "-uz", point], check=True)
    finally:
        point.rmdir()


def pytest_collection_finish():
    # Each test starts with a collection, which would otherwise visit all of the frameworks.
    gc.freeze()


def on(name, mount):
    gc.collect()
    point, stores = mount
    return Device(point / name, stores[name], os.urandom(4).hex())


@pytest.fixture
def ram(mount):
    return on("ram0", mount)


@pytest.fixture
def cuda(mount):
    return on("cuda0", mount)


@pytest.fixture(params=["ram0", "cuda0"])
def device(request, mount):
    """A device whose memory PyTorch can use."""
    if request.param == "cuda0" and not REAL_GPU:
        pytest.skip("needs an NVIDIA GPU")
    return on(request.param, mount)


@pytest.fixture(params=["ram0", "cuda0"] if REAL_GPU else ["ram0"])
def any_device(request, mount):
    """Like `device`, for tests that are too many to report as skipped one by one."""
    return on(request.param, mount)
