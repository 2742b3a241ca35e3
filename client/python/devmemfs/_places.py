"""Where a model's blocks lie on the device: finding them in its sources, and attaching them."""

from __future__ import annotations

import ctypes
import errno
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from . import _dtypes, _header
from ._buffer import Buffer
from ._library import HOST, Memory
from ._weights import Block

# What GPU kernels assume of a tensor.
_GPU_ALIGNMENT = 16
# A source is held whole, so it is used in place only if little of it would lie idle.
_LEAST_SHARE = 0.9
_HEAD_SIZE, _CHUNK = 64, 4 << 20


class Place(NamedTuple):
    file: int  # an index into a list of files
    start: int
    size: int


def _attach(fd: int) -> Memory:
    """Copy-on-write where the device can, and else read-only."""
    name = os.readlink(f"/proc/thread-self/fd/{fd}")
    try:
        return Memory.attach(fd, False, name, copy_on_write=True)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
    return Memory.attach(fd, False, name)


def gpu_of(fd: int) -> int | None:
    """None for the host. Raises if the file cannot be attached."""
    gpu = _attach(fd).gpu
    return None if gpu == HOST else gpu


def attach(places: Iterable[Place], fds: list[int]) -> Iterator[Buffer]:
    memories: dict[int, Memory] = {}
    for file, start, size in places:
        if file not in memories:
            memories[file] = _attach(fds[file])
        buffer = Buffer(memories[file], start, _dtypes.BYTE, (size,))
        # A GPU places a file anew each time that it is loaded.
        is_aligned = buffer.gpu is None or buffer.address % _GPU_ALIGNMENT == 0
        yield buffer if is_aligned else buffer.copy()


def _equals(block: Block, fd: int, start: int) -> bool:
    pieces = ((at, min(_CHUNK, block.size - at)) for at in range(0, block.size, _CHUNK))
    return all(
        ctypes.string_at(block.address + at, size) == os.pread(fd, size, start + at)
        for at, size in pieces
    )


def _twins(blocks: Mapping[int, Block], fd: int) -> Iterator[tuple[int, int]]:
    """The index of each block that a tensor of the file equals, and where that tensor starts.

    No tensor is given twice: two blocks that merely have the same bytes must not become one.
    """
    sizes = {block.size for block in blocks.values()}
    unused: dict[tuple[int, bytes], list[int]] = {}
    for tensor in _header.read(fd):
        if (size := tensor.end - tensor.start) in sizes:
            head = os.pread(fd, min(size, _HEAD_SIZE), tensor.start)
            unused.setdefault((size, head), []).append(tensor.start)
    for n, block in blocks.items():
        head = ctypes.string_at(block.address, min(block.size, _HEAD_SIZE)) if block.size else b""
        starts = unused.get((block.size, head), [])
        start = next((start for start in starts if _equals(block, fd, start)), None)
        if start is not None:
            starts.remove(start)
            yield n, start


def _supplied(blocks: Mapping[int, Block], fd: int, gpu: int | None) -> dict[int, int]:
    """By index, the starts of the blocks for which the file is worth holding."""
    enough = _LEAST_SHARE * os.fstat(fd).st_size
    try:
        starts = dict(_twins(blocks, fd))
        if sum(blocks[n].size for n in starts) < enough:
            return {}
        memory = _attach(fd)
    except (_header.FormatError, PermissionError):
        return {}
    if memory.gpu != (HOST if gpu is None else gpu):
        return {}
    aligned = {
        n: start
        for n, start in starts.items()
        if (memory.address + start) % (blocks[n].alignment if gpu is None else _GPU_ALIGNMENT) == 0
    }
    return aligned if sum(blocks[n].size for n in aligned) >= enough else {}


def find(blocks: list[Block], fds: list[int], mount: int, gpu: int | None) -> dict[int, Place]:
    """By index, the blocks that files on the device have already. `mount` is its st_dev."""
    places: dict[int, Place] = {}
    for file, fd in enumerate(fds):
        if os.fstat(fd).st_dev == mount:
            left = {n: block for n, block in enumerate(blocks) if n not in places}
            for n, start in _supplied(left, fd, gpu).items():
                places[n] = Place(file, start, blocks[n].size)
    return places
