"""The Python of ports.bats."""

import os

from prelude import equal, fails_with, slurp, spit


def applied_at_fsync_or_close():
    text = slurp(os.environ["SAMPLES"] + "/config.cfg")
    fd = os.open("ports", os.O_WRONLY)
    for at in range(0, len(text), 7):
        os.write(fd, text[at : at + 7])
    equal(slurp("ports"), b"")
    os.fsync(fd)
    loaded = slurp("ports")
    equal(loaded.count(b"\n"), 6)
    os.write(fd, b"nonsense")
    with fails_with("EINVAL"):
        os.close(fd)
    spit("ports", b"")
    equal(slurp("ports"), loaded)
