"""Runs the tests here with pytest, and reports them as TAP, as bats does."""

import importlib.util
import os
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
MODULES = "client/python", "examples", "tests/bench", "tests/common", "tests/client/tools"
NEEDS = "pytest", "numpy", "torch", "safetensors", "transformers"


class Tap:
    def __init__(self):
        self.out = os.fdopen(os.dup(1), "w", buffering=1)
        self.reports = []
        self.count = 0

    def explain(self, report):
        print("".join(f"# {line}\n" for line in str(report.longrepr).splitlines()), file=self.out)

    def pytest_collectreport(self, report):
        if report.failed:
            self.explain(report)

    def pytest_collection_finish(self, session):
        print(f"1..{len(session.items)}", file=self.out)

    def pytest_runtest_logreport(self, report):
        self.reports.append(report)

    def pytest_runtest_logfinish(self, nodeid):
        failed = [report for report in self.reports if report.failed]
        skips = "".join(r.longrepr[2] for r in self.reports if r.skipped)
        skips = skips.replace("Skipped:", " # skip")
        self.count += 1
        name = nodeid.partition("::test_")[2].replace("_", " ")
        print(f"{'not ' if failed else ''}ok {self.count} {name}{skips}", file=self.out)
        for report in failed:
            self.explain(report)
        self.reports.clear()


def main():
    if missing := [name for name in NEEDS if not importlib.util.find_spec(name)]:
        reason = f"{sys.executable} lacks {', '.join(missing)}; set FRAMEWORK_PYTHON"
        if os.environ.get("RIG") == "cuda-gpu":
            return reason
        print(f"1..1\nok 1 the Python package with real frameworks # skip {reason}")
        return 0
    import pytest

    build = os.environ.setdefault("BUILD", str(ROOT / "build"))
    os.environ.update(DEVMEMFS_LIBRARY=f"{build}/libdevmemfs.so.0", HF_HUB_OFFLINE="1")
    sys.path += [str(ROOT / path) for path in MODULES]
    options = ["-p", "no:terminal", "-p", "no:cacheprovider"]
    return pytest.main([*options, *(sys.argv[1:] or [str(HERE)])], [Tap()])


if __name__ == "__main__":
    sys.exit(main())
