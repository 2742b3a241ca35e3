"""The scratch directory, with a copy of the kit in it, and each step's surroundings.

The copy has a plain path, which PATH and mount options can hold, and the tests' other users can
reach it, wherever the kit was unpacked.
"""

from __future__ import annotations

import itertools
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from stages import Setting, Step

KIT = Path(__file__).resolve().parents[3]
STAND_IN = "build/tests/stand-in/libcuda.so.1"
# What a caller's own test run may have left in the environment.
INHERITED = re.compile(
    r"(BATS_|CK_|DEVMEMFS_|PYTEST_|BASH_FUNC_|SUDO_).*|ACCESS|SOAK|STORED|CDPATH|PYTHONOPTIMIZE"
)


def is_usable(directory: Path) -> bool:
    return bool(
        re.fullmatch(r"[\w./-]+", str(directory), re.ASCII)
        and os.access(directory, os.W_OK | os.X_OK)
        and directory.is_dir()
        and not os.statvfs(directory).f_flag & os.ST_NOEXEC
        and (
            os.geteuid() != 0
            or all(each.stat().st_mode & stat.S_IXOTH for each in (directory, *directory.parents))
        )
    )


def joined(*paths: object) -> str:
    """Absolute, since each step runs in a directory of its own."""
    parts = os.pathsep.join(str(path) for path in paths if path).split(os.pathsep)
    return os.pathsep.join(map(os.path.abspath, filter(None, parts)))


def supervised(directory: Path, command: list[str]) -> list[str]:
    script = Path(__file__).with_name("supervisor.py")
    return [sys.executable, "-BIS", str(script), str(directory), *command]


class Workspace:
    def __init__(self, files: list[str]) -> None:
        # /var/tmp is the likelier to be on a disk, which one benchmark needs.
        names = list(filter(None, (os.environ.get("TMPDIR"), "/var/tmp", "/tmp", "/dev/shm")))
        parent = next(filter(is_usable, (Path(name).resolve() for name in names)), None)
        if not parent:
            raise OSError(
                f"none of {', '.join(names)} can hold programs for any user; set TMPDIR to a "
                "directory that can, with only letters, digits and . _ - / in its path"
            )
        self.root = Path(tempfile.mkdtemp(prefix="devmemfs-kit.", dir=parent))
        self.root.chmod(0o755)
        self.kit = self.root / "kit"
        self.files = files
        self.missing: list[str] = []
        self._numbers = itertools.count(1)
        # It removes the directory even if the runner is killed.
        self._janitor = subprocess.Popen(
            supervised(self.root, ["sleep", "infinity"]),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def __enter__(self) -> Workspace:
        return self

    def __exit__(self, *exception: object) -> None:
        self._janitor.communicate()

    def copy_kit(self) -> None:
        for name in self.files:
            if not (KIT / name).is_file():
                self.missing.append(name)
            # Any other user needs the system's own, which is set-uid.
            elif name != "carried/bin/fusermount3" or os.geteuid() == 0:
                (self.kit / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(KIT / name, self.kit / name)
                (self.kit / name).chmod(0o755)

    def lacking(self, step: Step, setting: Setting) -> list[str]:
        parts = (*step.parts, STAND_IN) if setting.stand_in else step.parts
        return [name for name in self.missing if name.startswith(parts)]

    def environment(self, step: Step, setting: Setting, directory: Path) -> dict[str, str]:
        kit, given = self.kit, os.environ
        modules = (kit / path for path in ("tests/gpu", "tests/bench", "client/python"))
        variables = {key: value for key, value in given.items() if not INHERITED.fullmatch(key)}
        variables.update(
            BUILD=f"{kit}/build",
            RIG=setting.rig,
            TMPDIR=str(directory),
            PATH=joined(kit / "carried/bin", given.get("PATH", os.defpath)),
            PYTHONPATH=joined(*modules, given.get("PYTHONPATH")),
            CUDA_DEVICE_ORDER="PCI_BUS_ID",
            CUPY_CACHE_DIR=f"{self.root}/cupy",
            HF_HUB_OFFLINE="1",
            # Otherwise JAX takes most of the GPU from the steps beside it.
            XLA_PYTHON_CLIENT_PREALLOCATE="false",
            # Many plugins need the terminal reporter, which the suite turns off.
            PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        )
        if setting.stand_in:
            (directory / "stand-in").mkdir()
            libraries = joined((kit / STAND_IN).parent, given.get("LD_LIBRARY_PATH"))
            variables.update(LD_LIBRARY_PATH=libraries, STAND_IN_CUDA_STATE=f"{directory}/stand-in")
        merged = {**variables, **step.environment}
        return {key: value for key, value in merged.items() if value is not None}

    def start(self, step: Step, setting: Setting) -> subprocess.Popen[bytes]:
        """Closing its standard input ends it. No signal from the terminal reaches it."""
        directory = self.root / str(next(self._numbers))
        directory.mkdir()
        words = [word.replace("{kit}", str(self.kit)) for word in step.command]
        apart = ["bash", f"{self.kit}/tests/common/apart"] if step.mounts else []
        return subprocess.Popen(
            [*apart, *supervised(directory, words)],
            env=self.environment(step, setting, directory),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
