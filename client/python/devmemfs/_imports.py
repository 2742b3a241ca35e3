"""Acting on a module once it is imported, without importing it.

A script must import the frameworks itself, since they read its environment as they start.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], None]


class _Finder:
    def __init__(self, actions: Mapping[str, Action]) -> None:
        self._actions = actions

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self._actions:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                # One loader may serve a whole archive.
                if module.__name__ == name:
                    self._actions[name](module)

            loader.exec_module = execute_and_act
        return spec


def after_import(actions: Mapping[str, Action]) -> None:
    """Calls each action with the module of that name: now, or at the end of its import."""
    waiting = {name: action for name, action in actions.items() if name not in sys.modules}
    sys.meta_path.insert(0, _Finder(waiting))
    for name in actions.keys() - waiting.keys():
        # Another thread may still be importing it.
        actions[name](importlib.import_module(name))
