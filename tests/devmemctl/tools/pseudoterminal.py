"""Runs a program on a pseudo-terminal of its own, as a user's shell would."""

import fcntl
import os
import re
import select
import signal
import struct
import termios
import time

from prelude import PATIENCE

SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Terminal:
    def __init__(self, *command, columns=80, rows=24, **environment):
        self.master, self.slave = os.openpty()
        self.resize(columns, rows)
        self.modes_before = self.modes()
        self.received = b""
        self.status = None
        environment = {**os.environ, "TERM": "xterm", "LC_ALL": "C.UTF-8", **environment}
        self.pid = os.fork()
        if not self.pid:
            try:
                os.setsid()
                fcntl.ioctl(self.slave, termios.TIOCSCTTY, 0)
                for fd in range(3):
                    os.dup2(self.slave, fd)
                for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGPIPE):
                    signal.signal(number, signal.SIG_DFL)
                os.execvpe(command[0], command, environment)
            finally:
                os._exit(127)

    def resize(self, columns, rows):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def modes(self):
        return termios.tcgetattr(self.slave)

    def type(self, keys):
        os.write(self.master, keys.encode())

    @property
    def raw(self):
        return self.received.decode(errors="replace")

    @property
    def text(self):
        return SEQUENCE.sub("", self.raw)

    def receive(self, seconds):
        ready = select.select([self.master], [], [], seconds)[0]
        if ready:
            self.received += os.read(self.master, 1 << 16)
        return bool(ready)

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (outcome := condition()):
            assert time.monotonic() < deadline, f"still not so: {self.raw[-1500:]!r}"
            self.receive(0.005)
        return outcome

    def expect(self, pattern):
        return self.until(lambda: re.search(pattern, self.text))

    def forget(self):
        self.received = b""

    def finish(self):
        """The exit status, or minus the signal that ended it."""

        def has_ended():
            pid, self.status = os.waitpid(self.pid, os.WNOHANG)
            return pid

        self.until(has_ended)
        while self.receive(0.02):
            pass
        return os.waitstatus_to_exitcode(self.status)


def output_of(*command, **how):
    terminal = Terminal(*command, **how)
    assert terminal.finish() == 0, terminal.raw
    return terminal.raw
