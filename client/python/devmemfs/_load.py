"""load_file."""

from __future__ import annotations

import codecs
import errno
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import _header
from ._buffer import Buffer
from ._header import Entry, FormatError
from ._library import AnyPath, Memory, opened

# What GPU kernels assume of a tensor. On the host, each element's own size is enough.
_GPU_ALIGNMENT = 16

_FRAMEWORKS: dict[str, Callable[[Buffer], Any]] = {
    "torch": Buffer.torch,
    "numpy": Buffer.numpy,
    "dlpack": lambda buffer: buffer,
}
_USUAL_NAMES = "model.safetensors.index.json", "model.safetensors"


class CopyWarning(UserWarning):
    """Some tensors were too poorly aligned to use in place. `names` lists them."""

    def __init__(self, message: str, names: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.names = names


def _read_index(index: Path) -> dict[Path, set[str] | None]:
    with index.open("rb") as file:
        text = file.read(_header.LONGEST_HEADER + 1)
    if len(text) > _header.LONGEST_HEADER:
        raise FormatError(f"{index} is too large: an index may have {_header.LONGEST_HEADER} bytes")
    text = text.removeprefix(codecs.BOM_UTF8)
    weights = _header.parse_object(text, str(index)).get("weight_map")
    if not isinstance(weights, dict) or not _header.is_metadata(weights):
        raise FormatError(f"{index} has no weight_map from tensors' names to files")
    shards: dict[str, set[str]] = {}
    for name, shard in weights.items():
        shards.setdefault(shard, set()).add(name)
    for shard in shards:
        if os.path.isabs(shard) or ".." in Path(shard).parts or "\0" in shard:
            raise FormatError(f"{index} names {shard!r}, which is outside its directory")
    return {index.parent / shard: names for shard, names in sorted(shards.items())}


def _find_shards(path: Path) -> dict[Path, set[str] | None]:
    """Each file, with the tensors that an index takes from it."""
    # The directory is resolved once, so that a link that is swapped meanwhile cannot mix the shards
    # of two versions. A file is not: a snapshot's files are links to blobs.
    if not path.is_dir() and path.suffix == ".json":
        return _read_index(path.parent.resolve() / path.name)
    if not path.is_dir():
        return {path: None}
    path = path.resolve()
    usual = [path / name for name in _USUAL_NAMES if (path / name).exists()]
    chosen = usual[:1] or sorted(path.glob("*.safetensors.index.json"))
    if len(chosen) > 1:
        raise ValueError(f"{path} has several indexes; name one of {[p.name for p in chosen]}")
    if chosen:
        return _find_shards(chosen[0])
    files = sorted(path.glob("*.safetensors"))
    if not files:
        raise FileNotFoundError(errno.ENOENT, "no .safetensors file in the directory", str(path))
    return dict.fromkeys(files)


def _read_entries(fd: int, path: Path, wanted: set[str] | None) -> list[Entry]:
    try:
        entries = _header.read(fd)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
    if wanted is None:
        return entries
    if missing := wanted.difference(entry.name for entry in entries):
        raise FormatError(f"{path} lacks {min(missing)!r}, which the index says it has")
    return [entry for entry in entries if entry.name in wanted]


def _attach_shard(path: Path, wanted: set[str] | None, buffers: dict[str, Buffer]) -> None:
    with opened(path) as fd:
        # First, so that a file of another kind evicts nothing.
        entries = _read_entries(fd, path, wanted)
        for entry in entries:
            if entry.name in buffers:
                raise FormatError(f"{path} has {entry.name!r}, and so has another shard")
        memory = Memory.attach(fd, False, path)
    for entry in entries:
        buffers[entry.name] = Buffer(memory, entry.start, entry.dtype, entry.shape)


def _is_aligned(buffer: Buffer) -> bool:
    alignment = buffer._dtype.size if buffer.gpu is None else _GPU_ALIGNMENT
    return not buffer.nbytes or buffer.address % alignment == 0


def _report_copies(path: AnyPath, buffers: dict[str, Buffer]) -> None:
    names = tuple(name for name, buffer in buffers.items() if not _is_aligned(buffer))
    if names:
        size = sum(buffers[name].nbytes for name in names)
        message = (
            f"{os.fsdecode(path)}: copied {len(names)} poorly aligned tensors ({size} bytes), "
            f"such as {names[0]!r}; devmemfs.save_file() writes a file that needs fewer copies"
        )
        warnings.warn(CopyWarning(message, names), stacklevel=3)


def load_file(path: AnyPath, framework: str = "torch", *, copy: bool = False) -> dict[str, Any]:
    """The tensors of a .safetensors file, a sharded index or a model directory, in place.

    `framework` is "torch", "numpy", or "dlpack" for Buffer objects. The tensors are read-only, and
    hold their file in device memory while any of them is alive. With `copy` they are private and
    writable, and hold nothing. After a failure, no shard is held.
    """
    if framework not in _FRAMEWORKS:
        raise ValueError(f"framework is {framework!r}, not one of {', '.join(_FRAMEWORKS)}")
    convert = _FRAMEWORKS[framework]
    buffers: dict[str, Buffer] = {}
    tensors: dict[str, Any] = {}
    try:
        for shard, wanted in _find_shards(Path(os.fsdecode(path))).items():
            _attach_shard(shard, wanted, buffers)
        to_host = framework == "numpy"
        if to_host and not copy and any(buffer.gpu is not None for buffer in buffers.values()):
            raise ValueError("NumPy cannot use a GPU's memory in place; pass copy=True")
        if not copy:
            _report_copies(path, buffers)
        for name, buffer in buffers.items():
            in_place = not copy and _is_aligned(buffer)
            tensors[name] = convert(buffer if in_place else buffer.copy(host=to_host))
    except BaseException:
        # A traceback keeps these variables, and would keep the shards with them.
        tensors.clear()
        for buffer in buffers.values():
            buffer.close()
        raise
    return tensors
