"""Stock programs on warm, unpinned files: their time, against the page cache and /dev/shm.

They need FRAMEWORK_PYTHON, with PyTorch and transformers, and on the PATH conda-forge's
`llama-server`, with a Python that has `gguf` beside it.
"""

import http.client
import json
import os
import shutil
import socket
import subprocess
import time
from functools import partial
from pathlib import Path

from harness import MILLISECONDS, Failure, Row, Skip, make_file, run, warm_cache

HERE = Path(__file__).resolve().parents[1]
PYTHON = os.environ.get("FRAMEWORK_PYTHON", "python3")
PATIENCE = 120


def needs(python, modules):
    try:
        run(python, "-c", f"import {modules}")
    except (Failure, OSError):
        raise Skip(f"needs {modules} in {python}") from None


def spread(scene, make):
    """Has `make` fill the store, and gives each side a warm copy. Nothing is pinned."""
    scene.cached = scene.directory()
    make(scene.cached)
    scene.in_shm = shutil.copytree(scene.cached, scene.shm() / "copy")
    scene.ours = scene.mount(store=scene.cached, size=2 * scene.size).buffers
    for top in scene.cached, scene.ours:
        for path in top.iterdir():
            if path.is_file():
                warm_cache(path)


def checkpoint(scene):
    needs(PYTHON, "torch, transformers")
    spread(scene, lambda top: run(PYTHON, HERE / "torch_jobs.py", "make_model", top, scene.size))


def dataset(scene):
    needs(PYTHON, "torch, numpy")
    spread(scene, lambda top: make_file(top / "tokens", scene.size).chmod(0o444))


def gguf_model(scene):
    server = shutil.which("llama-server")
    if not server:
        raise Skip("needs llama-server")
    python = Path(server).resolve().with_name("python")
    needs(python, "gguf")
    spread(scene, lambda top: run(python, HERE / "make_gguf.py", top / "model.gguf", scene.size))


def from_pretrained(scene, top):
    return float(run(PYTHON, HERE / "torch_jobs.py", "first_logits", top))


def data_loader(scene, top):
    return float(run(PYTHON, HERE / "torch_jobs.py", "load_batches", top / "tokens"))


def has_a_token(address):
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        if connection.sock.connect_ex(str(address)):
            return False
        request = {"prompt": [1, 70], "n_predict": 1, "grammar": "root ::= [a-z]+"}
        connection.request("POST", "/completion", json.dumps(request))
        reply = connection.getresponse()
        return reply.status == 200 and json.load(reply)["tokens_predicted"] == 1


def llama_server(scene, top):
    """From its start to its first token."""
    with scene.inner() as inner:
        address = inner.directory() / "llama.sock"
        command = ["llama-server", "--offline", "-m", top / "model.gguf", "--host", address]
        start = time.perf_counter()
        server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        inner.callback(server.wait)
        inner.callback(server.kill)
        while not has_a_token(address):
            if server.poll() is not None or time.perf_counter() > start + PATIENCE:
                raise Failure("llama-server gave no token")
            time.sleep(0.002)
        return time.perf_counter() - start


def on(side, job, scene):
    return job(scene, getattr(scene, side))


ROWS = [
    Row(
        f"programs/{name}{suffix}",
        fixture,
        partial(on, "ours", job),
        partial(on, baseline, job),
        MILLISECONDS,
        at_most=1.05,
        rounds=5,
    )
    for name, fixture, job in [
        ("llama-server", gguf_model, llama_server),
        ("from-pretrained", checkpoint, from_pretrained),
        ("data-loader", dataset, data_loader),
    ]
    for suffix, baseline in [("", "cached"), ("-shm", "in_shm")]
]
