"""The Python of addresses.bats."""

import os

from prelude import K, M, attr, equal, in_parallel, slurp


def grow_side_by_side():
    def grow(name):
        data, places = os.urandom(2 * M), set()
        with open(name, "w+b", buffering=0) as file:
            for at in range(0, len(data), 8 * K):
                file.write(data[at : at + 8 * K])
                places.add(attr("address", name))
                equal(os.pread(file.fileno(), 100, at // 2), data[at // 2 :][:100])
        equal(slurp(name), data)
        assert len(places) < 32, len(places)

    in_parallel([lambda i=i: grow(f"buffers/{i}") for i in range(3)])
