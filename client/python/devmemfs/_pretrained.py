"""from_pretrained."""

# The frameworks need not be installed where this is checked.
# mypy: disable-error-code="import"

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from . import _hooks, _weights
from ._library import AnyPath


def _tensors(loaded: Any) -> dict[str, Any]:
    """Of a model, or of a pipeline, in which each name starts with its component's."""
    import torch

    if isinstance(loaded, torch.nn.Module):
        return _weights.tensors_of(loaded)
    return {
        f"{component}.{name}": tensor
        for component, part in getattr(loaded, "components", {}).items()
        if isinstance(part, torch.nn.Module)
        for name, tensor in _weights.tensors_of(part).items()
    }


def _make_private(loaded: Any, patterns: tuple[str, ...]) -> None:
    tensors = _tensors(loaded)
    # On a GPU, a misspelt name would come to light as a fault in some later call.
    for pattern in patterns:
        if not any(_weights.matches(name, pattern) for name in tensors):
            kind = type(loaded).__name__
            raise ValueError(f"private has {pattern!r}, and {kind} has no such tensor or module")
    _weights.make_private(tensors, patterns)


def from_pretrained(
    cls: Any,
    name_or_path: Any,
    *,
    cache: AnyPath | None = None,
    private: str | Iterable[str] = (),
    **kwargs: Any,
) -> Any:
    """What `cls.from_pretrained(name_or_path, **kwargs)` returns, with its weights attached.

    `cache` is a directory on a mount, by default $DEVMEMFS_CACHE. The first process to ask for a
    model leaves its weights there as the framework has prepared them, and all then share those.
    On the host they are copy-on-write. On a GPU only buffers, and the tensors and modules that
    `private` names, may be written.

    What cannot be shared safely is loaded the stock way, with a FallbackWarning.
    """
    if not hasattr(cls, "from_pretrained"):
        raise TypeError(f"cls is {cls!r}, not a class with from_pretrained, such as AutoModel")
    patterns = (private,) if isinstance(private, str) else tuple(private)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(f"private is {private!r}, not names of tensors or modules")
    request = _hooks.Request(cache)
    with _hooks.serving(request):
        result = cls.from_pretrained(name_or_path, **kwargs)
    if not request.models:
        _hooks.warn(cls, "it has loaded no model of transformers or diffusers")
    if patterns:
        _make_private(_hooks.without_report(result), patterns)
    return result
