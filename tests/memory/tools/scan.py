"""scan.py PATH: reads the start of every page in small pieces, with each two of them swapped."""

import os
import sys

MIB = 1 << 20
PIECE = 4096

fd = os.open(sys.argv[1], os.O_RDONLY)
for start in range(0, os.fstat(fd).st_size, 2 * MIB):
    for piece in range(32):
        assert len(os.pread(fd, PIECE, start + (piece ^ 1) * PIECE)) == PIECE
