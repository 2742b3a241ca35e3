"""The Python of containers.bats."""

import sys

import devmemfs


def print_attached(path):
    sys.stdout.buffer.write(devmemfs.attach(path).tobytes())
