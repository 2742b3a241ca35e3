"""A step's process: its output, its time, and what its end means for its checks."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import time

from results import FAILED, NOT_RUN, TIME, Check, printable, shortened
from stages import Setting, Step
from workspace import Workspace

LONGEST_LINE = 1 << 20
LONGEST_LOG = 1 << 18
# The supervisor gives up before this on a process that cannot be killed.
SECONDS_TO_STOP = 6


def decoded(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def describe_exit(status: int) -> str:
    with contextlib.suppress(ValueError):
        return f"was killed by {signal.Signals(status - 128 if status > 0 else -status).name}"
    return f"exited with status {status}"


class Running:
    def __init__(self, step: Step, setting: Setting, workspace: Workspace) -> None:
        self.step = step
        self.reader = step.reader(step.names)
        self.started = self._last_result = time.monotonic()
        self._process = workspace.start(step, setting)
        self._results = self._process.stdout.fileno()
        self.pipes = [self._results, self._process.stderr.fileno()]
        self._line = self._log = b""
        self._stopped_at: float | None = None
        self._stop_reason = ""
        self._has_hung = False

    def silence(self) -> float:
        return time.monotonic() - self._last_result

    def read(self, pipe: int) -> None:
        data = os.read(pipe, 1 << 16)
        if not data:
            self.pipes.remove(pipe)
        self._log += data
        if len(self._log) > 2 * LONGEST_LOG:
            self._log = (
                self._log[: LONGEST_LOG // 2] + b"\n[cut]\n" + self._log[-LONGEST_LOG // 2 :]
            )
        # What a program says as it is being killed is no result.
        if pipe != self._results or self._stopped_at:
            return
        *lines, self._line = (self._line[:LONGEST_LINE] + (data or b"\n")).split(b"\n")
        for line in lines:
            known = len(self.reader.checks)
            self.reader.read(decoded(line))
            if len(self.reader.checks) > known:
                self.reader.checks[-1].seconds = self.silence()
                self._last_result = time.monotonic()

    def stop(self, reason: str, has_hung: bool = False) -> None:
        if not self._stopped_at and self._process.poll() is None:
            self._stopped_at, self._stop_reason, self._has_hung = time.monotonic(), reason, has_hung
            self._process.stdin.close()

    def has_ended(self) -> bool:
        is_stuck = self._stopped_at and time.monotonic() > self._stopped_at + SECONDS_TO_STOP
        return self._process.poll() is not None or bool(is_stuck)

    def finish(self) -> str:
        """Gives every check a result, and returns the log."""
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline and (ready := select.select(self.pipes, [], [], 0)[0]):
            for pipe in ready:
                self.read(pipe)
        for stream in self._process.stdin, self._process.stdout, self._process.stderr:
            stream.close()
        log = shortened(printable(decoded(self._log)), LONGEST_LOG)
        self.reader.checks += self._account_for_the_end(log[-4000:])
        for check in self.reader.checks:
            # A library's or the exporter's complaint is often the cause.
            if check.result == FAILED and len(self.reader.checks) == 1 and not check.details:
                check.details = log[-4000:]
        return log

    def _account_for_the_end(self, details: str) -> list[Check]:
        status, checks = self._process.returncode, self.reader.checks
        names = self.reader.unreported(has_ended=not self._stopped_at and status in (0, 1))
        if self._stopped_at and not self._has_hung:
            return [Check(name, NOT_RUN, self._stop_reason, TIME) for name in names]
        if self._has_hung:
            reason = self._stop_reason
        elif names:
            reason = f"its program {describe_exit(status)}, and gave no result"
        elif status and not any(check.result == FAILED for check in checks):
            reason = f"its program {describe_exit(status)} after its last result"
        else:
            return []
        first, *rest = names or [f"{self.step.names[0]}: the program's end"]
        failure = Check(first, FAILED, reason, details=details, seconds=self.silence())
        return [failure, *(Check(name, NOT_RUN, f"{first} failed first", TIME) for name in rest)]


def read_some(running: list[Running]) -> None:
    owners = {pipe: each for each in running for pipe in each.pipes}
    for pipe in select.select(list(owners), [], [], 0.01)[0]:
        owners[pipe].read(pipe)
