import os
import subprocess
import tempfile
import types
from pathlib import Path

import pytest
import torch
import transformers
import zoo

# Tests fork, which OpenMP's threads do not survive.
torch.set_num_threads(1)
transformers.logging.disable_progress_bar()


@pytest.fixture
def llama(ram, tmp_path):
    """A Llama on the disk, an empty cache on `ram`, and both ways to load it."""
    path, cache = tmp_path / "llama", ram.buffers / "cache"
    auto = zoo.save("llama", path)
    return types.SimpleNamespace(
        path=path,
        cache=cache,
        auto=auto,
        stock=lambda **keywords: auto.from_pretrained(path, **keywords),
        ours=lambda **keywords: zoo.attached(auto, path, cache, **keywords),
    )


@pytest.fixture
def mounted(mount):
    """Mounts `ram0` with some options, in place of this test's last mount. Returns buffers/."""
    point = Path(tempfile.mkdtemp(prefix="devmemfs-test."))
    point.chmod(0o755)
    build = os.environ["BUILD"]

    def mount_with(options):
        if point.is_mount():
            subprocess.run([f"{build}/umount.devmemfs", point], check=True)
        subprocess.run([f"{build}/devmemfs", "ram0", point, "-o", options], check=True)
        return point / "ram0/buffers"

    yield mount_with
    subprocess.run(["fusermount3", "-uz", point], check=False)
    point.rmdir()
