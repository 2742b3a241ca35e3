"""The one list of what runs on a GPU: the stages, and the steps, or programs, of each."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import readers

GIB = 1 << 30
TESTS_A_STEP = 5
PYTHON_PARTS = (
    *(f"tests/gpu/checks/{name}.py" for name in ("__main__", "records", "support", "survey")),
    "tests/bench/harness.py",
    "tests/bench/libcuda.py",
)
PACKAGE_PARTS = *PYTHON_PARTS, "client/python/"
UNMOUNTED_PARTS = *PACKAGE_PARTS, "build/tests/gpu/"
MOUNT_PARTS = "build/devmemfs", "build/libdevmemfs", "client/python/", "carried/", "tests/common/"
BENCH_PARTS = *PYTHON_PARTS, *MOUNT_PARTS, "tests/bench/", "build/tests/bench/", "build/umount"


@dataclass
class Step:
    """`{kit}` in its command is the kit's directory. It runs in an empty directory of its own."""

    names: list[str]
    command: list[str]
    reader: type[readers.Reader]
    # The kit's files that it needs, by the starts of their paths.
    parts: tuple[str, ...]
    # A step that gives no result for this many seconds has hung.
    patience: float = 30
    mounts: bool = False
    alone: bool = False
    # A variable that is None is removed.
    environment: dict[str, str | None] = field(default_factory=dict)


@dataclass
class Setting:
    manifest: dict[str, Any]
    machine: dict[str, Any]
    stand_in: bool

    @property
    def rig(self) -> str:
        return "cuda-stand-in" if self.stand_in else "cuda-gpu"

    @property
    def gpu_bytes(self) -> int:
        return self.machine["gpus"][0]["bytes"] if self.machine.get("gpus") else 0


def python_check(module: str, function: str) -> list[str]:
    return [sys.executable, "-m", "checks", module, function]


def own_checks(setting: Setting, module: str, parts: tuple[str, ...], **more: Any) -> list[Step]:
    return [
        Step(
            [check["name"]],
            python_check(module, check["function"]),
            readers.Records,
            (*parts, f"tests/gpu/checks/{module}.py"),
            alone=check["alone"],
            **more,
        )
        for check in setting.manifest["checks"][module]
    ]


def machine(setting: Setting) -> list[Step]:
    return own_checks(setting, "machine", PACKAGE_PARTS, patience=20)


def conformance(setting: Setting) -> list[Step]:
    program = "build/tests/memory/backends/conformance"
    # Check itself ends a test that hangs, after a fifth of the suite's two minutes, and goes on.
    options = {
        "CK_TAP_LOG_FILE_NAME": "-",
        "CK_VERBOSITY": "silent",
        "CK_TIMEOUT_MULTIPLIER": "0.2",
    }
    # These tests set the stand-in up for themselves.
    environment = {**options, "STAND_IN_CUDA_STATE": None}
    command = [f"{{kit}}/{program}", setting.rig]
    parts = program, "carried/lib/"
    return [
        Step(["the conformance suite"], command, readers.CheckTap, parts, environment=environment)
    ]


def sharing(setting: Setting) -> list[Step]:
    return own_checks(setting, "sharing", UNMOUNTED_PARTS)


def suites(setting: Setting) -> Iterator[Step]:
    """A few tests make a step, so that they run side by side and share the start of bats."""
    helpers = "tests/client/helpers.bash", "tests/client/tools/", "build/tests/common/"
    environment = {"TEST_TIMEOUT": "40", "PATIENCE": "20", "STAND_IN_CUDA_STATE": None}
    for file, names in setting.manifest["suites"].items():
        directory = os.path.dirname(file)
        suite = os.path.basename(directory)
        own = file.removesuffix("bats"), f"{directory}/helpers", f"{directory}/tools/"
        parts = *MOUNT_PARTS, *helpers, *own
        for first in range(0, len(names), TESTS_A_STEP):
            some = names[first : first + TESTS_A_STEP]
            pattern = "|".join(re.sub("[^A-Za-z0-9]+", "[^A-Za-z0-9]+", name) for name in some)
            options = "--tap", "--print-output-on-failure", "--filter", f"^({pattern})$"
            command = ["{kit}/carried/bin/bats", *options, f"{{kit}}/{file}"]
            more = {"patience": 45, "mounts": True, "environment": environment}
            yield Step([f"{suite}: {name}" for name in some], command, readers.Bats, parts, **more)


