"""Things done to buffers/f while it is closed and the kernel keeps its pages."""

import ctypes
import mmap
import os
import time
from pathlib import Path

import devmemfs
from scenes import FILE, PAGE, SIZE, cached_pages

from prelude import STORED, attr, chance, ctl, eventually, punch

ALL = SIZE // PAGE
IN_STORE = Path(os.environ["STORE"], FILE.name)


def count_pages(flags=os.O_RDONLY):
    fd = os.open(FILE, flags)
    with mmap.mmap(fd, 0, access=mmap.ACCESS_COPY) as mapping:
        os.close(fd)
        return cached_pages(mapping)


def await_release():
    """The kernel tells of a close afterwards, and nothing shows when the daemon has heard."""
    Path("stats").read_bytes()
    time.sleep(0.02)


def is_kept():
    FILE.read_bytes()
    await_release()
    return count_pages() == ALL


def fresh_file():
    FILE.unlink(missing_ok=True)
    data = chance.randbytes(SIZE)
    FILE.write_bytes(data)
    ctl(f"commit {FILE}")
    eventually(is_kept)
    await_release()
    return bytearray(data)


def assert_shows(data, after):
    await_release()
    for _ in range(2):
        assert FILE.read_bytes() == data, f"stale bytes after {after}"
        await_release()


def unchanged():
    data = fresh_file()
    harmless = {
        "a read": FILE.read_bytes,
        "an open to write that writes nothing": lambda: count_pages(os.O_RDWR),
        "chmod": lambda: FILE.chmod(0o600),
        "a rename": lambda: FILE.rename("buffers/g").rename(FILE),
        "a hash": lambda: os.getxattr(FILE, "user.devmem.xxh128"),
        "commit": lambda: ctl(f"commit {FILE}"),
        "prefetch": lambda: ctl(f"prefetch {FILE}"),
    }
    for name, act in harmless.items():
        act()
        await_release()
        assert count_pages() == ALL, f"{name} dropped pages"
    assert_shows(data, "all that")


def writer(flags, path=FILE):
    def write(block):
        fd = os.open(path, flags)
        with mmap.mmap(-1, PAGE) as aligned:
            aligned[:] = block
            os.pwrite(fd, aligned, 0)
        os.close(fd)

    return write


def write_mapping(block):
    with FILE.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:PAGE] = block


def copy_into(block):
    Path("buffers/other").write_bytes(block)
    with open("buffers/other", "rb") as source, FILE.open("r+b") as target:
        os.copy_file_range(source.fileno(), target.fileno(), PAGE)


def write_region(*commands):
    def write(block):
        for command in commands:
            ctl(command)
        writer(os.O_RDWR, "regions/r")(block)
        ctl("commit regions/r")
        os.unlink("regions/r")

    return write


def write_attachment(block):
    with devmemfs.attach(FILE, True) as buffer:
        ctypes.memmove(buffer.address, block, PAGE)


def punch_all():
    with FILE.open("r+b") as file:
        punch(file.fileno(), 0, SIZE)


def truncate_and_grow():
    os.truncate(FILE, 0)
    os.truncate(FILE, SIZE)


def changed():
    first_page = {
        "a write": writer(os.O_RDWR),
        "a write-only open": writer(os.O_WRONLY),
        "O_DIRECT": writer(os.O_RDWR | os.O_DIRECT),
        "a mapping": write_mapping,
        "copy_file_range": copy_into,
        "a view": write_region(f"view regions/r from={FILE}"),
        "a mirror": write_region(f"map regions/r from={FILE}", "fill regions/r"),
        "an array": write_region(
            "array regions/r dtype=uint8 extent=256x256",
            f"bind regions/r origin=0,0 extent=256x256 from={FILE}",
        ),
        "an attachment": write_attachment,
    }
    for name, write in first_page.items():
        data = fresh_file()
        block = data[:PAGE] = chance.randbytes(PAGE)
        write(block)
        assert_shows(data, name)
    zeroing = {
        "discard": lambda: ctl(f"unmap {FILE} discard"),
        "a hole": punch_all,
        "truncation": truncate_and_grow,
    }
    for name, zero in zeroing.items():
        fresh_file()
        zero()
        assert_shows(bytes(SIZE), name)


def rewrite_in_store(data):
    with IN_STORE.open("r+b") as file:
        file.write(data)


def rewrite_with_old_times(data):
    before = IN_STORE.stat()
    rewrite_in_store(data)
    os.utime(IN_STORE, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace_in_store(data):
    IN_STORE.with_name("new").write_bytes(data)
    IN_STORE.with_name("new").rename(IN_STORE)


def changed_in_store():
    for change in rewrite_in_store, rewrite_with_old_times, replace_in_store:
        fresh_file()
        data = chance.randbytes(SIZE)
        change(data)
        assert_shows(data, change.__name__)


def dropped():
    ways = {
        "invalidate": lambda: ctl(f"invalidate {FILE}"),
        "a write-only open": lambda: os.close(os.open(FILE, os.O_WRONLY)),
    }
    if STORED:
        ways["evict"] = lambda: ctl(f"evict {FILE}")
        ways["evict of the tree"] = lambda: ctl("evict buffers")
    for name, drop in ways.items():
        data = fresh_file()
        drop()
        assert count_pages() == 0, f"{name} left pages"
        assert_shows(data, name)


def is_held():
    return bool(Path("clients").read_text())


def direct_in_between():
    data = fresh_file()
    ctl(f"pin {FILE}")
    with FILE.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        assert is_held()
        mapping[:PAGE] = data[:PAGE] = chance.randbytes(PAGE)
    ctl(f"unpin {FILE}")
    eventually(lambda: not is_held())
    assert_shows(data, "a direct mapping")
    eventually(is_kept)


def direct_next():
    fresh_file()
    with FILE.open("rb"):
        ctl(f"pin {FILE}")
    eventually(lambda: attr("access", FILE) == "direct")
    await_release()
    ctl(f"unpin {FILE}")
    assert count_pages() == 0
