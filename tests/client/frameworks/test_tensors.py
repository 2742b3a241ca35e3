"""The package beside the real NumPy, PyTorch and safetensors."""

import os
import subprocess
import sys
import threading
import warnings

import devmemfs
import numpy
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from clients import described
from clients import safetensors as make_safetensors

pytestmark = pytest.mark.filterwarnings("ignore::devmemfs.CopyWarning")

NUMPY_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
TORCH_TYPES = f"{NUMPY_TYPES} bfloat16 float8_e4m3fn float8_e5m2 complex64"
SHAPES = (), (0, 3), (5,), (2, 3, 4)


def assortment(types):
    torch.manual_seed(0)
    return {
        f"{name} {shape} é": (torch.rand(shape) * 100 - 1).abs().to(getattr(torch, name))
        for name in types.split()
        for shape in SHAPES
    }


def contents(tensors):
    def of(tensor):
        tensor = torch.as_tensor(tensor.copy() if isinstance(tensor, numpy.ndarray) else tensor)
        flat = tensor.cpu().contiguous().reshape(-1)
        return tensor.dtype, tensor.shape, flat.view(torch.uint8).tolist() if len(flat) else []

    return {name: of(tensor) for name, tensor in tensors.items()}


def test_every_dtype_and_rank_loads_as_stock_pytorch_does(device):
    safetensors.torch.save_file(assortment(TORCH_TYPES), device.store / "f")
    ours = devmemfs.load_file(device.buffers / "f")
    assert contents(ours) == contents(safetensors.torch.load_file(device.store / "f"))
    assert {tensor.device.type for tensor in ours.values()} == {device.torch}


@pytest.mark.parametrize("name", ["float4_e2m1fn_x2", "float8_e8m0fnu", "float8_e4m3fnuz"])
def test_packed_and_rare_floats_load_and_save_as_stock_does(device, name):
    dtype = getattr(torch, name, None)
    values = torch.arange(48, dtype=torch.uint8).reshape(3, 16)
    try:
        safetensors.torch.save_file({"w": values.view(dtype)}, device.store / "f")
    except (TypeError, KeyError, safetensors.SafetensorError):
        pytest.skip(f"needs a PyTorch and a safetensors that have {name}")
    stock = contents(safetensors.torch.load_file(device.store / "f"))
    ours = devmemfs.load_file(device.buffers / "f")
    assert contents(ours) == stock and ours["w"].shape == (3, 16)
    devmemfs.save_file(ours, device.buffers / "g")
    assert contents(safetensors.torch.load_file(device.store / "g")) == stock
    if torch.__version__ >= "2.10":
        buffer = devmemfs.load_file(device.buffers / "f", "dlpack")["w"]
        assert contents({"w": torch.from_dlpack(buffer)}) == stock


def test_an_empty_buffer_passes_through_dlpack(ram):
    safetensors.torch.save_file({"a": torch.ones(4), "b": torch.ones(0, 3)}, ram.buffers / "f")
    empty = devmemfs.load_file(ram.buffers / "f", "dlpack")["b"]
    assert numpy.from_dlpack(empty).shape == torch.from_dlpack(empty).shape == (0, 3)


def test_attached_weights_move_to_another_gpu(device):
    if not device.on_gpu or torch.cuda.device_count() < 2:
        pytest.skip("needs two NVIDIA GPUs")
    values = torch.arange(1 << 20)
    safetensors.torch.save_file({"w": values}, device.store / "f")
    weight = devmemfs.load_file(device.buffers / "f")["w"]
    other = (weight.device.index + 1) % torch.cuda.device_count()
    is_peer = torch.cuda.can_device_access_peer(other, weight.device)
    assert torch.equal((weight if is_peer else weight.clone()).to(other).cpu(), values)


def test_numpy_arrays_load_as_stock_and_are_read_only(ram):
    safetensors.torch.save_file(assortment(NUMPY_TYPES), ram.buffers / "f")
    ours = devmemfs.load_file(ram.buffers / "f", "numpy")
    assert contents(ours) == contents(safetensors.numpy.load_file(ram.buffers / "f"))
    assert not any(array.flags.writeable for array in ours.values())
    copies = devmemfs.load_file(ram.buffers / "f", "numpy", copy=True)
    assert all(array.flags.writeable for array in copies.values())


def test_numpy_gets_a_gpus_tensors_only_as_copies(cuda):
    tensors = assortment(NUMPY_TYPES)
    safetensors.torch.save_file(tensors, cuda.store / "f")
    with pytest.raises(ValueError, match="copy=True"):
        devmemfs.load_file(cuda.buffers / "f", "numpy")
    assert cuda.stat("held") == 0
    assert contents(devmemfs.load_file(cuda.buffers / "f", "numpy", copy=True)) == contents(tensors)


def test_a_dtype_that_numpy_lacks_is_named_and_nothing_stays_held(ram):
    safetensors.torch.save_file(assortment("float32 bfloat16"), ram.buffers / "f")
    with pytest.raises(TypeError, match="bfloat16") as kept:
        devmemfs.load_file(ram.buffers / "f", "numpy")
    assert kept.traceback and ram.stat("held") == 0


def test_stock_safetensors_reads_what_save_file_wrote(device):
    tensors = assortment(TORCH_TYPES)
    tensors["transposed"] = torch.rand(3, 4, requires_grad=True).T
    tensors["shared"] = tensors["transposed"][1:]
    tensors = {name: tensor.to(device.torch) for name, tensor in tensors.items()}
    devmemfs.save_file(tensors, device.buffers / "f", metadata={"format": "pt"})
    assert contents(safetensors.torch.load_file(device.store / "f")) == contents(tensors)
    with safetensors.safe_open(device.store / "f", "pt") as file:
        assert file.metadata() == {"format": "pt"}


