"""The Python of scans.bats."""

import os

from prelude import M

PIECE = 4096


def scan(path):
    """Reads the start of every page in small pieces, with each two of them swapped."""
    fd = os.open(path, os.O_RDONLY)
    for start in range(0, os.fstat(fd).st_size, 2 * M):
        for piece in range(32):
            assert len(os.pread(fd, PIECE, start + (piece ^ 1) * PIECE)) == PIECE
