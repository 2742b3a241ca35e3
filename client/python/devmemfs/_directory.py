"""Choosing the checkpoint in a model's directory."""

from __future__ import annotations

import contextlib
import errno
import json
import os
from pathlib import Path
from typing import Any

from . import _doubts, _formats, _index, _names
from ._header import FormatError
from ._index import Checkpoint, listed
from ._library import opened
from ._names import DIFFUSERS, INDEX, TRANSFORMERS, USUAL_STEMS, WEIGHTS

_CONFIG = "config.json"
_CONFIGURED = "transformers_weights"
_OTHER_WEIGHTS = (*_names.PICKLES, ".gguf", ".pkl", ".zip", ".h5", ".msgpack", ".onnx", ".npz")
_MOST_IDENTIFIED = 3


def _entries(directory: Path) -> tuple[list[str], list[str]]:
    """The files and the directories. Hidden ones are temporary, or AppleDouble's `._*`."""
    with os.scandir(directory) as found:
        visible = sorted((e.name, e.is_dir()) for e in found if not e.name.startswith("."))
    return [name for name, is_dir in visible if not is_dir], [n for n, is_dir in visible if is_dir]


def _read_config(directory: Path, doubts: list[str]) -> dict[str, Any]:
    if not os.path.lexists(directory / _CONFIG):
        return {}
    text = None
    try:
        text = _index.read_json_text(directory / _CONFIG)[0]
        config = json.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        if text is None or _CONFIGURED.encode() in text:
            doubts.append(f"cannot tell whether {_CONFIG} names other weights: {error}")
        return {}
    return config if isinstance(config, dict) else {}


def _configured_name(directory: Path, config: dict[str, Any]) -> str | None:
    name = config.get(_CONFIGURED)
    if name is None:
        return None
    subject = f"{_CONFIGURED} in {directory / _CONFIG} is {listed([name])}"
    if not isinstance(name, str) or not _index.is_inside(name):
        raise FormatError(f"{subject}, which is not a file in its directory")
    if not name.endswith((WEIGHTS, INDEX)):
        raise FormatError(f"{subject}, which is neither a {WEIGHTS} file nor an index of them")
    if not os.path.lexists(directory / name):
        raise FileNotFoundError(errno.ENOENT, f"{subject}, which is missing", str(directory / name))
    return name


def _usual_name(directory: Path, config: dict[str, Any], variant: str | None) -> str | None:
    is_diffusers = "_diffusers_version" in config or "_class_name" in config
    stems = (DIFFUSERS, TRANSFORMERS) if is_diffusers else USUAL_STEMS
    names = (name for stem in stems for name in _names.usual_names(stem, variant))
    return next((name for name in names if (directory / name).is_file()), None)


def _fallback_names(directory: Path, files: list[str], variant: str | None) -> list[str]:
    """The one index, else every safetensors file."""
    indexes = [name for name in files if name.endswith(tuple(_names.index_names("", variant)))]
    if len(indexes) > 1:
        raise ValueError(f"{directory} has several indexes; name one of {listed(indexes)}")
    ending = _names.with_variant("", variant)
    return indexes or [n for n in files if n.endswith(WEIGHTS) and _names.base(n).endswith(ending)]


def _described(path: Path) -> str:
    with contextlib.suppress(OSError), opened(path) as fd:
        if found := _formats.identify(os.pread(fd, _formats.HEAD_SIZE, 0)):
            return f"{path.name!r} is {found[0]}{found[1]}"
    return f"it has {path.name!r}"


def _models_below(directory: Path, subdirectories: list[str]) -> list[str]:
    """Such as a pipeline's components, a trainer's checkpoints or a cache's snapshots."""
    with contextlib.suppress(OSError):
        if "snapshots" in subdirectories:
            snapshots = _entries(directory / "snapshots")[1]
            subdirectories = [*subdirectories, *(f"snapshots/{name}" for name in snapshots)]
    found = []
    for name in subdirectories:
        with contextlib.suppress(OSError):
            if any(file.endswith(WEIGHTS) for file in _entries(directory / name)[0]):
                found.append(name)
    return found


def _nothing_to_load(directory: Path, variant: str | None) -> FileNotFoundError:
    """Says what the directory has instead."""
    files, subdirectories = _entries(directory)
    of_variant = f" of variant {variant!r}" if variant else ""
    parts = [f"no {WEIGHTS} file{of_variant} in the directory"]
    if weights := [name for name in files if name.endswith(WEIGHTS)]:
        variants = sorted(set(filter(None, map(_names.variant_of, weights))))
        parts.append(f"its variants are {listed(variants)}" if variants else "it has no variant")
    others = [n for n in files if n.lower().endswith(_OTHER_WEIGHTS) or WEIGHTS in n.lower()]
    others = [name for name in others if not name.endswith((WEIGHTS, ".json"))]
    others.sort(key=lambda name: "model" not in name)
    parts += [_described(directory / name) for name in others[:_MOST_IDENTIFIED]]
    if below := _models_below(directory, subdirectories):
        kind = "components of this pipeline" if _doubts.PIPELINE in files else "directories in it"
        parts.append(f"name one of the {kind}: {listed(below)}")
    return FileNotFoundError(errno.ENOENT, "; ".join(parts), str(directory))


def _open(directory: Path, names: list[str], files: list[str]) -> Checkpoint:
    paths = [directory / name for name in names]
    checkpoint = Checkpoint(dict.fromkeys(paths))
    _index.check_present(checkpoint)
    if paths[0].suffix == ".json":
        checkpoint = _index.read(paths[0], directory)
        unused = _doubts.unused_weights(directory, files, checkpoint)
        _index.check_present(checkpoint, f" (it does not name {listed(unused)})" if unused else "")
    return checkpoint


def choose(directory: Path, variant: str | None) -> Checkpoint:
    """What from_pretrained would load from `directory`; or else its one index, or all it has."""
    doubts: list[str] = []
    config = _read_config(directory, doubts)
    configured = _configured_name(directory, config)
    if configured and variant:
        doubts.append(f"{_CONFIG} names {configured!r}, so variant={variant!r} has no effect")
    name = configured or _usual_name(directory, config, variant)
    try:
        files = _entries(directory)[0]
    except PermissionError:
        if not name:
            raise
        files = []
    names = [name] if name else _fallback_names(directory, files, variant)
    if not names:
        raise _nothing_to_load(directory, variant)
    checkpoint = _open(directory, names, files)
    checkpoint.doubts += doubts + _doubts.find(directory, files, checkpoint, variant, bool(name))
    return checkpoint
