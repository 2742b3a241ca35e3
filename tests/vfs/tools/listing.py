"""Checks the offsets of a directory's listing while names come and go: listing.py DIRECTORY SEED"""

import ctypes
import os
import random
import struct
import sys
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)


def read_from(fd, offset, room):
    """Returns the name of each entry after `offset`, and the offset that follows it."""
    buffer, entries = ctypes.create_string_buffer(room), []
    os.lseek(fd, offset, os.SEEK_SET)
    while size := libc.getdents64(fd, buffer, room):
        assert size > 0, os.strerror(ctypes.get_errno())
        data = buffer.raw[:size]
        while data:
            _, following, length = struct.unpack_from("QqH", data)
            entries.append((data[19:length].split(b"\0")[0].decode(), following))
            data = data[length:]
    return entries


def read_afresh(offset, room):
    fd = os.open(".", os.O_RDONLY)
    try:
        return read_from(fd, offset, room)
    finally:
        os.close(fd)


def main(directory, seed):
    chance = random.Random(seed)
    os.chdir(directory)
    names = {f"{i}{'x' * chance.randrange(200)}" for i in range(150)}
    for name in names:
        Path(name).touch()
    kept_open = os.open(".", os.O_RDONLY)
    for turn in range(30):
        room = chance.choice([300, 4096, 65536])
        before = read_from(kept_open, 0, room)
        assert sorted(name for name, _ in before) == sorted({".", "..", *names})
        place = chance.randrange(len(before))
        name_there, offset = before[place]
        assert read_from(kept_open, offset, room) == before[place + 1 :]

        removed = {name_there, *chance.sample(sorted(names), 2)} & names
        added = {f"new-{turn}-{i}" for i in range(3)}
        for name in removed:
            os.unlink(name)
        for name in added:
            Path(name).touch()
        names = names - removed | added
        rest = [name for name, _ in read_afresh(offset, room) if name not in added]
        assert rest == [name for name, _ in before[place + 1 :] if name not in removed]

        # An offset that was never given out still leads to whole entries.
        stray = chance.randrange(1 << chance.randrange(1, 63))
        assert {name for name, _ in read_afresh(stray, room)} <= {".", "..", *names}


if __name__ == "__main__":
    main(*sys.argv[1:])
