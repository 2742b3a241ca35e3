"""The Python of fio.bats."""

import json

from prelude import slurp


def summarize(path):
    group = json.loads(slurp(path))["jobs"][0]
    read, written = group["read"], group["write"]
    assert not group["error"] and read["io_bytes"] == written["io_bytes"] > 0
    print(f"{written['total_ios']} writes, {read['io_bytes'] >> 20} MiB verified")
