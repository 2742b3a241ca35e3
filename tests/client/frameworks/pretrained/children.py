"""Forked processes, which need not import the frameworks again."""

import os
import signal
import traceback
from pathlib import Path
from unittest import mock

from prelude import eventually


class Child:
    """Runs a function. Leaving the block waits for it, and checks how it ended."""

    def __init__(self, function, status=0):
        self.status = status
        self.pid = os.fork()
        if self.pid == 0:
            try:
                function()
                os._exit(0)
            except BaseException:
                os.write(2, traceback.format_exc().encode())
            os._exit(1)

    def __enter__(self):
        return self

    def __exit__(self, failure, *details):
        if failure:
            self.send(signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        assert failure or status == self.status

    def send(self, number):
        os.kill(self.pid, number)

    def await_stop(self):
        ending = os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        assert ending.si_code == os.CLD_STOPPED

    def await_lock(self):
        """Until it waits for a lock on a file."""
        place = Path(f"/proc/{self.pid}/wchan")
        eventually(lambda: "setlk" in place.read_text(), "a process to wait for a lock")


def stopping_in(module, name, function):
    """`function`, but it stops its process where it calls module.name."""
    original = getattr(module, name)

    def stop(*arguments):
        os.kill(os.getpid(), signal.SIGSTOP)
        return original(*arguments)

    return mock.patch.object(module, name, stop)(function)
