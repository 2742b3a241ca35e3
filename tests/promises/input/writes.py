"""The Python of writes.bats."""

import contextlib
import mmap
import os

import devmemfs

from prelude import DEV, K, M, equal, fails_with, in_parallel, open_ctl, slurp, spit


def cut_anywhere():
    memory = mmap.mmap(-1, 2 * M)
    for start in 1, 32, 4000:
        # It touches one page more than a request holds, so its last `start` bytes come alone.
        line = f"alloc buffers/{start} size=1".encode()
        memory[start : start + M] = line.rjust(M, b"\n")
        fd = open_ctl()
        equal(os.write(fd, memoryview(memory)[start : start + M]), M)
        os.write(fd, b"000\n")
        equal(os.stat(f"buffers/{start}").st_size, 1000)


def late_failure():
    def lines(*names):
        return b"".join(b"alloc buffers/%s size=1\n" % name for name in names)

    filler = (b"#" * 1023 + b"\n") * 1100
    with fails_with("EEXIST"):
        spit("ctl", b"begin\n" + lines(b"a") + filler + lines(b"b", b"taken") + b"end\n")
    equal(os.listdir("buffers"), ["taken"])
    with fails_with("ENOENT"):
        spit("ctl", filler + lines(b"c") + b"pin buffers/missing\n")
    equal([line.split()[1] for line in slurp("errors").splitlines()], [b"EEXIST", b"ENOENT"])


def failed_begin():
    skipped = b"\n" * 4096 + b"nonsense\n"
    rest = b"\nalloc buffers/a size=1\nend\n"
    for writes in (
        (b"begin now\n", rest),
        (skipped + b"be", b"gin" + rest),
        (skipped + b" " * 100 + b"begin\n", rest),
        (b"begin" + b" " * 16 * K, rest),
    ):
        fd = open_ctl()
        for data in writes:
            with contextlib.suppress(OSError):
                os.write(fd, data)
        equal(os.listdir("buffers"), [])
        os.write(fd, b"alloc buffers/b size=1\n")
        os.unlink("buffers/b")


def own_last_failure():
    ours, theirs, blameless = (os.open("ctl", os.O_RDWR) for _ in range(3))
    for fd, name in (ours, b"first"), (ours, b"ours\x1b"), (theirs, b"theirs"):
        with fails_with("ENOENT"):
            os.write(fd, b"pin buffers/" + name)
    assert os.pread(ours, M, 0).splitlines()[-1].startswith(rb"# failed: pin buffers/ours\x1b: ")
    equal(os.pread(blameless, M, 0), slurp("ctl"))


def batch_explains_itself():
    def fail_batches(name):
        spit(f"buffers/{name}", b"")
        for _ in range(100):
            try:
                devmemfs.batch(DEV, [f"alloc buffers/{name} size=1"])
            except FileExistsError as error:
                equal(error.strerror, f"alloc buffers/{name} size=1: the name is taken")
            else:
                raise AssertionError("succeeded")

    in_parallel([lambda name=name: fail_batches(name) for name in "abcdefgh"])
