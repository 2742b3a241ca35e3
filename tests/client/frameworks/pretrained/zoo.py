"""Tiny models with random weights, and how one from the weight cache is compared with stock's.

The GPU kit uses this too, where there may be no pytest.
"""

import contextlib
import warnings
from typing import NamedTuple
from unittest import mock

import devmemfs
import torch
import transformers
from devmemfs._library import Memory

LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
DENSE = {**LAYERS, "intermediate_size": 48}
TEXT = {**DENSE, "vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = {**TEXT, "num_key_value_heads": 2}
VISION = {**DENSE, "image_size": 16, "patch_size": 8}
TWO_STACKS = {
    **{key: TEXT[key] for key in TEXT if key.endswith("_id")},
    **{"vocab_size": 99, "d_model": 32, "decoder_start_token_id": 1},
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
}
T5 = {"vocab_size": 99, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
SPEECH = {"conv_dim": (8, 8), "conv_stride": (4, 4), "conv_kernel": (8, 8)}

TOKENS = {"input_ids": torch.arange(3, 11)[None]}
ANSWER = {"decoder_input_ids": torch.arange(3, 7)[None]}
IMAGE = {"pixel_values": torch.linspace(-1, 1, 3 * 16 * 16).reshape(1, 3, 16, 16)}
SOUND = {"input_values": torch.linspace(0, 99, 400).sin()[None]}
SPECTRUM = {"input_features": torch.linspace(0, 99, 8 * 20).sin().reshape(1, 8, 20)}


class Architecture(NamedTuple):
    auto: str  # after "AutoModel"
    config: dict
    inputs: dict
    dtype: str = "bfloat16"  # to load as; all are saved as float32
    shard_size: str = "1GB"


# By model_type.
ARCHITECTURES = {
    "llama": Architecture("ForCausalLM", DECODER, TOKENS, shard_size="20KB"),
    "gpt2": Architecture("ForCausalLM", TEXT, TOKENS, "float32"),
    "qwen2": Architecture("ForCausalLM", {**DECODER, "tie_word_embeddings": True}, TOKENS),
    "gpt_neox": Architecture("ForCausalLM", TEXT, TOKENS),
    "mixtral": Architecture(
        "ForCausalLM", {**DECODER, "num_local_experts": 4}, TOKENS, "float32", "60KB"
    ),
    "bert": Architecture("ForMaskedLM", TEXT, TOKENS),
    # In float16, T5 keeps some modules in float32.
    "t5": Architecture(
        "ForSeq2SeqLM", {**T5, "decoder_start_token_id": 0}, {**TOKENS, **ANSWER}, "float16"
    ),
    "bart": Architecture("ForSeq2SeqLM", TWO_STACKS, {**TOKENS, **ANSWER}),
    "vit": Architecture("ForImageClassification", VISION, IMAGE),
    "resnet": Architecture(
        "ForImageClassification",
        {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
        IMAGE,
        "float32",
    ),
    "clip": Architecture("", {"text_config": TEXT, "vision_config": VISION}, {**TOKENS, **IMAGE}),
    "wav2vec2": Architecture("ForCTC", {**TEXT, **SPEECH}, SOUND, "float32"),
}

MORE_ARCHITECTURES = {
    "gemma2": Architecture("ForCausalLM", {**DECODER, "head_dim": 8}, TOKENS),
    "phi3": Architecture("ForCausalLM", DECODER, TOKENS),
    "opt": Architecture("ForCausalLM", {**TEXT, "ffn_dim": 48, "word_embed_proj_dim": 32}, TOKENS),
    "mamba": Architecture("ForCausalLM", TEXT, TOKENS, "float32"),
    "qwen3_moe": Architecture(
        "ForCausalLM", {**DECODER, "num_experts": 8, "moe_intermediate_size": 16}, TOKENS
    ),
    "gpt_oss": Architecture(
        "ForCausalLM", {**DECODER, "num_local_experts": 4, "head_dim": 8}, TOKENS
    ),
    "roberta": Architecture("ForTokenClassification", TEXT, TOKENS),
    "mbart": Architecture("ForSeq2SeqLM", TWO_STACKS, {**TOKENS, **ANSWER}, "float32"),
    "whisper": Architecture(
        "ForSpeechSeq2Seq",
        {**TWO_STACKS, "num_mel_bins": 8, "max_source_positions": 10},
        {**SPECTRUM, **ANSWER},
    ),
    "convnext": Architecture(
        "ForImageClassification",
        {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
        IMAGE,
    ),
    "llava": Architecture(
        "ForImageTextToText",
        {
            "text_config": {**DECODER, "model_type": "llama"},
            "vision_config": {**VISION, "model_type": "clip_vision_model"},
            "image_token_index": 3,
        },
        {"input_ids": torch.tensor([[1, 3, 3, 3, 3, 7]]), **IMAGE},
    ),
}


def save(name, directory, seed=0, **changes):
    """Returns the class that loads it. No tensor keeps the value that it starts with."""
    architecture = {**ARCHITECTURES, **MORE_ARCHITECTURES}[name]
    auto = getattr(transformers, f"AutoModel{architecture.auto}")
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(name, **{**architecture.config, **changes})
    model = perturbed(auto.from_config(config))
    model.save_pretrained(directory, max_shard_size=architecture.shard_size)
    return auto


def perturbed(model):
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.add_(torch.rand_like(tensor) / 50)
    return model


@contextlib.contextmanager
def watching():
    """Gives a list of the attachments that are made, and keeps them. A fallback is an error."""
    attach, memories = Memory.attach, []

    def note(*arguments, **keywords):
        memories.append(attach(*arguments, **keywords))
        return memories[-1]

    with warnings.catch_warnings(), mock.patch.object(Memory, "attach", note):
        warnings.simplefilter("error", devmemfs.FallbackWarning)
        yield memories


def outside(tensors, memories):
    """The names of the (name, tensor) pairs that lie in none of `memories`."""
    return [
        name
        for name, tensor in tensors
        if not any(0 <= tensor.data_ptr() - each.address < each.size for each in memories)
    ]


def attached(cls, path, cache, **keywords):
    """Loads it, and checks that every parameter is inside an attachment."""
    with watching() as memories:
        loaded = devmemfs.from_pretrained(cls, path, cache=cache, **keywords)
    for part in getattr(loaded, "components", {"": loaded}).values():
        if isinstance(part, torch.nn.Module):
            copied = outside(part.named_parameters(), memories)
            assert not copied, f"these are not attached: {copied}"
    return loaded


def state(model):
    """All of each tensor but its bytes, with the first name of any that is tied."""
    tensors = dict(model.named_parameters(remove_duplicate=False))
    tensors.update(model.named_buffers(remove_duplicate=False))
    first = {id(tensor): name for name, tensor in reversed(tensors.items())}
    forms = {
        name: (type(t), t.device, t.dtype, t.shape, t.stride(), t.requires_grad, first[id(t)])
        for name, t in tensors.items()
    }
    return tensors, forms


def assert_same_model(ours, stock):
    (tensors, forms), (expected, expected_forms) = state(ours), state(stock)
    assert type(ours) is type(stock) and ours.training == stock.training
    wrong = [(name, form) for name, form in forms.items() if form != expected_forms.get(name)]
    assert not wrong and list(forms) == list(expected_forms), f"these differ in form: {wrong}"
    wrong = [name for name in expected if not torch.equal(tensors[name], expected[name])]
    assert not wrong, f"these differ: {wrong}"
    assert ours.config == stock.config, "the configs differ"
    configs = [getattr(model, "generation_config", None) for model in (ours, stock)]
    assert configs[0] == configs[1], "the generation configs differ"


def assert_same_numbers(ours, stock):
    """On a GPU, cuBLAS may choose its kernels, and so its rounding, by the weights' alignment."""
    share = max(4 * torch.finfo(stock.dtype).eps, 1e-4) if stock.is_cuda else 0
    assert stock.isfinite().all() and stock.any(), "the stock result is no test"
    difference = (ours - stock).abs().max()
    assert difference <= share * stock.abs().max(), f"the results differ by {difference}"


def answers(model, inputs):
    """Its logits, and any tokens that it generates."""
    inputs = {
        name: value.to(model.device, model.dtype if value.is_floating_point() else None)
        for name, value in inputs.items()
    }
    with torch.no_grad():
        logits = model(**inputs)[0]
    inputs.pop("decoder_input_ids", None)
    generates = model.can_generate() and model.generation_config is not None
    return logits, generates and model.generate(**inputs, max_new_tokens=4).tolist()


def compare(name, directory, cache, device):
    """Saves that architecture, and loads it stock, cold and warm."""
    architecture = {**ARCHITECTURES, **MORE_ARCHITECTURES}[name]
    auto, dtype = save(name, directory), getattr(torch, architecture.dtype)
    stock = auto.from_pretrained(directory, dtype=dtype).to(device)
    cold, warm = (attached(auto, directory, cache, dtype=dtype) for _ in range(2))
    assert_same_model(cold, stock)
    assert_same_model(warm, stock)
    (logits, tokens), expected = (answers(model, architecture.inputs) for model in (warm, stock))
    assert_same_numbers(logits, expected[0])
    assert tokens == expected[1], "the generated tokens differ"


@contextlib.contextmanager
def counting_warm_ups():
    """The calls of transformers' warm-up of the allocator, which is replaced by name."""
    with mock.patch("transformers.modeling_utils.caching_allocator_warmup") as warm_up:
        yield warm_up
