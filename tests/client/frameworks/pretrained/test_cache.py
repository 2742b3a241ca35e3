"""The weight cache: versions of sources, builders, damage, listing and pruning."""

import gc
import mmap
import os
import random
import signal
from unittest import mock

import devmemfs
import pytest
import torch
import zoo
from children import Child, stopping_in
from devmemfs import _entry, _sources, _weights

BF16 = {"dtype": torch.bfloat16}


def suffixes(cache):
    return sorted(path.suffix for path in cache.iterdir())


def states(cache):
    return [entry.state for entry in devmemfs.list_cache(cache)]


def overwrite(path):
    """Changes a weight, and keeps the inode, the size and the mtime."""
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(torch.rand(1).numpy().tobytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("is_on_mount", [False, True])
def test_a_changed_source_gets_a_new_entry_in_place_of_the_old(ram, tmp_path, is_on_mount):
    path, cache = (ram.buffers if is_on_mount else tmp_path) / "llama", ram.buffers / "cache"
    auto = zoo.save("llama", path)
    original = auto.from_pretrained(path, **BF16)
    first = zoo.attached(auto, path, cache, **BF16)
    shard = max(path.glob("*.safetensors"))
    for change in lambda: overwrite(shard), lambda: zoo.save("llama", path, seed=1):
        change()
        assert states(cache) == ["stale"]
        ours = zoo.attached(auto, path, cache, **BF16)
        zoo.assert_same_model(ours, auto.from_pretrained(path, **BF16))
        assert states(cache) == ["current"]
    zoo.assert_same_model(first, original)


def through_a_mapping(path):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[-4:] = bytes(4)


def through_an_attachment(path):
    with devmemfs.attach(path, writable=True) as buffer:
        buffer.memoryview()[-4:] = bytes(4)


@pytest.mark.parametrize("write", [through_a_mapping, through_an_attachment])
def test_a_write_that_the_kernel_does_not_see_gets_a_new_entry_at_once(ram, write):
    path, cache = ram.buffers / "gpt2", ram.buffers / "cache"
    auto = zoo.save("gpt2", path)
    devmemfs.pin(path)
    before = zoo.attached(auto, path, cache, **BF16)
    write(path / "model.safetensors")
    after = zoo.attached(auto, path, cache, **BF16)
    assert before.lm_head.weight[-1, -1] != 0 and after.lm_head.weight[-1, -1] == 0


def test_a_source_that_changes_during_a_build_publishes_nothing(llama):
    def change_and_take_apart(*arguments, take_apart=_weights.take_apart):
        overwrite(max(llama.path.glob("*.safetensors")))
        return take_apart(*arguments)

    with mock.patch.object(_weights, "take_apart", change_and_take_apart):  # noqa: SIM117
        with pytest.warns(devmemfs.FallbackWarning, match="changed while"):
            devmemfs.from_pretrained(llama.auto, llama.path, cache=llama.cache)
    assert suffixes(llama.cache) == []


def test_files_with_equal_coarse_times_are_told_apart_by_their_bytes(tmp_path):
    whole_seconds = mock.Mock(st_ino=2, st_size=10**6, st_mtime_ns=10**9, st_ctime_ns=10**9)
    versions = set()
    for seed in 1, 1, 2:
        (tmp_path / "f").write_bytes(bytes(10**5) + random.Random(seed).randbytes(9 * 10**5))
        with (tmp_path / "f").open() as file, mock.patch("os.fstat", return_value=whole_seconds):
            versions.add(_sources.version(file.fileno()))
    assert len(versions) == 2


def test_an_entry_outlasts_its_mount_and_serves_a_read_only_one(mounted, tmp_path):
    auto = zoo.save("mixtral", tmp_path / "mixtral")
    names = []
    for options in "", ",readonly":
        buffers = mounted(f"size=64M,store={tmp_path}{options}")
        ours = zoo.attached(auto, buffers / "mixtral", buffers / "cache", **BF16)
        zoo.assert_same_model(ours, auto.from_pretrained(buffers / "mixtral", **BF16))
        names.append(os.listdir(buffers / "cache"))
        del ours
        gc.collect()
    assert names[0] == names[1]
    with pytest.warns(devmemfs.FallbackWarning, match="cannot be written"):
        devmemfs.from_pretrained(
            auto, buffers / "mixtral", cache=buffers / "cache", dtype="float16"
        )


def test_on_a_read_only_mount_a_source_that_needs_no_change_needs_no_entry(mounted, tmp_path):
    auto = zoo.save("gpt2", tmp_path / "gpt2")
    buffers = mounted(f"size=64M,store={tmp_path},readonly")
    ours = zoo.attached(auto, buffers / "gpt2", buffers / "cache")
    zoo.assert_same_model(ours, auto.from_pretrained(buffers / "gpt2"))


def test_one_process_builds_while_the_others_wait(llama):
    with Child(stopping_in(_entry, "write", llama.ours)) as builder:
        builder.await_stop()
        with Child(llama.ours) as first, Child(llama.ours) as second:
            for waiter in first, second:
                waiter.await_lock()
            assert devmemfs.prune_cache(llama.cache, older_than=0) == []
            assert suffixes(llama.cache) == [".lock", ".partial"]
            builder.send(signal.SIGCONT)
    assert suffixes(llama.cache) == [".safetensors"]


def test_a_killed_builder_leaves_nothing_that_is_used(llama):
    def compare():
        zoo.assert_same_model(llama.ours(), llama.stock())

    with Child(stopping_in(os, "fsync", llama.ours), -signal.SIGKILL) as builder:
        builder.await_stop()
        with Child(compare) as waiter:
            waiter.await_lock()
            assert states(llama.cache) == []
            builder.send(signal.SIGKILL)
    assert suffixes(llama.cache) == [".safetensors"]


def test_pruning_removes_what_a_killed_builder_left(llama):
    with Child(stopping_in(os, "fsync", llama.ours), -signal.SIGKILL) as builder:
        builder.await_stop()
        builder.send(signal.SIGKILL)
    assert suffixes(llama.cache) == [".lock", ".partial"]
    devmemfs.prune_cache(llama.cache)
    assert suffixes(llama.cache) == []


def rewrite(path, change):
    data = change(path.read_bytes())
    path.unlink()
    path.write_bytes(data)
    path.chmod(0o400)


DAMAGES = {
    "cut short": lambda data: data[:-1],
    "empty": lambda data: b"",
    "no manifest": lambda data: data.replace(b"devmemfs.manifest", b"devmemfs.manifesT"),
    "another stride": lambda data: data.replace(b"[32,1]", b"[31,1]", 1),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_built_again(llama, damage):
    llama.ours()
    rewrite(next(llama.cache.iterdir()), DAMAGES[damage])
    assert states(llama.cache) == ["damaged"]
    zoo.assert_same_model(llama.ours(), llama.stock())
    assert states(llama.cache) == ["current"]


def test_an_entry_under_another_keys_name_is_not_used(llama):
    llama.ours(), llama.ours(**BF16)
    single, half = (entry.path for entry in devmemfs.list_cache(llama.cache))
    half.rename(single)
    zoo.assert_same_model(llama.ours(), llama.stock())


def test_another_formats_entry_is_neither_used_nor_pruned(llama):
    llama.ours()
    rewrite(next(llama.cache.iterdir()), lambda data: data.replace(b'format":"1', b'format":"2'))
    llama.ours()
    assert devmemfs.prune_cache(llama.cache) == []
    assert states(llama.cache) == ["unknown", "current"]


def test_entries_are_listed_and_pruned_and_other_files_are_left(llama, tmp_path):
    model = llama.ours(**BF16)
    zoo.attached(zoo.save("gpt2", tmp_path / "gone"), tmp_path / "gone", llama.cache)
    (tmp_path / "gone/model.safetensors").unlink()
    (llama.cache / "model.safetensors").write_text("mine")
    kept, stale = devmemfs.list_cache(llama.cache)
    assert (kept.state, kept.model, kept.dtype) == ("current", "LlamaForCausalLM", "bfloat16")
    assert kept.sources == tuple(sorted(map(str, llama.path.glob("*.safetensors"))))
    assert devmemfs.prune_cache(llama.cache, older_than=3600) == [stale]
    assert devmemfs.prune_cache(llama.cache, older_than=0) == [kept]
    assert os.listdir(llama.cache) == ["model.safetensors"]
    zoo.assert_same_model(model, llama.stock(**BF16))


@pytest.mark.parametrize("seed", range(3))
def test_any_views_come_back_with_their_values_strides_and_overlaps(ram, seed):
    chance, model = random.Random(seed), torch.nn.Module()
    pools = [torch.rand(400).to(dtype) for dtype in (torch.float64, torch.bfloat16, torch.int8)]
    for n in range(24):
        shape = [chance.choice([0, 1, 2, 3, 3, 4, 5]) for _ in range(chance.randrange(4))]
        strides = [chance.randrange(8) for _ in shape]
        view = chance.choice(pools).as_strided(shape, strides, chance.randrange(300))
        model.register_parameter(f"p{n}", torch.nn.Parameter(view, requires_grad=False))
    model.twin = model.p0
    with (ram.buffers / "entry").open("w+b") as file:
        blocks = _weights.take_apart(model, ())
        _entry.write(file.fileno(), blocks, [], None, {"key": "k", "notes": {}})
        ours = _weights.put_together(_entry.attach(file.fileno(), "k", []).blocks)
    assert ours["twin"] is ours["p0"]
    originals = _weights.tensors_of(model)
    for n, name in enumerate(originals):
        assert ours[name].stride() == originals[name].stride() or not ours[name].numel()
        assert all(torch.equal(ours[other], originals[other]) for other in originals)
        for tensors in ours, originals:
            tensors[name].fill_(n)
