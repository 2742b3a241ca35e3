"""libdevmemfs, through ctypes."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import itertools
import os
import shutil
from collections.abc import Iterator, Sequence
from ctypes import c_bool, c_char_p, c_int, c_int32, c_size_t, c_uint, c_uint8, c_uint64, c_void_p
from pathlib import Path
from typing import Any, Union

AnyPath = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]
File = Union[AnyPath, int]

VERSION = "0.1.0"

HOST = -1
WRITABLE = 1 << 2
COPY_ON_WRITE = 1 << 3

_SONAME = "libdevmemfs.so.0"
_ERROR_SIZE = 1024

# The result, then the parameters.
_CALLS: dict[str, tuple[Any, ...]] = {
    "command": (c_int, c_int, c_char_p, c_char_p),
    "command_at": (c_int, c_int, c_char_p, c_char_p, c_int, c_char_p, c_char_p),
    "batch": (c_int, c_int, c_char_p, c_char_p),
    "attach_ranges": (c_int, c_int, c_void_p, c_size_t, c_uint, c_void_p, c_char_p),
    "sleep": (c_int, c_void_p, c_size_t, c_char_p),
    "wake": (c_int, c_void_p, c_size_t, c_char_p),
    "attachment_is_asleep": (c_int, c_void_p),
    "attachment_data": (c_void_p, c_void_p),
    "attachment_size": (c_uint64, c_void_p),
    "attachment_gpu": (c_int, c_void_p),
    "detach": (None, c_void_p),
    "private_find": (c_void_p, c_void_p, c_int),
    "private_allocate": (c_int, c_int, c_uint64, c_void_p, c_char_p),
    "private_copy": (c_int, c_void_p, c_int, c_void_p, c_int, c_uint64, c_char_p),
    "private_copy_many": (c_int, c_void_p, c_uint64, c_int, c_int, c_char_p),
    "private_dlpack": (
        *(c_void_p, c_void_p, c_void_p),
        *(c_uint8, c_uint8, c_int32, c_void_p, c_bool, c_bool),
    ),
    "private_capsule_name": (c_void_p, c_bool),
}


def _locate() -> str:
    """The library of the installation that this package or the daemon is part of, if any."""
    if os.environ.get("DEVMEMFS_LIBRARY"):
        return os.environ["DEVMEMFS_LIBRARY"]
    package = Path(__file__).resolve().parent
    places = [package]
    if package.parts[-3:-1] == ("client", "python"):
        places.append(package.parents[2] / "build")
    if daemon := shutil.which("devmemfs"):
        programs = Path(daemon).resolve().parent
        places += [programs, programs.parent / "lib"]
    found = (str(place / _SONAME) for place in places if os.path.exists(place / _SONAME))
    return next(found, _SONAME)


def _load(path: str) -> ctypes.CDLL:
    advice = (
        f"install devmemfs {VERSION} (its deb, or `make install`), "
        f"or set DEVMEMFS_LIBRARY to the path of its {_SONAME}"
    )
    try:
        loaded = ctypes.CDLL(path)
        loaded.devmemfs_version.restype = c_char_p
    except (OSError, AttributeError) as error:
        raise ImportError(f"cannot load libdevmemfs ({error}); {advice}") from None
    # The private calls may change with each minor version.
    version = loaded.devmemfs_version().decode()
    if version.split(".")[:2] != VERSION.split(".")[:2]:
        raise ImportError(f"{path} is version {version}, which this package cannot use; {advice}")
    if missing := [name for name in _CALLS if not hasattr(loaded, f"devmemfs_{name}")]:
        raise ImportError(f"{path} is older than this package, and lacks {missing[0]}; {advice}")
    return loaded


@functools.cache
def library() -> ctypes.CDLL:
    loaded = _load(_locate())
    for name, (result, *parameters) in _CALLS.items():
        function = getattr(loaded, f"devmemfs_{name}")
        function.restype, function.argtypes = result, parameters
    return loaded


def call(name: str, *arguments: object, about: File | None = None) -> None:
    """Calls a function that ends in an error, again after a signal whose handler returns."""
    function = getattr(library(), f"devmemfs_{name}")
    sentence = ctypes.create_string_buffer(_ERROR_SIZE)
    while (result := function(*arguments, sentence)) == -errno.EINTR:
        pass
    if result:
        filename = about if about is None or isinstance(about, int) else os.fspath(about)
        raise OSError(-result, sentence.value.decode(errors="backslashreplace"), filename)


@contextlib.contextmanager
def opened(file: File, flags: int = os.O_RDONLY) -> Iterator[int]:
    if isinstance(file, int):
        yield file
        return
    # Opening a FIFO must not wait.
    fd = os.open(file, flags | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        yield fd
    finally:
        os.close(fd)


class Memory:
    """One reference to an attachment, or to private memory, dropped with this object."""

    def __init__(self, handle: c_void_p, writable: bool) -> None:
        self._library = library()
        self.handle = handle
        self.writable = writable
        self.address: int = self._library.devmemfs_attachment_data(handle) or 0
        self.size: int = self._library.devmemfs_attachment_size(handle)
        self.gpu: int = self._library.devmemfs_attachment_gpu(handle)

    def __del__(self) -> None:
        self._library.devmemfs_detach(self.handle)

    def __reduce__(self) -> Any:
        raise TypeError("attached memory cannot be pickled or copied; attach its file again")

    @property
    def asleep(self) -> bool:
        return bool(self._library.devmemfs_attachment_is_asleep(self.handle))

    @classmethod
    def find(cls, address: int, gpu: int) -> Memory | None:
        """The attachment that has an address, to sleep or wake it."""
        handle = library().devmemfs_private_find(address, gpu)
        return cls(c_void_p(handle), False) if handle else None

    @classmethod
    def attach(
        cls,
        fd: int,
        writable: bool,
        about: File,
        *,
        copy_on_write: bool = False,
        ranges: Sequence[tuple[int, int]] = (),
    ) -> Memory:
        """`ranges` are offsets and lengths. With none, it attaches all of the file."""
        table = (c_uint64 * (2 * len(ranges)))(*itertools.chain(*ranges))
        handle = c_void_p()
        flags = (WRITABLE if writable else 0) | (COPY_ON_WRITE if copy_on_write else 0)
        call("attach_ranges", fd, table, len(ranges), flags, ctypes.byref(handle), about=about)
        return cls(handle, bool(flags))

    @classmethod
    def allocate(cls, gpu: int, size: int) -> Memory:
        handle = c_void_p()
        call("private_allocate", gpu, size, ctypes.byref(handle))
        return cls(handle, True)
