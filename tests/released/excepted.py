"""Reads exceptions.txt, and finds the tests that it names."""

import re
from typing import NamedTuple


class Excepted(NamedTuple):
    line: int
    file: str
    settings: frozenset
    test: str
    reason: str

    def covers(self, run, test):
        applies = self.file == run.file and self.settings <= set(run.settings)
        return applies and self.test in ("*", test)


def tests_in(path):
    """Their names, as they are written there."""
    pattern = r'^@test "(.*?)" \{' if path.suffix == ".bats" else r"^def (test_\w+)\("
    return re.findall(pattern, path.read_text(), re.MULTILINE)


def read(path, tests, runs):
    """Raises ValueError for a line that is malformed or matches no test under `tests`."""
    found = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if not line.strip() or line.startswith("#"):
            continue
        fields = [field.strip() for field in line.split(" | ")]
        if len(fields) != 3 or not all(fields):
            raise ValueError(f"{path.name}:{number}: not FILE [SETTING]... | TEST | REASON")
        file, *settings = fields[0].split()
        exception = Excepted(number, file, frozenset(settings), *fields[1:])
        own = [run for run in runs if run.file == file]
        if not any(exception.covers(run, test) for run in own for test in tests_in(tests / file)):
            raise ValueError(f"{path.name}:{number}: matches no test of the release")
        found.append(exception)
    return found
