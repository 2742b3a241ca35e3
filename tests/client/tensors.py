"""The Python of tensors.bats."""

import ctypes
import errno
import json
import os
import warnings
from pathlib import Path

import devmemfs
import driver
from clients import ON_GPU, described, failure, held, safetensors, store
from devmemfs import _dtypes

from prelude import STORE, M, T, equal, slurp, spit, stat_of


def any_start():
    warnings.simplefilter("error")
    data = os.urandom(5 * M)
    header = {"a": described("F32", [M], 0, 4 * M), "b": described("F16", [M // 2], 4 * M, 5 * M)}
    for start in 8, 16, 248:
        spit(f"{STORE}/cold{start}", safetensors(header, data, start))
        spit(f"buffers/warm{start}", safetensors(header, data, start))
        for name in f"cold{start}", f"warm{start}":
            tensors = devmemfs.load_file(f"buffers/{name}", "dlpack")
            equal(tensors["a"].tobytes() + tensors["b"].tobytes(), data)
            equal(tensors["a"].address % 256, 0 if ON_GPU else start)
            equal((tensors["b"].dtype, tensors["b"].writable), ("float16", False))


def poorly_aligned():
    header = {"odd": described("U8", [1], 0, 1), "next": described("F32", [2], 1, 9)}
    spit("buffers/f", safetensors(header, b"123456789"))
    with warnings.catch_warnings(record=True) as caught:
        tensors = devmemfs.load_file("buffers/f", "dlpack")
    equal([warning.message.names for warning in caught], [("next",)])
    equal((tensors["next"].address % 256, tensors["next"].tobytes()), (0, b"23456789"))


def capsule():
    devmemfs.alloc("buffers/f", dtype="float32", shape=(2, 3))
    for version in None, (1, 0):
        with devmemfs.attach("buffers/f") as buffer:
            equal((buffer.dtype, buffer.shape), ("float32", (2, 3)))
            capsule = buffer.__dlpack__(max_version=version)
        equal(stat_of("held"), 24)
        equal(type(failure(buffer.tobytes)), ValueError)
        del capsule
        equal(stat_of("held"), 0)


def interfaces():
    devmemfs.alloc("buffers/f", dtype="int16", shape=(2, 3))
    buffer = devmemfs.attach("buffers/f")
    equal(hasattr(buffer, "__cuda_array_interface__"), ON_GPU)
    if ON_GPU:
        expected = {"version": 3, "shape": (2, 3), "typestr": "<i2", "data": (buffer.address, True)}
        equal(buffer.__cuda_array_interface__, expected)
        equal(type(failure(buffer.memoryview)), BufferError)
    else:
        view = buffer.memoryview()
        del buffer
        equal((view.tolist(), view.readonly, stat_of("held")), ([[0] * 3] * 2, True, 12))


def all_shards_or_none():
    for name in "abc":
        spit(
            f"{STORE}/{name}.safetensors",
            safetensors({name: described("U8", [9 * M], 0, 9 * M)}, bytes(9 * M)),
        )

    def index(**weights):
        spit("buffers/model.safetensors.index.json", json.dumps({"weight_map": weights}).encode())

    for weights, kind in [
        ({"b": "b.safetensors", "c": "c.safetensors"}, OSError),
        ({"b": "missing.safetensors"}, FileNotFoundError),
        ({"other": "b.safetensors"}, devmemfs.FormatError),
        ({"b": "../b.safetensors"}, devmemfs.FormatError),
        ({"b": 1}, devmemfs.FormatError),
    ]:
        index(a="a.safetensors", **weights)
        error = failure(devmemfs.load_file, "buffers", "dlpack")
        equal((type(error), stat_of("held")), (kind, 0))
    index(a="a.safetensors", b="b.safetensors")
    tensors = devmemfs.load_file("buffers", "dlpack")
    equal(stat_of("held"), 18 * M + 512)
    del tensors["a"]
    equal(stat_of("held"), 9 * M + 256)


def private_copies():
    spit("buffers/f", safetensors({"a": described("U8", [4], 0, 4)}, b"same"))
    tensor = devmemfs.load_file("buffers/f", "dlpack", copy=True)["a"]
    store(tensor, 0, b"mine")
    equal((tensor.tobytes(), slurp("buffers/f")[-4:], stat_of("held")), (b"mine", b"same", 0))


def save():
    spit("buffers/odd", b"odd")
    spit("buffers/even", data := os.urandom(3 * M))
    sources = {name: devmemfs.attach(f"buffers/{name}") for name in ("odd", "even")}
    devmemfs.save_file({"odd": sources["odd"]}, "buffers/out")
    old = devmemfs.load_file("buffers/out", "dlpack")
    os.chmod("buffers/out", 0o640)
    devmemfs.save_file(sources, "buffers/out")
    equal(slurp(f"{STORE}/out")[256:], data + b"odd")
    equal((old["odd"].tobytes(), os.stat("buffers/out").st_mode & 0o777), (b"odd", 0o640))
    devmemfs.save_file(sources, f"{T}/outside")
    equal(slurp(f"{T}/outside"), slurp("buffers/out"))


def save_without_room():
    devmemfs.alloc("buffers/large", "10M")
    spit("buffers/out", b"old")
    error = failure(devmemfs.save_file, {"a": devmemfs.attach("buffers/large")}, "buffers/out")
    equal(error.errno, errno.ENOSPC)
    equal((sorted(os.listdir("buffers")), slurp("buffers/out")), (["large", "out"], b"old"))


FILE = Path("buffers/f")


class Versioned(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context_deleter_and_flags", ctypes.c_uint64 * 3),
        ("data", ctypes.c_void_p),
        ("device_and_rank", ctypes.c_int32 * 3),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
    )


def exported(buffer):
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = buffer.__dlpack__(max_version=(1, 1))
    address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return Versioned.from_buffer_copy(ctypes.string_at(address, ctypes.sizeof(Versioned)))


def every_dtype():
    for dtype in _dtypes.ALL:
        for number, name in enumerate([dtype.name, dtype.torch]):
            path = f"buffers/{dtype.name}.{number}"
            devmemfs.alloc(path, dtype=name, shape=(2, 3))
            os.setxattr(path, "user.devmem.dtype", name.encode())
            with devmemfs.attach(path) as buffer:
                assert (buffer.dtype, buffer.shape) == (dtype.name, (2, 3))
                assert buffer.nbytes == os.path.getsize(path) == 6 * dtype.size
            os.unlink(path)


def four_bits():
    FILE.write_bytes(safetensors({"w": described("F4", [2, 8], 0, 8)}, b"12345678"))
    buffer = devmemfs.load_file(FILE, "dlpack")["w"]
    assert (buffer.dtype, buffer.shape) == ("float4_e2m1fn_x2", (2, 4))
    tensor = exported(buffer)
    assert (tensor.code, tensor.bits, tensor.lanes) == (17, 4, 2)
    devmemfs.save_file({"w": buffer}, "buffers/g")
    saved = Path("buffers/g").read_bytes()
    assert b'"F4","shape":[2,8]' in saved and saved.endswith(b"12345678")
    for dtype, shape, piece in ("F4", [2, 3], "pairs"), ("F4", [], "pairs"), ("F6_E2M3", [4], "F6"):
        Path("buffers/g").write_bytes(safetensors({"w": described(dtype, shape, 0, 3)}, b"123"))
        error = failure(devmemfs.load_file, "buffers/g", "dlpack")
        assert type(error) is devmemfs.FormatError and piece in str(error), error


def dlpack():
    header = {"full": described("F8_E4M3", [4], 0, 4), "empty": described("F32", [3, 0], 4, 4)}
    FILE.write_bytes(safetensors(header, b"1234"))
    buffers = devmemfs.load_file(FILE, "dlpack")
    full = exported(buffers["full"])
    assert (list(full.version), full.data) == ([1, 1], buffers["full"].address)
    assert (full.code, full.bits, full.lanes) == (10, 8, 1)
    assert exported(buffers["empty"]).data is None


def probes():
    devmemfs.alloc(FILE, dtype="bfloat16", shape=[4])
    with devmemfs.attach(FILE) as buffer:
        assert not hasattr(buffer, "__cuda_array_interface__")
    assert held() == 0
    os.setxattr(FILE, "user.devmem.dtype", b"float16")
    with devmemfs.attach(FILE) as buffer:
        pass
    assert not hasattr(buffer, "__cuda_array_interface__")


def write_misaligned(count):
    """Tensors of 4 bytes, each after one of 1, so that no placement aligns most of them."""
    header = {"empty": described("F32", [0], 0, 0)}
    for i in range(count):
        header[f"odd{i}"] = described("U8", [1], 5 * i, 5 * i + 1)
        header[f"word{i}"] = described("F32", [1], 5 * i + 1, 5 * i + 5)
    FILE.write_bytes(safetensors(header, data := os.urandom(5 * count)))
    return data


def copies():
    warnings.simplefilter("ignore", devmemfs.CopyWarning)
    data = write_misaligned(40)
    for copy in False, True:
        tensors = devmemfs.load_file(FILE, "dlpack", copy=copy)
        assert b"".join(tensor.tobytes() for tensor in tensors.values()) == data
        private = [tensor for tensor in tensors.values() if tensor.writable and tensor.nbytes]
        assert len(private) >= 30 and all(tensor.address % 256 == 0 for tensor in private)
    store(tensors["word0"], 0, b"mine")
    kept = tensors["word0"], tensors["odd1"]
    del tensors, private
    assert (kept[0].tobytes(), kept[1].tobytes(), held()) == (b"mine", data[5:6], 0)


def cost_of_copies():
    warnings.simplefilter("ignore", devmemfs.CopyWarning)
    write_misaligned(40)
    tensors = devmemfs.load_file(FILE, "dlpack")
    assert sum(tensor.writable for tensor in tensors.values()) > 40
    assert (driver.count("cuMemAlloc_v2"), driver.count("cuCtxSynchronize")) == (1, 1)
    del tensors
    assert (driver.count("cuMemFree_v2"), driver.count("cuCtxSynchronize")) == (1, 3)
