"""The weight cache's directory: whose files count, who builds an entry, and pruning.

    KEY-RANDOM.safetensors    an entry
    KEY-RANDOM.partial        one that is being built, locked by its builder
    KEY-UID.lock              lets one of that user's processes build at a time

In a directory that users share, nobody can take an entry's name first, since it is random. A lock
is open only to its owner, and a draft only for reading, so nobody else can keep either locked.
Devices that share a tier do not see each other's locks. There, a lock that is open gives EBUSY.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import re
import stat
import struct
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from . import _entry, _sources
from ._header import FormatError
from ._library import AnyPath, opened
from ._sources import Source

VARIABLE = "DEVMEMFS_CACHE"

_ENTRY, _DRAFT, _LOCK = ".safetensors", ".partial", ".lock"
_POLL_SECONDS = 0.1
_NAME = re.compile(r"[0-9a-f]{32}-[0-9a-f]+\.\w+")


class CacheEntry(NamedTuple):
    path: Path
    #: "current"; "stale" if a source has changed or gone; "damaged"; or "unknown" if a source
    #: cannot be read, or the format is another version's.
    state: str
    size: int
    owner: int
    built: float
    model: str = ""
    dtype: str = ""
    sources: tuple[str, ...] = ()


def _lock(fd: int, kind: int, wait: bool = True) -> None:
    """Unlike flock, an exclusive lock of this sort needs the right to write."""
    command = fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK
    fcntl.fcntl(fd, command, struct.pack("hhqqi4x", kind, os.SEEK_SET, 0, 0, 0))


def _names(path: Path, fd: int) -> bool:
    try:
        return os.path.samestat(path.lstat(), os.fstat(fd))
    except FileNotFoundError:
        return False


def _is_open_elsewhere(lock: Path) -> bool:
    """Whether a process has it open through another device."""
    try:
        os.close(os.open(lock, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK))
    except OSError as error:
        return error.errno == errno.EBUSY
    return False


def _open_in_turn(path: Path, flags: int) -> int:
    while True:
        try:
            return os.open(path, flags, 0o600)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
        time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def _owning(path: Path, flags: int) -> Iterator[int]:
    """Makes a private file, holds its lock, and removes it afterwards."""
    while True:
        fd = _open_in_turn(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK | flags)
        try:
            status = os.fstat(fd)
            if status.st_uid != os.geteuid() or not stat.S_ISREG(status.st_mode):
                raise PermissionError(errno.EPERM, "it is another user's", str(path))
            _lock(fd, fcntl.F_WRLCK)
            # Whoever had the lock may have removed the file.
            if _names(path, fd):
                try:
                    yield fd
                finally:
                    if _names(path, fd):
                        path.unlink()
                    # An attachment, or a forked child, may keep the open file.
                    _lock(fd, fcntl.F_UNLCK)
                return
        finally:
            os.close(fd)


class Cache:
    def __init__(self, directory: AnyPath | None) -> None:
        """Raises ValueError if none is named, by `directory` or by the environment."""
        name = os.fsdecode(directory or os.environ.get(VARIABLE) or "")
        if not name:
            raise ValueError(f"no weight cache is named: pass cache=, or set {VARIABLE}")
        self.directory = Path(os.path.abspath(os.path.expanduser(name)))

    def nearest(self) -> Path:
        """The directory, or the one that it would be made in."""
        return next(path for path in (self.directory, *self.directory.parents) if path.exists())

    def check_mount(self) -> None:
        if not _sources.is_on_mount(self.nearest()):
            raise ValueError(f"the weight cache {self.directory} is not on a devmemfs mount")

    def scratch_file(self) -> IO[bytes] | None:
        """Makes the directory and a nameless file in it, unless this user cannot add entries."""
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            return tempfile.TemporaryFile(dir=self.directory, buffering=0)
        except OSError as error:
            if error.errno not in (errno.EROFS, errno.EACCES, errno.EPERM):
                raise
            return None

    def check_rights(self, scratch: int) -> None:
        """A store on FAT, or on NFS that squashes root, would make entries that never count."""
        status = os.fstat(scratch)
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise ValueError(f"files in {self.directory} do not keep their owner and mode")

    def files(self, suffix: str, key: str = "") -> Iterator[tuple[Path, int]]:
        """Opens each that counts: root's first, so that users come to share the same one."""
        trusted = [0, self.directory.stat().st_uid, os.geteuid()]
        found = []
        for name in os.listdir(self.directory):
            if name.startswith(key) and name.endswith(suffix) and _NAME.fullmatch(name):
                with contextlib.suppress(FileNotFoundError):
                    if (owner := (self.directory / name).lstat().st_uid) in trusted:
                        found.append((trusted.index(owner), self.directory / name))
        for _, path in sorted(found):
            try:
                fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.EACCES, errno.ELOOP, errno.ENXIO):
                    raise
                continue
            try:
                status = os.fstat(fd)
                is_sealed = stat.S_ISREG(status.st_mode) and not status.st_mode & 0o022
                if is_sealed and status.st_uid in trusted:
                    yield path, fd
            finally:
                os.close(fd)

    def find(self, key: str, sources: list[Source]) -> _entry.Attached | None:
        for _, fd in self.files(_ENTRY, key) if self.directory.exists() else ():
            # On a GPU, a user may be allowed to read an entry but not to attach it.
            with contextlib.suppress(FormatError, PermissionError):
                return _entry.attach(fd, key, sources)
        return None

    def _lock_of(self, key: str, uid: int) -> Path:
        return self.directory / f"{key}-{uid}{_LOCK}"

    @contextlib.contextmanager
    def turn(self, key: str) -> Iterator[None]:
        """Waits for whoever is building an entry that would count, and makes this user's wait."""
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(_owning(self._lock_of(key, os.geteuid()), 0))
            except OSError as error:
                # If another user has taken the name, the worst that follows is two entries.
                if error.errno not in (errno.EPERM, errno.EACCES, errno.ELOOP, errno.EISDIR):
                    raise
            for _, fd in self.files(_DRAFT, key):
                _lock(fd, fcntl.F_RDLCK)
            yield

    @contextlib.contextmanager
    def building(self, key: str, sources: list[Source]) -> Iterator[int]:
        """Gives a file to fill, and publishes it unless that fails or a source changes."""
        self._make_room(sources)
        path = self.directory / f"{key}-{os.urandom(8).hex()}{_DRAFT}"
        with _owning(path, os.O_EXCL) as fd:
            _sources.give_readers(fd, sources)
            _sources.settle(sources)
            yield fd
            if not all(_sources.is_current(source.name, source.version) for source in sources):
                raise ValueError("its files changed while they were loaded")
            path.rename(path.with_suffix(_ENTRY))

    def _make_room(self, sources: list[Source]) -> None:
        """Removes this user's entries for older versions of the sources, and what is of no use."""
        self.remove_leftovers()
        paths = {source.path for source in sources}
        for path, fd in self.files(_ENTRY):
            if os.fstat(fd).st_uid == os.geteuid():
                entry = _describe(path, fd, paths)
                if entry.state in ("stale", "damaged"):
                    path.unlink(missing_ok=True)

    def remove_leftovers(self) -> None:
        """Of builders that were killed."""
        for path, fd in self.files(_DRAFT):
            key = path.name.partition("-")[0]
            if _is_open_elsewhere(self._lock_of(key, os.fstat(fd).st_uid)):
                continue
            with contextlib.suppress(BlockingIOError, PermissionError, FileNotFoundError):
                _lock(fd, fcntl.F_RDLCK, wait=False)
                path.unlink()
        for path, _ in self.files(_LOCK):
            try:
                with opened(path, os.O_RDWR | os.O_NOFOLLOW) as fd:
                    _lock(fd, fcntl.F_WRLCK, wait=False)
                    if _names(path, fd):
                        path.unlink()
            except (BlockingIOError, PermissionError, FileNotFoundError):
                pass
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise


