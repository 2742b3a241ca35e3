"""devmemfs.from_pretrained on `ram`, beside the stock loader with the model in the page cache.

They need FRAMEWORK_PYTHON, with PyTorch and transformers.
"""

import subprocess
from functools import partial

from harness import MIB, MILLISECONDS, Failure, Row, Skip, Unit, package, run

from .programs import HERE, PYTHON, needs

COPIES = Unit("x", 1)
JOBS = PYTHON, "-B", HERE / "pretrained_jobs.py"
WORKERS = 4


def prepare(scene, kind, dtype):
    package()
    needs(PYTHON, "torch, transformers")
    scene.model, scene.dtype = scene.directory(), dtype
    run(*JOBS, "make", kind, scene.model, scene.size)
    scene.device = scene.mount(size=2 * scene.size + 128 * MIB)


def cast(scene):
    prepare(scene, "llama", "float16")


def converted(scene):
    needs(PYTHON, "transformers")
    if run(PYTHON, "-c", "import transformers as t; print(t.__version__)").startswith("4."):
        raise Skip("transformers 4 loads a Mixtral as it is")
    prepare(scene, "mixtral", "bfloat16")


def load_time(is_ours, scene):
    cache = scene.device.buffers / "cache" if is_ours else "stock"
    return float(run(*JOBS, "time_load", scene.model, scene.dtype, cache))


def copies(is_ours, scene):
    """The workers start together with an empty cache, so one of them has built the entry."""
    with scene.inner() as inner:
        device = inner.mount(size=2 * scene.size + 128 * MIB)
        command = [*JOBS, "serve", scene.model, scene.dtype, device.buffers if is_ours else "stock"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        workers = [inner.enter_context(subprocess.Popen(command, **pipes)) for _ in range(WORKERS)]
        reports = [list(map(int, worker.stdout.readline().split())) for worker in workers]
        if not all(reports):
            raise Failure("a worker could not load the model")
        return (device.stat("used") + sum(grown for _, grown in reports)) / reports[0][0]


def rows(fixture):
    name = f"pretrained/{fixture.__name__}"
    ours, stock = (partial(load_time, side) for side in (True, False))
    yield Row(f"{name}-load", fixture, ours, stock, MILLISECONDS, at_most=0.2, rounds=3)
    ours, stock = (partial(copies, side) for side in (True, False))
    once = {"rounds": 1, "warm_up": False, "is_absolute": True}
    yield Row(f"{name}-4-workers", fixture, ours, stock, COPIES, at_most=1.1, **once)


ROWS = [*rows(cast), *rows(converted)]
