"""Swaps two names with RENAME_EXCHANGE: exchange.py PATH PATH"""

import ctypes
import os
import sys

AT_FDCWD, RENAME_EXCHANGE = -100, 2

one, other = map(os.fsencode, sys.argv[1:])
if ctypes.CDLL(None, use_errno=True).renameat2(AT_FDCWD, one, AT_FDCWD, other, RENAME_EXCHANGE):
    sys.exit(os.strerror(ctypes.get_errno()))
