import mmap
import os
import shutil
import struct
import time
from ctypes import CDLL, c_size_t, c_uint64
from itertools import permutations
from pathlib import Path

from prelude import (
    MNT,
    STORE,
    TRACE,
    K,
    M,
    attr,
    chance,
    equal,
    eventually,
    fails_with,
    fsync,
    opened,
    punch,
    slurp,
    spit,
    traced,
    write_all,
)

TIER, A, B = BUFFERS = [Path(MNT, name, "buffers") for name in ("ram0", "ram1", "ram2")]
READ = mmap.PROT_READ
STEPS = [*["change"] * 4, "remove", "evict", "read"]


def command(path, verb):
    os.setxattr(path, "user.devmem.ctl", verb.encode())


def save(path, data, offset=0):
    with opened(path, os.O_WRONLY | os.O_CREAT) as fd:
        write_all(fd, data, offset)
        os.fsync(fd)


def truncate(path):
    try:
        os.truncate(path, 0)
    except OSError as error:
        raise SystemExit(error.strerror) from None


def beside_earlier_opens():
    for writer, reader in permutations(BUFFERS, 2):
        old, new = chance.randbytes(300 * K + 1), chance.randbytes(400 * K + 2)
        (writer / "f").unlink(missing_ok=True)
        save(writer / "f", old)
        with opened(reader / "f", os.O_RDONLY) as fd, mmap.mmap(fd, 0, prot=READ) as mapping:
            equal(mapping[:], old)
            save(writer / "f", new)
            equal(slurp(reader / "f"), new)
            save(writer / "f", b"again", 5)
            # The mapped page is written back whole, so it must not be the old one.
            with opened(reader / "f", os.O_RDWR) as other, mmap.mmap(other, 0) as shared:
                shared[0] = 1
                os.fsync(other)
        equal(slurp(writer / "f"), b"\1" + new[1:5] + b"again" + new[10:])


