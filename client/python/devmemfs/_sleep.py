"""sleep and wake."""

from __future__ import annotations

import ctypes
import sys
import threading
import warnings
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from ._buffer import Buffer
from ._library import HOST, Memory, call

# The hooks that keep each sleeping module from running or being saved, which would be a fault.
_guards: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
_guards_lock = threading.Lock()


def _is_a(thing: object, module: str, *names: str) -> bool:
    """isinstance, for a framework that need not be imported."""
    kind: Any = sys.modules.get(module)
    for name in names:
        kind = getattr(kind, name, None)
    return kind is not None and isinstance(thing, kind)


def _own_tensors(module: Any) -> Iterator[Any]:
    """Its parameters and buffers, without those of its children."""
    for tensors in module._parameters, module._buffers:
        yield from (tensor for tensor in tensors.values() if tensor is not None)


class _Search:
    """The attachments that an object uses, and whether each of its modules uses any."""

    def __init__(self) -> None:
        self.memories: list[Memory] = []
        self.modules: dict[Any, bool] = {}
        self._seen: dict[int, object] = {}

    def _add_address(self, address: int, gpu: int) -> Memory | None:
        for memory in reversed(self.memories):
            if memory.gpu == gpu and 0 <= address - memory.address < memory.size:
                return memory
        if found := Memory.find(address, gpu):
            self.memories.append(found)
        return found

    def add_tensor(self, tensor: Any) -> Memory | None:
        try:
            return self._add_address(tensor.data_ptr(), tensor.get_device())
        except RuntimeError:
            # A sparse tensor, or a wrapper, has no memory of its own.
            return None

    def _add_module(self, module: Any) -> bool:
        """A module may use its children's tensors without calling them, as with a ParameterList."""
        if module not in self.modules:
            self.modules[module] = False
            own = [self.add_tensor(tensor) is not None for tensor in _own_tensors(module)]
            self.modules[module] = any([*own, *map(self._add_module, module.children())])
        return self.modules[module]

    def add(self, thing: Any) -> bool:
        """Returns whether it knows this kind of object."""
        if id(thing) in self._seen:
            return True
        self._seen[id(thing)] = thing
        if isinstance(thing, Buffer):
            if not self._add_address(thing.address, thing._memory.gpu) and not thing._memory.size:
                self.memories.append(thing._memory)
        elif _is_a(thing, "torch", "Tensor"):
            self.add_tensor(thing)
        elif _is_a(thing, "numpy", "ndarray"):
            self._add_address(thing.__array_interface__["data"][0], HOST)
        elif _is_a(thing, "torch", "nn", "Module"):
            self._add_module(thing)
        elif isinstance(thing, (list, tuple, Mapping)):
            for part in thing.values() if isinstance(thing, Mapping) else thing:
                self.add(part)
        elif isinstance(components := getattr(thing, "components", None), Mapping):
            self.add(components)
        else:
            return False
        return True


def _change(verb: str, thing: object) -> _Search:
    search = _Search()
    try:
        if not search.add(thing):
            raise TypeError(
                f"{verb}() takes a module, a diffusers pipeline, a tensor, a Buffer, or a dict or "
                f"list of those, and not {type(thing).__name__}"
            )
        handles = [memory.handle for memory in search.memories]
        call(verb, (ctypes.c_void_p * len(handles))(*handles), len(handles))
    except BaseException:
        # A traceback would keep the attachments.
        search.memories.clear()
        raise
    return search


def _is_asleep(module: Any) -> bool:
    """One with a child that has been woken may be meant to run only that child."""
    search = _Search()
    if any(memory and memory.asleep for memory in map(search.add_tensor, _own_tensors(module))):
        return True
    search.add(module)
    return bool(search.memories) and all(memory.asleep for memory in search.memories)


def _refuse_asleep(module: Any, *arguments: object) -> None:
    if _is_asleep(module):
        raise RuntimeError(f"this {type(module).__name__} is asleep; call devmemfs.wake() first")


def _remove_guards(module: Any) -> None:
    for hook in _guards.pop(module, []):
        hook.remove()


def _before_call(module: Any, inputs: object) -> None:
    with _guards_lock:
        _refuse_asleep(module)
        # It was woken through its tensors or a child, and should not pay for a search at each call.
        _remove_guards(module)


def sleep(obj: object) -> None:
    """Ends the holds of a model, a pipeline, tensors or a Buffer, and keeps their addresses.

    Their memory can then be evicted, and must not be touched until wake(). That goes for all the
    tensors that were loaded from a file together. Private copies and changes stay. After a failure,
    nothing has gone to sleep.
    """
    search = _change("sleep", obj)
    if not search.memories:
        message = f"this {type(obj).__name__} has no attached memory, so sleep() frees nothing"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    with _guards_lock:
        for module, is_attached in search.modules.items():
            if is_attached and module not in _guards:
                _guards[module] = [
                    module.register_forward_pre_hook(_before_call),
                    module.register_state_dict_pre_hook(_refuse_asleep),
                ]


def wake(obj: object) -> None:
    """Attaches the same bytes at the same addresses, loading them again if they were evicted.

    It gives ESTALE if a file has changed. After a failure nothing has woken, and it may be retried.
    """
    search = _change("wake", obj)
    with _guards_lock:
        for module in search.modules:
            _remove_guards(module)
