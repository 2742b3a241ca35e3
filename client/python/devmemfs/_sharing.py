"""Filling one model from the weight cache, after building its entry if there is none."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping
from typing import Any

from . import _entry, _key, _places, _safety, _sources, _weights
from ._cache import Cache
from ._frameworks import Notes, Step
from ._sources import Source


class Load:
    """One model's from_pretrained, which was called with `keywords`."""

    def __init__(self, cache: Cache, keywords: Mapping[str, Any]) -> None:
        self._cache, self._keywords = cache, keywords
        self._has_run = False
        self._gpu: int | None = None
        self._bound: list[tuple[Any, Any]] = []
        #: Why the weights are not attached, if they are not.
        self.refusal: str | None = "it has a loader of its own"

    def _run(self, step: Step, gpu: int | None) -> tuple[list[_weights.Block], Notes]:
        _safety.check_device(step, self._keywords, gpu)
        self._has_run = True
        missing, notes = step.run()
        return _weights.take_apart(step.model, missing), notes

    def _build(self, step: Step, key: str, sources: list[Source], gpu: int | None) -> None:
        with self._cache.building(key, sources) as fd:
            blocks, notes = self._run(step, gpu)
            dtype = str(step.model.dtype).removeprefix("torch.")
            about = {"key": key, "model": type(step.model).__name__, "dtype": dtype, "notes": notes}
            _entry.write(fd, blocks, sources, gpu, about)

    def _attach_sources(self, step: Step, sources: list[Source]) -> _entry.Attached:
        """Where no entry can be added, sources on the device may do as they are."""
        refusal = f"it has no entry in {self._cache.directory}, which cannot be written"
        mount, fds = self._cache.nearest().stat().st_dev, [source.fd for source in sources]
        if any(os.fstat(fd).st_dev != mount for fd in fds):
            raise ValueError(refusal)
        gpu = _places.gpu_of(fds[0])
        blocks, notes = self._run(step, gpu)
        places = _places.find(blocks, fds, mount, gpu)
        if len({place.file for place in places.values()}) < len(fds):
            raise ValueError(refusal)
        buffers = _places.attach(places.values(), fds)
        return _entry.Attached(gpu, list(zip(buffers, (blocks[n].views for n in places))), notes)

    def _attach_new(self, step: Step, key: str, sources: list[Source]) -> _entry.Attached:
        _safety.check_model(step)
        scratch = self._cache.scratch_file()
        if scratch is None:
            return self._attach_sources(step, sources)
        # One byte shows whether attaching works, and where, before the model is read.
        with scratch:
            self._cache.check_rights(scratch.fileno())
            scratch.write(b"\0")
            gpu = _places.gpu_of(scratch.fileno())
        with self._cache.turn(key):
            if entry := self._cache.find(key, sources):
                return entry
            self._build(step, key, sources, gpu)
            if entry := self._cache.find(key, sources):
                return entry
        raise ValueError(f"the entry that it has built in {self._cache.directory} cannot be used")

    def _attach(self, step: Step) -> _entry.Attached:
        _safety.check_quantizer(step)
        with _sources.opening(step.files) as sources:
            key = _key.key(step, sources)
            entry = self._cache.find(key, sources) or self._attach_new(step, key, sources)
        _safety.check_device(step, self._keywords, entry.gpu)
        return entry

    def fill(self, step: Step) -> Any:
        """Stands in for the framework's step."""
        try:
            entry = self._attach(step)
            tensors = _weights.put_together(entry.blocks)
            self.refusal = None
        except (OSError, ValueError) as error:
            self.refusal = str(error)
        if self.refusal is not None:
            # A build that failed late has loaded the model, though only into host memory. If the
            # fault is the checkpoint's, the stock step raises it again.
            is_loaded = step.result is not None and step.device_map is None
            return step.result if is_loaded else step.stock()
        result = step.replay(entry.notes) if step.result is None else step.result
        step.adopt(tensors)
        _weights.bind(step.model, tensors)
        self._gpu = entry.gpu
        self._bound = [(tensor, tensor.detach()) for tensor in tensors.values()]
        if entry.gpu is not None and step.device_map is not None:
            # The framework goes on to dispatch the model by this same object.
            step.device_map.clear()
            step.device_map[""] = entry.gpu
        return result

    def finish(self, model: Any) -> None:
        """Once the framework has returned `model`."""
        for tensor, attached in self._bound:
            _weights.undo_copy(tensor, attached)
        if self._gpu is not None:
            # What the framework has computed or initialised follows the weights.
            model.to(f"cuda:{self._gpu}")
        # glibc would keep much of the builder's own copy. Other C libraries have no such call.
        if self._has_run and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)
