"""Running an unchanged script, with every model that it loads going through the weight cache."""

from __future__ import annotations

import builtins
import multiprocessing.spawn
import os
import pkgutil
import runpy
import sys
import types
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


def _code(path: str) -> types.CodeType:
    with open(path, "rb") as file:
        compiled: types.CodeType | None = pkgutil.read_code(file) if path.endswith(".pyc") else None
        return compiled or compile(file.read(), path, "exec", dont_inherit=True)


def run(command: list[str], is_module: bool, cache: str, private: tuple[str, ...]) -> None:
    """As `python SCRIPT ARGUMENT...` or `python -m MODULE ARGUMENT...` would."""
    os.environ[_cache.VARIABLE] = cache
    _Service(cache, private)
    sys.argv = command
    # runpy's public functions take __main__ away at the script's last line. Its threads and its
    # exit handlers still need that, to pickle and to spawn.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    path = os.path.abspath(command[0])
    # Where Python has put the working directory, unless it was told not to.
    first = slice(0 if getattr(sys.flags, "safe_path", sys.flags.isolated) else 1)
    if is_module:
        run_as_main(command[0])
    elif pkgutil.get_importer(path):
        sys.path[first] = [path]
        run_as_main("__main__", alter_argv=False)
    else:
        sys.path[first] = [os.path.dirname(os.path.realpath(path))] * first.stop
        main.__file__ = path
        exec(_code(path), vars(main))
