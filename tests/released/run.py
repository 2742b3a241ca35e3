"""Runs the released version's tests, unchanged and with their own tools, against today's daemon,
library, devmemctl and Python package, and then the .bats files here. Prints TAP.

Its tests in C are left out: they call the engine's own functions."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import excepted
import stage
import suites

HERE = Path(__file__).resolve().parent
# The release's tests read these, so one that is meant for today's must not reach them.
SETTINGS = "ACCESS", "STORED", "RIG", "SOAK", "DEVMEMFS_LIBRARY"


def label(run):
    words = [word for word in run.settings if not word.endswith("=")]
    mix = "" if run.mix == "today" else f", {run.mix}"
    return f"{stage.COMMIT[:7]} {' '.join([run.file, *words])}{mix}: "


def bats_command(path, wanted, tree):
    names = "|".join(re.sub(r"[][\\.^$*+?(){}|]", r"\\\g<0>", name) for name in wanted)
    chosen = ["--filter", f"^({names})$", path]
    if int(subprocess.check_output(["bats", "--count", *chosen])) != len(wanted):
        sys.exit(f"bats finds other tests in {path} than excepted.tests_in() does")
    sandbox = [tree / "tests/install/sandbox"] if path.parent.name == "install" else []
    return [*sandbox, "bats", "--tap", "--filter-tags", "!soak", *chosen]


def pytest_command(path, wanted, python):
    others = [other for other in path.parent.glob("test_*.py") if other != path]
    unwanted = [name for name in excepted.tests_in(path) if name not in wanted]
    return [
        *(python, "-B", path.parent / "run.py", f"--rootdir={path.parent}"),
        *(f"--ignore={other}" for other in others),
        *(f"--deselect={path.name}::{name}" for name in unwanted),
    ]


def perform(run, tree, exceptions, framework_python):
    """True if it passed."""
    path = tree / "tests" / run.file
    wanted, skipped = [], {}
    for test in excepted.tests_in(path):
        if exception := next((each for each in exceptions if each.covers(run, test)), None):
            skipped[exception.test] = exception.reason
        else:
            wanted.append(test)
    if skipped:
        print(f"1..{len(skipped)}")
    for number, (test, reason) in enumerate(skipped.items(), 1):
        print(f"ok {number} {label(run)}{test} # skip {reason}")
    if not wanted:
        return True
    environment = {name: value for name, value in os.environ.items() if name not in SETTINGS}
    environment.update(setting.split("=") for setting in run.settings)
    environment.update(BUILD=str(tree / "build"), BATS_TEST_NAME_PREFIX=label(run))
    if path.suffix == ".bats":
        command = bats_command(path, wanted, tree)
    else:
        print(f"# {label(run)}")
        command = pytest_command(path, wanted, framework_python)
        environment.update(LD_LIBRARY_PATH=str(tree / "build/tests/stand-in"))
    return subprocess.run(command, cwd=tree, env=environment, check=False).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the sample of suites.py")
    parser.add_argument("--exceptions", type=Path, default=HERE / "exceptions.txt")
    parser.add_argument("--framework-python", default=sys.executable)
    parser.add_argument("patterns", nargs="*", help="only these files, from the release's tests/")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)

    if reason := stage.why_absent():
        print(f"1..1\nok 1 the released version's tests # skip {reason}")
        return 0
    stage.build_release()
    tests = stage.RELEASE / "tests"
    runs = suites.all_runs(tests)
    try:
        exceptions = excepted.read(options.exceptions, tests, runs)
    except ValueError as error:
        print(f"1..1\nnot ok 1 every exception names a test\n# {error}")
        return 1
    runs = suites.QUICK if options.quick else runs
    if not (runs := [run for run in runs if suites.matches(run.file, options.patterns or "*")]):
        return "no test file matches"

    passed = True
    with tempfile.TemporaryDirectory(prefix="devmemfs-released.") as scratch:
        os.chmod(scratch, 0o755)
        for run in runs:
            if not (tree := Path(scratch, run.mix.replace(" ", "-"))).exists():
                stage.lay_out(run.mix, tree)
            passed &= perform(run, tree, exceptions, options.framework_python)
    if not options.patterns:
        environment = {**os.environ, "RELEASE": str(stage.RELEASE)}
        passed &= (
            subprocess.run(["bats", "--tap", HERE], env=environment, check=False).returncode == 0
        )
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
