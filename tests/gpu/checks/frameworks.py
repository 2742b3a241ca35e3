"""Attached tensors in each framework that is installed, with no mount and no pytest.

The stand-in runs no kernels, so with it these checks use the `ram` back end and the processor.
"""

import contextlib
import importlib
import importlib.util
import os
import runpy
import struct
import sys
import warnings
from unittest import mock

import devmemfs

from harness import SOURCE, Failure, Skip

from . import records, support
from .records import check, fact, figure
from .support import ON_STAND_IN

SIDE = 64
DTYPES = """bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 float8_e4m3fn
    float8_e5m2"""


def need(name):
    """A package that is there and cannot be imported is the machine's fault too."""
    if not importlib.util.find_spec(name.partition(".")[0]):
        raise Skip(f"needs {name.partition('.')[0]}")
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise Skip(f"{name} cannot be imported: {error}") from None


def need_gpu():
    if ON_STAND_IN:
        raise Skip("the stand-in runs no kernels")


def need_torch():
    """Returns it, and the device that attached tensors will be on."""
    torch = need("torch")
    if not (ON_STAND_IN or torch.cuda.is_available()):
        raise Skip(f"PyTorch {torch.__version__} cannot use the GPU")
    return torch, torch.device("cpu" if ON_STAND_IN else "cuda:0")


def exporter():
    warnings.simplefilter("error", devmemfs.CopyWarning)
    if ON_STAND_IN:
        fact("the frameworks' tensors", "in host memory, since the stand-in runs no kernels")
    return support.exporter("ram" if ON_STAND_IN else "cuda")


def matrices():
    """Writes two. Their elements are small integers, so every precision multiplies them exactly.

    On a GPU one of them is aligned to 16 bytes and no more, which is all that load_file promises.
    """
    rows = [[(7 * i + 3 * j) % 5 - 2 for j in range(SIDE)] for i in range(SIDE)]
    data = struct.pack(f"<{SIDE * SIDE}f", *(value for row in rows for value in row))
    gap = 256 if ON_STAND_IN else 16
    matrix = "F32", [SIDE, SIDE], data
    support.write_checkpoint(
        "matrices", {"a": matrix, "gap": ("U8", [gap], bytes(gap)), "b": matrix}
    )
    square = [[sum(x * y for x, y in zip(row, column)) for column in zip(*rows)] for row in rows]
    return rows, square


def computes_in_place(convert, address_of):
    rows, square = matrices()
    with exporter():
        buffers = devmemfs.load_file("matrices", "dlpack")
        arrays = []
        for name in "ab":
            with buffers[name] as buffer:
                arrays.append(convert(buffer))
                if address_of(arrays[-1]) != buffer.address:
                    raise Failure(f"{buffer!r} at {buffer.address:#x} was copied")
        # From here on, only the arrays keep the attachment.
        buffers.clear()
        a, b = arrays
        assert a.tolist() == b.tolist() == rows, "the elements differ"
        assert (a + b).tolist() == [[2 * x for x in row] for row in rows], "the sum differs"
        assert (a @ b).tolist() == (b @ a).tolist() == square, "the product differs"


@check
def torch_in_place():
    """PyTorch computes with attached tensors in place."""
    torch, _ = need_torch()
    computes_in_place(torch.from_dlpack, torch.Tensor.data_ptr)


@contextlib.contextmanager
def serving():
    """Yields the tests' tiny models. Any directory can be a weight cache meanwhile."""
    need("safetensors")
    release = need("transformers").__version__
    if ".".join(release.split(".")[:2]) not in devmemfs._frameworks.RELEASES["transformers"]:
        raise Skip(f"from_pretrained does not know transformers {release}")
    sys.path.append(str(SOURCE / "tests/client/frameworks/pretrained"))
    warnings.simplefilter("error", devmemfs.FallbackWarning)
    with exporter(), mock.patch("devmemfs._cache.Cache.check_mount"):
        yield importlib.import_module("zoo")


@check
def architectures():
    """from_pretrained gives the stock logits and tokens of twelve architectures, all attached."""
    _, device = need_torch()
    with serving() as zoo:
        for name in zoo.ARCHITECTURES:
            try:
                zoo.compare(name, name, "cache", device)
            except AssertionError as error:
                raise Failure(f"{name}: {error}") from error


@check
def no_warm_up():
    """With a device_map, from_pretrained takes no memory for weights from PyTorch's allocator."""
    torch, device = need_torch()
    need("accelerate")
    with serving() as zoo, zoo.counting_warm_ups() as warm_up:
        auto = zoo.save("llama", "llama", hidden_size=256, intermediate_size=4096)
        for device_map in device, "auto":
            model = zoo.attached(auto, "llama", "cache", device_map=device_map)
            assert model.device == device and not warm_up.called, f"with {device_map=}"
        size = sum(weight.nbytes for weight in model.parameters())
        if not ON_STAND_IN:
            taken = torch.cuda.max_memory_reserved()
            figure("PyTorch's own memory, as a share of the attached weights", taken / size, "")
            assert taken < size / 4, f"PyTorch took {taken} bytes, and the weights have {size}"
        stock = auto.from_pretrained("llama", device_map=device)
        assert warm_up.called, "the stock loader's warm-up has another name"
        zoo.assert_same_model(model, stock)


