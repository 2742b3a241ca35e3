"""Which loads the weight cache can stand in for. A refusal is a ValueError that says why."""

# The frameworks need not be installed where this is checked.
# mypy: disable-error-code="import"

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from . import _frameworks, _weights
from ._frameworks import Step

# Code from elsewhere may set state as it loads, and has no version that a key could cover.
_KNOWN_CODE = {"torch", *_frameworks.RELEASES}

# These load from something other than files of tensors, or split or repack what they load.
_OTHER_LOADERS = """state_dict gguf_file from_tf from_flax dduf_entries use_flashpack tp_plan
    tp_size device_mesh distributed_config parallel_config use_kernels kernel_config
    fusion_config"""

# RWKV rescales its weights in place before it runs.
_WRITES_ITS_WEIGHTS = {"rwkv"}

_AUTOMATIC_MAPS = "auto", "balanced", "balanced_low_0", "sequential"


def step_for(framework: str, keywords: Mapping[str, Any]) -> type[Step]:
    """For a call of from_pretrained with those keywords."""
    version, known = sys.modules[framework].__version__, _frameworks.RELEASES[framework]
    step = known.get(".".join(version.split(".")[:2]))
    if step is None:
        raise ValueError(f"{framework} {version} is not a known release: {', '.join(known)}")
    for name in _OTHER_LOADERS.split():
        if keywords.get(name) is not None and keywords[name] is not False:
            raise ValueError(f"it is loaded with {name}=")
    if framework == "transformers":
        loader = sys.modules["transformers.modeling_utils"]
        if loader.is_deepspeed_zero3_enabled() or loader.is_fsdp_enabled():
            raise ValueError("it is loaded for DeepSpeed ZeRO-3 or FSDP")
    return step


def check_quantizer(step: Step) -> None:
    if step.quantizer is not None:
        raise ValueError("it is quantised, and quantisers keep state outside their tensors")


def check_model(step: Step) -> None:
    """Only a builder need ask, since an entry's key covers the class of each module."""
    for kind in dict.fromkeys(map(type, step.model.modules())):
        if kind.__module__.partition(".")[0] not in _KNOWN_CODE:
            raise ValueError(f"{kind.__module__}.{kind.__qualname__} is not the framework's code")
    tensors = _weights.tensors_of(step.model)
    for name, value in step.model.state_dict(keep_vars=True).items():
        if tensors.get(name) is not value:
            raise ValueError(f"its state has {name}, which is no parameter or buffer")


def _ordinal(device: Any) -> int | str | None:
    """A GPU's ordinal, None for the host, or the name of anything else."""
    import torch

    if isinstance(device, int) or device == "disk":
        return device  # type: ignore[no-any-return]
    device = torch.device(device)
    if device.type == "cuda":
        return int(torch.cuda.current_device() if device.index is None else device.index)
    return None if device.type == "cpu" else str(device)


def check_device(step: Step, keywords: Mapping[str, Any], gpu: int | None) -> None:
    """Whether the model may have its weights on that GPU, or with None, on the host."""
    import torch

    if gpu is not None:
        if not torch.cuda.is_available():
            raise ValueError("the cache is on a GPU, and this PyTorch cannot use CUDA")
        if getattr(step.model.config, "model_type", None) in _WRITES_ITS_WEIGHTS:
            raise ValueError("it writes to its weights as it runs, and a GPU's are read-only")
        # The framework has divided the model by free memory, of which the cache's counts as taken.
        if keywords.get("device_map") in _AUTOMATIC_MAPS and not keywords.get("max_memory"):
            return
    for device in (step.device_map or {}).values():
        if _ordinal(device) != gpu:
            place = "in host memory" if gpu is None else f"on cuda:{gpu}"
            raise ValueError(f"device_map asks for {device!r}, and the cache is {place}")
