"""A weight cache that several users share."""

import ctypes
import fcntl
import os
import shutil
import signal
import stat
import struct
import subprocess
import tempfile
from pathlib import Path

import devmemfs
import pytest
import zoo
from children import Child, stopping_in
from devmemfs import _entry

ALICE, BOB, TEAM = 61001, 61002, 61000
PR_SET_DUMPABLE = 4

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def as_user(uid, function, groups=()):
    def run():
        os.setgroups(groups)
        os.setresgid(uid, uid, uid)
        os.setresuid(uid, uid, uid)
        # Otherwise /proc shows the process as root's.
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, ctypes.c_ulong(1))
        function()

    return run


class Shared:
    """A model that all may read, and a cache of root's in which all may write."""

    def __init__(self, top, buffers):
        self.path, self.cache = top / "gpt2", buffers / "cache"
        self.auto = zoo.save("gpt2", self.path)
        self.weights = self.path / "model.safetensors"
        for path, mode in (top, 0o755), (self.path, 0o755), (self.weights, 0o644):
            path.chmod(mode)
        self.stock = self.auto.from_pretrained(self.path)
        # The users may not be able to read this Python's modules, so root imports them all.
        zoo.attached(self.auto, self.path, buffers / "first")
        self.cache.mkdir()
        self.cache.chmod(0o1777)

    def load(self):
        zoo.assert_same_model(zoo.attached(self.auto, self.path, self.cache), self.stock)

    def load_as(self, uid, groups=()):
        with Child(as_user(uid, self.load, groups)):
            pass

    def owners(self):
        return sorted(path.stat().st_uid for path in self.cache.glob("*.safetensors"))

    def entry(self):
        (path,) = self.cache.glob("*.safetensors")
        return path


@pytest.fixture
def shared(mounted):
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory() as top:
        yield Shared(Path(top), mounted("size=64M,allow_other"))
    os.umask(umask)


def poison(entry):
    with entry.open("r+b") as file:
        file.seek(-4096, os.SEEK_END)
        file.write(b"\x40" * 4096)


def test_another_users_entry_is_not_used(shared):
    shared.load_as(ALICE)
    poison(shared.entry())
    shared.load_as(BOB)
    shared.load()
    assert shared.owners() == [0, ALICE, BOB]
    assert [entry.owner for entry in devmemfs.list_cache(shared.cache)] == [0]


@pytest.mark.parametrize("builder", [0, ALICE])
def test_the_entry_of_root_or_of_the_directorys_owner_is_awaited_and_used(shared, builder):
    os.chown(shared.cache, ALICE, ALICE)
    with Child(as_user(builder, stopping_in(_entry, "write", shared.load))) as first:
        first.await_stop()
        with Child(as_user(BOB, shared.load)) as second:
            second.await_lock()
            first.send(signal.SIGCONT)
    assert shared.owners() == [builder]


def test_another_users_locks_and_names_stop_nobody(shared):
    with Child(as_user(ALICE, stopping_in(_entry, "write", shared.load))) as alice:
        alice.await_stop()
        key = next(shared.cache.iterdir()).name.partition("-")[0]
        with (shared.cache / f"{key}-{BOB}.lock").open("w") as lock:
            os.fchown(lock.fileno(), ALICE, ALICE)
            os.fchmod(lock.fileno(), 0o666)
            fcntl.lockf(lock, fcntl.LOCK_EX)
            shared.load_as(BOB)
        alice.send(signal.SIGCONT)
    assert shared.owners() == [ALICE, BOB]


def test_a_link_or_an_entry_that_others_may_write_is_not_used(shared):
    shared.load()
    entry = shared.entry()
    poison(entry)
    hidden = shutil.copy(entry, shared.cache / "hidden")
    entry.with_name(entry.name.replace("-", "-0")).symlink_to(hidden)
    entry.chmod(0o666)
    shared.load_as(BOB)


def deny_bob(path):
    """As `setfacl -m u:BOB:-` does."""
    anyone = 0xFFFFFFFF
    rules = (1, 6, anyone), (2, 0, BOB), (4, 4, anyone), (16, 4, anyone), (32, 4, anyone)
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *rule) for rule in rules)
    try:
        os.setxattr(path, "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("needs ACLs in the temporary directory")


def for_team(path, mode):
    os.chown(path, 0, TEAM)
    path.chmod(mode)


RESTRICTIONS = {
    "none": (lambda shared: None, 0o444),
    "a private file": (lambda shared: shared.weights.chmod(0o600), 0o400),
    "a private directory": (lambda shared: shared.path.parent.chmod(0o700), 0o400),
    "a group's file": (lambda shared: for_team(shared.weights, 0o640), 0o440),
    "a group's directory": (lambda shared: for_team(shared.path, 0o750), 0o440),
    "all but a group": (lambda shared: for_team(shared.weights, 0o604), 0o400),
    "an ACL": (lambda shared: deny_bob(shared.weights), 0o400),
    "the umask": (lambda shared: os.umask(0o077), 0o400),
}


@pytest.mark.parametrize("restriction", RESTRICTIONS)
def test_an_entry_is_no_more_readable_than_its_sources(shared, restriction):
    restrict, mode = RESTRICTIONS[restriction]
    restrict(shared)
    shared.load()
    status = shared.entry().stat()
    assert (stat.S_IMODE(status.st_mode), status.st_gid) == (mode, TEAM if mode == 0o440 else 0)
    with Child(as_user(BOB, shared.entry().read_bytes), 0 if mode == 0o444 else 1):
        pass
    if mode == 0o440:
        shared.load_as(BOB, [TEAM])
        assert shared.owners() == [0]


@pytest.mark.skipif(not shutil.which("bindfs"), reason="needs bindfs")
@pytest.mark.parametrize(("option", "mode"), [("--no-allow-other", 0o400), ("-oro", 0o444)])
def test_a_source_on_a_private_fuse_mount_gets_a_private_entry(shared, option, mode):
    point = shared.path.with_name("mounted")
    point.mkdir()
    subprocess.run(["bindfs", option, shared.path, point], check=True)
    try:
        shared.path, shared.stock = point, shared.auto.from_pretrained(point)
        shared.load()
    finally:
        subprocess.run(["fusermount3", "-uz", point], check=True)
    assert stat.S_IMODE(shared.entry().stat().st_mode) == mode


def test_a_user_past_the_hold_limit_falls_back_and_learns_which_file(shared, mounted):
    shared.cache = mounted("size=64M,hold_limit=4K")
    shared.load()

    def fall_back():
        with pytest.warns(devmemfs.FallbackWarning, match=f"hold_limit.*{shared.entry().name}"):
            ours = devmemfs.from_pretrained(shared.auto, shared.path, cache=shared.cache)
        zoo.assert_same_model(ours, shared.stock)

    with Child(as_user(BOB, fall_back)):
        pass


def test_a_user_who_may_no_longer_read_a_source_gets_no_model(shared):
    shared.load()
    shared.weights.chmod(0o600)

    def fail():
        with pytest.raises(OSError):
            shared.load()

    with Child(as_user(BOB, fail)):
        pass
    assert [entry.state for entry in devmemfs.list_cache(shared.cache)] == ["stale"]
