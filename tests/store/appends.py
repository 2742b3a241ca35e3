"""An open reader of buffers/f, while f changes in the store."""

import errno
import os
import subprocess
import time
from pathlib import Path

from prelude import PATIENCE, K, chance

STORED, MOUNTED = Path(os.environ["STORE"], "f"), Path("buffers/f")


def begin(size, flags=os.O_RDONLY):
    STORED.unlink(missing_ok=True)
    STORED.write_bytes(chance.randbytes(size))
    return os.open(MOUNTED, flags)


def overwrite(offset, data):
    with STORED.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def append(size):
    overwrite(STORED.stat().st_size, chance.randbytes(size))


def size_now(fd):
    """Past the kernel's cache of attributes."""
    command = ["stat", "--cached=never", "-c", "%s", "-"]
    return int(subprocess.run(command, stdin=fd, capture_output=True, check=True).stdout)


def read(fd, offset, length):
    """None for ESTALE, which the page cache may turn into EIO."""
    try:
        return os.pread(fd, length, offset)
    except OSError as error:
        assert error.errno in (errno.ESTALE, errno.EIO), error
        return None


def evict(fd):
    os.setxattr(fd, "user.devmem.ctl", b"evict")


def follows():
    """Appends of any length, with parts of the file read, evicted, pinned or never touched."""
    for size in 0, 64 * K, 128 * K, 1000 * K, 5:
        fd = begin(size)
        if size == 5:
            os.setxattr(fd, "user.devmem.ctl", b"pin")
        for _ in range(6):
            whole = STORED.read_bytes()
            offset = chance.randrange(len(whole) + 1)
            assert read(fd, offset, 70 * K) == whole[offset : offset + 70 * K]
            if size != 5 and chance.random() < 0.3:
                evict(fd)
            if chance.random() < 0.2:
                os.truncate(STORED, len(whole) + 300 * K)
            append(chance.choice([1, 100, 64 * K, 200 * K]))
            assert size_now(fd) == STORED.stat().st_size
        whole = STORED.read_bytes()
        if size == 5:
            for name in "pinned", "resident":
                assert int(os.getxattr(fd, f"user.devmem.{name}")) == len(whole)
        assert read(fd, 0, len(whole) + 1) == whole
        os.close(fd)


def polls():
    """With no stat."""
    fd = begin(4)
    assert len(read(fd, 0, 100)) == 4
    append(4)
    deadline = time.monotonic() + PATIENCE
    while read(fd, 0, 100) != STORED.read_bytes():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def rewrites():
    """One byte that the reader has had is changed, and so is all that it has not had."""
    size, served = 3000 * K + 5, [0, 1500 * K, 3000 * K + 4]
    for turn in range(12):
        fd = begin(size)
        old = STORED.read_bytes()
        for offset in served:
            assert read(fd, offset, 1) == old[offset : offset + 1]
        if turn & 1:
            evict(fd)
        if turn >= 6:
            append(10)
            assert size_now(fd) == size + 10
        old = STORED.read_bytes()
        offset = served[turn % 3]
        overwrite(offset, bytes([old[offset] ^ 1]))
        overwrite(800 * K, chance.randbytes(100))
        append(100 * K)
        if turn & 2:
            assert size_now(fd) == len(old)
        assert read(fd, 800 * K, 100) is None
        assert size_now(fd) == len(old)
        for offset in range(0, len(old) + 100 * K, 64 * K):
            assert read(fd, offset, 64 * K) in (None, old[offset : offset + 64 * K])
        assert MOUNTED.read_bytes() == STORED.read_bytes()
        os.close(fd)


def same_size():
    """Only growth can pass for an append, also after one."""
    for appended in 0, 10:
        fd = begin(3000 * K)
        assert read(fd, 0, 1)
        append(appended)
        assert size_now(fd) == 3000 * K + appended
        # Past a tick of the store's clock.
        time.sleep(0.02)
        overwrite(2000 * K, b"changed")
        assert read(fd, 2000 * K, 7) is None
        os.close(fd)


def conflicts():
    """What was changed here keeps its own end."""
    for change in lambda fd: os.pwrite(fd, b"ours", 0), lambda fd: os.ftruncate(fd, 50):
        writer = begin(100, os.O_RDWR)
        fd = os.open(MOUNTED, os.O_RDONLY)
        assert len(read(fd, 0, 200)) == 100
        append(100)
        assert size_now(fd) == 100
        change(writer)
        os.fsync(writer)
        ours = read(fd, 0, 300)
        os.close(writer)
        for _ in range(3):
            append(100)
            assert size_now(fd) == len(ours) <= 100
        assert read(fd, 0, 300) == ours
        os.close(fd)


def busy():
    """Opens and reads, while the file never stops growing."""
    os.close(begin(3000 * K))
    with STORED.open("ab") as log:
        script = "while :; do echo $((++n)); read -rt 0.0002 <> <(:); done"
        writer = subprocess.Popen(["bash", "-c", script], stdout=log)
    try:
        for _ in range(15):
            least = STORED.stat().st_size
            fd = os.open(MOUNTED, os.O_RDONLY)
            data = os.pread(fd, 1500 * K, 0) + os.pread(fd, 3000 * K, 1500 * K)
            os.close(fd)
            assert len(data) >= least and STORED.read_bytes().startswith(data)
    finally:
        writer.kill()
        writer.wait()
