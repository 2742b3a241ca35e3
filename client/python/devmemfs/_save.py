"""save_file."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import math
import os
import stat
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from . import _dtypes, _header
from ._buffer import Buffer
from ._dtypes import DType
from ._library import HOST, AnyPath, Memory, call, opened

_CHUNK = 16 << 20
_BEST_ALIGNMENT = 256
# Why memory may not be attached although its file can be written.
_CANNOT_ATTACH = (
    errno.ENOTTY,
    errno.EOPNOTSUPP,
    errno.ENOSPC,
    errno.ENODEV,
    errno.EPERM,
    errno.EDQUOT,
)


class Source(NamedTuple):
    name: str
    dtype: DType
    shape: tuple[int, ...]
    address: int
    gpu: int
    owner: object  # keeps the address valid

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.size


def _from_torch(name: str, tensor: Any) -> Source:
    dtype = _dtypes.BY_TORCH.get(str(tensor.dtype))
    if dtype is None or str(tensor.layout) != "torch.strided" or tensor.is_meta:
        kind = f"{tensor.layout} {tensor.dtype} on {tensor.device}"
        raise TypeError(f"{name!r} is {kind}, which safetensors cannot hold")
    tensor = tensor.detach().resolve_conj().resolve_neg().contiguous()
    if not tensor.is_cuda or sys.modules["torch"].version.hip:
        tensor = tensor.cpu()
    gpu = tensor.device.index if tensor.is_cuda else HOST
    return Source(name, dtype, tuple(tensor.shape), tensor.data_ptr(), gpu, tensor)


def _from_numpy(name: str, array: Any) -> Source:
    little = array.dtype.newbyteorder("<")
    if little.str not in _dtypes.BY_NUMPY:
        raise TypeError(f"{name!r} is {array.dtype}, which safetensors cannot hold")
    array = sys.modules["numpy"].asarray(array, little, order="C")
    return Source(name, _dtypes.BY_NUMPY[little.str], array.shape, array.ctypes.data, HOST, array)


def _source(name: str, tensor: object) -> Source:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if not isinstance(name, str) or name == _header.METADATA:
        raise ValueError(f"{name!r} cannot be a tensor's name")
    if isinstance(tensor, Buffer):
        memory = tensor._awake
        return Source(name, tensor._dtype, tensor.shape, tensor.address, memory.gpu, memory)
    if torch and isinstance(tensor, torch.Tensor):
        return _from_torch(name, tensor)
    if numpy and isinstance(tensor, (numpy.ndarray, numpy.generic)):
        return _from_numpy(name, tensor)
    kind = type(tensor).__name__
    raise TypeError(f"{name!r} is a {kind}, not a PyTorch tensor, a NumPy array or a Buffer")


def _lay_out(sources: list[Source]) -> list[_header.Entry]:
    """The format allows no padding, so the tensors that spoil alignment least go first."""
    sources.sort(key=lambda source: (-math.gcd(source.size, _BEST_ALIGNMENT), source.name))
    entries = []
    at = 0
    for source in sources:
        entries.append(_header.Entry(source.name, source.dtype, source.shape, at, at + source.size))
        at += source.size
    return entries


def _write_all(fd: int, data: memoryview, offset: int) -> None:
    while data:
        written = os.pwrite(fd, data, offset)
        data, offset = data[written:], offset + written


def _write_through_host(fd: int, source: Source, offset: int) -> None:
    staging = None if source.gpu == HOST else Memory.allocate(HOST, min(_CHUNK, source.size))
    for at in range(0, source.size, _CHUNK):
        address, size = source.address + at, min(_CHUNK, source.size - at)
        if staging:
            call("private_copy", staging.address, HOST, address, source.gpu, size)
            address = staging.address
        _write_all(fd, memoryview((ctypes.c_char * size).from_address(address)), offset + at)


def _try_attach(fd: int, path: str) -> Memory | None:
    try:
        return Memory.attach(fd, True, path)
    except OSError as error:
        if error.errno not in _CANNOT_ATTACH:
            raise
        return None


def write(fd: int, path: str, head: bytes, sources: list[Source]) -> None:
    # The size comes first, so that the device can lay the file out in large pieces.
    os.ftruncate(fd, len(head) + sum(source.size for source in sources))
    _write_all(fd, memoryview(head), 0)
    target = _try_attach(fd, path) if any(source.gpu != HOST for source in sources) else None
    at = len(head)
    try:
        for source in sources:
            if target and source.gpu != HOST and target.gpu in (HOST, source.gpu):
                ends = target.address + at, target.gpu, source.address, source.gpu
                call("private_copy", *ends, source.size, about=path)
            else:
                _write_through_host(fd, source, at)
            at += source.size
    finally:
        del target
    os.fsync(fd)


def save_file(
    tensors: Mapping[str, Any], path: AnyPath, metadata: Mapping[str, str] | None = None
) -> None:
    """Writes PyTorch tensors, NumPy arrays or Buffers as a safetensors file.

    Tensors on the file's GPU are copied within it. The file appears whole, and durably if there is
    a store, or not at all. Whoever has the old file attached keeps the old tensors.
    """
    if metadata is not None and not _header.is_metadata(metadata):
        raise TypeError("metadata must map strings to strings")
    sources = [_source(name, tensor) for name, tensor in tensors.items()]
    head = _header.encode(_lay_out(sources), metadata)
    path = os.fsdecode(path)
    directory = os.path.dirname(path) or "."
    temporary = os.path.join(directory, f".saving-{os.urandom(8).hex()}")
    fd = os.open(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        with contextlib.suppress(FileNotFoundError):
            os.fchmod(fd, stat.S_IMODE(os.stat(path).st_mode) & 0o777)
        write(fd, path, head, sources)
        os.rename(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    finally:
        os.close(fd)
    with opened(directory) as parent:
        os.fsync(parent)
