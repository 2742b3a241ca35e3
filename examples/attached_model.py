#!/usr/bin/env python3
"""Runs a transformers language model on weights that stay in a devmemfs mount.

    devmemfs cuda0 /mnt/devmem -o store=/srv/models
    examples/attached_model.py /mnt/devmem/cuda0/buffers/llama

The first run loads the weights from the store, and later ones find them in device memory. Each run
also loads the model the stock way, and fails unless the logits are the same, or on a GPU close.
The weight cache is $DEVMEMFS_CACHE, or else .weight-cache beside the model's directory.
"""

# The frameworks need not be installed where this is checked.
# mypy: disable-error-code="import"

from __future__ import annotations

import argparse
import os
import sys
import time
from pathlib import Path
from typing import Any

import devmemfs
import torch
from transformers import AutoModelForCausalLM


def attach_model(directory: str) -> Any:
    """The model in `directory`, whose parameters are the device's memory itself."""
    path = Path(directory).resolve()
    # A container may have been given this directory alone.
    home = path if path.is_mount() else path.parent
    cache = os.environ.get("DEVMEMFS_CACHE") or home / ".weight-cache"
    return devmemfs.from_pretrained(AutoModelForCausalLM, directory, cache=cache, dtype="auto")


def tolerance(dtype: Any, device_type: str) -> float:
    """How far logits may differ, as a share of the largest.

    cuBLAS may choose its kernels, and so its order of rounding, by how the weights are aligned.
    """
    return 0.0 if device_type == "cpu" else max(4 * float(torch.finfo(dtype).eps), 1e-4)


def main() -> int:
    parser = argparse.ArgumentParser(description="Runs a model with its weights attached.")
    parser.add_argument("directory", help="a model's directory under a device's buffers/")
    directory = parser.parse_args().directory

    start = time.perf_counter()
    model = attach_model(directory)
    print(f"attached on {model.device} in {time.perf_counter() - start:.2f} s")
    stock = AutoModelForCausalLM.from_pretrained(directory, dtype=model.dtype).to(model.device)

    tokens = torch.arange(16, device=model.device).remainder(model.config.vocab_size)[None]
    with torch.no_grad():
        expected = stock(tokens).logits.float()
        difference = (model(tokens).logits - expected).abs().max().item()
    allowed = tolerance(model.dtype, model.device.type) * expected.abs().max().item()
    print(f"largest difference from the stock loader's logits: {difference:g}")
    return 0 if difference <= allowed else 1


if __name__ == "__main__":
    sys.exit(main())
