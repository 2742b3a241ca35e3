"""The files that an entry of the weight cache is made from: their versions, and their readers."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import hashlib
import os
import re
import stat
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ._library import AnyPath, opened

_SECOND = 10**9
# How long a filesystem may go on giving the same time: a kernel's tick, or FAT's two seconds.
_FINE_TICK, _COARSE_TICK = 0.02, 2.0
_SAMPLES, _SAMPLE_SIZE = 64, 4096
_AT_EMPTY_PATH, _AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS, _STATX_SIZE = 0x1000, 0x2000, 0x7FF, 256


class Source(NamedTuple):
    name: AnyPath  # as the framework will open it
    path: str  # with no link in it
    version: str
    fd: int


def _has_coarse_times(status: os.stat_result) -> bool:
    return status.st_ctime_ns % _SECOND == 0


def is_on_mount(file: Path | int) -> bool:
    try:
        return bool(os.getxattr(file, "user.devmem.pid"))
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.EOPNOTSUPP):
            raise
        return False


def _fresh_status(fd: int) -> os.stat_result:
    # The daemon learns of writes to mapped or attached memory only when it looks for them.
    if is_on_mount(fd):
        os.fsync(fd)
    # The kernel caches a FUSE file's times.
    flags = _AT_EMPTY_PATH | _AT_STATX_FORCE_SYNC
    unused = ctypes.create_string_buffer(_STATX_SIZE)
    ctypes.CDLL(None).statx(fd, b"", flags, _STATX_BASIC_STATS, unused)
    return os.fstat(fd)


def version(fd: int) -> str:
    """Changes with the file's bytes. No program can set a ctime, so `cp -p` changes it too.

    Images such as squashfs give every file the same whole second. There, samples of the bytes tell
    apart two models of one size that are mounted at one path in turn.
    """
    status = _fresh_status(fd)
    fields: list[object] = [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    if _has_coarse_times(status):
        starts = (status.st_size * n // _SAMPLES for n in range(_SAMPLES))
        samples = b"".join(os.pread(fd, _SAMPLE_SIZE, start) for start in starts)
        fields.append(hashlib.sha256(samples).hexdigest())
    return ":".join(map(str, fields))


def is_current(path: AnyPath, expected: str) -> bool:
    try:
        with opened(path) as fd:
            return version(fd) == expected
    except (FileNotFoundError, NotADirectoryError):
        return False


@contextlib.contextmanager
def opening(names: Sequence[AnyPath]) -> Iterator[list[Source]]:
    """Whoever cannot read the sources gets no further, whatever the cache has."""
    with contextlib.ExitStack() as stack:
        paths = [os.fsdecode(os.path.realpath(name)) for name in names]
        fds = [stack.enter_context(opened(path)) for path in paths]
        yield list(map(Source, names, paths, map(version, fds), fds))


def settle(sources: list[Source]) -> None:
    """Waits until any further write would change a version. This is git's "racily clean" case."""
    for source in sources:
        status = os.fstat(source.fd)
        tick = _COARSE_TICK if _has_coarse_times(status) else _FINE_TICK
        age = (time.time_ns() - status.st_ctime_ns) / _SECOND
        if abs(age) < tick:
            time.sleep(tick - age)


def _has_acl(path: Path) -> bool:
    try:
        return bool(os.getxattr(path, "system.posix_acl_access"))
    except OSError as error:
        return error.errno not in (errno.ENODATA, errno.EOPNOTSUPP)


def _private_mounts() -> set[int]:
    """Without allow_other, FUSE admits only whoever mounted it, whatever its files' modes say."""
    found = set()
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields = line.split(b" ")
        options = fields[-1].split(b",")
        if fields[-3].startswith(b"fuse") and b"allow_other" not in options:
            found.add(os.makedev(*map(int, fields[2].split(b":"))))
    return found


def _umask() -> int:
    """os.umask() can only tell it by changing it, under the other threads."""
    found = re.search(rb"^Umask:\s*(\d+)", Path("/proc/self/status").read_bytes(), re.MULTILINE)
    return int(found[1], 8) if found else 0o077


def _readers(sources: list[Source]) -> tuple[int, int]:
    """The mode and the group (or -1) that admit only users who can reach and read every source."""
    private = stat.S_IRUSR, -1
    groups, private_mounts = set(), _private_mounts()
    files = {Path(source.path) for source in sources}
    for path in files.union(*(file.parents for file in files)):
        status = path.stat()
        group, other = (0o040, 0o004) if path in files else (0o010, 0o001)
        if not status.st_mode & group or _has_acl(path) or status.st_dev in private_mounts:
            return private
        if not status.st_mode & other:
            groups.add(status.st_gid)
    if not groups:
        return 0o444, -1
    return (0o440, groups.pop()) if len(groups) == 1 else private


def give_readers(fd: int, sources: list[Source]) -> None:
    """Opens a private file to those who may read the sources, as far as the umask allows."""
    mode, group = _readers(sources)
    try:
        os.fchown(fd, -1, group)
    except PermissionError:
        mode = 0
    # The group's bits are the mask of any ACL that the file has inherited from its directory.
    if group != -1 and _has_acl(Path(f"/proc/self/fd/{fd}")):
        mode = 0
    os.fchmod(fd, mode & ~_umask() | stat.S_IRUSR)