def mounts(setting: Setting) -> Iterator[Step]:
    small = {"STAND_IN_CUDA_MIB": "128"}
    yield from own_checks(setting, "mounts", BENCH_PARTS, mounts=True, environment=small)
    yield from suites(setting)


def frameworks(setting: Setting) -> Iterator[Step]:
    """Their patience allows for a first import from a cold disk."""
    # With the stand-in they use the processor, and must not take the stand-in for a driver.
    on_host = {
        "CUDA_VISIBLE_DEVICES": "",
        "JAX_PLATFORMS": "cpu",
        "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH"),
    }
    environment = on_host if setting.stand_in else {}
    parts = *UNMOUNTED_PARTS, "tests/client/frameworks/"
    yield from own_checks(setting, "frameworks", parts, patience=120, environment=environment)
    yield Step(
        ["the Python package on a mount"],
        python_check("frameworks", "package_suite"),
        readers.Tap,
        (*PACKAGE_PARTS, *MOUNT_PARTS, "examples/", "tests/client/frameworks/", "tests/bench/"),
        patience=120,
        mounts=True,
        environment={"STAND_IN_CUDA_STATE": None},
    )


# Each group of rows, in the order of tests/bench: its file's size in GiB, and how many such files
# it needs room for on the GPU, in the host's memory and on the disk.
ROWS = (
    (["cuda/attach"], 8, (1.5, 0, 0)),
    (["cuda/prefetch"], 2, (1.5, 2, 1.5)),
    (["cuda/dd-write", "cuda/dd-read", "cuda/dd-read-direct"], 2, (1.5, 0, 0)),
    (["cuda/wake"], 1, (1.5, 2, 1.5)),
    (["cuda/cold-load", "cuda/pin-vs-stock", "cuda/second-client"], 2, (3, 4, 1.5)),
    (["cuda/load-file", "cuda/load-file-vs-stock"], 8, (3, 4, 1.5)),
    (["cuda/load-from-disk"], 2, (3, 4, 1.5)),
    (["cuda/tier-switch"], 2, (1.5, 3, 2.5)),
)


def rows(setting: Setting) -> Iterator[Step]:
    host = (setting.machine.get(f"{key}_bytes", 0) for key in ("memory_available", "scratch_free"))
    room = setting.gpu_bytes, *host
    for names, gib, copies in ROWS:
        mib = 16 if setting.stand_in else gib << 10
        while mib > 16 and any((mib << 20) * n > has > 0 for n, has in zip(copies, room)):
            mib //= 2
        options = "--json", "--rounds=3", f"--size={mib}", "--disk=."
        command = [sys.executable, "{kit}/tests/bench/bench.py", *options, *names]
        yield Step(names, command, readers.Rows, BENCH_PARTS, patience=80, mounts=True, alone=True)


def benchmarks(setting: Setting) -> Iterator[Step]:
    yield from rows(setting)
    yield from own_checks(setting, "benchmarks", (*UNMOUNTED_PARTS, "tests/bench/"), patience=60)


def probes(setting: Setting) -> list[Step]:
    return own_checks(setting, "probes", PACKAGE_PARTS, patience=25)


@dataclass(frozen=True)
class Stage:
    name: str
    about: str
    # Its share of the time, beside the others'.
    weight: int
    steps: Callable[[Setting], Any]
    # Whether a process may keep the driver loaded between the steps, which makes each start sooner.
    keeps_gpu_awake: bool = True


STAGES = (
    Stage("machine", "the machine and its link speed", 40, machine),
    Stage("conformance", "the back end's conformance suite", 100, conformance),
    Stage("sharing", "export and import between processes", 60, sharing),
    Stage("mounts", "the suites on real mounts", 110, mounts),
    Stage("frameworks", "tensors in each framework, and models' logits", 120, frameworks),
    Stage("benchmarks", "the benchmarks, each beside its baseline", 180, benchmarks),
    Stage("probes", "two questions for the driver", 40, probes, keeps_gpu_awake=False),
)

SURVEY = Step(["the survey"], python_check("survey", "survey"), readers.Records, PYTHON_PARTS, 60)
KEEP_AWAKE = Step([], python_check("survey", "keep_awake"), readers.Records, PYTHON_PARTS)
