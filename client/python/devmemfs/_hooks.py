"""Wrappers on the frameworks' base classes, through which every model's from_pretrained passes.

They do nothing unless a request is in force. So Auto classes, pipelines and whatever else ends in
a model's from_pretrained need no code of their own, and other threads' loads are not affected.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from . import _frameworks, _imports, _safety, _weights
from ._cache import Cache
from ._frameworks import Step
from ._library import AnyPath
from ._sharing import Load

_Function = Callable[..., Any]


class FallbackWarning(UserWarning):
    """A model was loaded the stock way, so its weights are not attached."""


class Request:
    """That models be loaded through a cache, with copies of the weights that `private` names."""

    def __init__(self, directory: AnyPath | None, private: tuple[str, ...] = ()) -> None:
        self.directory, self.private = directory, private
        self.models = 0


_request: contextvars.ContextVar[Request | None] = contextvars.ContextVar("request", default=None)
# The model whose step is yet to come. It is taken off, since an adapter goes through the step too.
_awaited: contextvars.ContextVar[list[tuple[Load, type[Step]]]] = contextvars.ContextVar("awaited")
_standing_request: Request | None = None
_unusable_caches: set[str] = set()
_installing = threading.Lock()


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def warn(cls: Any, reason: str) -> None:
    """Blames the first caller that is neither this package nor a framework."""
    level, frame = 1, inspect.currentframe()
    ours = __package__, *_frameworks.RELEASES, "huggingface_hub"
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ours:
        level, frame = level + 1, frame.f_back
    message = f"{getattr(cls, '__name__', cls)} is loaded the stock way, and not shared: {reason}"
    warnings.warn(FallbackWarning(message), stacklevel=level)


def without_report(result: Any) -> Any:
    """With output_loading_info, from_pretrained returns a pair."""
    return result[0] if isinstance(result, tuple) else result


def _usable_cache(cls: Any, directory: AnyPath | None) -> Cache | None:
    try:
        cache = Cache(directory)
        cache.check_mount()
        return cache
    except (OSError, ValueError) as error:
        reason = str(error)
    if reason not in _unusable_caches:
        warn(cls, reason)
        _unusable_caches.add(reason)
    return None


def _wrap_step(function: _Function) -> _Function:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def step(*arguments: Any, **keywords: Any) -> Any:
        awaited = _awaited.get([])
        if not awaited:
            return function(*arguments, **keywords)
        load, kind = awaited.pop()
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        return load.fill(kind(function, dict(bound.arguments)))

    return step


def _wrap_from_pretrained(function: _Function) -> _Function:
    framework = function.__module__.partition(".")[0]

    @functools.wraps(function)
    def from_pretrained(cls: Any, *arguments: Any, **keywords: Any) -> Any:
        request = _request.get() or _standing_request
        if request is None:
            return function(cls, *arguments, **keywords)
        request.models += 1
        cache = _usable_cache(cls, request.directory)
        load = Load(cache, keywords) if cache else None
        awaited = []
        if load:
            try:
                awaited.append((load, _safety.step_for(framework, keywords)))
            except ValueError as error:
                load.refusal = str(error)
        with _setting(_awaited, awaited):
            result = function(cls, *arguments, **keywords)
        if load and load.refusal is not None:
            warn(cls, load.refusal)
        elif load:
            model = without_report(result)
            load.finish(model)
            if request.private:
                _weights.make_private(_weights.tensors_of(model), request.private)
        return result

    return from_pretrained


def _wrap(module: ModuleType) -> None:
    base = getattr(module, _frameworks.BASE_CLASSES[module.__name__])
    for name, wrap in ("from_pretrained", _wrap_from_pretrained), (_frameworks.STEP, _wrap_step):
        # An unknown release may have no such step.
        if method := vars(base).get(name):
            setattr(base, name, type(method)(wrap(method.__func__)))


@functools.cache
def _install() -> None:
    _imports.after_import(dict.fromkeys(_frameworks.BASE_CLASSES, _wrap))


@contextlib.contextmanager
def serving(request: Request) -> Iterator[None]:
    """Puts a request in force for this thread."""
    with _installing:
        _install()
    with _setting(_request, request):
        yield


def serve_process(request: Request) -> None:
    """Puts a request in force for all threads, from now on."""
    global _standing_request  # noqa: PLW0603
    with serving(request):
        _standing_request = request
