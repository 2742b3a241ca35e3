"""The Python of saved.bats."""

import devmemfs

from prelude import equal, spit


def marked_index():
    header = b'{"w":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}}'
    spit("buffers/a", len(header).to_bytes(8, "little") + header + b"hi")
    spit("buffers/index.json", b'\xef\xbb\xbf{\r\n"weight_map": {"w": "a"}\r\n}')
    equal(devmemfs.load_file("buffers/index.json", "dlpack")["w"].tobytes(), b"hi")
