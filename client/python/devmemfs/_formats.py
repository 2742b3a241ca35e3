"""Naming a file that was given as safetensors and is something else."""

from __future__ import annotations

import re

HEAD_SIZE = 512

_CONVERT = "; convert it to safetensors"
_FETCH = "; download it again"
_UNPACK = "; unpack it"

# How a file begins, what it then is, and what to do about it.
_FORMATS = (
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive, such as torch.save writes", _CONVERT),
    (rb"\x80[\x02-\x05][^\0]", "a Python pickle, such as PyTorch wrote before 1.6", _CONVERT),
    (rb"GGUF", "a GGUF file", "; attach() gives its bytes"),
    (rb"lmgg|fmgg|tjgg", "a GGML file", "; attach() gives its bytes"),
    (rb"\x89HDF\r\n", "an HDF5 file", _CONVERT),
    (rb"\x93NUMPY", "a NumPy array", _CONVERT),
    (rb"\x1f\x8b\x08", "a gzip file", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a zstd file", _UNPACK),
    (rb"\xfd7zXZ", "an xz file", _UNPACK),
    (rb"BZh\d", "a bzip2 file", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb"\x00\x05\x16\x07", "an AppleDouble file, in which macOS keeps attributes", ""),
    (rb"(\xef\xbb\xbf)?version https://git-lfs", "a Git LFS pointer", "; run `git lfs pull`"),
    (rb"/annex/objects/", "a git-annex pointer", "; run `git annex get`"),
    (rb"(\.\./)+blobs/", "the text of a link into a Hugging Face cache", _FETCH),
    (rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html|\?xml)", "an HTML or XML page", _FETCH),
    (rb"\0{64}", "a file that begins with zeros, as an unfinished one may", _FETCH),
    (rb"[\t\n\r -~]{8,}\Z", "text", ""),
)


def identify(head: bytes) -> tuple[str, str] | None:
    """What a file that begins with `head` is, and advice to put at the end of the sentence."""
    found = ((kind, advice) for start, kind, advice in _FORMATS if re.match(start, head, re.DOTALL))
    return next(found, None)
