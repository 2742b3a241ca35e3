"""python -m devmemfs: runs an unchanged script with the weight cache, or lists or prunes that."""

from __future__ import annotations

import argparse
import os
import time

from . import _cache, _script
from ._cache import CacheEntry

_DAY = 24 * 60 * 60
_LINE = "{:<8} {:>10} {:<16} {:<32} {:<9} {}"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m devmemfs",
        usage="%(prog)s [--cache DIR] [--private NAME]... [-m] SCRIPT [ARGUMENT]...\n"
        "       %(prog)s [--cache DIR] --list | --prune [--older-than DAYS]",
        description="Runs a script whose transformers and diffusers models share their weights.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--cache", metavar="DIR", help=f"a directory on a mount (default ${_cache.VARIABLE})")
    add("--private", metavar="NAME", action="append", default=[], help="weights to copy")
    add("-m", dest="is_module", action="store_true", help="SCRIPT is the name of a module")
    add("--list", action="store_true", help="print the cache's entries")
    add("--prune", action="store_true", help="remove those that are stale or damaged")
    add("--older-than", metavar="DAYS", type=float, help="and those built that long ago")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _show(entries: list[CacheEntry]) -> None:
    if entries:
        print(_LINE.format("STATE", "MIB", "BUILT", "MODEL", "DTYPE", "SOURCE"))
    for entry in entries:
        built = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.built))
        source = entry.sources[0] if entry.sources else entry.path.name
        size = f"{entry.size / 2**20:.1f}"
        line = _LINE.format(entry.state, size, built, entry.model, entry.dtype, source)
        print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line))


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if [bool(command), options.list, options.prune].count(True) != 1:
        parser.error("give one of SCRIPT, --list and --prune")
    if options.older_than is not None and not options.prune:
        parser.error("--older-than goes with --prune")
    try:
        directory = _cache.Cache(options.cache).directory
        if options.list:
            _show(_cache.list_cache(directory))
        elif options.prune:
            age = options.older_than and options.older_than * _DAY
            _show(_cache.prune_cache(directory, older_than=age))
        elif not options.is_module:
            os.stat(command[0])
    except (OSError, ValueError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    if command:
        _script.run(command, options.is_module, str(directory), tuple(options.private))


if __name__ == "__main__":
    main()
