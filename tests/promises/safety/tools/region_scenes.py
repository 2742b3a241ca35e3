"""The operations on regions that faults.py fails, and attaching."""

import contextlib
import ctypes
import os
import shutil
import struct

import rig
from ledger import File, overlaid
from scenes import BOTH, NEW, RECENT, Scene

from prelude import DEV, K, ctl, fsync, let_daemon_take_descriptors, opened, require

TILE = 64 * K
HOLE = None

LIBRARY = ctypes.CDLL(f"{rig.BUILD}/libdevmemfs.so.0")
LIBRARY.devmemfs_attachment_data.restype = ctypes.c_void_p


@contextlib.contextmanager
def attached(path, writable=False):
    """Gives the address of the file's memory."""
    attachment = ctypes.c_void_p()
    with contextlib.ExitStack() as later:
        with opened(path, os.O_RDWR if writable else os.O_RDONLY) as fd:
            result = LIBRARY.devmemfs_attach(fd, writable << 2, ctypes.byref(attachment), None)
            if result:
                raise OSError(-result, os.strerror(-result))
            # Closing the file can fail too.
            later.callback(LIBRARY.devmemfs_detach, attachment)
        yield LIBRARY.devmemfs_attachment_data(attachment)


def read(path):
    with opened(path, os.O_RDONLY) as fd:
        return b"".join(iter(lambda: os.read(fd, 1024 * K), b""))


def window(offset, length):
    return lambda f: f[offset : offset + length]


def tiles(*offsets):
    return lambda f: b"".join(bytes(TILE) if at is HOLE else f[at : at + TILE] for at in offsets)


