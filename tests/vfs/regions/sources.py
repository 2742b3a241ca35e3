"""The Python of sources.bats."""

import os

from prelude import equal, map_and_close, slurp


def remove_mapped_mirror():
    mapping = map_and_close("regions/m")
    mapping[0:3] = b"OLD"
    os.unlink("regions/m")
    equal(slurp("buffers/b"), b"OLD-old\n")
