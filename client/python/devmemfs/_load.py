"""load_file."""

from __future__ import annotations

import errno
import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _directory, _header, _index
from ._buffer import Buffer, copy_together
from ._header import Entry, FormatError
from ._index import Checkpoint, listed
from ._library import AnyPath, Memory, opened

# What GPU kernels assume of a tensor. On the host, each element's own size is enough.
_GPU_ALIGNMENT = 16
_MOST_ATTEMPTS = 5
_MOST_DOUBTS = 8

_FRAMEWORKS: dict[str, Callable[[Buffer], Any]] = {
    "torch": Buffer.torch,
    "numpy": Buffer.numpy,
    "dlpack": lambda buffer: buffer,
}

_Shards = dict[Path, dict[str, Buffer]]


@dataclass
class _Wish:
    """What to attach, and how."""

    copy_on_write: bool
    accepts: Callable[[str], object] | None = None
    required: frozenset[str] = frozenset()

    def wants(self, name: str) -> bool:
        return self.accepts is None or bool(self.accepts(name))


class CopyWarning(UserWarning):
    """Some tensors were too poorly aligned to use in place. `names` lists them."""

    def __init__(self, message: str, names: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.names = names


class CheckpointWarning(UserWarning):
    """What was loaded may be stale, partial, or not the only model in its directory."""


def _find(path: Path, variant: str | None) -> Checkpoint:
    # The directory is resolved once, so that a link that is swapped meanwhile cannot mix the shards
    # of two versions. A file is not: a snapshot's files are links to blobs.
    if path.is_dir():
        return _directory.choose(path.resolve(), variant)
    if variant and path.exists():
        raise ValueError(f"variant= chooses among a directory's files, and {path} is a file")
    checkpoint = Checkpoint({path: None})
    _index.check_present(checkpoint)
    if path.suffix == ".json":
        directory = path.parent.resolve()
        checkpoint = _index.read(directory / path.name, directory)
        _index.check_present(checkpoint)
    return checkpoint


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _read_entries(fd: int, path: Path) -> list[Entry]:
    try:
        return _header.read(fd)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None


def _select(entries: list[Entry], path: Path, checkpoint: Checkpoint) -> list[Entry]:
    wanted = checkpoint.shards[path]
    if wanted is None:
        return entries
    names = {entry.name for entry in entries}
    if missing := wanted - names:
        raise FormatError(f"{path} lacks {listed(sorted(missing))}, which the index says it has")
    return [entry for entry in entries if entry.name in wanted]


def _check_required(path: Path, checkpoint: Checkpoint, wish: _Wish) -> None:
    """Before anything is loaded."""
    missing = set(wish.required)
    for shard, names in checkpoint.shards.items():
        if names is not None:
            missing -= names
        elif missing:
            with opened(shard) as fd:
                missing -= {entry.name for entry in _read_entries(fd, shard)}
    if missing:
        raise KeyError(f"{path} has no tensor {listed(sorted(missing))}")


def _ranges(entries: list[Entry]) -> list[tuple[int, int]]:
    ranges = [
        (entry.start, entry.end - entry.start) for entry in entries if entry.end > entry.start
    ]
    # Empty tensors still need an attachment, which tells their device.
    return ranges or [(0, 1)]


def _attach_shard(
    path: Path, checkpoint: Checkpoint, shards: _Shards, wish: _Wish
) -> os.stat_result | None:
    """Returns the status of the file, or None if it changed so that the wrong ranges are held."""
    with opened(path) as fd:
        status = os.fstat(fd)
        # First, so that a file of another kind evicts nothing.
        entries = _read_entries(fd, path)
        wanted = [entry for entry in _select(entries, path, checkpoint) if wish.wants(entry.name)]
        for other, buffers in shards.items():
            if common := buffers.keys() & {entry.name for entry in wanted}:
                raise FormatError(
                    f"{path} has {listed([min(common)])}, and so has {other.name!r}: "
                    "they are not one model; name a file, or pass variant="
                )
        if wish.accepts and not wanted:
            return status
        ranges = _ranges(wanted) if wish.accepts else []
        memory = Memory.attach(fd, False, path, copy_on_write=wish.copy_on_write, ranges=ranges)
        try:
            if _version(os.fstat(fd)) != _version(status):
                if ranges:
                    return None
                entries = _read_entries(fd, path)
                wanted = _select(entries, path, checkpoint)
            shards[path] = {
                entry.name: Buffer(memory, entry.start, entry.dtype, entry.shape)
                for entry in wanted
            }
        finally:
            # A traceback would keep it.
            del memory
    indexed = checkpoint.shards[path]
    if left := [entry.name for entry in entries if not (indexed is None or entry.name in indexed)]:
        checkpoint.doubts.append(f"the index does not take {listed(left)} from {path.name!r}")
    return status


def _is_current(checkpoint: Checkpoint, attached: dict[Path, os.stat_result | None]) -> bool:
    """Whether each name still leads to the file that was read, so that all belong together."""
    if len(attached) == 1 and not checkpoint.index:
        return all(attached.values())
    try:
        index, status = checkpoint.index, checkpoint.index_status
        if index and status and _version(index.stat()) != _version(status):
            return False
        return all(then and os.path.samestat(path.stat(), then) for path, then in attached.items())
    except FileNotFoundError:
        return False


def _close(shards: _Shards) -> None:
    for buffers in shards.values():
        for buffer in buffers.values():
            buffer.close()
    shards.clear()


def _attach(path: Path, variant: str | None, shards: _Shards, wish: _Wish) -> Checkpoint:
    for _ in range(_MOST_ATTEMPTS):
        checkpoint = _find(path, variant)
        _check_required(path, checkpoint, wish)
        attached = {
            shard: _attach_shard(shard, checkpoint, shards, wish)
            for shard, names in checkpoint.shards.items()
            if not names or any(map(wish.wants, names))
        }
        if _is_current(checkpoint, attached):
            return checkpoint
        _close(shards)
    raise OSError(errno.ESTALE, "its files are replaced faster than they can be loaded", str(path))


def _report_doubts(path: Path, checkpoint: Checkpoint) -> None:
    if checkpoint.doubts:
        files = [checkpoint.index] if checkpoint.index else list(checkpoint.shards)
        doubts = "; and ".join(checkpoint.doubts[:_MOST_DOUBTS])
        message = (
            f"{path}: loaded {listed(file.name for file in files)}, but {doubts}. "
            "A file or an index that is named is loaded without these checks"
        )
        warnings.warn(CheckpointWarning(message), stacklevel=3)


def _is_aligned(buffer: Buffer) -> bool:
    alignment = buffer._dtype.size if buffer.gpu is None else _GPU_ALIGNMENT
    return not buffer.nbytes or buffer.address % alignment == 0


def _report_copies(path: Path, shards: _Shards) -> None:
    buffers = {name: buffer for shard in shards.values() for name, buffer in shard.items()}
    names = tuple(name for name, buffer in buffers.items() if not _is_aligned(buffer))
    if names:
        size = sum(buffers[name].nbytes for name in names)
        message = (
            f"{path}: copied {len(names)} poorly aligned tensors ({size} bytes), "
            f"such as {names[0]!r}; devmemfs.save_file() writes a file that needs fewer copies"
        )
        warnings.warn(CopyWarning(message, names), stacklevel=3)


def _make_copies(buffers: dict[str, Buffer], is_all: bool, to_host: bool) -> None:
    names = [name for name, buffer in buffers.items() if is_all or not _is_aligned(buffer)]
    buffers.update(zip(names, copy_together([buffers[name] for name in names], to_host)))


def _wish_for(names: Iterable[str] | Callable[[str], object] | None, copy_on_write: bool) -> _Wish:
    if names is None or callable(names):
        return _Wish(copy_on_write, names)
    required = frozenset(names)
    if isinstance(names, str) or not all(isinstance(name, str) for name in required):
        raise TypeError("names is a list of tensors' names, or a function that is given each name")
    return _Wish(copy_on_write, required.__contains__, required)


def load_file(
    path: AnyPath,
    framework: str = "torch",
    *,
    copy: bool = False,
    variant: str | None = None,
    copy_on_write: bool = False,
    names: Iterable[str] | Callable[[str], object] | None = None,
) -> dict[str, Any]:
    """The tensors of a .safetensors file, a sharded index or a model directory, in place.

    From a directory it takes what transformers or diffusers would, with their `variant`, and gives
    a CheckpointWarning if that may not be what was meant.

    `framework` is "torch", "numpy", or "dlpack" for Buffer objects. The tensors are read-only, and
    hold their file in device memory while any of them is alive. With `copy` they are private and
    writable, and hold nothing. With `copy_on_write`, those in host memory are writable, and only
    the pages that are written become private. After a failure, no shard is held.

    `names` lists the tensors to take, or is a function that says whether to take one. Only their
    ranges are loaded and held.
    """
    if framework not in _FRAMEWORKS:
        raise ValueError(f"framework is {framework!r}, not one of {', '.join(_FRAMEWORKS)}")
    if variant is not None and not (isinstance(variant, str) and variant and "/" not in variant):
        raise ValueError(f"variant is {variant!r}, not a part of a file's name, such as 'fp16'")
    wish = _wish_for(names, copy_on_write and not copy)
    source = Path(os.fsdecode(path))
    to_host = framework == "numpy"
    shards: _Shards = {}
    tensors: dict[str, Any] = {}
    try:
        is_directory = source.is_dir()
        checkpoint = _attach(source, variant, shards, wish)
        # To name an index is to ask for just its tensors.
        if is_directory:
            _report_doubts(source, checkpoint)
        on_gpu = any(buffer.gpu is not None for s in shards.values() for buffer in s.values())
        if to_host and not copy and on_gpu:
            raise ValueError("NumPy cannot use a GPU's memory in place; pass copy=True")
        if not copy:
            _report_copies(source, shards)
        for shard in shards.values():
            _make_copies(shard, copy, to_host)
            for name, buffer in shard.items():
                tensors[name] = _FRAMEWORKS[framework](buffer)
    except BaseException:
        # A traceback keeps these variables, and would keep the shards with them.
        tensors.clear()
        _close(shards)
        raise
    return tensors
