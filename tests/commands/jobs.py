"""The Python of jobs.bats."""

import ctypes
import errno
import os
import select
import signal
import threading
import time

from prelude import PATIENCE, T, ctl, equal, eventually, open_ctl, slurp, spit, stat_of


def poll_jobs():
    fd = os.open("jobs", os.O_RDONLY)
    poll = select.poll()
    poll.register(fd, select.POLLPRI)
    equal(os.pread(fd, 4096, 0), b"")
    equal(poll.poll(0), [])
    spit(f"{T}/faults/hold-read", b"")
    threading.Timer(0.05, ctl, ["prefetch buffers/f async"]).start()
    assert poll.poll(PATIENCE * 1000)
    assert b"prefetch" in os.pread(fd, 4096, 0)
    os.unlink(f"{T}/faults/hold-read")
    while True:
        assert poll.poll(PATIENCE * 1000)
        if not os.pread(fd, 4096, 0):
            break


def interrupt():
    libc = ctypes.CDLL(None, use_errno=True)
    signal.signal(signal.SIGUSR1, lambda *_: None)

    def interrupt():
        eventually(lambda: b"pin" in slurp("jobs"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    for command in (
        lambda: libc.write(open_ctl(), b"pin buffers/big\n", 16),
        lambda: libc.setxattr(b"buffers/big", b"user.devmem.ctl", b"pin", 3, 0),
    ):
        threading.Thread(target=interrupt).start()
        equal((command(), ctypes.get_errno()), (-1, errno.EINTR))
        equal((stat_of("pinned"), slurp("jobs")), (0, b""))


def harmless_signal():
    libc = ctypes.CDLL(None, use_errno=True)
    signal.signal(signal.SIGWINCH, lambda *_: None)

    def disturb():
        eventually(lambda: os.path.exists(f"{T}/faults/waiting"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGWINCH)
        time.sleep(0.2)
        os.unlink(f"{T}/faults/hold-read")

    threading.Thread(target=disturb).start()
    equal(libc.write(open_ctl(), b"pin buffers/f\n", 14), 14)
