"""A checkpoint's files, and the JSON index that lists them."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from . import _formats, _header
from ._header import FormatError
from ._library import opened

_MOST_LISTED = 4


@dataclass
class Checkpoint:
    #: Each file, with the tensors that the index takes from it, or None for all.
    shards: dict[Path, set[str] | None]
    index: Path | None = None
    #: The index as it was when it was read.
    index_status: os.stat_result | None = None
    #: Reasons to think that these are not the weights that the caller means.
    doubts: list[str] = field(default_factory=list)


def listed(names: Iterable[object]) -> str:
    """A few of `names`, for a message."""
    texts = [repr(str(name)[:200]) for name in names]
    more = len(texts) - _MOST_LISTED
    return ", ".join(texts[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def is_inside(name: str) -> bool:
    """Whether a name from a JSON file stays within its directory."""
    return "\0" not in name and not os.path.isabs(name) and ".." not in Path(name).parts


def read_json_text(path: Path) -> tuple[bytes, os.stat_result]:
    with opened(path) as fd, open(fd, "rb", closefd=False) as file:
        status = os.fstat(fd)
        text = file.read(_header.LONGEST_HEADER + 1) or b""
    if len(text) > _header.LONGEST_HEADER:
        raise FormatError(f"{path} is too large: it may have {_header.LONGEST_HEADER} bytes")
    return text, status


def read(index: Path, directory: Path) -> Checkpoint:
    """The checkpoint that `index` describes, whose shards' names are relative to `directory`."""
    text, status = read_json_text(index)
    try:
        weights = _header.parse_object(text, str(index), is_utf8=False).get("weight_map")
    except FormatError:
        found = _formats.identify(text[: _formats.HEAD_SIZE])
        if found and found[1]:
            raise FormatError(f"{index} is {found[0]}, not an index{found[1]}") from None
        raise
    if not weights or not isinstance(weights, dict) or not _header.is_metadata(weights):
        raise FormatError(f"{index} has no weight_map from tensors' names to files")
    for shard in set(weights.values()):
        if not is_inside(shard):
            raise FormatError(f"{index} names {listed([shard])}, which is outside its directory")
    paths = {shard: directory / shard for shard in set(weights.values())}
    shards: dict[Path, set[str]] = {path: set() for path in sorted(paths.values())}
    for name, shard in weights.items():
        shards[paths[shard]].add(name)
    return Checkpoint(dict(shards), index, status)


def check_present(checkpoint: Checkpoint, advice: str = "") -> None:
    """Refuses a checkpoint that lacks a file, before any of the others is loaded."""
    for path in checkpoint.shards:
        try:
            path.stat()
        except FileNotFoundError as error:
            if path.is_symlink():
                problem = f"it is a link to {os.readlink(path)!r}, which is missing"
            elif checkpoint.index:
                problem = f"the index {checkpoint.index.name!r} names a shard that is missing"
            else:
                problem = str(error.strerror)
            raise FileNotFoundError(errno.ENOENT, problem + advice, str(path)) from None
