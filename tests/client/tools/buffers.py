"""Types, DLPack and private copies, on any rig. The argument names the function to run."""

import ctypes
import os
import sys
import warnings
from pathlib import Path

import devmemfs
import driver
from devmemfs import _dtypes
from kit import described, failure, held, safetensors, store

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


globals()[sys.argv[1]]()
