"""Which of the release's test files run how: as its own Makefile ran them, but for a real GPU."""

from fnmatch import fnmatchcase
from typing import NamedTuple


class Run(NamedTuple):
    file: str  # under tests/
    settings: tuple  # NAME=VALUE, for the environment
    mix: str  # of stage.MIXES


def rigs(*names):
    return [(f"RIG={name}",) for name in names]


def accesses(*names):
    return [(f"ACCESS={name}",) for name in ("direct", "copy", "cached", *names)]


def with_stores(variants):
    return [(*settings, stored) for settings in variants for stored in ("STORED=", "STORED=1")]


# By directory. The files of any other run once.
VARIANTS = {
    "backends/mounts": rigs("cuda-stand-in", "opencl", "mapped-file", "dma-loop"),
    "banks/rigs": rigs("emulated", "dma", "mapped", "cuda"),
    "client/devices": rigs("ram", "cuda-stand-in"),
    "load": with_stores(accesses("cuda")),
    "mount/access": accesses(),
    "mount/posix": with_stores(accesses()),
    "regions/access": accesses(),
    "regions/devices": rigs("cuda-stand-in", "opencl", "mapped-file", "dma-file"),
    "users/devices": rigs("ram", "cuda-stand-in", "opencl", "mapped-file", "dma-file"),
}

# Every file runs with today's parts, and these with some of the release's too.
FURTHER_MIXES = {
    "released package": ["client/python.bats", "client/devices/*", "client/frameworks/*"],
    "released clients": [
        "client/library.bats",
        "client/python.bats",
        "client/devices/*",
        "devmemctl/verbs.bats",
        "devmemctl/reports.bats",
    ],
}

QUICK = [
    Run("client/library.bats", (), "today"),
    Run("client/python.bats", (), "released package"),
    Run("client/devices/regions.bats", ("RIG=ram",), "released clients"),
    Run("devmemctl/verbs.bats", (), "today"),
    Run("mount/commands.bats", (), "today"),
    Run("mount/control.bats", (), "today"),
    Run("regions/manual.bats", (), "today"),
]


def matches(file, patterns):
    return any(fnmatchcase(file, pattern) for pattern in patterns)


def all_runs(tests):
    """`tests` is the release's directory of that name."""
    paths = [*tests.glob("**/*.bats"), *tests.glob("**/test_*.py")]
    return [
        Run(file, settings, mix)
        for mix, patterns in {"today": ["*"], **FURTHER_MIXES}.items()
        for file in sorted(str(path.relative_to(tests)) for path in paths)
        if matches(file, patterns)
        for settings in VARIANTS.get(file.rpartition("/")[0], [()])
    ]
