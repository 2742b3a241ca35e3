"""Seeded random operations on regions, compared with a plain model.

usage: model.py array SEED DEVICE
       model.py mirror SEED DEVICE SOURCE_DEVICE

The mirror model needs DEVICE to have a bank `l2` of 256 KiB.
"""

import errno
import itertools
import math
import os
import random
import struct
import sys

from prelude import TRACE, attr, equal, traced

TILE = 65536
TILES = {
    2: {1: (256, 256, 1), 2: (256, 128, 1), 4: (128, 128, 1), 8: (128, 64, 1), 16: (64, 64, 1)},
    3: {1: (64, 32, 32), 2: (32, 32, 32), 4: (32, 32, 16), 8: (32, 16, 16), 16: (16, 16, 16)},
}
ELEMENTS = {1: ("uint8", 1), 2: ("int8", 2), 4: ("float32", 1), 8: ("float16", 4), 16: ("int32", 4)}


def outcome(function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return None


def write(path, offset, data):
    TRACE.append(f"write {path} {offset}+{len(data)}")
    with open(path, "r+b", buffering=0) as file:
        file.seek(offset)
        while data:
            data = data[file.write(data) :]


def read(path, offset=0, length=-1):
    TRACE.append(f"read {path} {offset}+{length}")
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(length)


def ctl(*lines):
    TRACE.extend(lines)
    with open("ctl", "wb", buffering=0) as file:
        file.write("".join(line + "\n" for line in lines).encode())


def some_range(rng, size):
    offset = rng.randrange(size)
    return offset, min(size - offset, rng.randint(1, rng.choice((20, 5000, 200_000))))


class Array:
    """Knows, for each run of the file, the tile and the place in it. A tile is (layer, level, x,
    y, z), or in a mip tail (layer, None, number)."""

    def __init__(self, rng, name, pool):
        self.rng, self.path, self.pool, self.bound = rng, f"regions/{name}", pool, {}
        self.rank, self.element = rng.choice((2, 2, 3)), rng.choice(list(ELEMENTS))
        self.tile = TILES[self.rank][self.element]
        extent = [
            rng.choice((side * 2, rng.randint(side - 3, side * 5 // 2))) for side in self.tile
        ]
        extent[2] = extent[2] if self.rank == 3 else 1
        self.layers = rng.randint(1, 3) if self.rank == 2 else 1
        count, self.single = rng.randint(1, max(extent).bit_length()), rng.random() < 0.5
        self.levels = [[max(1, side >> level) for side in extent] for level in range(count)]
        self.tail = sum(all(a >= b for a, b in zip(level, self.tile)) for level in self.levels)
        dtype, channels = ELEMENTS[self.element]
        ctl(
            f"array {self.path} dtype={dtype} channels={channels} levels={count}"
            f" extent={self.spell(extent, 'x')} layers={self.layers}"
            + " single-miptail"
            * self.single
        )
        tail_bytes = sum(map(math.prod, self.levels[self.tail :])) * self.element
        self.tail_tiles = math.ceil(tail_bytes * (self.layers if self.single else 1) / TILE)
        self.runs = list(self.lay_out(tail_bytes))
        self.size = sum(length for _, _, length in self.runs)
        geometry = dict(line.split() for line in attr("geometry", self.path).splitlines())
        equal(geometry["tile"], self.spell(self.tile, "x"))
        equal(int(geometry["miptail_first_level"]), self.tail)
        equal(int(geometry["miptail_size"]), self.tail_tiles * TILE)

    def spell(self, values, separator):
        return separator.join(map(str, values[: self.rank]))

    def lay_out(self, tail_bytes):
        w, h, d = self.tile
        for layer in range(self.layers):
            for level, (width, height, depth) in enumerate(self.levels[: self.tail]):
                for z, y, x in itertools.product(range(depth), range(height), range(0, width, w)):
                    place = (z % d * h + y % h) * w * self.element
                    length = min(w, width - x) * self.element
                    yield (layer, level, x // w, y // h, z // d), place, length
            at = layer * tail_bytes * self.single
            end = at + tail_bytes
            while at < end:
                length = min(end - at, TILE - at % TILE)
                yield (0 if self.single else layer, None, at // TILE), at % TILE, length
                at += length

    def places(self):
        """Yields the offset in the file, the offset in the pool or None, and the length."""
        offset = 0
        for tile, place, length in self.runs:
            yield offset, self.bound[tile] + place if tile in self.bound else None, length
            offset += length

    def span(self, count):
        first = self.rng.choice((0, self.rng.randrange(count)))
        return range(first, self.rng.choice((count, self.rng.randint(first + 1, count))))

    def selection(self):
        """Returns tiles, in order, as they are written in a command and in a record."""
        layer, level = self.rng.randrange(self.layers), self.rng.randrange(len(self.levels))
        if level >= self.tail and (not self.tail or self.rng.random() < 0.5):
            layer, span = 0 if self.single else layer, self.span(self.tail_tiles)
            offset, length = span[0] * TILE, len(span) * TILE
            words = f"miptail layer={layer} tail_offset={offset} length={length}"
            record = struct.pack("=I4xI4xQQ8x", 1, layer, offset, length)
            return [(layer, None, number) for number in span], words, record
        level %= self.tail
        sides = list(zip(self.levels[level], self.tile))
        spans = [self.span(math.ceil(size / side)) for size, side in sides]
        origin = [span[0] * side for span, side in zip(spans, self.tile)]
        extent = [min(s.stop * side, size) - s[0] * side for s, (size, side) in zip(spans, sides)]
        words = f"level={level} layer={layer} origin={self.spell(origin, ',')}"
        tiles = [(layer, level, x, y, z) for z, y, x in itertools.product(*reversed(spans))]
        record = struct.pack("=I4x8I", 0, level, layer, *origin, *extent)
        return tiles, f"{words} extent={self.spell(extent, 'x')}", record

    def rebind(self):
        bound, lines, records = dict(self.bound), [], b""
        fails = self.rng.random() < 0.2
        for left in reversed(range(self.rng.randint(1, 4))):
            tiles, words, record = self.selection()
            offset = self.rng.randrange(len(self.pool) // TILE - len(tiles) + 1) * TILE
            if fails and not left:
                offset = len(self.pool) - (len(tiles) - 1) * TILE
            records += struct.pack("=I4xQ", 1, int(attr("id", self.path))) + record
            if self.rng.random() < 0.85 or not left:
                lines.append(f"bind {self.path} {words} from=buffers/pool offset={offset}")
                pool = int(attr("id", "buffers/pool"))
                records += struct.pack("=IIQQI12x", 1, 0, pool, offset, 1)
                bound.update((tile, offset + n * TILE) for n, tile in enumerate(tiles))
            else:
                lines.append(f"unbind {self.path} {words}")
                records += struct.pack("=IIQQI12x", 2, 0, 0, 0, 1)
                bound = {tile: at for tile, at in bound.items() if tile not in tiles}
        if self.rng.random() < 0.5:
            result = outcome(ctl, "begin", *lines, "end")
        else:
            TRACE.extend(f"(as a record) {line}" for line in lines)
            result = outcome(write, "bind", 0, records)
        equal(result, "ERANGE" if fails else None)
        self.bound = self.bound if fails else bound

    def write(self):
        offset, length = some_range(self.rng, self.size)
        data = self.rng.randbytes(length)
        parts = [
            (at, max(start, offset), min(start + size, offset + length), start)
            for start, at, size in self.places()
            if start < offset + length and offset < start + size
        ]
        if any(at is None for at, *_ in parts):
            # The kernel may cut a longer write into several requests.
            if length < 4096 - offset % 4096:
                equal(outcome(write, self.path, offset, data), "ENXIO")
            return
        # Where two tiles share memory, either may win.
        if len({at // TILE for at, *_ in parts}) < len(self.tiles_in(offset, length)):
            return
        write(self.path, offset, data)
        for at, first, end, start in parts:
            self.pool[at + first - start : at + end - start] = data[first - offset : end - offset]

    def tiles_in(self, offset, length):
        return {
            tile
            for (tile, _, size), (start, _, _) in zip(self.runs, self.places())
            if start < offset + length and offset < start + size
        }

    def verify(self):
        parts = (bytes(n) if at is None else self.pool[at : at + n] for _, at, n in self.places())
        expected = b"".join(parts)
        equal(read(self.path), expected)
        offset, length = some_range(self.rng, self.size)
        equal(read(self.path, offset, length), expected[offset : offset + length])
        equal(read("buffers/pool"), self.pool)

    def rebuild_from_attribute(self):
        lines = attr("tiles", self.path).splitlines()
        ctl("begin", *(f"unbind {self.path} {line.split(' from=')[0]}" for line in lines), "end")
        equal(read(self.path), bytes(self.size))
        ctl("begin", *(f"bind {self.path} {line}" for line in lines), "end")


def arrays(rng):
    pool = bytearray(rng.randbytes(32 * TILE))
    with open("buffers/pool", "wb") as file:
        file.write(pool)
    for number in range(3):
        array = Array(rng, f"array{number}", pool)
        for _ in range(4):
            array.rebind()
            array.write()
            array.write()
            array.verify()
        array.rebuild_from_attribute()
        array.verify()
        os.remove(array.path)
    os.remove("buffers/pool")


class Mirrors:
    """Six ranges of one source, with up to three names each, in a bank that holds three. Every
    change is of whole slots, one to each 4 KiB."""

    SIZE, ROOM, SLOT = 72 * 1024, 3, 4096
    POLICIES = ("fill", "flush", "fill-and-flush", "fill-and-flush", "manual")

    def __init__(self, rng, source_device):
        self.rng, self.path = rng, f"{source_device}/buffers/source"
        self.source = bytearray(rng.randbytes(6 * self.SIZE + 7))
        with open(self.path, "wb") as file:
            file.write(self.source)
        self.names, self.pinned = {}, set()  # (range, number) -> policy
        self.memory = {}  # range -> bytes, least recently used first
        self.changed, self.owed, self.owes_all = {}, {}, {}

    def start(self, which):
        return 7 + which * self.SIZE

    def siblings(self, which):
        return [name for name in self.names if name[0] == which]

    def stays(self, which):
        return any(n in self.pinned or self.names[n] == "manual" for n in self.siblings(which))

    def copy(self, which, slots, to_source):
        for slot in slots:
            inner = slice(slot * self.SLOT, (slot + 1) * self.SLOT)
            outer = slice(self.start(which) + inner.start, self.start(which) + inner.stop)
            if to_source:
                self.source[outer] = self.memory[which][inner]
            else:
                self.memory[which][inner] = self.source[outer]
        self.changed[which] -= set(slots)
        self.owed[which] -= set(slots)
        self.owes_all[which] &= bool(self.owed[which])

    def everything(self):
        return range(self.SIZE // self.SLOT)

    def pay(self, which):
        if which in self.memory:
            slots = self.everything() if self.owes_all[which] else list(self.owed[which])
            self.copy(which, slots, True)

    def evict(self, which):
        self.pay(which)
        self.memory.pop(which, None)

    def use(self, which, policy):
        if which in self.memory:
            self.memory[which] = self.memory.pop(which)
            return None
        if len(self.memory) == self.ROOM:
            victim = next((other for other in self.memory if not self.stays(other)), None)
            if victim is None:
                return "ENOSPC"
            self.evict(victim)
        self.memory[which] = bytearray(self.SIZE)
        self.changed[which], self.owed[which], self.owes_all[which] = set(), set(), False
        if "fill" in policy:
            self.copy(which, self.everything(), False)
        return None

    def create(self, name, path):
        which, policy = name[0], self.rng.choice(self.POLICIES)
        expected = self.use(which, policy) if policy == "manual" else None
        words = f"from={self.path} offset={self.start(which)} length={self.SIZE}"
        equal(outcome(ctl, f"map {path} {words} bank=l2 policy={policy}"), expected)
        if not expected:
            self.names[name] = policy

    def remove(self, name, path):
        TRACE.append(f"rm {path}")
        ctl(f"unpin {path}")
        os.remove(path)
        self.pinned.discard(name)
        if "flush" in self.names.pop(name):
            self.pay(name[0])
        if not self.siblings(name[0]):
            self.memory.pop(name[0], None)

    def access(self, name, path, verb, slots):
        which, policy = name[0], self.names[name]
        offset, length = slots[0] * self.SLOT, len(slots) * self.SLOT
        expected, data = self.use(which, policy), self.rng.randbytes(length)
        if verb == "write":
            equal(outcome(write, path, offset, data), expected)
        elif verb == "fill":
            equal(outcome(ctl, f"fill {path} offset={offset} length={length}"), expected)
        elif expected:
            equal(outcome(ctl, f"prefetch {path}"), expected)
        else:
            equal(read(path), self.memory[which])
        if verb == "write" and not expected:
            self.memory[which][offset : offset + length] = data
            self.changed[which] |= set(slots)
            self.owed[which] |= set(slots) if "flush" in policy else set()
            self.owes_all[which] |= policy == "flush"
        elif verb == "fill" and not expected:
            self.copy(which, slots, False)

    def command(self, name, path, verb, slots):
        which, expected = name[0], None
        pinned = [other for other in self.siblings(which) if other in self.pinned]
        if verb == "flush":
            path += f" offset={slots[0] * self.SLOT} length={len(slots) * self.SLOT}"
            if which in self.memory:
                self.copy(which, slots, True)
        elif verb == "evict":
            expected = "EBUSY" if self.stays(which) else self.evict(which)
        elif verb == "pin":
            expected = "EBUSY" if set(pinned) - {name} else self.use(which, self.names[name])
            self.pinned |= set() if expected else {name}
        elif verb == "unpin":
            self.pinned.discard(name)
        elif pinned or (which in self.memory and self.changed[which]):
            expected = "EBUSY"
        elif self.stays(which):
            return
        else:
            self.memory.pop(which, None)
        equal(outcome(ctl, f"{verb} {path}"), expected)

    def step(self):
        name = self.rng.randrange(6), self.rng.randrange(2)
        path, first = "regions/m{}-{}".format(*name), self.rng.choice(self.everything())
        slots = self.everything()[first : first + self.rng.randint(1, 9)]
        verb = self.rng.choice(
            ["read", "write"] * 4
            + ["fill", "flush", "evict", "pin", "unpin", "unpin", "invalidate", "rm", "source"]
        )
        if name not in self.names:
            self.create(name, path)
        elif verb == "rm":
            self.remove(name, path)
        elif verb == "source":
            offset, length = some_range(self.rng, len(self.source))
            self.source[offset : offset + length] = self.rng.randbytes(length)
            write(self.path, offset, self.source[offset : offset + length])
        elif verb in ("read", "write", "fill"):
            self.access(name, path, verb, slots)
        else:
            self.command(name, path, verb, slots)

    def verify(self):
        equal(read(self.path), self.source)
        for name in self.names:
            resident = int(attr("resident", "regions/m{}-{}".format(*name)))
            equal((name, resident), (name, self.SIZE * (name[0] in self.memory)))


def mirrors(rng, source_device):
    model = Mirrors(rng, source_device)
    for _ in range(250):
        model.step()
        model.verify()
    for name in list(model.names):
        model.remove(name, "regions/m{}-{}".format(*name))
    model.verify()
    os.remove(model.path)


def main(kind, seed, device, *arguments):
    os.chdir(device)
    with traced(seed):
        {"array": arrays, "mirror": mirrors}[kind](random.Random(int(seed)), *arguments)


main(*sys.argv[1:])
