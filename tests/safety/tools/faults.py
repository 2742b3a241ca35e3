"""Runs each operation again and again, failing its first call of one kind, then its second..."""

import argparse
import collections
import contextlib
import errno
import itertools
import mmap
import os
import random
import shutil
import sys

import rig
from ledger import File, overlaid, resized
from rig import BUFFERS, STORE, K, ctl, opened, require, slurp

PAGED = f"store={STORE},size=1M,page_size=128K,commit_interval=0"
PLAIN = "size=8M"
OLD, RECENT, NEW = (random.Random(size).randbytes(size * K + 7) for size in (400, 100, 1200))
BOTH = overlaid(OLD, 150 * K, RECENT)
STORE_ERRORS = (errno.EIO, errno.ENOSPC, errno.EMFILE)


class Scene:
    """A directory with `f`, which is part cold and part dirty, and `g`, which is all dirty.

    An operation says what it is about to do to `files` and `either`, and then does it."""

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
            rig.write_all(fd, data, offset)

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

    def write_mapped(self):
        self.durable = "f"
        self.will_write(NEW[: 20 * K], 120 * K)
        with opened(self.f, os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapping:
            rig.write_mapped(mapping, NEW[: 20 * K], 120 * K)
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
            rig.punch(fd, 10 * K, 250 * K)

    def allocate(self):
        self.files["f"].change(resized(BOTH, 600 * K))
        with opened(self.f, os.O_WRONLY) as fd:
            rig.fallocate(fd, 0, 0, 600 * K)

    def fsync(self):
        self.durable = "f"
        rig.fsync(self.f)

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
        with opened(f"{rig.DEV}/stats", os.O_RDONLY) as fd:
            require(b"checksum_errors" in os.read(fd, 4 * K), "stats is cut short")

    OPERATIONS = (
        *(read, write, write_more_than_fits, write_synchronously, write_mapped, write_pinned),
        *(truncate, punch, allocate, fsync, commit, commit_in_background, evict, verify),
        *(alloc, batch, create, rename, link, symlink, remove, list, seek, set_attributes, report),
    )

    NEED_A_STORE = (evict, verify, report)

    def contents(self, directory):
        return {name: slurp(f"{directory}/{name}") for name in os.listdir(directory)}

    def check_success(self):
        for name in self.durable if self.stored else ():
            stored = slurp(f"{self.there}/{name}")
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
        require(rig.stat_of("checksum_errors") == 0, "a checksum raised a false alarm")


def objection(files, found):
    if set(files) != set(found):
        return f"the names are {sorted(found)}"
    complaints = ((name, file.objection(found[name])) for name, file in files.items())
    return next((f"{name} {complaint}" for name, complaint in complaints if complaint), None)


class Trials:
    def __init__(self, options):
        self.options = options
        self.settings = f"{PLAIN if options.no_store else PAGED},access={options.access}"
        self.chance = random.Random(options.seed)
        self.injector = rig.Injector()
        self.calls = collections.Counter()
        self.errors_seen = self.failures = self.scenes = 0
        self.daemon = None

    def arm(self, number, lasting):
        last = rig.Injector.FOREVER if lasting else number
        self.injector.arm(self.options.kind, number, last, self.chance.choice(STORE_ERRORS))

    def starved_libfuse(self, lasting):
        """It refuses a request that it has no memory for, and the daemon never hears of it."""
        by_libfuse = b"libfuse" in self.injector.plan.failed_path
        return self.options.kind == "allocation" and (lasting or by_libfuse)

    def scene(self):
        self.daemon = self.daemon or rig.Daemon(self.settings, self.injector)
        self.scenes += 1
        return Scene(f"scene{self.scenes}", not self.options.no_store)

    def try_after_remount(self, operation, number, lasting):
        """The operation is the first to need the file's name and its sealed checksums."""
        scene = self.scene()
        self.stop()
        self.daemon = rig.Daemon(self.settings, self.injector)
        self.try_operation(operation, number, lasting, scene)

    def try_operation(self, operation, number, lasting, scene=None):
        scene = scene or self.scene()
        plan = self.injector.plan
        self.arm(number, lasting)
        try:
            operation(scene)
        except OSError as error:
            self.errors_seen += 1
            require(self.injector.disarm(), f"it failed unprovoked: {error}")
            # Undoing a batch needs a store that works.
            if lasting and operation is Scene.batch and scene.stored:
                for name in set(os.listdir(scene.here)) - set(scene.either):
                    os.unlink(f"{scene.here}/{name}")
            # A caller acts on these, and would take a file for missing.
            require(error.errno not in (errno.ENOENT, errno.ENODATA), f"it gave {error}")
        else:
            unsynced = self.injector.disarm() == "fsync" and lasting and scene.durable
            ours = plan.failed_path.decode().startswith(scene.there)
            require(not (unsynced and ours), "it succeeded although the store could not sync")
            scene.check_success()
        scene.check_recovery()
        shutil.rmtree(scene.here)
        # A file stays until unmount if its RELEASE was lost, or if its removal could not be seen.
        unseen = lasting and operation in (Scene.remove, Scene.rename)
        if (unseen or self.starved_libfuse(lasting)) and rig.stat_of("used"):
            return self.stop()
        rig.eventually(lambda: not rig.stat_of("used"), "device memory to be given back")

    def try_mount(self, _, number, lasting):
        self.stop()
        self.arm(number, lasting)
        daemon = rig.Daemon(self.settings, self.injector)
        self.injector.disarm()
        if daemon.mounted:
            self.daemon = daemon
            self.scene().check_recovery()
            return self.stop()
        self.errors_seen += 1
        require(daemon.wait() == 1 and "devmemfs: " in daemon.said(), f"it said {daemon.said()!r}")
        require(not rig.is_mounted(rig.MNT), "it left a dead mount")

    def try_unmount(self, _, number, lasting):
        scene = self.scene()
        self.arm(number, lasting)
        self.daemon.detach()
        self.check_exit(scene, lasting)

    def try_terminate(self, _, number, lasting):
        scene = self.scene()
        scene.will_write(NEW[: 20 * K], 120 * K)
        with open(scene.f, "r+b", buffering=0) as file, mmap.mmap(file.fileno(), 0) as mapping:
            rig.write_mapped(mapping, NEW[: 20 * K], 120 * K)
            # This pushes the file out, so that taking the mapped pages means loading it again.
            scene.put(scene.new, NEW, 0)
            os.unlink(scene.new)
            self.arm(number, lasting)
            self.daemon.process.terminate()
            self.daemon.wait()
            with contextlib.suppress(OSError):
                file.close()
        if rig.is_mounted(rig.MNT):
            self.daemon.detach()
        self.check_exit(scene, lasting, "g" if self.starved_libfuse(lasting) else "fg")

    def check_exit(self, scene, lasting, durable="fg"):
        daemon, self.daemon = self.daemon, None
        status = daemon.wait()
        self.injector.disarm()
        if status == 0:
            scene.durable = durable
            return scene.check_success()
        self.errors_seen += 1
        require(status == 1, f"it ended with {status}")
        require("could be saved" in daemon.said(), f"it said {daemon.said()!r}")
        stored = scene.contents(scene.there)
        require(lasting or stored["g"] == RECENT, "one passing fault lost a file")
        scene.files["f"].versions.append(OLD)
        require(not scene.files["f"].objection(stored["f"]), "LOST: what was committed")

    def stop(self):
        if self.daemon:
            daemon, self.daemon = self.daemon, None
            daemon.unmount()

    def sweep(self, name, trial, operation, lasting):
        """Ends when the operation no longer makes that many calls."""
        every = self.options.every
        for number in itertools.count(self.chance.randint(1, every), every):
            try:
                trial(operation, number, lasting)
            except (rig.Broken, OSError) as error:
                self.complain(f"{name}, from call" if lasting else f"{name}, call", number, error)
            call = self.injector.disarm()
            if not call:
                return
            self.calls[call] += 1

    def complain(self, what, number, error):
        plan = self.injector.plan
        call = f"{plan.failed_call.decode()} {plan.failed_path.decode()}".strip()
        status = self.daemon and self.daemon.process.poll()
        print(f"{what} {number} ({call}): {error}; exit status {status}", file=sys.stderr)
        self.injector.disarm()
        self.failures += 1
        if self.daemon and self.daemon.is_alive():
            self.daemon.kill()
        if rig.is_mounted(rig.MNT):
            rig.Daemon.detach()
        self.daemon = None

    def list(self):
        for each in Scene.OPERATIONS:
            if not (self.options.no_store and each in Scene.NEED_A_STORE):
                yield each.__name__, self.try_operation, each
        yield "mount", self.try_mount, None
        if self.options.no_store:
            return
        for each in (Scene.read, Scene.write_synchronously, Scene.verify):
            yield f"first_{each.__name__}", self.try_after_remount, each
        yield "unmount", self.try_unmount, None
        yield "terminate", self.try_terminate, None

    def run(self):
        for trial, lasting in itertools.product(self.list(), (False, True)):
            name = trial[0]
            # A daemon that cannot save takes a second to give up.
            slow = lasting and name in ("unmount", "terminate") and self.options.every > 1
            if not slow and name in (self.options.only or [name]):
                self.sweep(*trial, lasting)
        self.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("store", "allocation"))
    parser.add_argument("access")
    parser.add_argument("--every", type=int, default=1, help="try only every Nth call")
    parser.add_argument("--only", nargs="+", help="try only these operations")
    parser.add_argument("--no-store", action="store_true")
    parser.add_argument("--seed", default="1")
    trials = Trials(parser.parse_args())
    trials.run()
    require(not trials.failures, f"{trials.failures} trials failed")
    require(trials.errors_seen, "no fault reached a caller")
    total, names = sum(trials.calls.values()), " ".join(sorted(trials.calls))
    print(f"{total} faults, of which {trials.errors_seen} failed the caller, in: {names}")


main()
