"""An entry of the weight cache: a safetensors file with one tensor of bytes, and a manifest.

The manifest is JSON in the file's metadata. It lists blocks, each with the tensors that view it.
A block lies in the entry's own bytes, or in a source that is on the device and has it already.
"""

from __future__ import annotations

import ctypes
import hashlib
import json
import os
from typing import Any, NamedTuple

from . import _dtypes, _header, _places, _save
from ._buffer import Buffer
from ._header import FormatError
from ._library import HOST
from ._places import Place
from ._sources import Source
from ._weights import Block, View

FORMAT = "1"

# The keys of the metadata.
_FORMAT, _MANIFEST, _DIGEST = "devmemfs.format", "devmemfs.manifest", "devmemfs.sha256"
# In a place, the entry itself. Its starts count from the end of the header.
_OWN = -1
_ALIGNMENT = 256
_PADDING = ctypes.create_string_buffer(_ALIGNMENT)


class OtherFormat(FormatError):
    """Another version of this package wrote the entry."""


class Attached(NamedTuple):
    gpu: int | None
    blocks: list[tuple[Buffer, list[View]]]
    notes: dict[str, Any]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def write(
    fd: int, blocks: list[Block], sources: list[Source], gpu: int | None, about: dict[str, Any]
) -> None:
    """Fills a file on the device, durably. `about` goes into the manifest."""
    places = _places.find(blocks, [source.fd for source in sources], os.fstat(fd).st_dev, gpu)
    pieces, size = [], 0
    for n, block in enumerate(blocks):
        if n not in places:
            places[n] = Place(_OWN, size, block.size)
            gap = -block.size % _ALIGNMENT
            pieces += [(block.address, block.size), (ctypes.addressof(_PADDING), gap)]
            size += block.size + gap
    manifest = {
        **about,
        "inode": os.fstat(fd).st_ino,
        "sources": [(source.path, source.version) for source in sources],
        "blocks": [(*places[n], block.views) for n, block in enumerate(blocks)],
    }
    text = json.dumps(manifest, separators=(",", ":"))
    whole = _header.Entry("blocks", _dtypes.BYTE, (size,), 0, size)
    head = _header.encode([whole], {_FORMAT: FORMAT, _MANIFEST: text, _DIGEST: _digest(text)})
    data = [_save.Source("", _dtypes.BYTE, (n,), address, HOST, None) for address, n in pieces]
    _save.write(fd, "an entry", head, data)


def read(fd: int, key: str) -> dict[str, Any]:
    """The manifest, with the `start` of the entry's own bytes. FormatError if it is not `key`'s."""
    tensors, metadata = _header.read_with_metadata(fd)
    if metadata.get(_FORMAT, FORMAT) != FORMAT:
        raise OtherFormat(f"it has format {metadata[_FORMAT]!r}")
    text = metadata.get(_MANIFEST, "")
    if len(tensors) != 1 or _digest(text) != metadata.get(_DIGEST):
        raise FormatError("its manifest is damaged")
    manifest = json.loads(text)
    if manifest["key"] != key:
        raise FormatError("it is another key's entry")
    return {**manifest, "start": tensors[0].start}


def attach(fd: int, key: str, sources: list[Source]) -> Attached:
    manifest = read(fd, key)
    # Devices that share a tier show one entry under different inode numbers.
    uses_sources = any(file != _OWN for file, *_ in manifest["blocks"])
    if uses_sources and manifest.get("inode") != os.fstat(fd).st_ino:
        raise FormatError("its blocks lie in sources on another device")
    # The first is empty, and tells where the entry is even if no block lies in it.
    places, views = [Place(_OWN, manifest["start"], 0)], []
    for file, start, size, fields in manifest["blocks"]:
        places.append(Place(file, start + (manifest["start"] if file == _OWN else 0), size))
        views.append([View(*each) for each in fields])
    first, *buffers = _places.attach(places, [*(source.fd for source in sources), fd])
    # Devices that share a tier see each other's entries.
    if any(buffer.gpu != first.gpu for buffer in buffers):
        raise FormatError("it uses a source on another device")
    return Attached(first.gpu, list(zip(buffers, views)), manifest["notes"])
