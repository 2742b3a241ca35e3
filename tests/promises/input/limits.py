"""The Python of limits.bats."""

import os

import devmemfs

from prelude import K, M, T, fails_with, spit


def fill_attributes():
    for name in "user.a", "user.b":
        os.setxattr("buffers/f", name, bytes(60 * K))
    with fails_with("ENOSPC"):
        os.setxattr("buffers/f", "user.c", bytes(9 * K))


def huge_headers():
    def refused(path, piece):
        try:
            devmemfs.load_file(path, "dlpack")
        except devmemfs.FormatError as error:
            assert piece in str(error) and len(str(error)) < 1000, error
        else:
            raise AssertionError(f"{path} was taken")

    def header(text, length=None):
        spit("buffers/f", (length or len(text)).to_bytes(8, "little") + text)
        return "buffers/f"

    os.truncate(header(b"{", 100_000_001), 1 << 40)
    refused("buffers/f", "may have 100000000")
    refused(header(b"[" * M), "not valid JSON")
    refused(header(b'{"a":{"dtype":"U8","shape":[%s1]}}' % (b"1," * 100_000)), "up to 64")
    refused(header(b'{"a":{"dtype":"U8","shape":[%s]}}' % (b"9" * 4000)), "shape")
    os.symlink("/dev/zero", f"{T}/index.json")
    refused(f"{T}/index.json", "may have 100000000")
