#!/usr/bin/env python3
"""Checks the engine's layers from its objects' symbols.

usage: layers.py ENGINE_DIRECTORY OBJECT...

Fails on a call upward, on one between `memory` and `store`, and on a long cycle of files.
"""

import subprocess
import sys
from collections import defaultdict
from pathlib import Path

# What each layer may call, beside itself. The files at the top of engine/ assemble the layers.
BELOW = {
    "base": [],
    "memory": ["base"],
    "store": ["base"],
    "cache": ["base", "memory", "store"],
    "vfs": ["base", "memory", "store", "cache"],
    "commands": ["base", "memory", "store", "cache", "vfs"],
    "": ["base", "memory", "store", "cache", "vfs", "commands"],
}
LONGEST_CYCLE = 8


def read_calls(top, objects):
    """{file: {file that it calls: [symbol]}}"""
    home, wanted = {}, defaultdict(list)
    listing = subprocess.check_output(["nm", "-gAP", *objects], text=True)
    for line in listing.splitlines():
        path, symbol, kind = line.split()[:3]
        file = Path(path.rstrip(":")).relative_to(top).with_suffix(".c")
        if kind == "U":
            wanted[file].append(symbol)
        else:
            home[symbol] = file
    calls = {file: defaultdict(list) for file in {*home.values(), *wanted}}
    for file, symbols in wanted.items():
        for symbol in symbols:
            if symbol in home:
                calls[file][home[symbol]].append(symbol)
    return calls


def layer_of(file):
    return file.parts[0] if len(file.parts) > 1 else ""


def wrong_calls(calls):
    for file, callees in sorted(calls.items()):
        layer = layer_of(file)
        if layer not in BELOW:
            yield f"{file} is in no layer"
            continue
        for callee, symbols in sorted(callees.items()):
            if layer_of(callee) not in [layer, *BELOW[layer]]:
                yield f"{file} may not call {callee}: {', '.join(symbols)}"


def reached_from(calls, start):
    seen, stack = set(), [start]
    while stack:
        new = calls[stack.pop()].keys() - seen
        seen |= new
        stack += new
    return seen


def long_cycles(calls):
    reach = {file: reached_from(calls, file) for file in calls}
    cycles = {tuple(sorted(b for b in reach[a] if a in reach[b])) for a in calls}
    for cycle in sorted(cycles):
        if len(cycle) > LONGEST_CYCLE:
            yield f"{len(cycle)} files form a cycle: {' '.join(map(str, cycle))}"


def main():
    calls = read_calls(sys.argv[1], sys.argv[2:])
    findings = [*wrong_calls(calls), *long_cycles(calls)]
    sys.exit("\n".join(findings) or None)


if __name__ == "__main__":
    main()
