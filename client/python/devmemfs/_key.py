"""The key of an entry in the weight cache: a hash of all that decides its tensors.

Arguments count by their effect on the config, the empty model and the loader. So one that is new
to this package is covered too, and two spellings of one request share an entry.
"""

from __future__ import annotations

import hashlib
import json
import sys
from collections.abc import Mapping
from typing import Any

from . import _entry, _weights
from ._frameworks import Step
from ._sources import Source

# Settings that say where a model came from or what it returns.
_IRRELEVANT = {
    "_name_or_path",
    "_use_default_values",
    "output_attentions",
    "output_hidden_states",
    "return_dict",
    "use_cache",
}


def _canonical(value: Any) -> Any:
    """JSON that is the same in every process. What it cannot describe only misses the cache."""
    if isinstance(value, Mapping):
        return [[str(key), _canonical(each)] for key, each in value.items()]
    if isinstance(value, (set, frozenset)):
        return sorted(map(repr, value))
    if isinstance(value, (list, tuple)):
        return list(map(_canonical, value))
    if hasattr(value, "tolist"):
        return value.tolist()
    # Conversions are made of further conversions.
    if type(value).__module__.startswith("transformers.") and hasattr(value, "convert"):
        return [type(value).__name__, _canonical(vars(value))]
    return repr(value)


def _settings(config: Mapping[Any, Any]) -> dict[Any, Any]:
    return {
        key: _settings(value) if isinstance(value, Mapping) else value
        for key, value in sorted(config.items(), key=lambda item: str(item[0]))
        if key not in _IRRELEVANT
    }


def key(step: Step, sources: list[Source]) -> str:
    model = step.model
    framework = step.module.__name__.partition(".")[0]
    libraries = framework, "torch", "safetensors"
    tensors = _weights.tensors_of(model)
    parts = [
        _entry.FORMAT,
        [sys.modules[name].__version__ for name in libraries],
        [(source.path, source.version) for source in sources],
        _canonical([_settings(step.config()), step.options()]),
        [(type(module).__module__, type(module).__name__) for module in model.modules()],
        [(name, str(t.dtype), t.shape, t.requires_grad) for name, t in tensors.items()],
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
