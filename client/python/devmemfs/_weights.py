"""A PyTorch model's tensors, as blocks of bytes and views into them, and back."""

# The frameworks need not be installed where this is checked.
# mypy: disable-error-code="import"

from __future__ import annotations

import fnmatch
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from ._buffer import Buffer, copy_together


class View(NamedTuple):
    names: list[str]  # more than one, if they are the same object
    dtype: str
    shape: list[int]
    strides: list[int]
    offset: int  # in elements, from the block's start
    is_parameter: bool
    requires_grad: bool


class Block(NamedTuple):
    """Host memory that overlaps no other block. It is valid while the model keeps its tensors."""

    address: int
    size: int
    alignment: int
    views: list[View]


def tensors_of(model: Any) -> dict[str, Any]:
    """Every parameter and buffer, under each of its names."""
    return {
        f"{path}.{name}" if path else name: tensor
        for path, module in model.named_modules(remove_duplicate=False)
        for name, tensor in (*module._parameters.items(), *module._buffers.items())
        if tensor is not None
    }


def _end(tensor: Any) -> int:
    last = sum((side - 1) * stride for side, stride in zip(tensor.shape, tensor.stride()))
    return int(tensor.data_ptr() + (last + 1 if tensor.numel() else 0) * tensor.element_size())


def _overlapping(tensors: Iterable[Any]) -> list[list[Any]]:
    """Groups tensors by address, since a whole mapped checkpoint may be one storage."""
    groups: list[list[Any]] = []
    end = 0
    for tensor in sorted(tensors, key=lambda tensor: int(tensor.data_ptr())):
        if tensor.data_ptr() >= end:
            groups.append([])
        groups[-1].append(tensor)
        end = max(end, _end(tensor))
    return groups


def take_apart(model: Any, missing: Collection[str]) -> list[Block]:
    """What was loaded into `model`: its state, but for what the checkpoint was `missing`."""
    import torch

    state = model.state_dict(keep_vars=True)
    loaded = {id(t): t for name, t in state.items() if name not in missing and not t.is_meta}
    names: dict[int, list[str]] = {}
    for name, tensor in tensors_of(model).items():
        names.setdefault(id(tensor), []).append(name)
    for key, tensor in loaded.items():
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu
        if not is_plain or tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
            raise ValueError(f"{names[key][0]} is not a plain tensor in host memory")

    def view(tensor: Any, start: int) -> View:
        offset, rest = divmod(tensor.data_ptr() - start, tensor.element_size())
        if rest:
            raise ValueError(f"{names[id(tensor)][0]} starts within another tensor's element")
        form = str(tensor.dtype).removeprefix("torch."), list(tensor.shape), list(tensor.stride())
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        return View(names[id(tensor)], *form, offset, is_parameter, tensor.requires_grad)

    blocks = []
    for group in _overlapping(loaded.values()):
        start, alignment = group[0].data_ptr(), max(t.element_size() for t in group)
        views = [view(tensor, start) for tensor in group]
        blocks.append(Block(start, max(map(_end, group)) - start, alignment, views))
    return blocks


def _tensor(storage: Any, dtype: Any, offset: int, shape: Any, strides: Any) -> Any:
    import torch

    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, strides)


def put_together(blocks: list[tuple[Buffer, list[View]]]) -> dict[str, Any]:
    """Models write to their buffers as they run, so those get copies where memory is read-only."""
    import torch

    memory = [buffer for buffer, _ in blocks]
    written = [
        n
        for n, (buffer, views) in enumerate(blocks)
        if not buffer.writable and not all(view.is_parameter for view in views)
    ]
    for n, copy in zip(written, copy_together([memory[n] for n in written], host=False)):
        memory[n] = copy
    tensors = {}
    for buffer, (_, views) in zip(memory, blocks):
        storage = buffer.torch().untyped_storage()
        for view in views:
            dtype = getattr(torch, view.dtype)
            tensor = _tensor(storage, dtype, view.offset, view.shape, view.strides)
            if view.is_parameter:
                tensor = torch.nn.Parameter(tensor, view.requires_grad)
            tensors.update(dict.fromkeys(view.names, tensor))
    return tensors


def bind(model: Any, tensors: Mapping[str, Any]) -> None:
    modules = dict(model.named_modules(remove_duplicate=False))
    for name, tensor in tensors.items():
        path, _, attribute = name.rpartition(".")
        setattr(modules[path], attribute, tensor)


def undo_copy(tensor: Any, original: Any) -> None:
    """If a framework has moved `tensor` and not changed it, as tying does with a bias."""
    if tensor.data_ptr() != original.data_ptr():
        forms = [
            (each.device, each.dtype, each.shape, each.stride()) for each in (tensor, original)
        ]
        if forms[0] == forms[1] and tensor.equal(original):
            tensor.data = original


def matches(name: str, pattern: str) -> bool:
    """A pattern names a tensor or a module above it, by whole parts, and may have wildcards."""
    return fnmatch.fnmatchcase(f".{name}.", f"*.{pattern}.*")


def make_private(tensors: Mapping[str, Any], patterns: Collection[str]) -> None:
    """Gives those that match, and their aliases, memory of their own."""
    import torch

    # A quantiser's own kinds of tensor are never attached, and may have no storage.
    plain = torch.Tensor, torch.nn.Parameter
    tensors = {name: tensor for name, tensor in tensors.items() if type(tensor) in plain}
    chosen = {
        tensor.untyped_storage().data_ptr(): tensor.untyped_storage()
        for name, tensor in tensors.items()
        if any(matches(name, pattern) for pattern in patterns)
    }
    copies = {address: storage.clone() for address, storage in chosen.items() if address}
    for tensor in tensors.values():
        if (copy := copies.get(tensor.untyped_storage().data_ptr())) is not None:
            place = tensor.storage_offset(), tensor.shape, tensor.stride()
            tensor.data = _tensor(copy, tensor.dtype, *place)
