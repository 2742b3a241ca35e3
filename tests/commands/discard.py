"""The Python of discard.bats."""

import errno
import mmap
import os
import subprocess
from pathlib import Path

FILE, NEW = Path("buffers/f"), Path("buffers/new")
SIZE = 256 * 1024


def write():
    with FILE.open("r+b") as file:
        file.write(b"x")


def write_and_restore_times():
    before = FILE.stat()
    write()
    os.utime(FILE, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace():
    NEW.write_bytes(b"\1" * SIZE)
    NEW.rename(FILE)


def store(mapping):
    mapping[0] += 1


WAYS = {
    "nothing": lambda _: None,
    "read": lambda _: FILE.read_bytes(),
    "chmod": lambda _: FILE.chmod(0o600),
    "commit": lambda _: Path("ctl").write_text(f"commit {FILE}"),
    "child": lambda _: subprocess.run(["true"], check=True),
    "write": lambda _: write(),
    "backdate": lambda _: write_and_restore_times(),
    "grow": lambda _: os.truncate(FILE, 2 * SIZE),
    "replace": lambda _: replace(),
    "mapping": store,
}


def attempt(way):
    FILE.write_bytes(b"\1" * SIZE)
    with FILE.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        # The page is writable already, so the next store to it makes no fault.
        store(mapping)
        ctl = os.open("ctl", os.O_WRONLY)
        os.write(ctl, f"unmap {FILE} discard".encode())
        WAYS[way](mapping)
        try:
            os.close(ctl)
        except OSError as error:
            return errno.errorcode[error.errno]
    return "ok"


def disturb(*ways):
    """Disturbs FILE in each way while a discard of it waits. Prints the way, what close(2) gave,
    and whether the file's last byte is still there."""
    for way in ways:
        print(way, attempt(way), "kept" if FILE.read_bytes()[SIZE - 1] else "zeroed")


def write_and_exec():
    os.write(os.open("ctl", os.O_WRONLY), b"unmap buffers/f discard")
    os.execlp("true", "true")
