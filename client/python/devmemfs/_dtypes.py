"""The element types, and what each format and framework calls them."""

from __future__ import annotations

from typing import NamedTuple


class DType(NamedTuple):
    name: str  # as in user.devmem.dtype
    safetensors: str
    size: int
    dlpack_code: int
    torch: str
    numpy: str | None  # the array interface's
    struct: str | None  # the buffer protocol's
    lanes: int = 1  # the values packed in an element, each of which safetensors counts


ALL = (
    DType("bool", "BOOL", 1, 6, "bool", "|b1", "?"),
    DType("int8", "I8", 1, 0, "int8", "|i1", "b"),
    DType("int16", "I16", 2, 0, "int16", "<i2", "h"),
    DType("int32", "I32", 4, 0, "int32", "<i4", "i"),
    DType("int64", "I64", 8, 0, "int64", "<i8", "q"),
    DType("uint8", "U8", 1, 1, "uint8", "|u1", "B"),
    DType("uint16", "U16", 2, 1, "uint16", "<u2", "H"),
    DType("uint32", "U32", 4, 1, "uint32", "<u4", "I"),
    DType("uint64", "U64", 8, 1, "uint64", "<u8", "Q"),
    DType("float4_e2m1fn_x2", "F4", 1, 17, "float4_e2m1fn_x2", None, None, lanes=2),
    DType("float8_e4m3", "F8_E4M3", 1, 10, "float8_e4m3fn", None, None),
    DType("float8_e4m3fnuz", "F8_E4M3FNUZ", 1, 11, "float8_e4m3fnuz", None, None),
    DType("float8_e5m2", "F8_E5M2", 1, 12, "float8_e5m2", None, None),
    DType("float8_e5m2fnuz", "F8_E5M2FNUZ", 1, 13, "float8_e5m2fnuz", None, None),
    DType("float8_e8m0", "F8_E8M0", 1, 14, "float8_e8m0fnu", None, None),
    DType("float16", "F16", 2, 2, "float16", "<f2", None),
    DType("bfloat16", "BF16", 2, 4, "bfloat16", None, None),
    DType("float32", "F32", 4, 2, "float32", "<f4", "f"),
    DType("float64", "F64", 8, 2, "float64", "<f8", "d"),
    DType("complex64", "C64", 8, 5, "complex64", "<c8", None),
)

BY_NAME = {dtype.name: dtype for dtype in ALL}
BY_SAFETENSORS = {dtype.safetensors: dtype for dtype in ALL}
BY_TORCH = {f"torch.{dtype.torch}": dtype for dtype in ALL}
BY_NUMPY = {dtype.numpy: dtype for dtype in ALL if dtype.numpy}
BYTE = BY_NAME["uint8"]
