"""Packs the GPU kit, for rules.mk: pack.py ARCHIVE.

The kit keeps the layout of the checkout, so that the suites run in it unchanged. `carried/` has the
programs that they call beyond bash and coreutils, and every library but glibc's.
"""

import importlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["BUILD"]).resolve()
KIT = BUILD / "gpu-kit/devmemfs-gpu-kit"
NEWEST_GLIBC = 2, 36

SUITES = sorted(
    path.relative_to(SOURCE)
    for path in SOURCE.glob("tests/**/*.bats")
    if re.search("^# variants: .*cuda-gpu", path.read_text(), re.M)
)
CHECK_MODULES = "machine", "sharing", "mounts", "frameworks", "benchmarks", "probes"
SOURCES = (
    *map(str, SUITES),
    *(f"{path.parent}/{name}" for path in SUITES for name in ("helpers.bash", "*.py", "tools/*")),
    "client/python/devmemfs/*",
    "examples/*.py",
    "tests/common/*",
    "tests/client/frameworks/**/*.py",
    "tests/bench/**/*.py",
    "tests/gpu/checks/*",
    "tests/gpu/runner/*",
)
BUILT = (
    "libdevmemfs.so.0",
    "umount.devmemfs",
    "tests/stand-in/libcuda.so.1",
    "tests/bench/timed",
    *(f"tests/common/{source.stem}" for source in SOURCE.glob("tests/common/*.c")),
)
PROGRAMS = """awk cmp diff fallocate find findmnt flock fusermount3 getfattr getopt grep mount sed
    setfattr setpriv setsid umount unshare xargs"""
GLIBC = re.compile(r"ld-|ld64|lib(c|m|dl|pthread|rt|resolv|util)\.so")

# The loader's own option keeps the carried libraries from whatever the program starts.
WRAPPER = """#!/bin/bash
carried=${{0%/*}}/{carried}
exec {loader} --library-path "$carried/lib" "$carried/libexec/{name}" "$@"
"""
PKG_CONFIG = """#!/bin/bash
# Answers the one question that the suites ask, for the libfuse that the kit carries.
[[ $1 == --atleast-version=* && $2 == fuse3 ]] && printf '%s\\n' "${{1#*=}}" {version} | sort -CV
"""
COLOPHON = """
This kit is devmemfs {version} ({commit}), for {processor} with glibc {glibc} or later.
"""


def output(*command: object) -> str:
    english = {**os.environ, "LC_ALL": "C"}
    return subprocess.check_output(list(map(str, command)), text=True, env=english)


def find_program(name: str) -> Path:
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if not found:
        sys.exit(
            f"pack.py: the kit carries {name}, which is missing; ./quickstart test installs it"
        )
    return Path(found).resolve()


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def copy(source: Path, name: str) -> None:
    """Anyone may read the copy, and it is never set-uid."""
    (KIT / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, KIT / name)
    (KIT / name).chmod(0o755 if os.access(source, os.X_OK) else 0o644)


def write_script(name: str, text: str) -> None:
    (KIT / name).parent.mkdir(parents=True, exist_ok=True)
    (KIT / name).write_text(text)
    (KIT / name).chmod(0o755)


def carry_libraries(program: Path) -> bool:
    """Returns whether it has any."""
    found = re.findall(r"^\s*(\S+) => (/.*) \(0x", output("ldd", program), re.MULTILINE)
    foreign = [
        (name, Path(path))
        for name, path in found
        if not GLIBC.match(Path(name).name) and BUILD not in Path(path).resolve().parents
    ]
    for name, path in foreign:
        copy(path, f"carried/lib/{name}")
    return bool(foreign)


def carry(program: Path, name: str) -> None:
    if not (is_elf(program) and carry_libraries(program)):
        copy(program, name)
        return
    loader = re.search(r"interpreter: (.*)\]", output("readelf", "--program-headers", program))[1]
    fields = {"carried": os.path.relpath("carried", Path(name).parent), "name": Path(name).name}
    copy(program, f"carried/libexec/{fields['name']}")
    write_script(name, WRAPPER.format(loader=loader, **fields))


