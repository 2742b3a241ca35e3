"""The Python of verbs.bats."""

import os
import subprocess

from prelude import equal, slurp


def register_own_descriptor():
    fd = os.memfd_create("frame")
    os.write(fd, b"shared")
    subprocess.run(["devmemctl", "register", "frame", f"fd={fd}"], pass_fds=[fd], check=True)
    equal(slurp("frame"), b"shared")
