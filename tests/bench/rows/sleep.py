"""Waking a checkpoint that is still resident, beside loading it anew."""

import json
import time

from harness import MILLISECONDS, Failure, Row, make_file, package, seconds
from libcuda import first_gpu

SHARDS, TENSORS_A_SHARD = 2, 128


def write_shard(path, size):
    length = size // TENSORS_A_SHARD
    header = {
        f"{path.stem}.{n}": {
            "dtype": "BF16",
            "shape": [length // 2],
            "data_offsets": [n * length, (n + 1) * length],
        }
        for n in range(TENSORS_A_SHARD)
    }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with make_file(path, size).open("r+b") as file:
        file.truncate(8 + len(text) + size)
        file.write(len(text).to_bytes(8, "little") + text)


def prepare(scene, device, **options):
    scene.devmemfs, store = package(), scene.directory()
    for n in range(SHARDS):
        write_shard(store / f"part{n}.safetensors", scene.size // SHARDS)
    scene.device = scene.mount(device, store=store, **options)
    scene.tensors = load(scene)
    scene.callback(scene.tensors.clear)


def host(scene):
    scene.copy_on_write = True
    prepare(scene, "ram0", size=2 * scene.size)


def gpu(scene):
    scene.emulated, scene.copy_on_write = first_gpu().is_stand_in, False
    prepare(scene, "cuda0", size="90%")


def load(scene):
    shards = sorted(scene.device.buffers.iterdir())
    options = {"framework": "dlpack", "copy_on_write": scene.copy_on_write}
    return {k: v for path in shards for k, v in scene.devmemfs.load_file(path, **options).items()}


def wake(scene):
    scene.devmemfs.sleep(scene.tensors)
    # Long enough for the daemon to close the files, as it would in any real sleep.
    time.sleep(0.3)
    if scene.device.stat("held"):
        raise Failure("the sleeper still holds memory")
    return seconds(scene.devmemfs.wake, scene.tensors)


def reload(scene):
    scene.tensors.clear()
    time.sleep(0.3)
    return seconds(lambda: scene.tensors.update(load(scene)))


def row(name, fixture):
    target = {"at_most": 20, "is_absolute": True, "against": "load_file of the resident shards"}
    return Row(name, fixture, wake, reload, MILLISECONDS, **target)


ROWS = [row("wake", host), row("cuda/wake", gpu)]
