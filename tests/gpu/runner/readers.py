"""Each kind of program's standard output, read a line at a time into checks, figures and facts."""

from __future__ import annotations

import collections
import contextlib
import json
import re
from typing import Any

from results import FAILED, LONGEST_TEXT, MACHINE, NOT_RUN, PASSED, Check


class Reader:
    def __init__(self, names: list[str]) -> None:
        # The checks that are due, where they are known beforehand.
        self.names = names
        self.checks: list[Check] = []
        self.figures: list[dict[str, Any]] = []
        self.facts: dict[str, Any] = {}

    def add(self, name: str, result: str, reason: str = "", details: str = "") -> None:
        lacked = MACHINE if result == NOT_RUN else None
        self.checks.append(Check(name, result, reason, lacked, details))

    def read(self, line: str) -> None:
        raise NotImplementedError

    def unreported(self, has_ended: bool) -> list[str]:
        """The checks that have no result. `has_ended` if the program came to an end by itself."""
        return self.names[len(self.checks) :]


class Json(Reader):
    """One object on each line. Any other line is some library's, and is only logged."""

    def read(self, line: str) -> None:
        with contextlib.suppress(ValueError, RecursionError, KeyError, TypeError):
            if isinstance(record := json.loads(line), dict):
                self.take(record)

    def take(self, record: dict[str, Any]) -> None:
        raise NotImplementedError


class Records(Json):
    """checks/: any number of {fact, value} and {figure, value, unit}, then {result, reason}."""

    def take(self, record: dict[str, Any]) -> None:
        if "fact" in record:
            self.facts[record["fact"]] = record["value"]
        elif "figure" in record:
            self.figures.append({"name": record.pop("figure"), **record})
        elif "result" in record:
            self.add(self.names[0], **record)


class Rows(Json):
    """tests/bench/bench.py --json. A missed target fails."""

    def take(self, record: dict[str, Any]) -> None:
        if "row" not in record:
            return
        name, verdict = record.pop("row"), record["verdict"]
        if "reason" in record:
            self.add(name, NOT_RUN if verdict == "skipped" else FAILED, record["reason"])
            return
        self.figures.append({"name": name, **record})
        if verdict == "missed":
            text = "missed its target, {target}: {value:.4g} {unit}, {ratio:.3g} of the baseline"
            self.add(name, FAILED, text.format(**record))
        else:
            self.add(name, PASSED, "its target is not judged" if verdict == "emulated" else "")


class Tap(Reader):
    """A suite that names its own tests. `names` has one, which stands for those with no result."""

    RESULT = re.compile(r"(not )?ok \d+ (.*?)(?: # skip\b ?(.*))?")
    # How bats names the command that failed, and pytest the exception.
    CAUSE = re.compile(r"^#? +`.*' failed|^(# )?E  ", re.MULTILINE)

    def __init__(self, names: list[str]) -> None:
        super().__init__(names)
        self.planned: int | None = None

    def read(self, line: str) -> None:
        if found := self.RESULT.fullmatch(line):
            failed, text, skip = found.groups()
            name, reason = self.split(text)
            if failed:
                self.add(name, FAILED, reason)
            else:
                self.add(name, PASSED if skip is None else NOT_RUN, skip or "")
        elif found := re.fullmatch(r"1\.\.(\d{1,9})", line):
            self.planned = int(found[1])
        elif line.startswith("#") and self.checks and self.checks[-1].result == FAILED:
            check = self.checks[-1]
            if not check.reason or (
                self.CAUSE.match(line) and not self.CAUSE.search(check.details)
            ):
                check.reason = line[2:].strip()
            if len(check.details) < 10 * LONGEST_TEXT:
                check.details += line[2:] + "\n"

    def split(self, text: str) -> tuple[str, str]:
        """The test's name, and any reason for its failure."""
        return text, ""

    def unreported(self, has_ended: bool) -> list[str]:
        if not self.checks:
            return self.names
        is_whole = has_ended if self.planned is None else len(self.checks) >= self.planned
        return [] if is_whole else [f"{self.names[0]}, after its first {len(self.checks)} tests"]


class Bats(Tap):
    """bats, told to run the tests in `names`, each of which is "SUITE: TEST"."""

    def split(self, text: str) -> tuple[str, str]:
        return f"{self.names[0].partition(':')[0]}: {text}", ""

    unreported = Reader.unreported


class CheckTap(Tap):
    """The Check library's "- FILE:CASE:TEST: MESSAGE", which numbers no loop's turns."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(names)
        self.turns: collections.Counter[str] = collections.Counter()

    def split(self, text: str) -> tuple[str, str]:
        found = re.fullmatch(r"- (.*?):\w+:(\w+): (.*)", text)
        if not found:
            return text, ""
        file, test, message = found.groups()
        self.turns[test] += 1
        turn = f" ({self.turns[test]})" if self.turns[test] > 1 else ""
        return test.replace("_", " ") + turn, f"{message} ({file})"
