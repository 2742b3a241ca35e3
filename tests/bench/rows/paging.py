"""The loader over a distant store, the eviction policy against LRU, and reads beside a prefetch."""

import collections
import os
import random
import statistics
import subprocess
import time
from functools import partial

from harness import (
    BUILD,
    GB_S,
    KIB,
    MIB,
    MILLISECONDS,
    PERCENT,
    Failure,
    Row,
    Skip,
    drop_cache,
    make_file,
    run,
    seconds,
)

SMALL_FILE = 128 * KIB
SMALL_FILES = 400

PAGE = 256 * KIB
PAGES = 1024
READ = 4 * KIB
SKEW = 0.9
BURST = 2000
BURSTS = 10
SCAN_PAGES = PAGES // 2

DEMAND_PAGE = 2 * MIB
DEMAND_PAUSE = 0.002
FEWEST_DEMANDS = 5


def distant_store(scene):
    """Returns a directory. A device has it as its store, with 5 ms added to each read."""
    disk, faults, scene.store = scene.directory(), scene.directory(), scene.directory()
    for fault in "late-read", "page-cache":
        (faults / fault).touch()
    command = [BUILD / "tests/common/faultfs", disk, faults, scene.store]
    scene.serve("faultfs", command, scene.store)
    scene.device = scene.mount(store=scene.store, size=scene.size + 256 * MIB)
    (disk / "model").mkdir()
    return disk / "model"


def distant_file(scene):
    scene.bytes = scene.size // 4
    make_file(distant_store(scene) / "file", scene.bytes)


def distant_small_files(scene):
    scene.bytes = SMALL_FILES * SMALL_FILE
    model = distant_store(scene)
    for number in range(SMALL_FILES):
        (model / str(number)).write_bytes(os.urandom(SMALL_FILE))


def cold_files(scene):
    files = list((scene.store / "model").iterdir())
    for path in files:
        drop_cache(path)
    return files


def distant_prefetch(scene):
    scene.device.ctl("evict buffers/model")
    cold_files(scene)
    before = scene.device.stat("store_read_bytes")
    elapsed = seconds(scene.device.ctl, "prefetch buffers/model")
    if scene.device.stat("store_read_bytes") - before != scene.bytes:
        raise Failure("prefetch did not load the model once")
    return scene.bytes / elapsed


def distant_cat(scene):
    cat = partial(subprocess.run, stdout=subprocess.DEVNULL, check=True)
    return scene.bytes / seconds(cat, ["cat", *cold_files(scene)])


def make_hole(path, pages):
    """Its contents do not matter, since only the counters are looked at."""
    with path.open("wb") as file:
        file.truncate(pages * PAGE)
    return path


def skewed(scene):
    scene.store = scene.directory()
    make_hole(scene.store / "set", PAGES)
    scene.seeds = collections.Counter()


def bursts(scene, side):
    """Lists of offsets. Each side gets the same ones in the same round."""
    scene.seeds[side] += 1
    chance = random.Random(scene.seeds[side])
    pages = chance.sample(range(PAGES), PAGES)
    weights = [rank**-SKEW for rank in range(1, PAGES + 1)]
    for _ in range(BURSTS + 1):
        chosen = chance.choices(pages, weights, k=BURST)
        yield [page * PAGE + chance.randrange(0, PAGE, READ) for page in chosen]


def hit_rate(loads):
    """The first burst fills the device, and is not counted."""
    return 1 - sum(loads[1:]) / (BURSTS * BURST)


def our_hits(scans, scene):
    loads = []
    with scene.inner() as inner:
        device = inner.mount(
            store=scene.store, size=PAGES // 2 * PAGE, page_size=PAGE, access="copy"
        )
        file = inner.enter_context((device.buffers / "set").open("rb", buffering=0))
        for number, burst in enumerate(bursts(scene, ("ours", scans))):
            before = device.stat("store_read_bytes")
            for offset in burst:
                os.pread(file.fileno(), READ, offset)
            loads.append((device.stat("store_read_bytes") - before) // PAGE)
            if scans:
                # A new file each time, so that no scan is a second use.
                scan = make_hole(scene.store / f"scan-{number}", SCAN_PAGES)
                run("dd", f"if={device.buffers / scan.name}", "of=/dev/null", "bs=128K")
    return hit_rate(loads)


def lru_hits(scans, scene):
    resident = collections.OrderedDict()

    def is_loaded(page):
        absent = page not in resident
        resident[page] = None
        resident.move_to_end(page)
        if len(resident) > PAGES // 2:
            resident.popitem(last=False)
        return absent

    loads = []
    for number, burst in enumerate(bursts(scene, ("lru", scans))):
        loads.append(sum(is_loaded(offset // PAGE) for offset in burst))
        for page in range(SCAN_PAGES if scans else 0):
            is_loaded((number, page))
    return hit_rate(loads)


def two_files(scene):
    if run("stat", "--file-system", "--format=%T", scene.disk).strip() == "tmpfs":
        raise Skip(f"{scene.disk} is a tmpfs; name a directory on a disk with --disk")
    store = scene.directory()
    for name, size in ("large", scene.size), ("wanted", scene.size // 4):
        drop_cache(make_file(store / name, size))
    scene.device = scene.mount(store=store, size=2 * scene.size, access="copy")


def demand_latency(busy, scene):
    """The median of reads that each miss, and that end before the prefetch does."""
    device = scene.device
    device.ctl("evict buffers")
    # Backwards, so that nothing is read ahead.
    offsets = range(scene.size // 4 - DEMAND_PAGE, -1, -2 * DEMAND_PAGE)
    times = []
    with (device.buffers / "wanted").open("rb", buffering=0) as file:
        if busy:
            device.ctl("prefetch buffers/large async")
        for offset in offsets:
            time.sleep(DEMAND_PAUSE)
            elapsed = seconds(os.pread, file.fileno(), READ, offset)
            if busy and not (device.path / "jobs").read_text():
                break
            times.append(elapsed)
    device.ctl("wait")
    if len(times) < FEWEST_DEMANDS:
        raise Failure(f"the prefetch lasted for only {len(times)} reads; raise --size")
    return statistics.median(times)


def distant_row(name, fixture):
    sides = distant_prefetch, distant_cat
    return Row(name, fixture, *sides, GB_S, at_least=4.0, rounds=3, warm_up=False)


def hit_row(name, scans, at_least):
    sides = partial(our_hits, scans), partial(lru_hits, scans)
    return Row(name, skewed, *sides, PERCENT, at_least=at_least, rounds=3, warm_up=False)


LATENCIES = partial(demand_latency, True), partial(demand_latency, False)

ROWS = [
    distant_row("paging/distant-file", distant_file),
    distant_row("paging/distant-small-files", distant_small_files),
    hit_row("paging/zipf", False, 1.01),
    hit_row("paging/zipf-with-scans", True, 1.1),
    Row("paging/read-beside-prefetch", two_files, *LATENCIES, MILLISECONDS, at_most=2.0, rounds=5),
]
