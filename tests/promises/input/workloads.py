"""The Python of workloads.bats."""

import ctypes
import os
import random

import devmemfs
from devmemfs import _load

from prelude import K, M, T, equal, in_parallel, map_and_close, slurp, spit


def large_file(size):
    noise = os.urandom(M)
    blocks = range(int(size) // M)
    fd = os.open("buffers/f", os.O_WRONLY | os.O_CREAT)
    for i in blocks:
        equal(os.write(fd, b"%8d" % i + noise[8:]), M)
    for flags in os.O_DIRECT, 0:
        fd = os.open("buffers/f", os.O_RDONLY | flags)
        equal(os.popen("fincore -nb -o RES buffers/f").read().strip(), "0")
        for i in blocks:
            assert os.pread(fd, M, i * M) == b"%8d" % i + noise[8:], i


def random_readers():
    expected = slurp(f"{T}/f")
    mapping = map_and_close("buffers/f")

    def read(seed):
        page = ctypes.create_string_buffer(4 * K)
        for at in random.Random(seed).sample(range(0, 16 * M, 4 * K), 1000):
            # A call through ctypes lets the other threads run.
            ctypes.memmove(page, ctypes.addressof(mapping) + at, 4 * K)
            assert page.raw == expected[at : at + 4 * K], at

    in_parallel([lambda seed=seed: read(seed) for seed in range(8)])


def link_swapped_in_mid_load():
    for version in "12":
        os.mkdir(f"buffers/v{version}")
        spit(
            f"buffers/v{version}/model.safetensors.index.json", b'{"weight_map":{"a":"a","b":"b"}}'
        )
        for name in "ab":
            header = b'{"%s":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}' % name.encode()
            spit(
                f"buffers/v{version}/{name}",
                len(header).to_bytes(8, "little") + header + version.encode(),
            )

    def publish(version):
        os.symlink(version, "buffers/next")
        os.rename("buffers/next", "buffers/current")

    attach_shard = _load._attach_shard
    _load._attach_shard = lambda *arguments: (attach_shard(*arguments), publish("v2"))[0]
    for path in "buffers/current", "buffers/current/model.safetensors.index.json":
        publish("v1")
        equal([t.tobytes() for t in devmemfs.load_file(path, "dlpack").values()], [b"1", b"1"])
