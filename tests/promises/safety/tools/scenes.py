"""The operations on buffers that faults.py fails, and what each may leave behind."""

import contextlib
import mmap
import os
import random
import shutil

import rig
from ledger import File, overlaid, resized
from rig import BUFFERS, stat_of

from prelude import DEV, STORE, K, ctl, fallocate, fsync, opened, punch, require, write_all

OLD, RECENT, NEW = (random.Random(size).randbytes(size * K + 7) for size in (400, 100, 1200))
BOTH = overlaid(OLD, 150 * K, RECENT)


class Scene:
    """A directory with `f`, which is part cold and part dirty, and `g`, which is all dirty.

    An operation says what it is about to do to `files` and `either`, and then does it."""

    PAGED = f"store={STORE},size=1M,page_size=128K,commit_interval=0"
    PLAIN = "size=8M"

    def __init__(self, name, stored):
        self.here, self.there = f"{BUFFERS}/{name}", f"{STORE}/{name}"
        self.stored = stored
        self.f, self.g, self.new = (f"{self.here}/{name}" for name in ("f", "g", "new"))
        os.mkdir(self.here)
        self.put(self.f, OLD, 0)
        os.setxattr(self.f, "user.old", b"1")
        if stored:
            ctl(f"evict {self.f}")
        self.put(self.f, RECENT, 150 * K)
        self.put(self.g, RECENT, 0)
        self.files = {"f": File(BOTH), "g": File(RECENT)}
        self.either = None  # what `files` was, for an operation that is all or nothing
        self.durable = ()  # files that the store must have if the operation succeeds

    def put(self, path, data, offset, flags=os.O_CREAT):
        with opened(path, os.O_WRONLY | flags) as fd:
            write_all(fd, data, offset)

    def will_write(self, data, offset):
        self.files["f"].change(overlaid(BOTH, offset, data))

    def will_name(self, **changes):
        self.either = self.files
        self.files = {name: file for name, file in {**self.files, **changes}.items() if file}

    def read(self):
        with opened(self.f, os.O_RDONLY) as fd:
            found = b"".join(iter(lambda: os.read(fd, 1024 * K), b""))
        require(found == BOTH, "read gave wrong bytes")

    def write(self):
        self.will_write(NEW[: 100 * K], 5)
        self.put(self.f, NEW[: 100 * K], 5, 0)

    def write_more_than_fits(self):
        self.will_write(NEW, 300 * K + 1)
        self.put(self.f, NEW, 300 * K + 1, 0)

    def write_synchronously(self):
        self.durable = "f"
        self.will_write(NEW[: 300 * K], 5)
        self.put(self.f, NEW[: 300 * K], 5, os.O_SYNC)

    def write_mapped(self, path=None, start=0):
        """Through `path`, which shows f from `start` on."""
        self.durable = "f"
        self.will_write(NEW[: 20 * K], 120 * K)
        with opened(path or self.f, os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapping:
            rig.write_mapped(mapping, NEW[: 20 * K], 120 * K - start)
            os.fsync(fd)

    def write_pinned(self):
        ctl(f"pin {self.f}")
        self.write_mapped()

    def truncate(self):
        self.files["f"].change(resized(BOTH, 70 * K))
        os.truncate(self.f, 70 * K)

    def punch(self):
        self.will_write(bytes(250 * K), 10 * K)
        with opened(self.f, os.O_WRONLY) as fd:
            punch(fd, 10 * K, 250 * K)

    def punch_to_the_end(self):
        self.read()
        self.will_write(bytes(len(BOTH) - 128 * K), 128 * K)
        with opened(self.f, os.O_WRONLY) as fd:
            punch(fd, 128 * K, len(BOTH))

    def allocate(self):
        self.files["f"].change(resized(BOTH, 600 * K))
        with opened(self.f, os.O_WRONLY) as fd:
            fallocate(fd, 0, 0, 600 * K)

    def fsync(self):
        self.durable = "f"
        fsync(self.f)

    def commit(self):
        self.durable = "fg"
        ctl(f"commit {self.here}")

    def commit_in_background(self):
        self.durable = "f"
        ctl(f"commit {self.f} async\nwait {self.f}")

    def evict(self):
        self.durable = "f"
        ctl(f"evict {self.f}")

    def verify(self):
        ctl(f"verify {self.f}")

    def alloc(self):
        self.will_name(new=File(bytes(200 * K)))
        self.files["new"].sizes.append(0)
        ctl(f"alloc {self.new} size=200K dtype=uint8 shape=10")

    def batch(self):
        self.will_name(new=File(bytes(4 * K)), other=File(bytes(4 * K)))
        ctl(f"begin\nalloc {self.new} size=4K\nalloc {self.here}/other size=4K\nend")

    def create(self):
        self.will_name(new=File())
        self.put(self.new, b"", 0)

    def rename(self):
        self.durable = "f"
        self.will_name(f=self.files["g"], g=None)
        os.rename(self.g, self.f)

    def link(self):
        self.will_name(new=self.files["f"])
        os.link(self.f, self.new)

    def symlink(self):
        self.will_name(new=self.files["g"])
        os.symlink("g", self.new)
        require(os.readlink(self.new) == "g", "the link is wrong")

    def remove(self):
        self.will_name(f=None)
        os.unlink(self.f)

    def list(self):
        require(sorted(os.listdir(self.here)) == ["f", "g"], "the listing is wrong")
        os.statvfs(self.here)

    def seek(self):
        with opened(self.g, os.O_RDONLY) as fd:
            require(os.lseek(fd, 0, os.SEEK_DATA) == 0, "data was taken for a hole")
        with opened(self.f, os.O_RDONLY) as fd:
            require(os.lseek(fd, 0, os.SEEK_HOLE) == len(BOTH), "data was taken for a hole")

    def set_attributes(self):
        os.chmod(self.f, 0o600)
        os.chown(self.f, os.getuid(), os.getgid())
        os.setxattr(self.f, "user.new", b"2")
        os.removexattr(self.f, "user.old")
        require(os.listxattr(self.f) == ["user.new"], "the attributes are wrong")
        require(os.getxattr(self.f, "user.new") == b"2", "the attribute is wrong")
        require(os.stat(self.f).st_mode & 0o777 == 0o600, "the mode is wrong")

    def report(self):
        require(int(os.getxattr(self.here, "user.devmem.dirty")) > len(RECENT), "dirty is wrong")
        require(b"dirty" in os.getxattr(self.f, "user.devmem.pages"), "pages is wrong")
        with opened(f"{DEV}/stats", os.O_RDONLY) as fd:
            require(b"checksum_errors" in os.read(fd, 4 * K), "stats is cut short")

    OPERATIONS = (
        *(read, write, write_more_than_fits, write_synchronously, write_mapped, write_pinned),
        *(truncate, punch, punch_to_the_end, allocate),
        *(fsync, commit, commit_in_background, evict, verify),
        *(alloc, batch, create, rename, link, symlink, remove, list, seek, set_attributes, report),
    )

    NEED_A_STORE = (evict, verify, report)
    AFTER_REMOUNT = (read, write_synchronously, verify)

    def contents(self, directory):
        return {name: rig.contents(f"{directory}/{name}") for name in os.listdir(directory)}

    def check_success(self):
        for name in self.durable if self.stored else ():
            stored = rig.contents(f"{self.there}/{name}")
            require(stored == self.files[name].now, f"it succeeded, but the store lacks {name}")
        for file in self.files.values():
            file.acknowledge()
        self.either = None

    def check_recovery(self):
        """With the fault gone, nothing is missing, and all of it can be saved."""
        # A write that the kernel or the store dropped is reported once more.
        with contextlib.suppress(OSError):
            ctl(f"commit {self.here}")
        ctl(f"commit {self.here}")
        found = self.contents(self.here)
        complaints = [objection(files, found) for files in (self.files, self.either) if files]
        require(None in complaints, f"LOST: {complaints}")
        if not self.stored:
            return
        require(self.contents(self.there) == found, "after a commit, the store differs")
        ctl(f"verify {self.here}")
        require(stat_of("checksum_errors") == 0, "a checksum raised a false alarm")

    def clear(self):
        if os.path.exists(self.here):
            shutil.rmtree(self.here)

    def is_cleared(self):
        return not any(map(stat_of, ("used", "dirty", "pinned", "held")))


def objection(files, found):
    if set(files) != set(found):
        return f"the names are {sorted(found)}"
    complaints = ((name, file.objection(found[name])) for name, file in files.items())
    return next((f"{name} {complaint}" for name, complaint in complaints if complaint), None)
