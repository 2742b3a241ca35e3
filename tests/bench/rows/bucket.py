"""A store in an S3 bucket on this machine, through rclone."""

import os
import shutil

from harness import (
    MILLISECONDS,
    SOURCE,
    Failure,
    Row,
    Skip,
    drop_clean_pages,
    make_file,
    run,
    seconds,
)


def bucket(scene):
    server = shutil.which(os.environ.get("S3_SERVER") or "rclone")
    if not server or " s3 " not in run(server, "serve", "--help"):
        raise Skip("needs rclone 1.65, on PATH or as S3_SERVER")
    if os.geteuid():
        raise Skip("needs root")
    directory, scene.store = scene.directory(), scene.directory()
    (directory / "s3/models").mkdir(parents=True)
    make_file(directory / "s3/models/file", scene.size // 2)
    command = [SOURCE / "tests/store/fleet/s3-store", directory, scene.store]
    command += ["--vfs-cache-mode", "writes"]
    scene.serve("rclone", command, scene.store, env={**os.environ, "S3_SERVER": server})
    # Lazily: the store is busy until the daemon has exited.
    scene.callback(run, "fusermount3", "-uz", scene.store)
    scene.device = scene.mount(store=scene.store, size=scene.size)


def pin(scene):
    drop_clean_pages(scene.store / "file")
    before = scene.device.stat("store_read_bytes")
    elapsed = seconds(scene.device.ctl, "pin buffers/file")
    if scene.device.stat("store_read_bytes") - before != scene.size // 2:
        raise Failure("pin did not load the file once")
    scene.device.ctl("unpin buffers/file\nevict buffers/file")
    return elapsed


def dd(scene):
    drop_clean_pages(scene.store / "file")
    return seconds(run, "dd", f"if={scene.store}/file", "of=/dev/null", "bs=1M")


ROWS = [Row("bucket/pin", bucket, pin, dd, MILLISECONDS, at_most=1.2, rounds=5)]