def _describe(path: Path, fd: int, only: set[str] | None = None) -> CacheEntry:
    """With `only`, no source but those is looked at: others may be another container's."""
    status = os.fstat(fd)
    entry = CacheEntry(path, "unknown", status.st_size, status.st_uid, status.st_mtime)
    try:
        manifest = _entry.read(fd, path.name.partition("-")[0])
    except _entry.OtherFormat:
        return entry
    except FormatError:
        return entry._replace(state="damaged")
    versions = dict(manifest["sources"])
    entry = entry._replace(
        sources=tuple(versions), model=manifest["model"], dtype=manifest["dtype"]
    )
    names = versions.keys() if only is None else versions.keys() & only
    try:
        is_current = all(_sources.is_current(name, versions[name]) for name in names)
    except OSError:
        return entry
    return entry._replace(state="current" if is_current else "stale")


def list_cache(cache: AnyPath | None = None) -> list[CacheEntry]:
    """The entries of a weight cache that count for this user, oldest first."""
    entries = [_describe(path, fd) for path, fd in Cache(cache).files(_ENTRY)]
    return sorted(entries, key=lambda entry: entry.built)


def prune_cache(
    cache: AnyPath | None = None, *, older_than: float | None = None
) -> list[CacheEntry]:
    """Removes and returns the stale and damaged entries, and any built `older_than` seconds ago.

    Models that have an entry attached keep it. Entries that this user may not remove stay.
    """
    if older_than is not None and not older_than >= 0:
        raise ValueError(f"older_than is {older_than!r}, not a number of seconds")
    Cache(cache).remove_leftovers()
    removed = []
    for entry in list_cache(cache):
        is_old = older_than is not None and max(time.time() - entry.built, 0) >= older_than
        if is_old or entry.state in ("stale", "damaged"):
            with contextlib.suppress(PermissionError, FileNotFoundError):
                entry.path.unlink()
                removed.append(entry)
    return removed
