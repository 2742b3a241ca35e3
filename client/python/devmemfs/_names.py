"""How transformers, diffusers and PEFT name the files of a checkpoint."""

from __future__ import annotations

import re
from collections.abc import Iterable

TRANSFORMERS = "model"
DIFFUSERS = "diffusion_pytorch_model"
ADAPTER = "adapter_model"
USUAL_STEMS = TRANSFORMERS, DIFFUSERS
PICKLE_STEMS = "pytorch_model", DIFFUSERS

WEIGHTS = ".safetensors"
INDEX = ".safetensors.index.json"
PICKLES = ".bin", ".pt", ".pth", ".ckpt"

# Some writers number a shard after the suffix, and then repeat the suffix.
_NUMBERING = re.compile(r"(?:\.safetensors)?-(\d{1,9})-of-(\d{1,9})(?=\.)")
_TRAINING_STATE = re.compile(
    r"(^|[._-])(optim(izer)?|scheduler|scaler|(rng|random|training|trainer)_state)s?[._-]"
)


def with_variant(stem: str, variant: str | None) -> str:
    return f"{stem}.{variant}" if variant else stem


def index_names(stem: str, variant: str | None) -> list[str]:
    """With a variant: today's spelling, diffusers' older one, and that of the variant's file."""
    if not variant:
        return [stem + INDEX]
    endings = f"{WEIGHTS}.index.{variant}.json", f"{WEIGHTS}.{variant}.index.json"
    return [*(stem + ending for ending in endings), f"{stem}.{variant}{INDEX}"]


def usual_names(stem: str, variant: str | None) -> list[str]:
    """In the order of from_pretrained: transformers prefers one file, and diffusers an index."""
    single, indexes = with_variant(stem, variant) + WEIGHTS, index_names(stem, variant)
    return [single, *indexes] if stem == TRANSFORMERS else [*indexes, single]


def base(name: str) -> str:
    """A file's name without its shard number and its suffix: "model.fp16"."""
    return _NUMBERING.sub("", name).rpartition(".")[0]


def numbering(name: str) -> tuple[int, int] | None:
    """A shard's number, and how many shards its name says there are."""
    match = _NUMBERING.search(name)
    return (int(match[1]), int(match[2])) if match else None


def is_adapter(name: str) -> bool:
    return base(name).partition(".")[0] == ADAPTER and name.endswith((WEIGHTS, *PICKLES))


def is_training_state(name: str) -> bool:
    """Whether a file is one that trainers save beside a model, such as an optimizer's moments."""
    return bool(_TRAINING_STATE.search(name))


def variant_of(name: str, stems: Iterable[str] = USUAL_STEMS) -> str | None:
    """The variant of a file with one of `stems`, or "" for their default; else None."""
    dotted = base(name) + "."
    found = (dotted[len(stem) + 1 : -1] for stem in stems if dotted.startswith(stem + "."))
    return next(found, None)
