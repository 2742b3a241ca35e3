"""Crashes a busy daemon, or its store's disk, again and again, and checks what is left."""

import argparse
import contextlib
import errno
import mmap
import os
import random
import sys
import threading
import time

import rig
from ledger import File, Name, overlaid, resized
from rig import BUFFERS, stat_of

from prelude import (
    DEV,
    STORE,
    Broken,
    K,
    ctl,
    eventually,
    fsync,
    opened,
    punch,
    require,
    write_all,
)

WORKERS = 3
NAMES = ("a", "b", "c", "d", "e")
LARGEST = 500 * K
DEVICE = f"store={STORE},size=2M"
# Longer than write-back and sealing take to begin.
LULL_SECONDS = 1.4


class Worker:
    """Changes the files of one directory, and keeps its ledger."""

    def __init__(self, directory, survives_unsynced):
        self.directory = directory
        self.survives_unsynced = survives_unsynced
        self.names = {name: Name() for name in (*NAMES, "draft")}
        self.steps = self.acknowledgements = 0

    def path(self, name):
        return f"{BUFFERS}/{self.directory}/{name}"

    def run(self, seed, struck, awake):
        self.chance, self.struck = random.Random(seed), struck
        self.trace, self.failure = [], None
        try:
            while awake.wait() and not struck.is_set():
                self.step()
        except Exception as error:
            self.failure = None if struck.is_set() else error

    def step(self):
        name = self.chance.choice(NAMES)
        file = self.names[name].file
        steps = self.STEPS if file else (Worker.create, Worker.publish)
        step = self.chance.choice(steps)
        self.trace.append(f"{step.__name__} {name}")
        step(self, name, file)
        self.steps += 1

    def returned(self):
        """A call that was under way at the crash has promised nothing."""
        if self.struck.is_set():
            raise InterruptedError

    def acknowledged(self, *things):
        self.returned()
        self.acknowledgements += 1
        for thing in things:
            if thing:
                thing.acknowledge()

    def named(self, *names):
        """Names reach the store at once, which is enough unless the power fails."""
        if self.survives_unsynced:
            self.acknowledged(*(self.names[name] for name in names))

    def pick_range(self, limit):
        offset = self.chance.randrange(limit)
        length = self.chance.randint(1, self.chance.choice((100, 70 * K, LARGEST)))
        if self.chance.random() < 0.3:
            offset, length = offset - offset % (64 * K), length + -length % (64 * K)
        length = min(length, limit - offset)
        self.trace[-1] += f" {offset}+{length}"
        return offset, length

    def create(self, name, _):
        self.names[name].change(File())
        with opened(self.path(name), os.O_WRONLY | os.O_CREAT | os.O_EXCL):
            self.named(name)

    def remove(self, name, _):
        self.names[name].change(None)
        os.unlink(self.path(name))
        self.named(name)

    def publish(self, name, _):
        if self.names["draft"].file:
            self.remove("draft", None)
        self.create("draft", None)
        self.write("draft", self.names["draft"].file)
        data = self.names["draft"].file.now
        # Under its new name, it is whole or it is not there.
        self.names[name].change(File(data))
        self.names["draft"].change(None)
        os.rename(self.path("draft"), self.path(name))
        self.named(name, "draft")

    def write(self, name, file, flags=0):
        offset, length = self.pick_range(LARGEST)
        data = self.chance.randbytes(length)
        with self.reshaping(name, file, overlaid(file.now, offset, data), flags) as fd:
            write_all(fd, data, offset)
        return offset, length

    @contextlib.contextmanager
    def reshaping(self, name, file, data, flags=0):
        """A direct file cannot grow on a full device, so this waits for an earlier hold to end."""
        if len(data) > len(file.now):
            mine = f"/{self.directory}/{name}\n".encode()
            eventually(lambda: mine not in rig.contents(f"{DEV}/clients"), "a hold to end")
        file.change(data)
        with opened(self.path(name), os.O_WRONLY | flags) as fd:
            yield fd

    def write_synchronously(self, name, file):
        offset, length = self.write(name, file, os.O_SYNC)
        self.acknowledged(self.names[name])
        file.acknowledge_range(offset, length)

    def truncate(self, name, file):
        size = sum(self.pick_range(LARGEST))
        with self.reshaping(name, file, resized(file.now, size)) as fd:
            os.ftruncate(fd, size)

    def punch(self, name, file):
        if file.now:
            offset, length = self.pick_range(len(file.now))
            with self.reshaping(name, file, overlaid(file.now, offset, bytes(length))) as fd:
                punch(fd, offset, length)

    def write_mapped(self, name, file):
        if not file.now:
            return
        offset, length = self.pick_range(len(file.now))
        data = self.chance.randbytes(length)
        # Only a pinned file is direct.
        if self.chance.random() < 0.6:
            self.command(f"pin {self.path(name)}", errno.EDQUOT, errno.ENOSPC)
        file.change(overlaid(file.now, offset, data))
        with opened(self.path(name), os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapping:
            rig.write_mapped(mapping, data, offset)
            ctl(f"unpin {self.path(name)}")
            if self.chance.random() < 0.5:
                self.chance.choice((self.fsync, self.commit))(name, file)

    def command(self, line, *excuses):
        try:
            ctl(line)
        except OSError as error:
            if error.errno not in excuses:
                raise
            return False
        return True

    def fsync(self, name, file):
        fsync(self.path(name))
        self.acknowledged(self.names[name], file)

    def commit(self, name, file):
        ctl(f"commit {self.path(name)}")
        self.acknowledged(self.names[name], file)

    def commit_range(self, name, file):
        if file.now:
            offset, length = self.pick_range(len(file.now))
            ctl(f"commit {self.path(name)} offset={offset} length={length}")
            self.acknowledged(self.names[name])
            file.acknowledge_range(offset, length)

    def evict(self, name, file):
        if self.command(f"evict {self.path(name)}", errno.EBUSY):
            self.acknowledged(self.names[name], file)

    def fsync_directory(self, *_):
        fsync(self.path(""))
        self.acknowledged(*self.names.values())

    def commit_directory(self, *_):
        ctl(f"commit {self.path('')}")
        self.acknowledged(*self.names.values(), *(name.file for name in self.names.values()))

    def read(self, name, file):
        require(rig.contents(self.path(name)) == file.now, f"{name} reads wrongly before the crash")

    STEPS = (
        *(write,) * 6,
        *(write_mapped, publish) * 3,
        *(truncate, punch, fsync, commit, fsync_directory) * 2,
        *(write_synchronously, commit_range, evict, commit_directory, remove, read),
    )

    def story(self):
        return "\nafter: " + ", ".join(self.trace)

    def check(self):
        """Compares the directory with the ledger, which then starts afresh from it."""
        strays = set(os.listdir(self.path(""))) - set(self.names)
        require(not strays, f"{self.directory} has gained {strays}{self.story()}")
        for name, entry in self.names.items():
            found = rig.contents(self.path(name))
            objection = entry.objection(found)
            require(not objection, f"LOST: {self.directory}/{name} {objection}{self.story()}")
            self.names[name] = Name(None if found is None else File(found))


def work_until_crash(workers, chance, lull, crash):
    struck, awake = threading.Event(), threading.Event()
    threads = [
        threading.Thread(target=worker.run, args=(chance.random(), struck, awake))
        for worker in workers
    ]

    def work(steps):
        goal = sum(worker.steps for worker in workers) + steps
        awake.set()
        while sum(w.steps for w in workers) < goal and all(t.is_alive() for t in threads):
            time.sleep(0.001)

    for thread in threads:
        thread.start()
    try:
        work(chance.randrange(120))
        if lull:
            awake.clear()
            time.sleep(LULL_SECONDS)
            work(chance.randrange(20))
        time.sleep(chance.random() / 200)
    finally:
        struck.set()
        awake.set()
        crash()
        for thread in threads:
            thread.join()
    for worker in workers:
        if worker.failure:
            raise Broken(f"failed before the crash{worker.story()}") from worker.failure


def play_round(workers, chance, options, disk, injector):
    # Now and then the workers rest, so that the timer writes and seals their files.
    lull = chance.random() < options.lulls
    settings = f"{DEVICE},access={options.access},page_size={chance.choice((64, 128, 256))}K"
    daemon = rig.Daemon(f"{settings},commit_interval={int(lull)}", injector)

    def crash():
        if disk:
            disk.cut_power()
        daemon.kill()

    work_until_crash(workers, chance, lull, crash)
    daemon.detach()
    if disk:
        disk.restart()

    daemon = rig.Daemon(settings)
    try:
        ctl("verify .")
    except OSError:
        raise Broken(f"LOST: {rig.contents(f'{DEV}/errors').decode()}") from None
    for worker in workers:
        worker.check()
    require(stat_of("checksum_errors") == 0, "a checksum raised a false alarm")
    # This seals every file, so the next crash has checksums to get wrong.
    daemon.unmount()
    if disk:
        disk.flush()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crash", choices=("kill", "power"))
    parser.add_argument("access")
    parser.add_argument("rounds", type=int)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--lulls", type=float, default=0, help="the share of rounds with a pause")
    parser.add_argument("--inject", choices=rig.Injector.KINDS)
    options = parser.parse_args()

    disk = rig.Disk() if options.crash == "power" else None
    injector = rig.Injector() if options.inject else None
    if injector:
        injector.arm(options.inject)
    workers = [Worker(f"worker{number}", not disk) for number in range(WORKERS)]
    for worker in workers:
        os.mkdir(f"{STORE}/{worker.directory}")
    if disk:
        disk.flush()
    chance = random.Random(f"{options.seed} {options.crash} {options.access}")
    for number in range(1, options.rounds + 1):
        try:
            play_round(workers, chance, options, disk, injector)
        except Exception:
            print(f"seed {options.seed}, round {number}:", file=sys.stderr)
            raise
    steps = sum(worker.steps for worker in workers)
    acknowledgements = sum(worker.acknowledgements for worker in workers)
    print(f"{options.rounds} crashes, {steps} operations, {acknowledgements} acknowledgements")


main()
