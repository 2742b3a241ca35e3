"""main_job.py PATH: the installed package's part in main-job."""

import sys
from pathlib import Path

import devmemfs

assert devmemfs.__file__.startswith(sys.prefix), devmemfs.__file__
assert devmemfs.attach(sys.argv[1]).tobytes() == Path("model").read_bytes()
devmemfs.commit(sys.argv[1])
