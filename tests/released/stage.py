"""Builds the released version from git, and lays out mixes of its parts and today's."""

import os
import shutil
import subprocess
from pathlib import Path

COMMIT = "7883b66bea34002ff1638795d908cbfaaab2eadb"

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD", ROOT / "build")).resolve()
RELEASE = BUILD / "released" / COMMIT[:7]

PACKAGE = "client/python/devmemfs"
DAEMON = "devmemfs", "mount.devmemfs", "umount.devmemfs"
CLIENT = "libdevmemfs.so.0", "libdevmemfs.so", "devmemctl"
TOOLS = (
    "tests/client/calls",
    "tests/load/race",
    "tests/mount/faultfs",
    "tests/mount/model",
    "tests/regions/dma-buf.so",
    "tests/safety/inject.so",
    "tests/stand-in/libcuda.so.1",
    "tests/stand-in/opencl/libOpenCL.so.1",
)

# What each mix takes from the release, besides the tests and their tools. The daemon is today's.
MIXES = {
    "today": set(),
    "released package": {PACKAGE},
    "released clients": {PACKAGE, *CLIENT},
}

# A test that runs `make install` gets today's.
FORWARDING_MAKEFILE = f"""\
.PHONY: $(MAKECMDGOALS)
$(MAKECMDGOALS):
\t@$(MAKE) -C '{ROOT}' BUILD='{BUILD}' $@
"""


def why_absent():
    """Why git cannot give the release, or None."""
    if not shutil.which("git"):
        return "needs git"
    command = ["git", "-C", ROOT, "cat-file", "-e", f"{COMMIT}^{{tree}}"]
    said = subprocess.run(command, capture_output=True, text=True, check=False)
    cause = said.stderr.partition("\n")[0]
    return f"needs commit {COMMIT[:7]} in git's history ({cause})" if said.returncode else None


def extract(directory):
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", COMMIT])
    subprocess.run(["tar", "-xC", directory, "--no-same-permissions"], input=archive, check=True)


def build_release():
    """Once, unoptimised to save time, and never sanitized."""
    done = RELEASE / "build" / "done"
    if done.exists():
        return
    extract(RELEASE)
    goals = ["all", *(f"build/{tool}" for tool in TOOLS)]
    command = ["make", "-s", f"-j{os.cpu_count()}", "BUILD=build", "SANITIZE=", "CFLAGS=-O0"]
    subprocess.run([*command, *goals], cwd=RELEASE, check=True)
    done.touch()


def lay_out(mix, tree):
    """Makes `tree` the release's source, with that mix as its package and in its build/."""

    def origin(part, today, released):
        return (released if part in MIXES[mix] else today) / part

    extract(tree)
    (tree / "Makefile").write_text(FORWARDING_MAKEFILE)
    shutil.rmtree(tree / PACKAGE)
    shutil.copytree(origin(PACKAGE, ROOT, RELEASE), tree / PACKAGE)
    for tool in TOOLS:
        (tree / "build" / tool).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(RELEASE / "build" / tool, tree / "build" / tool)
    for part in DAEMON + CLIENT:
        shutil.copy(origin(part, BUILD, RELEASE / "build"), tree / "build", follow_symlinks=False)
