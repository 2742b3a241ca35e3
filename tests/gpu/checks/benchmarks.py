"""What can be measured of the `cuda/` rows where nothing can be mounted."""

from dataclasses import replace
from functools import partial

import devmemfs

import libcuda as cu
from bench import measure
from harness import BUILD, GIB, MIB, Failure, Scene, run
from rows import cuda

from .records import check, figure
from .support import ON_STAND_IN, exporter, gpu, plain_files, sparse_file

ROWS = {row.name: row for row in cuda.ROWS}


def judge(name, like, gib, **changes):
    """Measures the row `like`, with its baseline and its target."""
    driver = gpu()
    size = 16 * MIB if ON_STAND_IN else min(gib * GIB, driver.free_bytes() // 2 // MIB * MIB)
    with Scene(size, ".") as scene, cu.open_link(driver, size) as scene.link:
        scene.emulated, scene.devmemfs = ON_STAND_IN, devmemfs
        scene.ours = sparse_file("file", size)
        result = measure(replace(ROWS[like], **changes), scene, rounds=3)
    del result["row"]
    figure(name, **result)
    if result["verdict"] == "missed":
        raise Failure("missed its target, {target}: {value:.4g} {unit}".format(**result))


def transfers(direction, scene):
    return scene.size / float(run(BUILD / "tests/gpu/transfers", direction, scene.size // MIB))


@check(alone=True)
def attach():
    """unmounted/attach"""
    with exporter(), plain_files():
        judge("unmounted/attach", "cuda/attach", 8)


@check(alone=True)
def write():
    """unmounted/write"""
    judge("unmounted/write", "cuda/dd-write", 2, subject=partial(transfers, "write"))


@check(alone=True)
def read():
    """unmounted/read"""
    judge("unmounted/read", "cuda/dd-read", 2, subject=partial(transfers, "read"))
