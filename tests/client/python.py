"""The Python of python.bats."""

import ctypes
import errno
import inspect
import json
import os
import pathlib
import subprocess
import sys

import devmemfs
from clients import described, failure, safetensors, store

from prelude import DEV, STORE, K, M, T, attr, equal, eventually, slurp, spit, stat_of


def missing_library():
    assert not {"torch", "numpy"} & set(sys.modules)
    error = failure(devmemfs.pin, ".")
    assert type(error) is ImportError and "DEVMEMFS_LIBRARY" in str(error), error


def every_verb():
    build = os.environ["BUILD"]
    listed = {line.split()[0] for line in slurp("ctl").decode().splitlines() if line[0] != "#"}
    commands = json.loads(subprocess.check_output([f"{build}/devmemctl", "--json", "help"]))
    table = {command["name"]: command["arguments"] for command in commands["commands"]}
    renamed = {"async": "background", "from=": "source"}
    for verb in listed - {"begin", "end"}:
        name = verb.replace("-", "_")
        assert name in devmemfs.__all__, name
        getattr(ctypes.CDLL(f"{build}/libdevmemfs.so"), f"devmemfs_{name}")
        keys = {renamed.get(key, key.rstrip("=").replace("-", "_")) for key in table[verb]}
        _, *parameters = inspect.signature(getattr(devmemfs, name)).parameters
        # These pass on any keyword.
        if verb not in ("bind", "unbind"):
            equal(set(parameters), keys)


def verbs():
    devmemfs.pin(pathlib.Path("buffers/f"), offset="2M", length=2 * M)
    equal(attr("pinned", "buffers/f"), str(2 * M))
    error = failure(devmemfs.pin, b"buffers")
    equal((error.errno, error.filename), (errno.EDQUOT, b"buffers"))
    assert "pin_limit (4.0 MiB)" in error.strerror, error
    devmemfs.pin("buffers/f", background=True)
    equal(failure(devmemfs.wait, DEV).errno, errno.EDQUOT)
    devmemfs.unpin_all(DEV)
    devmemfs.prefetch(f"{T}/mnt")
    equal(stat_of("used"), 8 * M)
    devmemfs.unmap("buffers/f", length="2M", discard=True)
    equal(slurp("buffers/f"), bytes(2 * M) + slurp(f"{T}/f")[2 * M :])
    devmemfs.evict("buffers")
    equal(stat_of("used"), 0)
    equal(failure(devmemfs.evict, "buffers/f", length=0).errno, errno.EINVAL)


def own_open():
    """The long run has `evict` meet a hold that is just ending."""
    for path in ["buffers/f", "buffers/link"] * (3000 if os.environ.get("SOAK") else 10):
        devmemfs.pin(path)
        devmemfs.unmap(path)
        equal(stat_of("used"), 0)
        devmemfs.pin(path)
        devmemfs.unpin(path)
        devmemfs.evict(path)
        equal(stat_of("used"), 0)
    equal(failure(devmemfs.unmap, "buffers/link", discard=True).errno, errno.EINVAL)
    equal(slurp("buffers/f"), slurp(f"{T}/f"))


def odd_names():
    names = [b"a b", b"it's", b'"\\', b"#x", b"new\nline ", b"\xff\xfe", b"size=1", b"x" * 255]
    for name in names:
        devmemfs.alloc(b"buffers/" + name, 7)
    equal(sorted(os.listdir(b"buffers")), sorted(names))
    equal(failure(devmemfs.alloc, "buffers/x", "1 bank=mem").errno, errno.EINVAL)
    equal(failure(devmemfs.alloc, "buffers/x", 1, bank="x" * 20000).errno, errno.E2BIG)
    equal(type(failure(devmemfs.alloc, "buffers/x\0y", 1)), ValueError)


def regions():
    spit("buffers/it's a pool", b"pool" * 16 * K)
    devmemfs.view("regions/view", "buffers/it's a pool", offset=1, length=3)
    equal(slurp("regions/view"), b"ool")
    os.write(memory := os.memfd_create("test"), b"foreign")
    devmemfs.register("regions/foreign", memory, dtype="uint8", shape=[7])
    equal(slurp("regions/foreign"), b"foreign")
    devmemfs.array("regions/array", dtype="uint8", extent=(256, 256), single_miptail=True)
    devmemfs.bind("regions/array", "buffers/it's a pool", origin=(0, 0), extent="256x256")
    equal(slurp("regions/array"), b"pool" * 16 * K)
    devmemfs.unbind("regions/array", origin=(0, 0), extent=(256, 256))
    equal(slurp("regions/array"), bytes(64 * K))
    for name in "array", "foreign":
        equal(failure(devmemfs.attach, f"regions/{name}").errno, errno.EOPNOTSUPP)
        devmemfs.unmap(f"regions/{name}")
    equal(os.listdir("regions"), ["view"])


