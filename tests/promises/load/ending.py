"""The Python of ending.bats."""

import mmap
import os
import select
import signal


def terminate_while_open(daemon):
    listings = [os.scandir(path) for path in ("..", ".", "buffers", "regions")]
    for listing in listings:
        next(listing)
    os.open("buffers/directory", os.O_RDONLY)
    os.read(os.open("jobs", os.O_RDONLY), 100)
    os.write(os.open("ctl", os.O_WRONLY), b"begin\nalloc buffers/new size=4K\n")
    maps = [
        mmap.mmap(os.open(path, os.O_RDWR), 0)
        for path in ("buffers/file", "buffers/removed", "regions/view")
    ]
    os.unlink("buffers/removed")
    maps[0][:5] = b"dirty"
    daemon = os.pidfd_open(int(daemon))
    signal.pidfd_send_signal(daemon, signal.SIGTERM)
    select.select([daemon], [], [])
