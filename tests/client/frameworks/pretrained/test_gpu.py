"""What can be checked of a cache on `cuda` with the stand-in, which PyTorch cannot use."""

import shutil
import types
from unittest import mock

import devmemfs
import pytest
import safetensors.torch
import torch
import zoo
from devmemfs import _entry, _places, _safety, _sources, _weights
from devmemfs._cache import Cache


@pytest.mark.parametrize("is_on_device", [False, True])
def test_an_entry_on_a_gpu_is_read_only_aligned_and_whole(cuda, tmp_path, is_on_device):
    # Stock safetensors leaves the bias, and whatever follows it, poorly aligned.
    model = torch.nn.Sequential(torch.nn.Linear(999, 64), torch.nn.Linear(64, 3))
    source = (cuda.buffers if is_on_device else tmp_path) / "source"
    safetensors.torch.save_file(model.state_dict(), source)
    with _sources.opening([source]) as sources, (cuda.buffers / "entry").open("w+b") as file:
        blocks = _weights.take_apart(model, ())
        _entry.write(file.fileno(), blocks, sources, 0, {"key": "k", "notes": {}})
        entry = _entry.attach(file.fileno(), "k", sources)
    assert entry.gpu == 0 and len(entry.blocks) == 4
    assert ((cuda.buffers / "entry").stat().st_size < 4096) == is_on_device
    for buffer, (view,) in entry.blocks:
        assert not buffer.writable and buffer.address % 16 == 0
        assert buffer.tobytes() == model.state_dict()[view.names[0]].numpy().tobytes()


def test_a_gpu_counts_an_attach_once_and_loads_nothing_for_one_that_it_refuses(cuda):
    def counts():
        return [cuda.stat(key) for key in ("hits", "misses")], (cuda.path / "errors").read_text()

    (cuda.store / "file").write_bytes(b"x" * 4096)
    (hits, misses), errors = before = counts()
    with pytest.raises(OSError, match="cannot be copy-on-write"):
        devmemfs.attach(cuda.buffers / "file", copy_on_write=True)
    assert counts() == before
    with (cuda.buffers / "file").open("rb") as file:
        assert _places.gpu_of(file.fileno()) == 0
    assert counts() == ([hits, misses + 1], errors)


def test_an_entry_that_uses_a_source_on_another_device_is_not_used(ram, cuda):
    source = ram.buffers / "gpt2"
    zoo.attached(zoo.save("gpt2", source), source, ram.buffers / "cache")
    (entry,) = devmemfs.list_cache(ram.buffers / "cache")
    shutil.copytree(entry.path.parent, cuda.buffers / "cache")
    key = entry.path.name.partition("-")[0]
    with _sources.opening(entry.sources) as sources:
        assert Cache(ram.buffers / "cache").find(key, sources)
        assert Cache(cuda.buffers / "cache").find(key, sources) is None


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a PyTorch that cannot use CUDA")
def test_a_pytorch_without_cuda_falls_back_and_builds_nothing(cuda, llama):
    with pytest.warns(devmemfs.FallbackWarning, match="cannot use CUDA"):
        ours = devmemfs.from_pretrained(llama.auto, llama.path, cache=cuda.buffers)
    zoo.assert_same_model(ours, llama.stock())
    assert not list(cuda.buffers.iterdir())


def test_only_a_device_map_that_allows_the_caches_device_is_served():
    def is_served(gpu, resolved, **keywords):
        step = types.SimpleNamespace(device_map=resolved, model=mock.Mock())
        try:
            _safety.check_device(step, keywords, gpu)
        except ValueError:
            return False
        return True

    with mock.patch.multiple("torch.cuda", is_available=lambda: True, current_device=lambda: 1):
        for device in 1, "cuda", "cuda:1", torch.device("cuda", 1):
            assert [is_served(gpu, {"": device}) for gpu in (None, 0, 1)] == [False, False, True]
        assert is_served(1, None) and not is_served(1, {"": "cpu"})
        divided = {"a": 1, "b": "disk"}
        assert is_served(1, divided, device_map="auto")
        assert not is_served(1, divided, device_map=divided)
        assert not is_served(1, divided, device_map="auto", max_memory={1: "1GB"})
        assert not is_served(None, {"": 0}, device_map="auto")
