"""The Python of metadata-ttl.bats."""

import mmap
import os

from prelude import STORE, K, ctl, equal, eventually, in_parallel, slurp, spit


def expiry():
    assert not os.path.exists("buffers/made")
    directory = os.open("buffers/open", os.O_RDONLY)
    equal(os.listdir(directory), ["a"])
    os.unlink(f"{STORE}/removed")
    for name in "grown", "made", "open/b":
        spit(f"{STORE}/{name}", b"longer")
    eventually(lambda: sorted(os.listdir(directory)) == ["a", "b"])
    eventually(lambda: sorted(os.listdir("buffers")) == ["grown", "made", "open"])
    eventually(lambda: os.path.exists("buffers/made") and not os.path.exists("buffers/removed"))
    eventually(lambda: os.stat("buffers/grown").st_size == 6)


def present_files():
    for name in "replaced", "rewritten", "same-times", "grown", "d/f", "link/f":
        with open(f"buffers/{name}", "rb") as file:
            present = slurp(f"{STORE}/{name}")
            equal(
                (name, os.fstat(file.fileno()).st_size, file.read()), (name, len(present), present)
            )


def present_files_beside_old():
    old = {name: os.open(f"buffers/{name}", os.O_RDWR) for name in os.listdir("buffers")}
    for name in "moved", "rotated":
        os.rename(f"{STORE}/{name}", f"{STORE}/{name}.1")
    for name in old:
        spit(f"{STORE}/new", b"quite new")
        os.rename(f"{STORE}/new", f"{STORE}/{name}")
    os.stat("buffers/rotated.1")
    ctl("prefetch buffers/seen")
    ctl("prefetch buffers/rotated")
    for name, fd in old.items():
        equal((name, slurp(f"buffers/{name}")), (name, b"quite new"))
        equal((name, slurp(f"/proc/self/fd/{fd}")), (name, b"old\n"))
    equal(slurp("buffers/rotated.1"), b"old\n")


def made_by_commands():
    directory = os.open("buffers/d", os.O_RDONLY)
    names = ["f"]
    for number in range(20):
        name = f"made-{number}"
        assert not os.path.exists(f"buffers/d/{name}")
        ctl(f"alloc buffers/d/{name} size=4K")
        equal(os.stat(f"buffers/d/{name}").st_size, 4 * K)
        names.append(name)
        equal(sorted(os.listdir(directory)), sorted(names))


def write_mapping():
    with open("buffers/mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:3] = b"new"


def listing_beside_reader():
    spit("buffers/d/first", b"")
    slow = os.scandir("buffers/d")
    next(slow)
    os.listdir("buffers/d")
    for number in range(50):
        spit(f"buffers/d/made-{number}", b"")
    other = os.scandir("buffers/d")
    next(other)
    list(slow)
    equal(sorted(os.listdir("buffers/d")), sorted(os.listdir(f"{STORE}/d")))


def attributes_come_with_listing():
    for name in os.listdir("buffers/a"):
        os.lstat(f"buffers/a/{name}")
    for name in os.listdir("buffers/b"):
        before = os.lstat(f"{STORE}/b/{name}")
        spit(f"{STORE}/b/{name}", b"new")
        ours = os.lstat(f"buffers/b/{name}")
        equal((ours.st_size, ours.st_mtime_ns), (0, before.st_mtime_ns))
        equal(slurp(f"buffers/b/{name}"), b"new")


def plain_listing():
    equal(sum(len(names) for _, _, names in os.walk("buffers")), 30)
    for directory in "abc":
        spit(f"{STORE}/{directory}/0", b"new")
        equal(os.lstat(f"buffers/{directory}/0").st_size, 3)


def open_at_once():
    in_parallel([lambda: [equal(slurp("buffers/f"), b"old\n") for _ in range(500)]] * 4)
