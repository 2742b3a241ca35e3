"""Readers race a publisher. Every byte of version N is N. See start_fleet in helpers.bash."""

import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor

VERSIONS = 5
SHARDS = "abc"
WRITER, CACHED, EXACT = (os.environ[name] for name in ("W", "CACHED", "EXACT"))


def contents(version):
    return bytes([version]) * (3_000_000 // (1 + version % 2))


def write_slowly(path, data):
    """Each piece reaches the store, where a reader could see it."""
    with open(path, "wb", buffering=0) as file:
        for start in range(0, len(data), 1_000_000):
            file.write(data[start : start + 1_000_000])
            if not start:
                os.fsync(file.fileno())


def publish(version):
    write_slowly(f"{WRITER}/.file", contents(version))
    os.rename(f"{WRITER}/.file", f"{WRITER}/file")
    os.mkdir(f"{WRITER}/v{version}")
    for shard in SHARDS:
        write_slowly(f"{WRITER}/v{version}/{shard}", contents(version)[:300_000])
    os.rename(f"{WRITER}/v{version}", f"{WRITER}/version-{version}")
    os.symlink(f"version-{version}", f"{WRITER}/.link")
    os.rename(f"{WRITER}/.link", f"{WRITER}/link")


def read(path):
    with open(path, "rb") as file:
        return file.read()


def version_of_file(top):
    data = read(f"{top}/file")
    assert data and data == contents(data[0]), f"{len(data)} bytes of {set(data)}"
    return data[0]


def version_of_link(top):
    directory = os.readlink(f"{top}/link")
    version = int(directory.partition("-")[2])
    assert sorted(os.listdir(f"{top}/{directory}")) == list(SHARDS)
    for shard in SHARDS:
        assert read(f"{top}/{directory}/{shard}") == contents(version)[:300_000]
    return version


def follow(top, version_of):
    deadline = time.monotonic() + 60
    seen = 0
    while seen < VERSIONS:
        assert time.monotonic() < deadline, f"{top} stays at version {seen}"
        try:
            version = version_of(top)
        except OSError as error:
            # The version that it had found has been replaced.
            assert error.errno == errno.ESTALE, error
            continue
        assert version >= seen
        seen = version
        time.sleep(0.01)


def publish_the_rest():
    for version in range(2, VERSIONS + 1):
        publish(version)
        time.sleep(0.1)


def main():
    publish(1)
    with ThreadPoolExecutor(5) as pool:
        tasks = [pool.submit(publish_the_rest)]
        for top in CACHED, EXACT:
            tasks += [pool.submit(follow, top, way) for way in (version_of_file, version_of_link)]
    for task in tasks:
        task.result()


main()
