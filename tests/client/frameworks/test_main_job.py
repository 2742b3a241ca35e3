"""The main job from end to end, on a tiny Llama with random weights: a checkpoint is saved, pinned,
attached, replaced under its readers, and found whole after the daemon is killed."""

import contextlib
import os
import subprocess
import tempfile
import threading
from pathlib import Path

import devmemfs
import pytest
import torch
import transformers
from attached_model import attach_model

from prelude import eventually

CONFIG = transformers.LlamaConfig(
    vocab_size=2048,
    hidden_size=256,
    intermediate_size=512,
    num_hidden_layers=2,
    num_attention_heads=4,
)
TOKENS = torch.arange(16)[None]


@contextlib.contextmanager
def mounted(store):
    """Yields the daemon and its device. With no timer, only what was promised reaches the store."""
    point = Path(tempfile.mkdtemp(prefix="devmemfs-test."))
    options = f"size=256M,store={store},commit_interval=0"
    daemon = subprocess.Popen([f"{os.environ['BUILD']}/devmemfs", "ram0", point, "-fo", options])
    try:
        eventually(lambda: point.is_mount() or daemon.poll() is not None)
        assert daemon.poll() is None
        yield daemon, point / "ram0"
    finally:
        daemon.kill()
        daemon.wait()
        subprocess.run(["fusermount3", "-uz", point], check=False)
        point.rmdir()


def counter(device, key):
    return int(dict(line.split() for line in (device / "stats").read_text().splitlines())[key])


def attribute(path, name):
    return int(os.getxattr(path, f"user.devmem.{name}"))


def logits(model):
    with torch.no_grad():
        return model(TOKENS).logits


def load_stock(directory):
    return transformers.AutoModelForCausalLM.from_pretrained(directory)


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def save(seed, shard_size, directory, plain):
    """Saves one model in both. Returns the stock loader's logits from the plain one."""
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(CONFIG)
    model.save_pretrained(directory, max_shard_size=shard_size)
    model.save_pretrained(plain, max_shard_size=shard_size)
    return logits(load_stock(plain))


def is_pinned_whole(directory):
    return all(
        attribute(path, "pinned") == attribute(path, "resident") == path.stat().st_size
        for path in directory.iterdir()
    )


class Reader(threading.Thread):
    """Runs a model over and over, and notes whether each answer was the expected one."""

    def __init__(self, model, expected):
        super().__init__()
        self.model, self.expected = model, expected
        self.answers = []
        self.stopping = False

    def run(self):
        while not self.stopping:
            self.answers.append(torch.equal(logits(self.model), self.expected))

    def await_answer(self):
        """One that was begun after this call."""
        count = len(self.answers)
        eventually(lambda: len(self.answers) > count + 1)

    def __enter__(self):
        self.start()
        self.await_answer()

    def __exit__(self, *failure):
        try:
            self.await_answer()
        finally:
            self.stopping = True
            self.join()
            self.model = None
        assert all(self.answers)


@pytest.mark.filterwarnings("error::devmemfs.CopyWarning")
@pytest.mark.parametrize("shard_size", ["1GB", "3MB"])
def test_a_checkpoint_is_saved_pinned_attached_replaced_and_whole_after_a_kill(
    shard_size, tmp_path
):
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs access to /dev/fuse")
    store = tmp_path / "store"
    store.mkdir()
    with mounted(store) as (daemon, device):
        name, draft = device / "buffers/llama", device / "buffers/draft"
        old = save(1, shard_size, name, tmp_path / "old")
        devmemfs.evict(name)
        assert contents(store / "llama") == contents(tmp_path / "old")

        devmemfs.pin(name)
        assert is_pinned_whole(name)
        loaded = counter(device, "store_read_bytes")
        attached = attach_model(name)
        assert torch.equal(logits(attached), old)
        assert counter(device, "store_read_bytes") == loaded
        assert counter(device, "held") >= sum(weight.nbytes for weight in attached.parameters())

        with Reader(attached, old), Reader(load_stock(name), old):
            new = save(2, shard_size, draft, tmp_path / "new")
            assert not torch.equal(new, old)
            for path in list(draft.iterdir()):
                path.rename(name / path.name)
            eventually(lambda: is_pinned_whole(name))
            replacement = attach_model(name)
            assert torch.equal(logits(replacement), new)
            assert torch.equal(logits(load_stock(name)), new)
        assert (device / "errors").read_text() == ""
        # Nothing was committed: each rename has made its file durable.
        daemon.kill()

    assert contents(store / "llama") == contents(tmp_path / "new")
    with mounted(store) as (_, device):
        name = device / "buffers/llama"
        devmemfs.verify(name)
        assert contents(name) == contents(tmp_path / "new")
        assert torch.equal(logits(attach_model(name)), new)
