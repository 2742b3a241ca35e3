"""Runs each operation again and again, failing its first call of one kind, then its second..."""

import argparse
import collections
import contextlib
import errno
import itertools
import mmap
import os
import random
import sys

import rig
from bank_scenes import Addressed, Metered
from region_scenes import Regions
from scenes import NEW, OLD, Scene

from prelude import MNT, Broken, K, eventually, is_mounted, require

SCENES = {"buffers": Scene, "regions": Regions, "addressed": Addressed, "metered": Metered}
STORE_ERRORS = (errno.EIO, errno.ENOSPC, errno.EMFILE)


class Trials:
    def __init__(self, options):
        self.options = options
        self.stage = SCENES[options.scene]
        settings = self.stage.PLAIN if options.no_store else self.stage.PAGED
        self.settings = f"{settings},access={options.access}"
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
        return self.stage(f"scene{self.scenes}", not self.options.no_store)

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
        # A file stays until unmount if its RELEASE was lost, and so does what it refers to.
        if self.starved_libfuse(lasting) and not self.clears(scene):
            return self.stop()
        eventually(lambda: self.clears(scene), "files, memory and descriptors to go")

    def clears(self, scene):
        try:
            scene.clear()
        except OSError as error:
            # The kernel tells of a mirror's last close only later.
            require(error.errno == errno.EBUSY, f"it cannot be removed: {error}")
            return False
        return scene.is_cleared() and self.daemon.descriptors() <= self.daemon.first_descriptors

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
        require(not is_mounted(MNT), "it left a dead mount")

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
        if is_mounted(MNT):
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
        require(lasting or stored["g"] == scene.files["g"].now, "one passing fault lost a file")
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
            except (Broken, OSError) as error:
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
        if is_mounted(MNT):
            rig.Daemon.detach()
        self.daemon = None

    def list(self):
        for each in self.stage.OPERATIONS:
            if not (self.options.no_store and each in self.stage.NEED_A_STORE):
                yield each.__name__, self.try_operation, each
        yield "mount", self.try_mount, None
        if self.options.no_store:
            return
        for each in self.stage.AFTER_REMOUNT:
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
    parser.add_argument("kind", choices=("store", "allocation", "device"))
    parser.add_argument("access")
    parser.add_argument("--scene", choices=SCENES, default="buffers")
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
