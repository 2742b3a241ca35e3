"""The Python of mirrors.bats."""

import os

from prelude import K, ctl, equal, in_parallel, slurp


def race():
    def work(number):
        path, start = f"regions/m{number}", number * 300 * K
        for turn in range(15):
            ctl(f"map {path} from=buffers/b offset={start} length=300K bank=l2")
            data = os.urandom(300 * K)
            with open(path, "r+b", buffering=0) as file:
                for at in range(0, len(data), 60 * K):
                    file.write(data[at : at + 60 * K])
            equal(slurp(path), data)
            if turn % 2:
                ctl(f"evict {path}")
            os.remove(path)
            equal(slurp("buffers/b")[start : start + 300 * K], data)

    in_parallel([lambda number=number: work(number) for number in range(6)])
