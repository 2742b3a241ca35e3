"""Measures each row of rows/*.py beside its baseline, and prints it with its target."""

import argparse
import collections
import contextlib
import fnmatch
import importlib
import itertools
import json
import os
import signal
import statistics
import sys
from pathlib import Path

from harness import MIB, Failure, Scene, Skip

LINE = "{:<30} {:>9} {:>9} {:<5} {:>6} {:>12} {:>9}  {}"
HEADINGS = "row", "devmemfs", "baseline", "", "ratio", "range", "target", ""
VERDICTS = "met", "missed", "emulated", "skipped", "failed"


def all_rows():
    for path in sorted(Path(__file__).with_name("rows").glob("*.py")):
        yield from importlib.import_module(f"rows.{path.stem}").ROWS


def sample(row, scene, rounds):
    """Pairs of (subject, baseline). They take turns to go first, so that drift hits both."""
    if row.warm_up:
        row.subject(scene)
        row.baseline(scene)
    for turn in range(rounds):
        if turn % 2:
            baseline = row.baseline(scene)
            yield row.subject(scene), baseline
        else:
            yield row.subject(scene), row.baseline(scene)


def measure(row, scene, rounds):
    pairs = list(sample(row, scene, rounds or row.rounds))
    value, baseline = (statistics.median(side) / row.unit.scale for side in zip(*pairs))
    ratios = [subject / baseline for subject, baseline in pairs]
    ratio = statistics.median(ratios)
    verdict = "met" if row.met_by(value, ratio) else "missed"
    return {
        "row": row.name,
        "verdict": "emulated" if scene.emulated else verdict,
        "value": value,
        "baseline": baseline,
        "against": row.against,
        "unit": row.unit.name,
        "ratio": ratio,
        "range": [min(ratios), max(ratios)],
        "target": row.target(),
        "bytes": scene.size,
    }


def explain(row, problem):
    verdict = "skipped" if isinstance(problem, Skip) else "failed"
    return {"row": row.name, "verdict": verdict, "reason": str(problem)}


def as_line(result):
    if "reason" in result:
        return "{row:<30} {verdict}: {reason}".format(**result)
    value, baseline, ratio = (f"{result[key]:.2f}" for key in ("value", "baseline", "ratio"))
    spread = "{:.2f}-{:.2f}".format(*result["range"])
    columns = value, baseline, result["unit"], ratio, spread, result["target"], result["verdict"]
    return LINE.format(result["row"], *columns)


def run_group(fixture, rows, arguments):
    """Yields each row's result as soon as it has one."""
    with Scene(arguments.size * MIB, arguments.disk) as scene:
        try:
            fixture(scene)
        except (Skip, Failure, OSError) as problem:
            yield from (explain(row, problem) for row in rows)
            return
        for row in rows:
            try:
                result = measure(row, scene, arguments.rounds)
            except (Skip, Failure, OSError) as problem:
                result = explain(row, problem)
            yield result


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="ROW", help="part of a row's name; * is a wildcard")
    add("--list", action="store_true", help="print the rows' names and targets")
    add("--size", type=positive, default=1024, metavar="MIB", help="of a file (default 1024)")
    add("--rounds", type=positive, help="samples of each side (default: the row's own)")
    add("--disk", type=os.path.abspath, default="/var/tmp", help="for stores (default /var/tmp)")
    add("--strict", action="store_true", help="fail if a target is missed")
    add("--json", action="store_true", help="print one JSON object for each row, and no more")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    patterns = [f"*{pattern}*" for pattern in arguments.patterns or [""]]
    rows = [row for row in all_rows() if any(fnmatch.fnmatch(row.name, p) for p in patterns)]
    if not rows:
        return "no row has such a name; --list prints them"
    if arguments.list:
        print("\n".join(f"{row.name:<30} {row.target()}" for row in rows))
        return 0

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(line_buffering=True)
    machine = f"Linux {os.uname().release}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}"
    if not arguments.json:
        print(f"{machine}; files of {arguments.size} MiB; stores in {arguments.disk}\n")
        print(LINE.format(*HEADINGS).rstrip())
    totals = collections.Counter()
    for fixture, group in itertools.groupby(rows, lambda row: row.fixture):
        with contextlib.closing(run_group(fixture, list(group), arguments)) as results:
            for result in results:
                print(json.dumps(result) if arguments.json else as_line(result))
                totals[result["verdict"]] += 1
    if not arguments.json:
        print("\n" + ", ".join(f"{totals[verdict]} {verdict}" for verdict in VERDICTS))
    return int(bool(totals["failed"] or (arguments.strict and totals["missed"])))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
