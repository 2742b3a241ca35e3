"""Has a client that starts as root act as another user."""

import contextlib
import ctypes
import os

OWNER, GUEST, TEAM = (int(os.environ[name]) for name in ("OWNER", "GUEST", "TEAM"))
PR_SET_DUMPABLE = 4


@contextlib.contextmanager
def acting(uid, groups=()):
    """Root stays the saved id, and lends no capability meanwhile."""
    os.setgroups(groups)
    os.setresgid(uid, uid, 0)
    os.setresuid(uid, uid, 0)
    # Otherwise /proc shows the process as root's, as it does a set-id program.
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, ctypes.c_ulong(1))
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)