def batches():
    lines = [f"alloc buffers/{n} size=1" for n in range(2000)]
    error = failure(devmemfs.batch, DEV, [*lines, "alloc buffers/7 size=1"])
    assert error.errno == errno.EEXIST and "buffers/7" in error.strerror, error
    equal(os.listdir("buffers"), [])
    devmemfs.batch(DEV, lines)
    equal(len(os.listdir("buffers")), 2000)
    spit("buffers/ctl", b"data")
    equal(
        (failure(devmemfs.batch, "buffers", lines).errno, slurp("buffers/ctl")),
        (errno.EINVAL, b"data"),
    )


def read_only_mount():
    os.chdir(f"{T}/bound")
    for verb in "prefetch", "pin", "unpin", "commit", "verify", "invalidate", "evict", "unmap":
        getattr(devmemfs, verb)("f")
    equal(failure(devmemfs.alloc, "new", 1).errno, errno.EROFS)
    equal(failure(devmemfs.unmap, "f", discard=True).errno, errno.EROFS)
    equal(failure(devmemfs.attach, "f", writable=True).errno, errno.EROFS)
    equal(failure(devmemfs.view, f"{DEV}/regions/v", "f").errno, errno.EROFS)
    equal((os.listdir("."), slurp("f")), (["f"], slurp(f"{T}/f")))


def another_user():
    devmemfs.prefetch("buffers/f")
    for verb in devmemfs.pin, devmemfs.evict, devmemfs.commit:
        equal(failure(verb, "buffers/f").errno, errno.EACCES)
    equal(failure(devmemfs.alloc, "buffers/x", 1).errno, errno.EACCES)
    devmemfs.alloc("buffers/open/x", 1)
    equal(os.stat("buffers/open/x").st_uid, os.getuid())


def refusals():
    for path, code, piece in [
        ("mnt/mapped0/buffers/f", errno.EOPNOTSUPP, "type mapped"),
        ("mnt/ram0/buffers", errno.EISDIR, "only a buffer"),
        ("mnt/ram0/stats", errno.EINVAL, "only a buffer"),
        ("mnt", errno.EINVAL, "only a buffer"),
        ("node", errno.ENOTTY, "not on a devmemfs mount"),
        ("fifo", errno.ENOTTY, "not on a devmemfs mount"),
    ]:
        error = failure(devmemfs.attach, path)
        assert error.errno == code and piece in error.strerror, error


def malformed_files():
    def one(*fields, data=bytes(4)):
        return safetensors({"t": described(*fields)}, data)

    good = described("U8", [4], 0, 4)
    for contents, piece in [
        (b"", "too few"),
        (b"PK\3\4" + b"\xff" * 60, "not a safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (safetensors({})[:100], "the whole file has 100"),
        (safetensors(b"{"), "not valid JSON"),
        (safetensors(b'{"\xff": 1}'), "not valid JSON"),
        (safetensors(b"[" * 100000), "not valid JSON"),
        (safetensors(b'{"t": 1, "t": 1}'), "appears twice"),
        (safetensors([]), "not a JSON object"),
        (safetensors({"t": 1}), "not described"),
        (safetensors({"__metadata__": {"a": 1}}), "map of strings"),
        (one("F33", [1], 0, 4), "dtype 'F33'"),
        (one(["F32"], [1], 0, 4), "dtype"),
        (one("F32", [-1], 0, 4), "shape"),
        (one("F32", [True], 0, 4), "shape"),
        (one("F32", [1.0], 0, 4), "shape"),
        (one("F32", [0, 2**62, 2**62], 0, 0, data=b""), "too large"),
        (one("F32", [1], -4, 0), "data_offsets"),
        (one("F32", [1], 4, 0), "needs 4 bytes"),
        (one("F32", [2], 0, 4), "needs 8 bytes"),
        (one("F32", [2], 0, 8), "cut short"),
        (one("U8", [2], 0, 2), "but it has 260"),
        (one("U8", [2], 2, 4), "follows a gap"),
        (safetensors({"a": good, "b": good}, bytes(4)), "overlaps"),
    ]:
        spit("buffers/f", contents)
        error = failure(devmemfs.load_file, "buffers/f", "dlpack")
        assert type(error) is devmemfs.FormatError, repr(error)
        assert str(error).startswith("buffers/f: ") and piece in str(error), error
        equal(stat_of("held"), 0)


def own_mount():
    subprocess.run(["./devmemfs", "ram0,ram1", "mnt", "-o", f"ram1.store={STORE}"], check=True)
    assert b"memfd" in slurp(f"{DEV}/info")
    for path in "mnt/ram0/buffers/f", "mnt/ram1/buffers/f":
        devmemfs.alloc(path, 3 * M)
        with devmemfs.attach(path, writable=True) as buffer:
            store(buffer, M, b"mine")
            equal(slurp(path), bytes(M) + b"mine" + bytes(2 * M - 4))
        devmemfs.commit(path)
    equal(slurp(f"{STORE}/f")[M : M + 4], b"mine")
    os.unlink(f"{DEV}/buffers/f")
    eventually(lambda: stat_of("used") == 0)


def unmap_read_only():
    equal(failure(devmemfs.unmap, f"{T}/bound/v").errno, errno.EROFS)
