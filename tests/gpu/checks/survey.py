"""What the runner must know before any stage. The machine's name and addresses are left out."""

import ctypes
import importlib.metadata
import os
import platform
import re
import shutil
import signal
import socket
import stat
import subprocess
from pathlib import Path

import libcuda as cu

from .records import fact

PACKAGES = "numpy", "torch", "safetensors", "transformers", "cupy", "jax", "jaxlib", "pytest"
ATTRIBUTES = {
    "integrated": 18,
    "compute_mode": 20,
    "ecc": 32,
    "copy_engines": 40,
    "capability_major": 75,
    "capability_minor": 76,
    "virtual_memory_management": 102,
    "exports_descriptors": 103,
    "rdma_with_virtual_memory": 110,
    "mps": 133,
}
OLDEST_LINUX = 5, 8
MNT_DETACH = 2


def field(path, pattern):
    try:
        found = re.search(pattern, Path(path).read_text(errors="replace"), re.MULTILINE)
    except OSError:
        return None
    return found and found[1]


def packages():
    """A name may have a suffix, as in cupy-cuda13x."""
    names = re.compile(f"({'|'.join(PACKAGES)})(-cuda[0-9x]+(-plugin)?)?", re.IGNORECASE)
    found = ((each.metadata["Name"] or "", each) for each in importlib.metadata.distributions())
    return {name: each.version for name, each in found if names.fullmatch(name)}


def try_mounting(fd):
    libc = ctypes.CDLL(None, use_errno=True)
    os.mkdir("trial")
    options = f"fd={fd},rootmode=40000,user_id=0,group_id=0".encode()
    if libc.mount(b"trial", b"trial", b"fuse", ctypes.c_ulong(0), options):
        return f"root may not mount FUSE here: {os.strerror(ctypes.get_errno())}"
    libc.umount2(b"trial", MNT_DETACH)
    return None


def try_mounting_as_user():
    """A security module or a container may refuse even a set-uid program."""
    helper = shutil.which("fusermount3")
    if not (helper and os.stat(helper).st_mode & stat.S_ISUID):
        return "needs root, or the system's set-uid fusermount3"
    if not os.path.exists("/etc/mtab"):
        return "needs root, or /etc/mtab, without which fusermount3 cannot unmount"
    os.mkdir("trial")
    ours, theirs = socket.socketpair()
    with ours, theirs:
        environment = {**os.environ, "_FUSE_COMMFD": str(theirs.fileno())}
        options = {"env": environment, "pass_fds": [theirs.fileno()], "stderr": subprocess.PIPE}
        done = subprocess.run([helper, "trial"], errors="replace", check=False, **options)
    if done.returncode:
        return f"this user may not mount FUSE here: {done.stderr.strip()}"
    subprocess.run([helper, "-uz", "trial"], check=False)
    return None


def kernel_has_fuse():
    return bool(field("/proc/filesystems", r"\s(fuse)$"))


def why_no_mounts():
    """Judged without devmemfs, so that a fault of its own cannot pass for the machine's."""
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < OLDEST_LINUX:
        return f"needs the FUSE of Linux 5.8, and this is {platform.release()}"
    try:
        fd = os.open("/dev/fuse", os.O_RDWR)
    except FileNotFoundError:
        return f"needs /dev/fuse; the kernel has {'' if kernel_has_fuse() else 'no '}FUSE loaded"
    except OSError as error:
        return f"needs /dev/fuse: {error.strerror}"
    try:
        return try_mounting(fd) if os.geteuid() == 0 else try_mounting_as_user()
    finally:
        os.close(fd)


def attribute(driver, number, device):
    try:
        return driver.cuDeviceGetAttribute(number, device)
    except cu.DriverError:
        return None


def describe(driver, device):
    name = ctypes.create_string_buffer(256)
    driver.cuDeviceGetName(name, len(name), device)
    attributes = {key: attribute(driver, number, device) for key, number in ATTRIBUTES.items()}
    size = driver.cuDeviceTotalMem_v2(device)
    return {"name": name.value.decode(errors="replace"), "bytes": size, **attributes}


def survey():
    """It is not run, for the runner, if there is no GPU."""
    fact("kernel", f"{platform.system()} {platform.release()} {platform.machine()}")
    fact("system", field("/etc/os-release", r'^PRETTY_NAME="?([^"\n]*)'))
    fact("glibc", os.confstr("CS_GNU_LIBC_VERSION").split()[-1])
    fact("processor", field("/proc/cpuinfo", r"^model name\s*: (.*)"))
    fact("cores", len(os.sched_getaffinity(0)))
    fact("load", field("/proc/loadavg", r"^(\S+)"))
    fact("memory_available_bytes", int(field("/proc/meminfo", r"^MemAvailable: *(\d+)") or 0) << 10)
    fact("scratch_free_bytes", shutil.disk_usage(".").free)
    fact("root", os.geteuid() == 0)
    fact("python", platform.python_version())
    fact("packages", packages())
    fact("why_no_mounts", why_no_mounts())
    fact("kernel_module", field("/proc/driver/nvidia/version", r"^NVRM version: (.*)"))
    driver = cu.first_gpu()
    fact("stand_in", driver.is_stand_in)
    fact("driver", field("/proc/self/maps", r"/(libcuda\.so[^/\n]*)$"))
    if hasattr(driver.library, "cuDriverGetVersion"):
        fact("driver_api", driver.cuDriverGetVersion())
    devices = map(driver.cuDeviceGet, range(driver.cuDeviceGetCount()))
    fact("gpus", [describe(driver, device) for device in devices])


def keep_awake():
    """Without persistence mode, a GPU that no process has open starts anew for each one."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    cu.first_gpu()
    signal.pause()
