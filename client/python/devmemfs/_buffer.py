"""Attached memory as a typed array that any framework can take with no copy."""

# The frameworks need not be installed where this is checked.
# mypy: disable-error-code="import"

from __future__ import annotations

import builtins
import ctypes
import errno
import itertools
import math
import os
from typing import Any

from . import _dtypes
from ._dtypes import DType
from ._library import HOST, File, Memory, call, library, opened

_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_COPY_ALIGNMENT = 256

_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Buffer:
    """A C-contiguous array in attached memory.

    The memory stays attached for as long as this object, or anything made from it, is alive.
    """

    def __init__(self, memory: Memory, offset: int, dtype: DType, shape: tuple[int, ...]) -> None:
        self._open: Memory | None = memory
        self._offset = offset
        self._dtype = dtype
        self.shape = shape
        self.nbytes = math.prod(shape) * dtype.size
        self.writable = memory.writable
        #: The CUDA ordinal, or None for host memory.
        self.gpu = None if memory.gpu == HOST else memory.gpu
        if offset < 0 or offset + self.nbytes > memory.size:
            raise ValueError(f"{self.nbytes} bytes at {offset} do not fit in {memory.size}")

    @property
    def _memory(self) -> Memory:
        if self._open is None:
            raise ValueError("the buffer is closed")
        return self._open

    @property
    def _awake(self) -> Memory:
        if self.asleep:
            raise ValueError("the buffer is asleep; call devmemfs.wake() first")
        return self._memory

    @property
    def asleep(self) -> bool:
        return self._memory.asleep

    @property
    def dtype(self) -> str:
        return self._dtype.name

    @property
    def address(self) -> int:
        """A host pointer, or a device pointer in the GPU's primary context."""
        return self._memory.address + self._offset

    def close(self) -> None:
        """Detaches, as soon as no tensor or view made from this buffer is left."""
        self._open = None

    def __enter__(self) -> Buffer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        where = "host" if self.gpu is None else f"cuda:{self.gpu}"
        access = "writable" if self.writable else "read-only"
        state = "closed" if self._open is None else "asleep" if self.asleep else access
        return f"<devmemfs.Buffer {self.dtype}{list(self.shape)} on {where}, {state}>"

    def copy(self, *, host: bool = False) -> Buffer:
        """A private, writable and well aligned copy: on the same device, or on the host."""
        source = self._awake
        target = Memory.allocate(HOST if host else source.gpu, self.nbytes)
        call("private_copy", target.address, target.gpu, self.address, source.gpu, self.nbytes)
        return Buffer(target, 0, self._dtype, self.shape)

    def tobytes(self) -> bytes:
        return bytes((self if self.gpu is None else self.copy(host=True))._bytes())

    def _bytes(self) -> builtins.memoryview:
        if self.gpu is not None:
            raise BufferError("the memory is on a GPU; use DLPack, or copy(host=True)")
        if not self.nbytes:
            return memoryview(bytearray() if self.writable else b"")
        array: Any = (ctypes.c_char * self.nbytes).from_address(self.address)
        array.memory = self._awake
        view = memoryview(array).cast("B")
        return view if self.writable else view.toreadonly()

    def memoryview(self) -> builtins.memoryview:
        """Host memory, typed and shaped if a memoryview can be, else as bytes."""
        view: Any = self._bytes()
        typed = self._dtype.struct and self.nbytes
        return view.cast(self._dtype.struct, self.shape) if typed else view  # type: ignore[no-any-return]

    def __buffer__(self, flags: int) -> builtins.memoryview:
        # Given bytes, NumPy would lose the type. Refused, it asks __array__.
        if not (self._dtype.struct and self.nbytes):
            raise BufferError(f"the buffer protocol cannot describe {self!r}; use memoryview()")
        return self.memoryview()

    def numpy(self) -> Any:
        import numpy

        if not self._dtype.numpy:
            raise TypeError(f"NumPy has no {self.dtype}")
        return numpy.frombuffer(self._bytes(), self._dtype.numpy).reshape(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = self.numpy()
        return array.astype(dtype or array.dtype, copy=bool(copy))

    def torch(self) -> Any:
        """PyTorch has no read-only tensors. A write changes nothing, but on the host it kills the
        process, and on a GPU all of the process's CUDA work fails from some later call on.
        """
        import torch

        dtype = getattr(torch, self._dtype.torch, None)
        if dtype is None:
            raise TypeError(f"PyTorch {torch.__version__} has no {self._dtype.torch}")
        if self.gpu is not None and not torch.cuda.is_available():
            raise RuntimeError("the memory is on a GPU, and this PyTorch cannot use CUDA")
        if not self.nbytes:
            device = "cpu" if self.gpu is None else f"cuda:{self.gpu}"
            return torch.empty(self.shape, dtype=dtype, device=device)
        # PyTorch has each one-byte type for some releases before its DLPack does.
        sent = _dtypes.BYTE if self._dtype.size == 1 else self._dtype
        tensor = torch.from_dlpack(self._capsule(sent, versioned=False))
        return tensor if tensor.dtype == dtype else tensor.view(dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.gpu is None:
            raise AttributeError("host memory has no __cuda_array_interface__")
        # Frameworks probe with hasattr, and turn to DLPack only after an AttributeError.
        if not self._dtype.numpy:
            raise AttributeError(f"__cuda_array_interface__ has no {self.dtype}; use DLPack")
        if self._open is None:
            raise AttributeError("a closed buffer has no __cuda_array_interface__")
        # Its consumers keep this object and nothing else, so close() must not free the memory.
        self._lent = self._memory
        data = self.address if self.nbytes else 0, not self.writable
        return {"version": 3, "shape": self.shape, "typestr": self._dtype.numpy, "data": data}

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CPU, 0) if self.gpu is None else (_DLPACK_CUDA, self.gpu)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """No work is ever pending on the memory, so `stream` has nothing to wait for."""
        moves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if moves and (copy is False or dl_device != (_DLPACK_CPU, 0)):
            raise BufferError(f"{self!r} cannot be given to DLPack device {dl_device}")
        source = self.copy(host=moves) if copy or moves else self
        versioned = max_version is not None and max_version[0] >= 1
        return source._capsule(self._dtype, versioned, copied=source is not self)

    def _capsule(self, dtype: DType, versioned: bool, copied: bool = False) -> object:
        calls = library()
        memory = self._awake
        rank = len(self.shape)
        managed = calls.devmemfs_private_dlpack(
            *(memory.handle, self.address, dtype.dlpack_code, dtype.size * 8 // dtype.lanes),
            *(rank, (ctypes.c_int64 * rank)(*self.shape), versioned, copied),
        )
        if not managed:
            raise MemoryError
        destructor = ctypes.cast(calls.devmemfs_private_capsule_free, ctypes.c_void_p)
        return _new_capsule(managed, calls.devmemfs_private_capsule_name(versioned), destructor)


def copy_together(sources: list[Buffer], host: bool) -> list[Buffer]:
    """Private copies of buffers on one device, on which no work is pending.

    Each allocation, wait and release stalls a GPU, so there the copies share one of each.
    """
    if not sources:
        return []
    gpu = sources[0]._memory.gpu
    if host or gpu == HOST:
        places = [(Memory.allocate(HOST, source.nbytes), 0) for source in sources]
    else:
        rooms = (source.nbytes + -source.nbytes % _COPY_ALIGNMENT for source in sources)
        *starts, size = itertools.accumulate(rooms, initial=0)
        places = list(zip(itertools.repeat(Memory.allocate(gpu, size)), starts))
    copies = [Buffer(*place, source._dtype, source.shape) for place, source in zip(places, sources)]
    rows = [(to.address, source.address, source.nbytes) for to, source in zip(copies, sources)]
    table = (ctypes.c_uint64 * (3 * len(rows)))(*itertools.chain(*rows))
    call("private_copy_many", table, len(rows), HOST if host else gpu, gpu)
    return copies


def _attribute(fd: int, name: str) -> str:
    try:
        return os.getxattr(fd, f"user.devmem.{name}").decode()
    except OSError as error:
        if error.errno != errno.ENODATA:
            raise
        return ""


def _declared_type(fd: int, size: int) -> tuple[DType, tuple[int, ...]]:
    name = _attribute(fd, "dtype").replace("sfixed", "int").replace("ufixed", "uint")
    dtype = _dtypes.BY_NAME.get(name)
    # Elements of four bits, and compressed images, have no form as an array.
    if dtype is None or _attribute(fd, "layout") not in ("", "linear"):
        return _dtypes.BYTE, (size,)
    shape = _attribute(fd, "shape")
    return dtype, tuple(map(int, shape.split(","))) if shape else (size // dtype.size,)


def attach(file: File, writable: bool = False, *, copy_on_write: bool = False) -> Buffer:
    """Loads a file, given by path or descriptor, and returns its memory itself.

    The array has the file's dtype and shape, or is bytes if it has none. With `copy_on_write`,
    host memory may be written, and no other process or file sees that.
    """
    with opened(file, os.O_RDWR if writable else os.O_RDONLY) as fd:
        memory = Memory.attach(fd, writable, file, copy_on_write=copy_on_write)
        return Buffer(memory, 0, *_declared_type(fd, memory.size))
