"""The safetensors format: eight bytes of length, a JSON header, and the data."""

from __future__ import annotations

import json
import math
import os
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from . import _formats
from ._dtypes import BY_SAFETENSORS, DType

LONGEST_HEADER = 100_000_000
METADATA = "__metadata__"
_LENGTH_SIZE = 8
_MOST_DIMENSIONS = 64
_DATA_ALIGNMENT = 256

_show = reprlib.Repr()
_show.maxstring = 200


class FormatError(ValueError):
    """A safetensors file, or an index of shards, is malformed."""


class Entry(NamedTuple):
    name: str
    dtype: DType
    shape: tuple[int, ...]  # in elements, so F4's last side is half the header's
    start: int
    end: int


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"{_show.repr(key)} appears twice")
        found[key] = value
    return found


def parse_object(text: bytes, what: str, is_utf8: bool = True) -> dict[str, Any]:
    try:
        parsed = json.loads(text.decode() if is_utf8 else text, object_pairs_hook=_unique)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise FormatError(f"{what} is not a JSON object")
    return parsed


def _are_sizes(values: Any) -> bool:
    return isinstance(values, list) and all(type(n) is int and 0 <= n < 1 << 63 for n in values)


def _entry(name: str, fields: Any, base: int) -> Entry:
    def refuse(problem: str) -> FormatError:
        return FormatError(f"tensor {_show.repr(name)} {problem}")

    if not isinstance(fields, dict):
        raise refuse("is not described by a JSON object")
    dtype, shape, offsets = (fields.get(key) for key in ("dtype", "shape", "data_offsets"))
    if not isinstance(dtype, str) or dtype not in BY_SAFETENSORS:
        raise refuse(f"has dtype {_show.repr(dtype)}, not one of {' '.join(BY_SAFETENSORS)}")
    if not isinstance(shape, list) or not _are_sizes(shape) or len(shape) > _MOST_DIMENSIONS:
        raise refuse(f"has shape {_show.repr(shape)}, not up to {_MOST_DIMENSIONS} sizes")
    if math.prod(filter(None, shape)) >= 1 << 63:
        raise refuse(f"has shape {_show.repr(shape)}, which is too large")
    if not isinstance(offsets, list) or not _are_sizes(offsets) or len(offsets) != 2:
        raise refuse(f"has data_offsets {_show.repr(offsets)}, not a start and an end")
    start, end = offsets
    element = BY_SAFETENSORS[dtype]
    if (shape[-1] if shape else 1) % element.lanes:
        raise refuse(f"has shape {shape}, but {dtype} is packed in pairs along the last dimension")
    packed = (*shape[:-1], shape[-1] // element.lanes) if shape else ()
    size = math.prod(packed) * element.size
    if end - start != size:
        raise refuse(f"needs {size} bytes as {dtype}{shape}, but has {end - start}")
    return Entry(name, element, packed, base + start, base + end)


def _check_tiling(entries: list[Entry], start: int, size: int) -> None:
    for entry in entries:
        if entry.start != start:
            problem = "overlaps the one before it" if entry.start < start else "follows a gap"
            raise FormatError(f"tensor {_show.repr(entry.name)} {problem}")
        start = entry.end
    if start != size:
        hint = "; is it cut short?" if start > size else ""
        raise FormatError(f"its tensors end at byte {start}, but it has {size}{hint}")


def _read_text(fd: int, size: int) -> bytes:
    head = os.pread(fd, _formats.HEAD_SIZE, 0) if size else b""
    length = int.from_bytes(head[:_LENGTH_SIZE], "little")
    # A length can look like any magic number, so a plausible start is given the benefit.
    is_plausible = length <= LONGEST_HEADER and head[_LENGTH_SIZE:].lstrip()[:1] == b"{"
    if not is_plausible and (found := _formats.identify(head)):
        raise FormatError(f"it is not a safetensors file but {found[0]}{found[1]}")
    if size < _LENGTH_SIZE:
        raise FormatError(f"it has {size} bytes, too few for a safetensors header")
    if length > LONGEST_HEADER:
        raise FormatError(
            f"it is not a safetensors file: its header would have {length} bytes, "
            f"and may have {LONGEST_HEADER}"
        )
    if _LENGTH_SIZE + length > size:
        raise FormatError(f"its header has {length} bytes, but the whole file has {size}")
    return os.pread(fd, length, _LENGTH_SIZE)


def read(fd: int) -> list[Entry]:
    """The tensors in the order of their data, with offsets from the start of the file."""
    return read_with_metadata(fd)[0]


def read_with_metadata(fd: int) -> tuple[list[Entry], dict[str, str]]:
    size = os.fstat(fd).st_size
    text = _read_text(fd, size)
    header = parse_object(text, "its header")
    metadata = header.pop(METADATA, None)
    if metadata is not None and not is_metadata(metadata):
        raise FormatError(f"its {METADATA} is not a map of strings")
    base = _LENGTH_SIZE + len(text)
    entries = [_entry(name, fields, base) for name, fields in header.items()]
    entries.sort(key=lambda entry: (entry.start, entry.end))
    _check_tiling(entries, base, size)
    return entries, metadata or {}


def is_metadata(value: object) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(text, str) for pair in value.items() for text in pair
    )


def encode(entries: Iterable[Entry], metadata: Mapping[str, str] | None) -> bytes:
    """All that comes before the data. Here the entries' offsets count from the data's start."""
    header: dict[str, Any] = {} if metadata is None else {METADATA: dict(metadata)}
    for name, dtype, shape, start, end in entries:
        sides = (*shape[:-1], shape[-1] * dtype.lanes) if shape else ()
        if dtype.lanes > 1 and not shape:
            raise TypeError(f"{name!r} is a scalar of {dtype.name}, which safetensors cannot hold")
        header[name] = {"dtype": dtype.safetensors, "shape": sides, "data_offsets": [start, end]}
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH_SIZE + len(text)) % _DATA_ALIGNMENT)
    if len(text) > LONGEST_HEADER:
        raise ValueError(f"the header would have {len(text)} bytes, and may have {LONGEST_HEADER}")
    return len(text).to_bytes(_LENGTH_SIZE, "little") + text
