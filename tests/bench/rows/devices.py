"""Reading and writing an OpenCL device's memory through a mount."""

from harness import BUILD, GB_S, MIB, Failure, Row, Skip, make_file, rate, run


def bare_loop(direction, size):
    return size / float(run(BUILD / "tests/memory/backends/opencl-loop", direction, size // MIB))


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


ROWS = [against_bare_loop(direction) for direction in ("write", "read")]
