"""Reading and writing device memory through a mount."""

from functools import partial
from pathlib import Path

from harness import BUILD, GB_S, MIB, Failure, Row, Skip, make_file, rate, run, seconds

# `dd` is judged against a fixed rate, in bytes a second.
GPU_TARGET = 5e9


def bare_loop(direction, size):
    return size / float(run(BUILD / "tests/backends/opencl-loop", direction, size // MIB))


def opencl(scene):
    try:
        bare_loop("read", MIB)
    except Failure as failure:
        raise Skip(failure) from None
    scene.ours = make_file(scene.mount("opencl0", size="90%").buffers / "file", scene.size)


def against_bare_loop(direction):
    return Row(
        f"opencl/{direction}-1m",
        opencl,
        lambda scene: rate(direction, scene.ours),
        lambda scene: bare_loop(direction, scene.size),
        GB_S,
        at_least=0.6,
    )


def gpu(scene):
    if not Path("/dev/nvidiactl").exists():
        raise Skip("needs an NVIDIA GPU")
    scene.ours = make_file(scene.mount("cuda0", size="90%").buffers / "file", scene.size)


def dd(direction, scene):
    ends = ["if=/dev/zero", f"of={scene.ours}", "conv=notrunc"]
    if direction == "read":
        ends = [f"if={scene.ours}", "of=/dev/null"]
    return scene.size / seconds(run, "dd", *ends, "bs=1M", f"count={scene.size // MIB}")


def against_target(direction):
    sides = partial(dd, direction), lambda _: GPU_TARGET
    return Row(f"cuda/dd-{direction}", gpu, *sides, GB_S, at_least=1.0)


ROWS = [row(way) for row in (against_bare_loop, against_target) for way in ("write", "read")]
