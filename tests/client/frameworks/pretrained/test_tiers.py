"""One weight cache, through two devices that share a tier."""

import gc
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import devmemfs
import pytest
import zoo
from children import Child, stopping_in
from devmemfs import _entry

from prelude import eventually


@pytest.fixture
def devices(mount, tmp_path):
    """The buffers/ of both."""
    point, store = Path(tempfile.mkdtemp(prefix="devmemfs-test.")), tmp_path / "store"
    store.mkdir()
    options = f"ram0.store={store},ram1.backing=ram0,ram2.backing=ram0"
    command = [f"{os.environ['BUILD']}/devmemfs", "ram0,ram1,ram2", point, "-o", options]
    subprocess.run(command, check=True)
    yield point / "ram1/buffers", point / "ram2/buffers"
    gc.collect()
    subprocess.run(["fusermount3", "-uz", point], check=True)
    point.rmdir()


def test_a_build_on_one_device_is_awaited_spared_and_used_on_another(devices, tmp_path):
    path = tmp_path / "llama"
    auto = zoo.save("llama", path)
    here, there = (buffers / "cache" for buffers in devices)
    errors = there.parents[1] / "errors"

    def compare():
        zoo.assert_same_model(zoo.attached(auto, path, there), auto.from_pretrained(path))

    with Child(stopping_in(_entry, "write", lambda: zoo.attached(auto, path, here))) as builder:
        builder.await_stop()
        with Child(compare):
            eventually(lambda: "EBUSY" in errors.read_text(), "a process to wait for the lock")
            assert devmemfs.prune_cache(there, older_than=0) == []
            assert sorted(file.suffix for file in there.iterdir()) == [".lock", ".partial"]
            builder.send(signal.SIGCONT)
    assert [file.suffix for file in there.iterdir()] == [".safetensors"]


def test_an_entry_that_uses_a_source_in_place_serves_only_its_own_device(devices):
    path = devices[0] / "llama"
    auto = zoo.save("llama", path)
    for buffers in *devices, *devices:
        zoo.assert_same_model(
            zoo.attached(auto, path, buffers / "cache"), auto.from_pretrained(path)
        )
    assert len(devmemfs.list_cache(devices[0] / "cache")) == 2
