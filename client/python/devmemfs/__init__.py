"""Tensors in place in the device memory of a devmemfs mount, and its commands.

A failure that the daemon reports is an OSError with its errno and its sentence.
"""

import typing as _typing

from ._buffer import Buffer as Buffer
from ._buffer import attach as attach
from ._cache import CacheEntry as CacheEntry
from ._cache import list_cache as list_cache
from ._cache import prune_cache as prune_cache
from ._header import FormatError as FormatError
from ._hooks import FallbackWarning as FallbackWarning
from ._load import CheckpointWarning as CheckpointWarning
from ._load import CopyWarning as CopyWarning
from ._load import load_file as load_file
from ._pretrained import from_pretrained as from_pretrained
from ._save import save_file as save_file
from ._sleep import sleep as sleep
from ._sleep import wake as wake
from ._verbs import *  # noqa: F403

# Type checkers cannot follow a computed list, and go by the imports above.
if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if not name.startswith("_")]
