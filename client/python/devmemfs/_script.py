"""Running an unchanged script, with every model that it loads going through the weight cache."""

from __future__ import annotations

import multiprocessing.spawn
import os
import runpy
import sys
from typing import Any

from . import _cache, _hooks


class _Service:
    """Starts itself in each process that multiprocessing spawns, as it is unpickled there."""

    def __init__(self, cache: str, private: tuple[str, ...]) -> None:
        self._arguments = cache, private
        _hooks.serve_process(_hooks.Request(cache, private))
        prepare = multiprocessing.spawn.get_preparation_data
        multiprocessing.spawn.get_preparation_data = lambda name: {**prepare(name), "cache": self}

    def __reduce__(self) -> Any:
        return _Service, self._arguments


def run(command: list[str], is_module: bool, cache: str, private: tuple[str, ...]) -> None:
    """As `python SCRIPT ARGUMENT...` or `python -m MODULE ARGUMENT...` would."""
    os.environ[_cache.VARIABLE] = cache
    _Service(cache, private)
    sys.argv = command
    if is_module:
        runpy.run_module(command[0], run_name="__main__", alter_sys=True)
        return
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = os.path.dirname(os.path.realpath(command[0]))
    runpy.run_path(os.path.abspath(command[0]), run_name="__main__")
