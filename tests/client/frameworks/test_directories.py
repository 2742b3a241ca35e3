"""load_file beside from_pretrained, on directories that several saves have left their files in."""

import json
import random
import warnings

import devmemfs
import pytest
import safetensors.torch
import torch
import transformers

CONFIG = transformers.LlamaConfig(
    vocab_size=32, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2
)
SHARD_SIZES = "1GB", "4KB", "7KB"
VARIANTS = None, None, "fp16"


def load(directory, variant=None):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tensors = devmemfs.load_file(directory, variant=variant)
    return tensors, [w for w in caught if w.category is devmemfs.CheckpointWarning]


def is_same(tensors, model):
    state = model.state_dict()
    return tensors.keys() == state.keys() and all(torch.equal(tensors[k], state[k]) for k in state)


def check_after_saves(directory, seed, make):
    """The result is the stock loader's; and if that is not the last one saved, it is doubted."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    last = {}
    for _ in range(4):
        variant = rng.choice(VARIANTS)
        last[variant] = model = make()
        model.save_pretrained(directory, variant=variant, max_shard_size=rng.choice(SHARD_SIZES))
        for variant, model in last.items():
            try:
                stock = type(model).from_pretrained(directory, variant=variant)
            except OSError:
                with pytest.raises(FileNotFoundError):
                    devmemfs.load_file(directory, variant=variant)
                continue
            tensors, doubts = load(directory, variant)
            assert is_same(tensors, stock)
            assert doubts or is_same(tensors, model)
            del tensors, stock


@pytest.mark.parametrize("seed", range(6))
def test_after_any_saves_a_directory_gives_what_transformers_takes(ram, seed):
    check_after_saves(ram.buffers, seed, lambda: transformers.LlamaForCausalLM(CONFIG))


def test_after_any_saves_a_directory_gives_what_diffusers_takes(ram):
    diffusers = pytest.importorskip("diffusers", reason="needs diffusers")
    for seed in range(6):
        check_after_saves(
            ram.buffers / str(seed),
            seed,
            lambda: diffusers.PriorTransformer(2, 8, 1, 8, 4, 4),
        )


@pytest.mark.parametrize("size", SHARD_SIZES)
def test_one_save_gives_no_warning(ram, size):
    model = transformers.LlamaForCausalLM(CONFIG)
    model.save_pretrained(ram.store, max_shard_size=size)
    tensors, doubts = load(ram.buffers)
    assert is_same(tensors, model) and not doubts


def test_the_file_that_config_names_is_taken_as_transformers_takes_it(ram):
    usual, named = (transformers.LlamaForCausalLM(CONFIG) for _ in range(2))
    usual.save_pretrained(ram.store)
    safetensors.torch.save_file(named.state_dict(), ram.store / "ema.safetensors", {"format": "pt"})
    config = json.loads((ram.store / "config.json").read_text())
    config["transformers_weights"] = "ema.safetensors"
    (ram.store / "config.json").write_text(json.dumps(config))
    tensors, doubts = load(ram.buffers)
    assert is_same(tensors, named) and doubts
    assert is_same(tensors, transformers.LlamaForCausalLM.from_pretrained(ram.store))


@pytest.mark.parametrize(("is_zip", "kind"), [(True, "zip archive"), (False, "pickle")])
def test_what_torch_saves_is_named_for_what_it_is(ram, is_zip, kind):
    path = ram.buffers / "pytorch_model.bin"
    torch.save({"w": torch.ones(3)}, path, _use_new_zipfile_serialization=is_zip)
    with pytest.raises(devmemfs.FormatError, match=kind):
        devmemfs.load_file(path)
    with pytest.raises(FileNotFoundError, match=f"{path.name}.*{kind}"):
        devmemfs.load_file(ram.buffers)