def through_direct_mappings():
    for writer, reader in permutations(BUFFERS, 2):
        name = writer.parent.name + reader.parent.name
        save(writer / name, bytes(M))
        for directory in writer, reader:
            command(directory / name, "pin")
        with opened(writer / name, os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapping:
            equal(attr("access", writer / name), "direct")
            for value in 1, 2, 0:
                mapping[700 * K] = 9
                slurp(reader / name)
                mapping[700 * K] = value
                command(writer / name, "commit")
                equal(slurp(reader / name), mapping[:])
        eventually(lambda path=reader / name: attr("pinned", path) == str(M), "the pin")


def earlier_opens():
    for writer in TIER, B:
        data = chance.randbytes(2 * M)
        (writer / "f").unlink(missing_ok=True)
        save(writer / "f", data)
        with opened(A / "f", os.O_RDONLY | os.O_DIRECT) as fd:
            equal(os.pread(fd, 10, 0), data[:10])
            save(writer / "f", b"appended", 2 * M)
            eventually(lambda: os.fstat(fd).st_size == 2 * M + 8, "the new size")
            equal(os.pread(fd, 20, 2 * M - 2), data[-2:] + b"appended")
        with opened(A / "f", os.O_RDONLY | os.O_DIRECT) as fd:
            equal(os.pread(fd, 10, 0), data[:10])
            save(writer / "f", chance.randbytes(2 * M))
            equal(os.pread(fd, 10, 0), data[:10])
            with fails_with("ESTALE"):
                os.pread(fd, 10, M)
            # The old version must never be written over the new.
            with fails_with("ESTALE"):
                os.open(f"/proc/self/fd/{fd}", os.O_RDWR)


def names():
    for here, there in permutations(BUFFERS, 2):
        for name in "model", "next":
            assert not (there / name).exists()
            (here / name).mkdir()
            save(here / name / "f", name.encode())
        equal(slurp(there / "model/f"), b"model")
        (here / "model").rename(here / "old")
        (here / "next").rename(here / "model")
        equal(slurp(there / "model/f"), b"next")
        shutil.rmtree(here / "model")
        (here / "model").mkdir()
        os.link(here / "old/f", here / "model/f")
        (here / "link").symlink_to("old/f")
        (here / "old/f").chmod(0o600)
        os.setxattr(here / "old/f", "user.note", b"kept")
        status = (there / "model/f").stat()
        equal((status.st_nlink, status.st_mode & 0o777), (2, 0o600))
        equal(status.st_ino, (there / "link").stat().st_ino)
        equal([entry.inode() for entry in os.scandir(there / "old")], [status.st_ino])
        equal(os.getxattr(there / "link", "user.note"), b"kept")
        (there / "link").unlink()
        for name in "model", "old":
            shutil.rmtree(there / name)
        equal(os.listdir(here), [])
        eventually(lambda here=here: not (here / "model").exists(), "the kernel to forget")


def times_under_writer():
    for when, (writer, other) in enumerate(permutations(BUFFERS, 2)):
        save(writer / "f", b"old")
        with opened(writer / "f", os.O_WRONLY) as fd:
            write_all(fd, b"new", 0)
            os.utime(other / "f", (when, when))
            os.fsync(fd)
        for directory in *BUFFERS, Path(STORE):
            equal((directory / "f").stat().st_mtime, when)


def directory_modes():
    (TIER / "a/b").mkdir(parents=True)
    for name in "a/b", ".":
        for mode, (here, there) in enumerate(permutations(BUFFERS, 2), 0o700):
            (there / name).stat()
            (here / name).chmod(mode)
            equal((there / name).stat().st_mode & 0o777, mode)


def opens_after_replacement():
    """An O_PATH descriptor stands for a lookup whose open has yet to come."""
    for writer, reader in permutations(BUFFERS, 2):
        save(writer / "f", b"old")
        save(writer / "new", b"new")
        with opened(reader / "f", os.O_PATH) as fd:
            began = time.monotonic()
            (writer / "new").rename(writer / "f")
            try:
                equal(slurp(f"/proc/self/fd/{fd}"), b"old")
            except OSError:
                if time.monotonic() - began < 0.5:
                    raise


def removed_everywhere():
    def is_all_free():
        status = os.statvfs(STORE)
        return status.f_bfree * status.f_frsize > 3 * M and all(
            b"\nused 0\n" in b"\n" + slurp(buffers.parent / "stats") for buffers in BUFFERS
        )

    for writer, other in permutations(BUFFERS, 2):
        save(writer / "pinned", chance.randbytes(M))
        command(writer / "pinned", "pin")
        (other / "pinned").rename(other / "moved")
        (other / "moved").unlink()
        spit(writer / "large", chance.randbytes(5 * M))
        with fails_with("ENOSPC"):
            command(writer / "large", "commit")
        if A in (writer, other):
            spit(other / "empty", b"")
            (other / "empty").rename(other / "large")
        else:
            (other / "large").unlink()
        eventually(is_all_free, f"{writer} to let go")
        (other / "large").unlink(missing_ok=True)


def change(path, size):
    """The same for each path, given the same state of `chance`."""
    offset, length = chance.randrange(600 * K), chance.randint(1, chance.choice([9, 300 * K]))
    with opened(path, os.O_RDWR | os.O_CREAT) as fd:
        kind = chance.choice(["write", "write", "truncate", "punch", "map"])
        if kind == "truncate":
            os.ftruncate(fd, offset)
        elif kind == "punch":
            punch(fd, offset, length)
        elif kind == "map" and size:
            with mmap.mmap(fd, 0) as mapping:
                mapping[offset % size] ^= 0xFF
        else:
            write_all(fd, chance.randbytes(length), offset)
    return kind, offset, length


def model(steps):
    plain = Path("plain")
    plain.mkdir(exist_ok=True)
    with traced(os.environ.get("SEED", "1")):
        for _ in range(int(steps)):
            device, (name, other) = chance.choice(BUFFERS), chance.sample("abc", 2)
            old = (plain / name).read_bytes() if (plain / name).exists() else None
            step = "change" if old is None else chance.choice(STEPS)
            TRACE.append(f"{step} {device / name} {other}")
            if step == "change":
                state = chance.getstate()
                TRACE.append(change(plain / name, len(old or "")))
                chance.setstate(state)
                change(device / name, len(old or ""))
                # A rename commits too, through whichever device it is made.
                if chance.random() < 0.3:
                    for directory in plain, chance.choice(BUFFERS):
                        (directory / name).rename(directory / other)
                    name = other
                else:
                    fsync(device / name)
                equal(slurp(f"{STORE}/{name}"), slurp(plain / name))
            elif step == "remove":
                for directory in plain, device:
                    (directory / name).unlink()
            elif step == "evict":
                command(device / name, "evict")
            device = chance.choice(BUFFERS)
            equal(sorted(os.listdir(device)), sorted(os.listdir(plain)))
            if step != "remove":
                equal(slurp(device / name), slurp(plain / name))


def removed_under_writer():
    for other, replaces in (TIER, False), (B, True):
        data = chance.randbytes(M)
        with opened(A / "f", os.O_RDWR | os.O_CREAT | os.O_DIRECT) as fd:
            write_all(fd, data[: 300 * K], 0)
            if replaces:
                spit(other / "new", b"new")
                (other / "new").rename(other / "f")
                equal(slurp(A / "f"), b"new")
            (other / "f").unlink()
            assert not (A / "f").exists()
            write_all(fd, data[300 * K :], 300 * K)
            command(fd, "evict")
            equal(os.pread(fd, 2 * M, 0), data)


def damage_record():
    """Changes the first block's sum, since a change to the file would show in its times."""
    (record,) = Path(STORE, ".devmemfs/v1").glob("*/*")
    body = bytearray(record.read_bytes()[16:])
    body[64] ^= 0x80
    hash_of = CDLL("libxxhash.so.0").XXH3_64bits
    hash_of.restype = c_uint64
    header = record.read_bytes()[:8] + struct.pack("<Q", hash_of(bytes(body), c_size_t(len(body))))
    record.write_bytes(header + body)