def carry_bats() -> None:
    """It finds the rest of itself from where it is. A running bats puts its libexec in PATH."""
    program = find_program("bats")
    root = program.parents[2 if program.parent.name == "bats-core" else 1]
    for path in root / "bin/bats", *root.glob("lib*/bats-core/*"):
        copy(path, f"carried/{path.relative_to(root)}")


def lay_out() -> None:
    for pattern in SOURCES:
        for path in SOURCE.glob(pattern):
            if path.is_file() and path.suffix not in (".c", ".h", ".mk"):
                copy(path, str(path.relative_to(SOURCE)))
    copy(SOURCE / "tests/gpu/run", "run")
    copy(SOURCE / "docs/gpu-kit.md", "README.md")
    for name in BUILT:
        carry(BUILD / name, f"build/{name}")
    for path in (KIT.parent / "build").rglob("*"):
        if path.is_file():
            carry_libraries(path)
            copy(path, str(path.relative_to(KIT.parent)))
    for name in PROGRAMS.split():
        carry(find_program(name), f"carried/bin/{name}")
    write_script("carried/bin/pkg-config", PKG_CONFIG.format(version=os.environ["FUSE_VERSION"]))
    carry_bats()


def glibc_needed(files: list[Path]) -> tuple[int, ...]:
    versions = output("readelf", "--version-info", *filter(is_elf, files))
    needs = [(int(a), int(b)) for a, b in re.findall(r"Name: GLIBC_(\d+)\.(\d+)", versions)]
    return max([*needs, (2, 36)] if "GLIBC_ABI_DT_RELR" in versions else needs)


def list_checks() -> dict[str, list[dict[str, object]]]:
    sys.path += [str(SOURCE / path) for path in ("tests/gpu", "tests/bench", "client/python")]
    modules = {name: importlib.import_module(f"checks.{name}") for name in CHECK_MODULES}
    return {
        name: [
            {"function": key, **value.check}
            for key, value in vars(module).items()
            if is_check(value)
        ]
        for name, module in modules.items()
    }


def is_check(value: object) -> bool:
    return isinstance(getattr(value, "check", None), dict)


def list_bats_tests() -> dict[str, list[str]]:
    return {
        str(path): re.findall(r'^@test "(.*)" \{', (SOURCE / path).read_text(), re.M)
        for path in SUITES
    }


def commit() -> str:
    try:
        return output("git", "-C", SOURCE, "describe", "--always", "--dirty").strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def main(archive: Path) -> None:
    os.umask(0o022)
    shutil.rmtree(KIT, ignore_errors=True)
    lay_out()
    files = sorted(path for path in KIT.rglob("*") if path.is_file())
    glibc = glibc_needed(files)
    about = {
        "version": os.environ["VERSION"],
        "commit": commit(),
        "processor": platform.machine(),
        "glibc": ".".join(map(str, glibc)),
    }
    # It lists the checks too, so that a report can name them even if their files are lost.
    manifest = {
        "kit": about,
        "files": [str(path.relative_to(KIT)) for path in files],
        "checks": list_checks(),
        "suites": list_bats_tests(),
    }
    (KIT / "manifest.json").write_text(json.dumps(manifest, indent=1) + "\n")
    with (KIT / "README.md").open("a") as readme:
        readme.write(COLOPHON.format(**about))
    unfinished = archive.with_suffix(".part")
    with tarfile.open(unfinished, "w:gz", compresslevel=4) as tar:
        tar.add(KIT, KIT.name, filter=without_owner)
    unfinished.replace(archive)
    print(f"{archive}: {archive.stat().st_size / 1e6:.1f} MB; needs glibc {about['glibc']}")
    if glibc > NEWEST_GLIBC:
        print("pack.py: build it on Debian 12 for a kit that older systems run", file=sys.stderr)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
