"""Tensors in place in the device memory of a devmemfs mount, and its commands.

A failure that the daemon reports is an OSError with its errno and its sentence.
"""

from ._buffer import Buffer, attach
from ._header import FormatError
from ._load import CheckpointWarning, CopyWarning, load_file
from ._save import save_file
from ._verbs import (
    alloc,
    array,
    batch,
    bind,
    cancel,
    commit,
    evict,
    fill,
    flush,
    invalidate,
    map,
    pin,
    prefetch,
    register,
    unbind,
    unmap,
    unpin,
    unpin_all,
    verify,
    view,
    wait,
)

__all__ = [
    "Buffer",
    "CheckpointWarning",
    "CopyWarning",
    "FormatError",
    "alloc",
    "array",
    "attach",
    "batch",
    "bind",
    "cancel",
    "commit",
    "evict",
    "fill",
    "flush",
    "invalidate",
    "load_file",
    "map",
    "pin",
    "prefetch",
    "register",
    "save_file",
    "unbind",
    "unmap",
    "unpin",
    "unpin_all",
    "verify",
    "view",
    "wait",
]
