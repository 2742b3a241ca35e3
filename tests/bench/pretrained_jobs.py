"""What rows/pretrained.py runs under the frameworks' Python: pretrained_jobs.py JOB ARGUMENT...

A model's directory has a twin with tiny layers, `small`. A job loads that first, so that neither
the frameworks' late imports nor their first use of a kernel is measured.
"""

import sys
import time
import warnings
from pathlib import Path

import devmemfs
import torch
import transformers

from harness import memory_sum

WIDTH, EXPERTS = 1024, 4
MODELS = transformers.AutoModelForCausalLM


def make(kind, path, size):
    """About `size` bytes of bfloat16, in layers of 32 MiB."""
    layers = max(int(size) >> 25, 1)
    for directory, width, depth in (path, WIDTH, layers), (f"{path}/small", 64, 1):
        config = transformers.AutoConfig.for_model(
            kind,
            vocab_size=width,
            hidden_size=width,
            num_hidden_layers=depth,
            num_attention_heads=8,
            num_key_value_heads=8,
            **{
                "llama": {"intermediate_size": 4 * width},
                "mixtral": {"intermediate_size": width, "num_local_experts": EXPERTS},
            }[kind],
        )
        MODELS.from_config(config, dtype=torch.bfloat16).save_pretrained(directory)


def load(path, dtype, cache):
    if cache == "stock":
        return MODELS.from_pretrained(path, dtype=dtype)
    warnings.simplefilter("error", devmemfs.FallbackWarning)
    return devmemfs.from_pretrained(MODELS, path, cache=cache, dtype=dtype)


@torch.no_grad()
def answer(model):
    assert model(torch.tensor([[1]], device=model.device)).logits.isfinite().all()


def time_load(path, dtype, cache):
    answer(load(Path(path, "small"), dtype, cache))
    start = time.perf_counter()
    model = load(path, dtype, cache)
    print(time.perf_counter() - start)
    answer(model)


def serve(path, dtype, cache):
    """Prints the bytes of the weights and of its own new memory, and stays until its input ends."""
    answer(load(Path(path, "small"), dtype, cache))
    before = memory_sum("/proc/self/status", "RssAnon", "VmPTE")
    model = load(path, dtype, cache)
    answer(model)
    grown = memory_sum("/proc/self/status", "RssAnon", "VmPTE") - before
    print(sum(weight.nbytes for weight in model.parameters()), grown, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    globals()[sys.argv[1]](*sys.argv[2:])