class Regions(Scene):
    """Beside the buffers: a view, a mirror that is not resident, and a half-bound array, all of
    `f`; and a mirror of `g` with changes to flush.

    `shows` says how each region's bytes follow from those of `f`, and `showed` what they did before
    an operation that is all or nothing. What a mirror holds is judged once it has been flushed."""

    def __init__(self, name, stored):
        super().__init__(name, stored)
        self.regions = f"{DEV}/regions/{name}"
        self.view, self.cold, self.warm, self.array, self.made = (
            f"{self.regions}/{name}" for name in ("view", "cold", "warm", "array", "made")
        )
        os.mkdir(self.regions)
        ctl(
            f"view {self.view} from={self.f} offset=100K length=200K\n"
            f"map {self.cold} from={self.f} offset=20K length=200K\n"
            f"map {self.warm} from={self.g}\n" + self.half_bound(self.array)
        )
        self.put(self.warm, NEW[: 10 * K], 5, 0)
        self.files["g"] = File(overlaid(RECENT, 5, NEW[: 10 * K]))
        self.shows = {"view": window(100 * K, 200 * K), "array": tiles(TILE, HOLE)}
        self.showed = None

    def half_bound(self, path):
        return (
            f"array {path} dtype=uint8 extent=256x512\n"
            f"bind {path} origin=0,0 extent=256x256 from={self.f} offset=64K"
        )

    def will_show(self, **changes):
        self.showed = self.shows
        self.shows = {name: how for name, how in {**self.shows, **changes}.items() if how}

    def make_view(self):
        self.will_show(made=window(110 * K, 12))
        ctl(f"view {self.made} from={self.view} offset=10K dtype=uint32 shape=3")

    def read_view(self):
        require(read(self.view) == self.shows["view"](BOTH), "the view gave wrong bytes")

    def write_view(self):
        self.durable = "f"
        self.will_write(NEW[: 60 * K], 105 * K)
        self.put(self.view, NEW[: 60 * K], 5 * K, 0)
        fsync(self.view)

    def write_view_mapped(self):
        self.write_mapped(self.view, 100 * K)

    def rename_view(self):
        self.will_show(made=self.shows["view"], view=None)
        os.rename(self.view, self.made)

    def make_mirror(self):
        self.will_show(made=lambda _: bytes(100 * K))
        ctl(f"map {self.made} from={self.f} offset=300K length=100K policy=manual")

    def read_mirror(self):
        require(read(self.cold) == BOTH[20 * K : 220 * K], "the mirror gave wrong bytes")

    def fill_and_pin(self):
        ctl(f"fill {self.cold} length=150K\npin {self.cold}")
        self.read_mirror()

    def write_mirror(self):
        self.will_write(NEW[: 60 * K], 110 * K)
        self.put(self.cold, NEW[: 60 * K], 90 * K, 0)

    def flush(self):
        self.write_mirror()
        self.durable = "fg"
        ctl(f"flush {self.cold}\nflush {self.warm}\ncommit {self.here}")

    def evict_mirror(self):
        ctl(f"evict {self.warm}")

    def remove_mirror(self):
        os.unlink(self.warm)

    def register(self):
        self.will_show(made=lambda _: RECENT[7:])
        let_daemon_take_descriptors()
        with open(os.memfd_create("memory"), "wb", buffering=0) as memory:
            memory.write(RECENT)
            ctl(f"register {self.made} fd={memory.fileno()} offset=7")

    def make_array(self):
        self.will_show(made=tiles(TILE, HOLE))
        ctl(f"begin\n{self.half_bound(self.made)}\nend")

    def rebind(self):
        self.will_show(array=tiles(HOLE, 4 * TILE))
        ctl(
            f"begin\nbind {self.array} origin=0,0 extent=256x512 from={self.f} offset=192K\n"
            f"unbind {self.array} origin=0,0 extent=256x256\nend"
        )

    def bind_by_records(self):
        self.will_show(array=tiles(2 * TILE, 0))
        array, pool = (int(os.getxattr(path, "user.devmem.id")) for path in (self.array, self.f))
        records = (
            struct.pack("IQI4x8I2I2Q4I", 0, array, 0, 0, 0, 0, y, 0, 256, 256, 1, 1, 0, *rest)
            for y, *rest in ((0, pool, 2 * TILE, 1, 0, 0, 0), (256, pool, 0, 1, 0, 0, 0))
        )
        with opened(f"{DEV}/bind", os.O_WRONLY) as fd:
            os.write(fd, b"".join(records))
            os.fsync(fd)

    def use_array(self):
        self.durable = "f"
        require(read(self.array) == self.shows["array"](BOTH), "the array gave wrong bytes")
        require(b"from=" in os.getxattr(self.array, "user.devmem.tiles"), "tiles is wrong")
        self.will_write(NEW[: 30 * K], TILE + 5)
        self.put(self.array, NEW[: 30 * K], 5, 0)
        fsync(self.array)

    def attach(self):
        with attached(self.f) as address:
            require(ctypes.string_at(address, len(BOTH)) == BOTH, "attach gave wrong bytes")

    def attach_and_write(self):
        self.durable = "f"
        self.will_write(NEW[: 60 * K], 105 * K)
        with attached(self.view, writable=True) as address:
            ctypes.memmove(address + 5 * K, NEW, 60 * K)
        fsync(self.f)

    def attach_mirror(self):
        self.will_write(NEW[: 60 * K], 110 * K)
        with attached(self.cold, writable=True) as address:
            ctypes.memmove(address + 90 * K, NEW, 60 * K)

    OPERATIONS = (
        *(make_view, read_view, write_view, write_view_mapped, rename_view),
        *(make_mirror, read_mirror, fill_and_pin, write_mirror, flush, evict_mirror, remove_mirror),
        *(register, make_array, rebind, bind_by_records, use_array),
        *(attach, attach_and_write, attach_mirror),
    )
    AFTER_REMOUNT = ()

    def check_success(self):
        super().check_success()
        self.showed = None

    def check_recovery(self):
        names = set(os.listdir(self.regions)) - {"cold", "warm"}
        found, f = (
            {name: rig.contents(f"{self.regions}/{name}") for name in names},
            rig.contents(self.f),
        )
        allowed = (shows for shows in (self.shows, self.showed) if shows)
        expected = [{name: how(f) for name, how in shows.items()} for shows in allowed]
        require(found in expected, f"the regions are wrong: {sorted(found)}")
        # The newest may be a view of another.
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.made)
        shutil.rmtree(self.regions)
        super().check_recovery()
