"""header.py RUNS SEED: the package's reader on mutated safetensors files."""

import json
import math
import os
import random
import sys

from devmemfs import _header

DATA = 40
SAMPLE = {
    "__metadata__": {"format": "pt"},
    "b": {"dtype": "F32", "shape": [2, 3], "data_offsets": [16, 40]},
    "größe": {"dtype": "BF16", "shape": [4], "data_offsets": [1, 9]},
    "pairs": {"dtype": "F4", "shape": [3, 4], "data_offsets": [9, 15]},
    "scalar": {"dtype": "U8", "shape": [], "data_offsets": [0, 1]},
    "empty": {"dtype": "I64", "shape": [0, 1 << 40], "data_offsets": [15, 15]},
    "flag": {"dtype": "BOOL", "shape": [1, 1], "data_offsets": [15, 16]},
}
VALUES = [
    *(None, True, -1, 0, 1, 2, 15, 16, 40, 1.0, math.nan, 1 << 62, 1 << 63, 10**100),
    *("", "U8", "F4", "f32", "\ud800", "\0", [], [0], [15, 15], [1] * 65, [[]], {}, {"a": 1}),
]
PIECES = [b"", b" ", b",", b'"', b"\\", b"}", b"\xff", b"\0", b"-", b"e9", b"9" * 5000, b"[" * 5000]


def change_value(tree, rng):
    key = rng.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
    if isinstance(tree[key], (dict, list)) and tree[key] and rng.random() < 0.8:
        change_value(tree[key], rng)
    elif rng.random() < 0.2:
        del tree[key]
    else:
        tree[key] = json.loads(json.dumps(rng.choice(VALUES)))


def change_bytes(data, rng):
    at = rng.randrange(len(data) + 1)
    piece = rng.choice([*PIECES, rng.randbytes(1), data[rng.randrange(at + 1) : at]])
    return data[:at] + piece + data[at + rng.randrange(3) :]


def mutant(rng):
    header = json.loads(json.dumps(SAMPLE))
    for _ in range(rng.randrange(3)):
        change_value(header, rng)
    text = json.dumps(header).encode()
    if rng.random() < 0.4:
        text = change_bytes(text, rng)
    file = len(text).to_bytes(8, "little") + text + bytes(DATA)
    if rng.random() < 0.1:
        return change_bytes(file[:8], rng) + file[8 : rng.choice([None, rng.randrange(len(file))])]
    return file


def read(fd, file):
    os.ftruncate(fd, 0)
    os.pwrite(fd, file, 0)
    return _header.read(fd)


def check(fd, file):
    """Returns whether the file was taken."""
    try:
        entries = read(fd, file)
    except _header.FormatError as error:
        assert 0 < len(str(error).encode()) < 2000 and str(error).isprintable()
        return False
    base = at = 8 + int.from_bytes(file[:8], "little")
    described = json.loads(file[8:base])
    assert sorted(entry.name for entry in entries) == sorted(set(described) - {"__metadata__"})
    for name, dtype, shape, start, end in entries:
        assert start == at and end - start == math.prod(shape) * dtype.size
        assert all(type(side) is int and side >= 0 for side in shape)
        sides = [*shape[:-1], *(side * dtype.lanes for side in shape[-1:])]
        assert (dtype.safetensors, sides) == (described[name]["dtype"], described[name]["shape"])
        assert described[name]["data_offsets"] == [start - base, end - base]
        at = end
    assert at == len(file)

    # What is read can be saved, and is then read alike.
    moved = [entry._replace(start=entry.start - base, end=entry.end - base) for entry in entries]
    again = read(fd, _header.encode(moved, None) + file[base:])
    assert [entry[:3] for entry in again] == [entry[:3] for entry in entries]
    return True


def main(runs, seed):
    rng = random.Random(seed)
    fd = os.memfd_create("mutant")
    taken = 0
    for _ in range(runs):
        file = mutant(rng)
        try:
            taken += check(fd, file)
        except Exception:
            print(f"input: {file!r:.2000}", file=sys.stderr)
            raise
    print(f"header.py: took {taken} of {runs}")
    assert runs / 100 < taken < runs * 0.99


main(*map(int, sys.argv[1:]))
