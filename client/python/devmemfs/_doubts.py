"""Signs that the checkpoint chosen in a directory is stale, partial, or one of two."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from . import _index, _names
from ._index import Checkpoint, listed
from ._names import ADAPTER, PICKLE_STEMS, PICKLES, USUAL_STEMS, WEIGHTS

PIPELINE = "model_index.json"

# Differences between times of modification, in seconds.
_SAME_MOMENT = 1
# Many repositories have their model in both formats, and a download brings the pickle last.
_SAME_DOWNLOAD = 10 * 60
_LONGEST_SAVE = 24 * 60 * 60


def _time(path: Path) -> float | None:
    """When a file was written. A Hugging Face cache tells only when a blob was first needed."""
    with contextlib.suppress(OSError):
        if not (path.is_symlink() and Path(os.readlink(path)).parent.name == "blobs"):
            return path.stat().st_mtime
    return None


def _is_newer(path: Path, checkpoint: Checkpoint, margin: int) -> bool:
    time = _time(path)
    if time is None:
        return False
    times = [other for other in map(_time, checkpoint.shards) if other is not None]
    return not times or time > max(times) + margin


def unused_weights(directory: Path, files: list[str], checkpoint: Checkpoint) -> list[str]:
    return [n for n in files if n.endswith(WEIGHTS) and directory / n not in checkpoint.shards]


def _shards_of_unused_indexes(
    directory: Path, files: list[str], checkpoint: Checkpoint, variant: str | None
) -> Iterator[str]:
    """They may be in another directory, or have any name. An index without them is harmless."""
    for name in files:
        is_index = name.endswith(tuple(_names.index_names("", variant)))
        if is_index and directory / name != checkpoint.index:
            with contextlib.suppress(OSError, ValueError):
                for path in _index.read(directory / name, directory).shards:
                    if path not in checkpoint.shards and path.exists():
                        yield str(path.relative_to(directory))


def _rivals(
    directory: Path, files: list[str], checkpoint: Checkpoint, variant: str | None
) -> list[str]:
    """The weights that were not chosen, but for adapters, training state and other variants."""
    used = [path.name for path in checkpoint.shards]
    stems = list(USUAL_STEMS)
    if variant:
        stems += [_names.base(name).removesuffix(f".{variant}") for name in used]
    ours = {None, variant or "", *(_names.variant_of(name, stems) for name in used)}
    names = set(unused_weights(directory, files, checkpoint))
    names.update(_shards_of_unused_indexes(directory, files, checkpoint, variant))
    models = (n for n in names if not _names.is_adapter(n) and not _names.is_training_state(n))
    return sorted(name for name in models if _names.variant_of(name, stems) in ours)


def _pickles(
    directory: Path, files: list[str], checkpoint: Checkpoint, variant: str | None, is_usual: bool
) -> Iterator[str]:
    """A pickle beside safetensors is usually the same model, so it takes more to doubt it."""
    twins = {_names.base(path.name) for path in checkpoint.shards}
    usual = {_names.with_variant(stem, variant) for stem in PICKLE_STEMS}
    pickles = [n for n in files if n.endswith(PICKLES) and _names.base(n) in twins | usual]
    if newer := [n for n in pickles if _is_newer(directory / n, checkpoint, _SAME_DOWNLOAD)]:
        yield f"PyTorch's {listed(newer)}, which cannot be loaded, is newer"
    elif not is_usual and (others := [n for n in pickles if _names.base(n) not in twins]):
        yield f"the model may be PyTorch's {listed(others)}, which cannot be loaded"


def _mixture(checkpoint: Checkpoint) -> Iterator[str]:
    """Without an index every file is loaded, though a name may say that it is a whole model."""
    names = [path.name for path in checkpoint.shards]
    groups = {(_names.base(name), (_names.numbering(name) or (0, 0))[1]) for name in names}
    wholes = (*USUAL_STEMS, ADAPTER, "consolidated")
    is_whole = (_names.numbering(n) or _names.variant_of(n, wholes) is not None for n in names)
    states = list(filter(_names.is_training_state, names))
    if 0 < len(states) < len(names):
        yield f"there is no index, so that includes the training state in {listed(states)}"
    elif len(groups) > 1 and any(is_whole):
        yield "there is no index, and these look like more than one model"


def _gaps(checkpoint: Checkpoint) -> Iterator[str]:
    """Shards are counted, since some writers number them from 0."""
    numbered = ((_names.base(path.name), _names.numbering(path.name)) for path in checkpoint.shards)
    counts = Counter((base, numbers[1]) for base, numbers in numbered if numbers)
    for (base, total), count in counts.items():
        if count < total:
            yield f"that is only {count} of the {total} shards of {base!r}"


def _unfinished(files: list[str], checkpoint: Checkpoint) -> Iterator[str]:
    # aria2 gives a file its name and size at once, and removes the second file when it is done.
    if names := [path.name for path in checkpoint.shards if f"{path.name}.aria2" in files]:
        yield f"aria2 has not finished downloading {listed(names)}"
    times = sorted((time, path.name) for path in checkpoint.shards if (time := _time(path)))
    is_one_save = checkpoint.index or all(_names.numbering(name) for _, name in times)
    if is_one_save and times and times[-1][0] - times[0][0] > _LONGEST_SAVE:
        old, new = times[0][1], times[-1][1]
        yield f"{old!r} is over a day older than {new!r}, as after a save that was cut short"


def find(
    directory: Path, files: list[str], checkpoint: Checkpoint, variant: str | None, is_usual: bool
) -> list[str]:
    """`is_usual` says that from_pretrained would have made the same choice."""
    doubts = []
    if rivals := _rivals(directory, files, checkpoint, variant):
        is_newer = any(_is_newer(directory / name, checkpoint, _SAME_MOMENT) for name in rivals)
        kind = "newer" if is_newer else "other"
        doubts.append(f"the directory also has {kind} weights, in {listed(rivals)}")
    adapters = [name for name in files if _names.is_adapter(name)]
    if adapters and not any(_names.is_adapter(path.name) for path in checkpoint.shards):
        doubts.append(f"the adapter {adapters[0]!r} is not applied")
    if PIPELINE in files and not is_usual:
        doubts.append("this is a pipeline, whose components are in the directories below it")
    doubts += _pickles(directory, files, checkpoint, variant, is_usual)
    if not checkpoint.index:
        doubts += _mixture(checkpoint)
    return [*doubts, *_gaps(checkpoint), *_unfinished(files, checkpoint)]
