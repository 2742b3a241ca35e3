"""Each architecture gives the stock loader's tensors, logits and tokens, from attached weights."""

import os

import devmemfs
import pytest
import zoo

NAMES = [*zoo.ARCHITECTURES, *(zoo.MORE_ARCHITECTURES if os.environ.get("SOAK") else ())]


@pytest.mark.parametrize("name", NAMES)
def test_an_architecture_equals_stock(any_device, name, tmp_path):
    zoo.compare(name, tmp_path, any_device.buffers, any_device.torch)
    assert [entry.state for entry in devmemfs.list_cache(any_device.buffers)] == ["current"]
