"""examples/attached_model.py, on tiny models with random weights."""

import sys

import attached_model
import pytest
import torch
import transformers

SMALL = {"vocab_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 64}
MODELS = {
    "llama": (transformers.LlamaConfig(**SMALL, intermediate_size=128), torch.bfloat16, "50KB"),
    "gpt2": (transformers.GPT2Config(**SMALL), torch.float32, "1GB"),
}


@pytest.fixture(autouse=True)
def default_cache(monkeypatch):
    monkeypatch.delenv("DEVMEMFS_CACHE", raising=False)


@pytest.mark.parametrize("name", MODELS)
def test_the_example_gets_the_stock_logits_from_weights_in_place(device, name, monkeypatch):
    config, dtype, shard_size = MODELS[name]
    torch.manual_seed(0)
    original = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    original.save_pretrained(device.store, max_shard_size=shard_size)
    monkeypatch.setattr(sys, "argv", ["attached_model.py", str(device.buffers)])
    assert attached_model.main() == 0

    # What is written to the files shows in the model only if no parameter is a copy.
    model = attached_model.attach_model(device.buffers)
    for shard in device.buffers.glob("*.safetensors"):
        with shard.open("r+b") as file:
            start = file.seek(8 + int.from_bytes(file.read(8), "little"))
            file.write(b"\x40" * (shard.stat().st_size - start))
    assert all(bool((weight.view(torch.uint8) == 0x40).all()) for weight in model.parameters())


@pytest.mark.filterwarnings("error::devmemfs.FallbackWarning")
def test_the_example_takes_a_mixture_of_experts_and_its_stop_token(device, monkeypatch):
    config = transformers.MixtralConfig(**SMALL, intermediate_size=32, num_key_value_heads=2)
    original = transformers.AutoModelForCausalLM.from_config(config)
    original.generation_config.eos_token_id = [7, 8]
    original.save_pretrained(device.store)
    monkeypatch.setattr(sys, "argv", ["attached_model.py", str(device.buffers)])
    assert attached_model.main() == 0
    assert attached_model.attach_model(device.buffers).generation_config.eos_token_id == [7, 8]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_the_example_allows_for_rounding_only_on_a_gpu(dtype):
    assert attached_model.tolerance(dtype, "cpu") == 0
    assert torch.finfo(dtype).eps < attached_model.tolerance(dtype, "cuda") < 0.05


def test_the_example_fails_on_other_weights(device, monkeypatch):
    config, dtype, _ = MODELS["llama"]
    transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).save_pretrained(device.store)
    other = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).to(device.torch)
    monkeypatch.setattr(attached_model, "attach_model", lambda directory: other.eval())
    monkeypatch.setattr(sys, "argv", ["attached_model.py", str(device.buffers)])
    assert attached_model.main() == 1