def need_cupy():
    cupy = need("cupy")
    need_gpu()
    try:
        (cupy.ones((2, 2), "float32") @ cupy.ones((2, 2), "float32")).tolist()
    except Exception as error:
        raise Skip(f"CuPy cannot compute here even with arrays of its own: {error}") from None
    return cupy


@check
def cupy_dlpack():
    """CuPy computes with attached tensors in place, through DLPack."""
    computes_in_place(need_cupy().from_dlpack, lambda array: array.data.ptr)


@check
def cupy_interface():
    """CuPy computes with attached tensors in place, through the CUDA array interface."""
    computes_in_place(need_cupy().asarray, lambda array: array.data.ptr)


@check
def jax_in_place():
    """JAX computes with attached tensors in place."""
    jax = need("jax")
    try:
        jax.devices("cpu" if ON_STAND_IN else "cuda")
    except RuntimeError as error:
        raise Skip(f"JAX cannot use the GPU: {error}") from None
    computes_in_place(need("jax.dlpack").from_dlpack, lambda array: array.unsafe_buffer_pointer())


def assortment(torch):
    """Each tensor is a multiple of 16 bytes long, so that none need be copied."""
    torch.manual_seed(0)
    return {
        f"{name}{shape}": (torch.rand(shape) * 100).to(getattr(torch, name))
        for name in DTYPES.split()
        if hasattr(torch, name)
        for shape in ((0, 3), (16,), (2, 8, 33))
    }


def assert_tensors(torch, ours, stock):
    def contents(tensor):
        flat = tensor.cpu().reshape(-1)
        return tensor.dtype, tensor.shape, flat.view(torch.uint8).tolist() if len(flat) else []

    assert ours.keys() == stock.keys(), "the names differ"
    if wrong := [name for name in stock if contents(ours[name]) != contents(stock[name])]:
        raise Failure(f"these differ: {', '.join(wrong)}")


@check
def every_dtype():
    """load_file gives PyTorch what stock safetensors does, for each dtype."""
    (torch, device), stock = need_torch(), need("safetensors.torch")
    stock.save_file(assortment(torch), "file")
    with exporter():
        for copy in False, True:
            ours = devmemfs.load_file("file", copy=copy)
            assert {tensor.device for tensor in ours.values()} == {device}, f"with copy={copy}"
            assert_tensors(torch, ours, stock.load_file("file"))


@check
def saving():
    """Stock safetensors reads what save_file wrote from PyTorch's tensors."""
    (torch, device), stock = need_torch(), need("safetensors.torch")
    tensors = assortment(torch)
    with exporter():
        devmemfs.save_file({name: tensor.to(device) for name, tensor in tensors.items()}, "file")
    assert_tensors(torch, stock.load_file("file"), tensors)


@check
def torch_graph():
    """A CUDA graph that PyTorch captured over attached tensors replays, also after a sleep."""
    torch, _ = need_torch()
    need_gpu()
    _, square = matrices()
    with exporter():
        tensors = devmemfs.load_file("matrices")
        scale = torch.ones((), device="cuda")
        # cuBLAS must have started, on a side stream, before the capture.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            (tensors["a"] @ tensors["b"] * scale).sum()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = tensors["a"] @ tensors["b"] * scale
        for n in 2, 3:
            scale.fill_(n)
            graph.replay()
            assert result.tolist() == [[n * x for x in row] for row in square], f"{n} times differs"
            devmemfs.sleep(tensors)
            # The exporter frees the first file for this one.
            with support.attach(support.write_file(f"other{n}", bytes(1 << 20))):
                devmemfs.wake(tensors)


@check
def torch_peer():
    """PyTorch moves an attached tensor to a second GPU."""
    torch, _ = need_torch()
    need_gpu()
    if torch.cuda.device_count() < 2:
        raise Skip("needs two GPUs")
    if not torch.cuda.can_device_access_peer(1, 0):
        raise Skip("needs two GPUs that are peers")
    rows, _ = matrices()
    with exporter():
        assert devmemfs.load_file("matrices")["a"].to("cuda:1").tolist() == rows


def package_suite():
    """tests/client/frameworks, which needs a mount. It prints TAP in place of records."""
    script = SOURCE / "tests/client/frameworks/run.py"
    try:
        for name in runpy.run_path(str(script))["NEEDS"]:
            if not importlib.util.find_spec(name):
                raise Skip(f"needs {name}")
        need_torch()
    except Skip as reason:
        print(f"ok 1 the Python package on a mount # skip {reason}", file=records.channel)
        sys.exit(0)
    os.dup2(records.channel.fileno(), 1)
    os.execv(sys.executable, [sys.executable, str(script)])
