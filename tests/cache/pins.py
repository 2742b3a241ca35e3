"""The Python of pins.bats."""

import os

from prelude import LIBC, call


def exchange(one, other):
    at_fdcwd, rename_exchange = -100, 2
    call(LIBC.renameat2, at_fdcwd, os.fsencode(one), at_fdcwd, os.fsencode(other), rename_exchange)
