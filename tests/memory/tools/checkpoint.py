"""Checkpoints whose weights lie behind scalars, in the order that safetensors writes them.

checkpoint.py write PATH LAYOUT [METADATA_BYTES]
checkpoint.py check PATH [RESAVED]    fails if load_file copies a weight or gives a wrong byte
"""

import json
import math
import random
import sys
import warnings

import devmemfs

SIZES = {"I64": 8, "F32": 4, "F8_E4M3": 1, "BOOL": 1}
WEIGHT = [256, 256]
LAYOUTS = {
    "fp8": [("F32", [])] * 126 + [("F8_E4M3", WEIGHT)] * 63,
    "clip": [("F32", [])] + [("F32", WEIGHT)] * 20,
    "resnet": [("I64", [])] * 53 + [("F32", WEIGHT)] * 20 + [("BOOL", [7])],
}


def write(path, layout, metadata_bytes=0):
    header = {"__metadata__": {"note": "x" * int(metadata_bytes)}}
    at = 0
    for number, (dtype, shape) in enumerate(LAYOUTS[layout]):
        end = at + SIZES[dtype] * math.prod(shape)
        header[f"t{number}"] = {"dtype": dtype, "shape": shape, "data_offsets": [at, end]}
        at = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text + random.Random(at).randbytes(at))


def check(path, resaved=None):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        tensors = devmemfs.load_file(path, "dlpack")
    copied = [name for warning in seen for name in warning.message.names]
    assert all(tensors[name].nbytes <= 8 for name in copied), copied
    assert all(tensor.address % 256 == 0 for tensor in tensors.values() if tensor.nbytes > 8)
    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = file.read()
    for name, tensor in tensors.items():
        start, end = header[name]["data_offsets"]
        assert tensor.tobytes() == data[start:end], name
    if resaved:
        devmemfs.save_file(tensors, resaved)
        check(resaved)


{"write": write, "check": check}[sys.argv[1]](*sys.argv[2:])
