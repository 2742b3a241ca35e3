"""Things done to buffers/f beside a live mapping of it."""

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from prelude import LIBC, STORED, K, chance, ctl, eventually, punch

PAGE = mmap.PAGESIZE
SIZE = 64 * PAGE
FILE = Path("buffers/f")


def address_of(mapping):
    return ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapping)))


def cached_pages(mapping):
    flags = (ctypes.c_ubyte * (len(mapping) // PAGE))()
    assert LIBC.mincore(address_of(mapping), ctypes.c_size_t(len(mapping)), flags) == 0
    return sum(flag & 1 for flag in flags)


def map_once(fd):
    mmap.mmap(fd, 0, prot=mmap.PROT_READ).close()


def by_attribute(path, command):
    return lambda: os.setxattr(path, "user.devmem.ctl", command.encode())


def and_remove(*commands):
    def run():
        for command in commands:
            ctl(command)
        Path("regions/r").read_bytes()
        os.unlink("regions/r")

    return run


def rename_and_back():
    FILE.rename("buffers/g")
    os.rename("buffers/g", FILE)


def pages_stay():
    """A page that is dropped while a direct read has it pinned loses that read."""
    FILE.write_bytes(bytes(SIZE))
    early = os.open(FILE, os.O_RDONLY)
    fd = os.open(FILE, os.O_RDWR)
    mapping = mmap.mmap(fd, SIZE)
    disturbances = {
        "an open": lambda: FILE.open("rb").close(),
        "an open to write": lambda: FILE.open("r+b").close(),
        "a read": FILE.read_bytes,
        "a write": lambda: os.pwrite(fd, mapping[100:200], 100),
        "mapping a new open": lambda: map_once(os.open(FILE, os.O_RDONLY)),
        "mapping an older open": lambda: map_once(early),
        "fsync": lambda: os.fsync(early),
        "SEEK_HOLE": lambda: os.lseek(early, 0, os.SEEK_HOLE),
        "a hash": lambda: os.getxattr(FILE, "user.devmem.xxh128"),
        "a rename": rename_and_back,
        "chmod": lambda: FILE.chmod(0o600),
        "growth by truncate": lambda: os.ftruncate(fd, os.fstat(fd).st_size + 2 * PAGE),
        "growth by fallocate": lambda: os.posix_fallocate(fd, os.fstat(fd).st_size, 100),
        "growth by write": lambda: os.pwrite(fd, b"x", os.fstat(fd).st_size) and FILE.stat(),
        "commit by the file's attribute": by_attribute(FILE, "commit"),
        "commit by the device's attribute": by_attribute(".", "commit"),
        "commit by the mount's attribute": by_attribute("..", "commit"),
        **{
            verb: lambda verb=verb: ctl(f"{verb} {FILE}")
            for verb in ["commit", "invalidate", "prefetch", "pin", "unpin"]
            + ["verify", "evict", "unmap"] * STORED
        },
        "a view": and_remove(f"view regions/r from={FILE}", "invalidate regions/r"),
        "a mirror": and_remove(f"map regions/r from={FILE}", "fill regions/r", "evict regions/r"),
        "an open of a file that was a source": lambda: FILE.open("rb").close(),
    }
    for name, disturb in disturbances.items():
        data = chance.randbytes(SIZE)
        mapping[:] = data
        disturb()
        assert cached_pages(mapping) == SIZE // PAGE, f"{name} dropped pages"
        assert mapping[:] == data, f"{name} changed the mapping"
        if STORED and name.startswith("commit"):
            assert Path(os.environ["STORE"], "f").read_bytes()[:SIZE] == data, f"{name} missed some"


@contextlib.contextmanager
def killing(*children):
    """Ends these processes after the block."""
    try:
        yield
    finally:
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def stores_to_first_byte():
    """Another process keeps the first page dirty, and keeps having it written back."""
    ready, tell = os.pipe()
    child = os.fork()
    if not child:
        try:
            mapping = mmap.mmap(os.open(FILE, os.O_RDWR), PAGE)
            mapping[0] ^= 1
            os.write(tell, b"!")
            while True:
                mapping[0] ^= 1
                LIBC.madvise(address_of(mapping), ctypes.c_size_t(PAGE), mmap.MADV_DONTNEED)
                time.sleep(0.00005)
        finally:
            os._exit(1)
    os.close(tell)
    assert os.read(ready, 1) == b"!"
    return killing(child)


def writes_stay():
    """Each way of writing part of a page, while a mapping writes another part of it."""
    at, length, rounds = 2 * K, 512, 60
    FILE.write_bytes(bytes(SIZE))
    early = os.open(FILE, os.O_WRONLY)
    source = os.open("buffers/source", os.O_RDWR | os.O_CREAT)
    aligned = mmap.mmap(-1, length)

    def direct(data):
        aligned[:] = data
        os.pwrite(direct_fd, aligned, at)

    def copy(data):
        os.pwrite(source, data, 0)
        assert os.copy_file_range(source, fd, length, 0, at) == length

    def hole(data):
        os.pwrite(fd, data, at)
        punch(fd, at, length)
        return bytes(length)

    def view(data):
        with open("regions/view", "r+b") as file:
            file.write(data)

    def mirror(data):
        with open("regions/mirror", "r+b") as file:
            file.write(data)
        ctl("flush regions/mirror")

    def check(name, write):
        for _ in range(rounds):
            data = chance.randbytes(length)
            expected = write(data)
            expected = expected if isinstance(expected, bytes) else data
            assert os.pread(fd, length, at) == expected, f"{name} is not seen"
            LIBC.sync_file_range(fd, ctypes.c_long(0), ctypes.c_long(0), 7)
            assert os.preadv(direct_fd, [aligned], at) == length
            assert aligned[:] == expected, f"{name} was undone"

    with stores_to_first_byte():
        fd, direct_fd = os.open(FILE, os.O_RDWR), os.open(FILE, os.O_RDWR | os.O_DIRECT)
        check("pwrite", lambda data: os.pwrite(fd, data, at))
        check("pwrite by an older open", lambda data: os.pwrite(early, data, at))
        for write in (direct, copy, hole):
            check(write.__name__, write)
        ctl(f"view regions/view from={FILE} offset={at} length={length}")
        ctl(f"map regions/mirror from={FILE} offset={at} length={length}")
        for write in (view, mirror):
            check(write.__name__, write)


def keep_writing(path, offset):
    """Returns the pid of a process that writes part of a page, which it never reads."""
    child = os.fork()
    if not child:
        try:
            fd = os.open(path, os.O_RDWR)
            while True:
                os.posix_fadvise(fd, offset - offset % PAGE, PAGE, os.POSIX_FADV_DONTNEED)
                os.pwrite(fd, b"other", offset)
        finally:
            os._exit(1)
    return child


def keep_dropping(bypassing):
    """Each mmap of a volatile file's bypassing open drops all pages, and its fault reads one."""
    mapper = os.fork()
    while not mapper:
        with mmap.mmap(bypassing, 0, prot=mmap.PROT_READ) as brief:
            brief[0], brief[-1]
    return killing(mapper)


def writes_outlast_dropped_pages():
    FILE.write_bytes(bytes(SIZE))
    ctl(f"view regions/view from={FILE}")
    bypassing = os.open(FILE, os.O_RDONLY)
    mapping = mmap.mmap(os.open(FILE, os.O_RDWR), SIZE)
    mapping[-1] = 1
    fd = os.open(FILE, os.O_RDWR)
    with keep_dropping(bypassing):
        for turn in range(600):
            at, length = chance.randrange(2 * PAGE), chance.choice([8, 8, PAGE, 2 * PAGE])
            if turn % 2:
                at, length = os.fstat(fd).st_size, 8
            data = chance.randbytes(length)
            os.pread(fd, length, max(at - 1, 0))
            os.pwrite(fd, data, at)
            assert os.pread(fd, length, at) == data, f"{at}+{length} is not seen"


def slow_the_daemon():
    """From now on it runs only while we wait for it, as on a busy machine."""
    processor = {min(os.sched_getaffinity(0))}
    os.sched_setaffinity(0, processor)
    for thread in Path(f"/proc/{os.environ['DAEMON']}/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), processor)
            os.sched_setscheduler(int(thread.name), os.SCHED_IDLE, os.sched_param(0))


def mapping_overwrites_append():
    """An append keeps a page that it has not read locked, so the daemon's repair must wait for the
    answer."""
    FILE.write_bytes(bytes(SIZE))
    ctl(f"view regions/view from={FILE} length={PAGE}")
    os.open(FILE, os.O_RDONLY)
    os.unlink("regions/view")
    fd = os.open(FILE, os.O_RDWR)
    mapping = mmap.mmap(fd, SIZE)
    os.ftruncate(fd, SIZE - PAGE + 1)
    slow_the_daemon()

    def drop_pages():
        mapping.flush()
        mapping.madvise(mmap.MADV_DONTNEED)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)

    for at in range(SIZE - PAGE + 1, SIZE - PAGE + 200, 8):
        assert mapping[at - 1] in b"\0d"
        drop_pages()
        os.pwrite(fd, b"appended", at)
        mapping[at : at + 8] = b"replaced"
        drop_pages()
        assert os.pread(fd, 8, at) == b"replaced", f"the mapping's write at {at} is lost"


def view_beside_source():
    """Writes to parts of pages, by both names at once."""
    FILE.write_bytes(bytes(SIZE))
    mapping = mmap.mmap(os.open(FILE, os.O_RDWR), SIZE)
    assert not mapping[0]
    ctl(f"view regions/view from={FILE} length={2 * PAGE}")
    view = os.open("regions/view", os.O_RDWR)
    # The first is elsewhere in the file. The other two lock pages that each other must patch.
    places = (FILE, 9 * PAGE + 1), (FILE, PAGE + 1), ("regions/view", PAGE + 99)
    with killing(*(keep_writing(*place) for place in places)):
        for _ in range(300):
            data = chance.randbytes(8)
            os.pwrite(view, data, 100)
            assert mapping[100:108] == data


def open_through_cache(path):
    """A volatile file's open bypasses the cache, unless a writable mapping is in use."""
    mapping = mmap.mmap(os.open(path, os.O_RDWR), 0)
    assert not mapping[0]
    return os.open(path, os.O_RDWR), mapping


def mapping_overwrites_contended_write(pages):
    """A view and its source are written within one page, which is mapped, or else is unread and
    so locked by each writer."""
    FILE.write_bytes(bytes(SIZE))
    ctl(f"view regions/view from={FILE} length={2 * PAGE}")
    fd, mapping = open_through_cache(FILE)
    view, _view_mapping = open_through_cache("regions/view")
    slow_the_daemon()
    with killing(keep_writing(FILE, PAGE + 1)):
        for turn in range(60):
            data = chance.randbytes(8)
            if pages == "unread":
                mapping.madvise(mmap.MADV_DONTNEED, PAGE, PAGE)
                for each in (fd, view):
                    os.posix_fadvise(each, PAGE, PAGE, os.POSIX_FADV_DONTNEED)
            os.pwrite(view, b"replaced", PAGE + 100)
            seen = mapping[PAGE + 100 : PAGE + 108]
            mapping[PAGE + 100 : PAGE + 108] = data
            mapping.flush()
            time.sleep(0.002)
            assert mapping[PAGE + 100 : PAGE + 108] == data, f"write {turn} is undone"
            assert seen == b"replaced", f"write {turn} was not seen"


def contended_writes_outlast_dropped_pages():
    """As writes_outlast_dropped_pages(), while a view is written within the same page."""
    FILE.write_bytes(bytes(SIZE))
    ctl(f"view regions/view from={FILE} length={2 * PAGE}")
    bypassing = os.open(FILE, os.O_RDONLY)
    fd, _mapping = open_through_cache(FILE)
    _view = open_through_cache("regions/view")
    with keep_dropping(bypassing), killing(keep_writing("regions/view", 1)):
        for turn in range(1500):
            data = chance.randbytes(8)
            os.pread(fd, 8, 100)
            os.pwrite(fd, data, 100)
            assert os.pread(fd, 8, 100) == data, f"write {turn} is not seen"


def array_write_reaches_pool():
    """The daemon cannot patch the pool's pages during such a write, so it follows soon."""
    FILE.write_bytes(bytes(SIZE))
    reader = os.open(FILE, os.O_RDONLY)
    mapping = mmap.mmap(reader, PAGE, prot=mmap.PROT_READ)
    assert not mapping[0]
    ctl("array regions/a dtype=uint8 extent=256x256")
    ctl(f"bind regions/a origin=0,0 extent=256x256 from={FILE}")
    array = os.open("regions/a", os.O_WRONLY)
    for value in (b"one", b"two"):
        os.pwrite(array, value, 0)
        os.pwrite(array, value, 8 * PAGE)
        assert FILE.read_bytes()[:3] == value
        eventually(lambda value=value: mapping[:3] == os.pread(reader, 3, 8 * PAGE) == value)


def mapped_write_moves_mtime():
    FILE.write_bytes(bytes(SIZE))
    for verb in ("pin", "unpin"):
        ctl(f"{verb} {FILE}")
        with FILE.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            os.fsync(file.fileno())
            os.utime(FILE, (1e9, 1e9))
            os.fsync(file.fileno())
            assert FILE.stat().st_mtime == 1e9
            mapping[:8] = chance.randbytes(8)
            mapping.flush()
            os.fsync(file.fileno())
            assert FILE.stat().st_mtime > 1e9, f"after {verb}"
        eventually(lambda: not Path("clients").read_text())


def mapped_write_to_dirty_data_moves_mtime():
    """A mapping that only reads leaves it."""
    for writes in (False, True):
        FILE.write_bytes(bytes(SIZE))
        os.utime(FILE, (1e9, 1e9))
        ctl(f"pin {FILE}")
        time.sleep(0.02)
        with FILE.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            if writes:
                mapping[:3] = b"new"
            assert not mapping[-1]
            os.fsync(file.fileno())
        assert (FILE.stat().st_mtime > 1e9) == writes
        ctl(f"unpin {FILE}")
        FILE.unlink()


def unsynced_mapped_write_moves_times():
    """stat(1) asks only for the times that it prints, so the kernel may answer from its cache."""
    FILE.write_bytes(bytes(SIZE))
    for value in range(1, 6):
        os.utime(FILE, (1e9, 1e9))
        before = FILE.stat()
        time.sleep(0.011)
        with FILE.open("r+b") as file, mmap.mmap(file.fileno(), PAGE) as mapping:
            mapping[0] = value
        times = subprocess.check_output(["stat", "-c", "%.9Y %.9Z", FILE])
        mtime, ctime = map(int, times.replace(b".", b"").split())
        assert mtime > before.st_mtime_ns and ctime > before.st_ctime_ns


def refused_write_leaves_nothing():
    """On a full device, a write shows its bytes only if it says so."""
    fd = os.open(FILE, os.O_RDWR | os.O_CREAT)
    os.ftruncate(fd, SIZE)
    with contextlib.suppress(OSError), open("buffers/filler", "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(PAGE))
    mapping = mmap.mmap(fd, SIZE, prot=mmap.PROT_READ)
    ranges = [(100, 200), (PAGE, 2 * PAGE), (100, 5 * PAGE), (SIZE - 100, 3 * PAGE)]
    for is_cached in (False, True):
        for offset, length in ranges:
            if not is_cached:
                os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
            try:
                os.pwrite(fd, b"x" * length, offset)
                raise AssertionError("the device is not full")
            except OSError as error:
                assert error.errno == errno.ENOSPC
            assert os.pread(fd, 2 * SIZE, 0) == bytes(SIZE), (is_cached, offset, length)
            assert not is_cached or mapping[:] == bytes(SIZE)
    os.ftruncate(fd, 2 * SIZE)
    assert os.pread(fd, 2 * SIZE, 0) == bytes(2 * SIZE)


def append_flag_follows_fcntl():
    for flags in (os.O_RDWR, os.O_WRONLY):
        FILE.write_bytes(b"12345")
        ctl(f"pin {FILE}")
        fd = os.open(FILE, flags | os.O_APPEND)
        fcntl.fcntl(fd, fcntl.F_SETFL, 0)
        os.write(fd, b"X")
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND)
        os.write(fd, b"Y")
        os.close(fd)
        assert FILE.read_bytes() == b"X2345Y"


def commits_side_by_side():
    """A command through an attribute holds its directory's lock, which collecting may need."""
    FILE.write_bytes(bytes(SIZE))
    mapping = mmap.mmap(os.open(FILE, os.O_RDWR), 0)

    def repeat(commit):
        for value in range(50):
            mapping[0] = value
            commit()

    commits = [lambda: ctl(f"commit {FILE}"), *(by_attribute(d, "commit") for d in ("..", "."))]
    with ThreadPoolExecutor(len(commits)) as pool:
        list(pool.map(repeat, commits))
    assert Path(os.environ["STORE"], "f").read_bytes()[0] == mapping[0]


def commit_on_a_detached_mount():
    """The daemon can no longer open the file itself."""
    FILE.write_bytes(bytes(SIZE))
    mapping = mmap.mmap(os.open(FILE, os.O_RDWR), 0)
    mapping[:3] = b"new"
    assert not LIBC.umount2(os.environ["MNT"].encode(), 2)
    Path("ctl").write_text(f"commit {FILE}\n")
    assert Path(os.environ["STORE"], "f").read_bytes()[:3] == b"new"


def unmount_after_close():
    """The sweeper opens a volatile file that has been read."""
    os.chdir(os.environ["DEV"])
    FILE.write_bytes(bytes(16 * SIZE))
    ctl(f"view regions/r from={FILE}")
    with FILE.open("rb", buffering=0) as file:
        os.chdir("/")
        until = time.monotonic() + 0.02
        while time.monotonic() < until:
            os.pread(file.fileno(), 16 * SIZE, 0)
    assert not LIBC.umount2(os.environ["MNT"].encode(), 0), os.strerror(ctypes.get_errno())


def msync_alone():
    """As LMDB with `writemap`. Keeps the mapping until it is killed."""
    mapping = mmap.mmap(os.open(FILE, os.O_RDWR), 0)
    for value in (b"first", b"again"):
        mapping[:5] = value
        mapping.flush()
        eventually(lambda value=value: Path(os.environ["STORE"], "f").read_bytes()[:5] == value)


def hoard(kind):
    """Opens files until it is refused, says how many, and keeps them."""
    held = []
    for path in (Path(f"buffers/{kind}{i}") for i in range(1000)):
        try:
            held.append(os.open(path, os.O_RDWR | os.O_CREAT))
        except OSError as error:
            assert error.errno == errno.EMFILE
            assert kind == "old" or not path.exists()
            break
    for fd in held:
        os.pread(fd, 1, 0)
        os.pwrite(fd, b"x", 0)
    print(len(held), flush=True)
    signal.pause()
