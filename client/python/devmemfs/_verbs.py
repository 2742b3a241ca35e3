"""The commands. Sizes are numbers, or text such as "1.5G"; the daemon checks all arguments."""

from __future__ import annotations

import contextlib
import errno
import os
import shlex
from collections.abc import Iterable, Sequence
from typing import Optional, Union

from ._library import AnyPath, File, call, opened

__all__ = [
    "alloc",
    "array",
    "batch",
    "bind",
    "cancel",
    "commit",
    "evict",
    "fill",
    "flush",
    "invalidate",
    "map",
    "pin",
    "prefetch",
    "register",
    "unbind",
    "unmap",
    "unpin",
    "unpin_all",
    "verify",
    "view",
    "wait",
]

Size = Union[int, str, None]
Shape = Union[Sequence[int], str, None]
Text = Optional[str]


def _encode(text: str) -> bytes:
    if "\0" in text:
        raise ValueError("embedded null byte")
    return os.fsencode(text)


def _words(arguments: dict[str, object]) -> str:
    words = []
    for key, value in arguments.items():
        if isinstance(value, Iterable) and not isinstance(value, str):
            words.append(f"{key}=" + shlex.quote(",".join(str(item) for item in value)))
        elif value is True:
            words.append(key)
        elif value is not None and value is not False:
            words.append(f"{key}={shlex.quote(str(value))}")
    return " ".join(words)


def _run(verb: str, file: File, background: bool = False, **arguments: object) -> None:
    line = _encode(f"{verb} {_words({**arguments, 'async': bool(background)})}")
    with opened(file) as fd:
        call("command", fd, line, about=file)


def _run_at(verb: str, path: AnyPath, source: File | None = None, /, **arguments: object) -> None:
    directory, name = os.path.split(os.fsdecode(path))
    texts = _encode(verb), _encode(name)
    origin = contextlib.nullcontext(-1) if source is None else opened(source)
    with opened(directory or ".") as fd, origin as other:
        call("command_at", fd, *texts, other, _encode(_words(arguments)), about=path)


def _drop(verb: str, file: File, **arguments: object) -> None:
    """Names a file from its directory, since opening a pinned file would hold it."""
    if not isinstance(file, int) and os.path.isfile(file):
        path = os.fsdecode(file)
        try:
            _run_at(verb, path if arguments.get("discard") else os.path.realpath(path), **arguments)
            return
        except OSError as error:
            # Unless the directory cannot be read, or the file is bind-mounted alone.
            if error.errno not in (errno.EACCES, errno.ENOTTY):
                raise OSError(error.errno, error.strerror, os.fspath(file)) from None
    _run(verb, file, False, **arguments)


def prefetch(
    file: File, *, offset: Size = None, length: Size = None, background: bool = False
) -> None:
    """Loads into device memory, from which it may be evicted later."""
    _run("prefetch", file, offset=offset, length=length, background=background)


def pin(file: File, *, offset: Size = None, length: Size = None, background: bool = False) -> None:
    """Loads, and keeps resident."""
    _run("pin", file, offset=offset, length=length, background=background)


def unpin(file: File, *, offset: Size = None, length: Size = None) -> None:
    """Leaves the data resident, but evictable."""
    _run("unpin", file, offset=offset, length=length)


def commit(
    file: File, *, offset: Size = None, length: Size = None, background: bool = False
) -> None:
    """Writes dirty data durably to the store."""
    _run("commit", file, offset=offset, length=length, background=background)


def evict(file: File, *, offset: Size = None, length: Size = None) -> None:
    """Commits, then gives the memory back."""
    _drop("evict", file, offset=offset, length=length)


def unmap(file: File, *, offset: Size = None, length: Size = None, discard: bool = False) -> None:
    """Drops pins and residency, and with `discard` the data too. Removes a region."""
    _drop("unmap", file, offset=offset, length=length, discard=discard)


def invalidate(
    file: File, *, offset: Size = None, length: Size = None, discard: bool = False
) -> None:
    """Renews host mappings from the device, or drops a mirror unflushed."""
    _run("invalidate", file, offset=offset, length=length, discard=discard)


def fill(file: File, *, offset: Size = None, length: Size = None) -> None:
    """Copies from a mirror's source to the mirror."""
    _run("fill", file, offset=offset, length=length)


def flush(file: File, *, offset: Size = None, length: Size = None) -> None:
    """Copies from a mirror to its source."""
    _run("flush", file, offset=offset, length=length)


def unpin_all(file: File) -> None:
    """Unpins everything on the device that `file` is on."""
    _run("unpin-all", file)


def verify(file: File) -> None:
    """Reads the store back against its checksums."""
    _run("verify", file)


def wait(file: File) -> None:
    """Waits for the background jobs at or under `file`, and raises their failure."""
    _run("wait", file)


def cancel(file: File) -> None:
    """Stops the background jobs at or under `file`."""
    _run("cancel", file)


def alloc(
    path: AnyPath,
    size: Size = None,
    *,
    dtype: Text = None,
    shape: Shape = None,
    layout: Text = None,
    bank: Text = None,
    port: Text = None,
    arg: Text = None,
) -> None:
    """Creates a buffer and takes its memory. With a dtype and a shape, `size` may be left out."""
    tensor = {"dtype": dtype, "shape": shape, "layout": layout}
    _run_at("alloc", path, size=size, bank=bank, port=port, arg=arg, **tensor)


def view(
    path: AnyPath,
    source: File,
    *,
    offset: Size = None,
    length: Size = None,
    dtype: Text = None,
    shape: Shape = None,
    layout: Text = None,
) -> None:
    """Makes a window on a buffer or a region, with no copy."""
    tensor = {"dtype": dtype, "shape": shape, "layout": layout}
    _run_at("view", path, source, offset=offset, length=length, **tensor)


def map(
    path: AnyPath,
    source: File | None = None,
    *,
    offset: Size = None,
    length: Size = None,
    bank: Text = None,
    policy: Text = None,
) -> None:
    """Makes a mirror of part of a buffer, or without a source, scratch memory."""
    _run_at("map", path, source, offset=offset, length=length, bank=bank, policy=policy)


def register(
    path: AnyPath,
    fd: int,
    *,
    offset: Size = None,
    length: Size = None,
    dtype: Text = None,
    shape: Shape = None,
    layout: Text = None,
) -> None:
    """Makes a region of memory that this process has open, such as a memfd."""
    tensor = {"dtype": dtype, "shape": shape, "layout": layout}
    _run_at("register", path, fd=fd, offset=offset, length=length, **tensor)


def array(
    path: AnyPath,
    *,
    dtype: str,
    extent: Shape,
    channels: int | None = None,
    layers: int | None = None,
    levels: int | None = None,
    single_miptail: bool = False,
) -> None:
    """Makes a sparse array of tiles, which owns no memory."""
    more = {"channels": channels, "layers": layers, "levels": levels}
    _run_at("array", path, dtype=dtype, extent=extent, **more, **{"single-miptail": single_miptail})


def bind(path: AnyPath, pool: File, **tiles: object) -> None:
    """Gives tiles of an array memory from a buffer. The keywords are the command's keys."""
    _run_at("bind", path, pool, **tiles)


def unbind(path: AnyPath, **tiles: object) -> None:
    """Takes the memory from tiles of an array. The keywords are the command's keys."""
    _run_at("unbind", path, **tiles)


def batch(device: File, lines: Iterable[str] | str) -> None:
    """Runs commands, with paths from a device's directory, so that all take effect or none."""
    script = _encode(lines if isinstance(lines, str) else "\n".join(lines))
    with opened(device) as fd:
        call("batch", fd, script, about=device)