def test_save_file_takes_numpy_arrays_in_any_order_and_refuses_the_rest(cuda):
    plain = numpy.arange(12, dtype="<i4").reshape(3, 4)
    arrays = {
        "big": plain.astype(">i4"),
        "fortran": numpy.asfortranarray(plain),
        "one": plain[1, 1],
    }
    devmemfs.save_file(arrays, cuda.buffers / "f")
    loaded = safetensors.numpy.load_file(cuda.store / "f")
    assert all(numpy.array_equal(loaded[name], array) for name, array in arrays.items())
    for bad in [1], numpy.array(["text"]), torch.eye(2).to_sparse(), torch.eye(2, device="meta"):
        with pytest.raises(TypeError, match="'bad'"):
            devmemfs.save_file({"bad": bad}, cuda.buffers / "g")
    assert os.listdir(cuda.buffers) == ["f"]


def test_stock_safetensors_reads_what_was_saved_from_gpu_to_gpu(cuda):
    tensors = assortment(TORCH_TYPES)
    safetensors.torch.save_file(tensors, cuda.buffers / "f")
    devmemfs.save_file(devmemfs.load_file(cuda.buffers / "f", "dlpack"), cuda.buffers / "g")
    assert contents(safetensors.torch.load_file(cuda.store / "g")) == contents(tensors)


def write_matrix(path, matrix, before):
    """The matrix comes after a hole of `before` bytes, in data that starts on 256."""
    header = {
        "before": described("U8", [before], 0, before),
        "matrix": described("F32", list(matrix.shape), before, before + matrix.nbytes),
    }
    with open(path, "wb") as file:
        file.write(make_safetensors(header))
        file.seek(before, os.SEEK_CUR)
        file.write(matrix.numpy().tobytes())


@pytest.mark.parametrize("offset", [1, 8, 16, (4 << 30) + 16])
def test_a_matrix_at_any_offset_equals_stock_and_multiplies_right(device, offset):
    if offset > 1 << 30 and os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") < 12 << 30:
        pytest.skip("needs 12 GiB of memory")
    write_matrix(device.store / "f", torch.randint(-9, 9, (64, 64)).float(), offset)
    with warnings.catch_warnings(record=True) as copies:
        warnings.simplefilter("always")
        ours = devmemfs.load_file(device.buffers / "f")["matrix"]
    with safetensors.safe_open(device.store / "f", "pt") as file:
        stock = file.get_tensor("matrix").clone()
    assert torch.equal(ours.cpu(), stock) and torch.equal((ours @ ours).cpu(), stock @ stock)
    assert len(copies) == bool(offset % (16 if device.on_gpu else 4))
    os.unlink(device.buffers / "f")


def test_a_tensor_is_the_files_memory_and_its_last_view_ends_the_hold(device):
    path = device.buffers / "f"
    devmemfs.alloc(path, dtype="float32", shape=(4, 4))
    with devmemfs.attach(path, writable=True) as buffer:
        tensor = torch.from_dlpack(buffer)
        assert tensor.data_ptr() == buffer.address
    row = [tensor[1].fill_(3)]
    del tensor
    assert row[0].sum().item() == 12 and device.stat("held") == 64
    assert numpy.fromfile(path, "<f4").tolist() == [0] * 4 + [3] * 4 + [0] * 8
    dropper = threading.Thread(target=row.clear)
    dropper.start()
    dropper.join()
    assert device.stat("held") == 0


@pytest.mark.parametrize("convert", [numpy.from_dlpack, numpy.asarray])
def test_numpy_takes_a_buffer_in_place_and_keeps_it_alive(ram, convert):
    devmemfs.alloc(ram.buffers / "f", dtype="float32", shape=(2, 3))
    with devmemfs.attach(ram.buffers / "f") as buffer:
        array = convert(buffer)
        assert array.ctypes.data == buffer.address
    assert (array.dtype, array.shape, array.flags.writeable) == ("float32", (2, 3), False)
    assert ram.stat("held") == 24
    del array
    assert ram.stat("held") == 0


def test_half_floats_keep_their_type_in_numpy(ram):
    devmemfs.alloc(ram.buffers / "f", dtype="float16", shape=(2, 3))
    array = numpy.asarray(devmemfs.attach(ram.buffers / "f"))
    assert (array.dtype, array.shape) == ("float16", (2, 3))


def test_the_interpreter_exits_cleanly_with_arrays_alive(ram):
    (ram.buffers / "f").write_bytes(b"data")
    program = "import devmemfs, numpy, sys; b = devmemfs.attach(sys.argv[1]); "
    program += "sys.kept = b, numpy.from_dlpack(b), b.numpy(), b.__dlpack__()"
    command = [sys.executable, "-Bc", program, ram.buffers / "f"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(command, env=environment, capture_output=True, check=False)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize("framework", ["torch", "numpy"])
def test_a_slice_of_a_named_tensor_sleeps_and_wakes_with_its_change(ram, framework):
    tensors = {f"w{n}": torch.full((1 << 19,), float(n)) for n in range(4)}
    safetensors.torch.save_file(tensors, ram.store / "f")
    before = ram.stat("held")
    row = devmemfs.load_file(ram.buffers / "f", framework, names=["w2"], copy_on_write=True)["w2"][
        5:9
    ]
    row[0] = 7
    assert ram.stat("held") - before == 4 << 20
    devmemfs.sleep({"row": row, "sparse": torch.eye(2).to_sparse(), "note": "ignored"})
    devmemfs.evict(ram.buffers)
    devmemfs.wake(row)
    assert row.tolist() == [7, 2, 2, 2]
