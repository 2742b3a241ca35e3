"""load_file on directories as people have them.

A directory is given as its files. In a file of weights, each tensor's one byte is its version.
"""

import errno
import gzip
import io
import itertools
import json
import os
import pickle
import random
import tarfile
import time
import warnings
import zipfile
from pathlib import Path
from typing import NamedTuple

import devmemfs
from clients import described, failure, held, safetensors
from devmemfs import FormatError, _load

DAY = 24 * 60 * 60
ST, INDEX = ".safetensors", ".safetensors.index.json"
D = "diffusion_pytorch_model"
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n"
APPLE = b"\0\5\x16\7\0\2\0\0Mac OS X        " + bytes(200)
GGUF = b"GGUF\3\0\0\0{\0\0\0\0\0\0\0" + bytes(64)
PICKLE = pickle.dumps({"w": [1.0] * 99}, 2)
numbers = itertools.count()


class Link(NamedTuple):
    target: str


class Old(NamedTuple):
    contents: bytes
    age: int = 7 * DAY


def zipped():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", PICKLE)
    return file.getvalue()


def weights(version, names="ab"):
    header = {name: described("U8", [1], i, i + 1) for i, name in enumerate(names)}
    return safetensors(header, bytes([version]) * len(names))


def index(**files):
    return json.dumps({"metadata": {}, "weight_map": files}).encode()


def config(**keys):
    return {"config.json": json.dumps(keys).encode()}


def single(version, stem="model"):
    return {stem + ST: weights(version)}


def shards(version, stem="model", late=""):
    return {
        f"{stem}-0000{i}-of-00002{late}{ST}": weights(version, name)
        for i, name in enumerate("ab", 1)
    }


def sharded(version, stem="model", name=None, late=""):
    files = shards(version, stem, late)
    return files | {name or stem + INDEX: index(**dict(zip("ab", files)))}


def stale_index(stem="model"):
    return {stem + INDEX: sharded(0, stem)[stem + INDEX]}


def old(files, age=7 * DAY):
    return {name: Old(contents, age) for name, contents in files.items()}


def make(files):
    directory = Path("buffers", str(next(numbers)))
    now = time.time()
    directory.mkdir()
    for name, contents in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, Link):
            path.symlink_to(contents.target)
        else:
            data, age = contents if isinstance(contents, Old) else (contents, 0)
            path.write_bytes(data)
            os.utime(path, (now - age, now - age))
    return directory


def load(path, **options):
    """Each tensor's version, and the text of the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tensors = devmemfs.load_file(path, "dlpack", **options)
    doubts = [w for w in caught if w.category is devmemfs.CheckpointWarning]
    assert all(w.filename == __file__ for w in doubts)
    return {n: t.tobytes()[0] for n, t in tensors.items()}, "".join(str(w.message) for w in doubts)


def gives(files, expected, doubt=None, below="", **options):
    """With `doubt`, there must be a warning that has it. Without, there must be none."""
    versions, text = load(make(files) / below, **options)
    expected = dict.fromkeys("ab", expected) if isinstance(expected, int) else expected
    assert versions == expected, (list(files), versions)
    assert doubt in text if doubt else not text, (list(files), text)


def refuses(files, kind, *pieces, below="", **options):
    error = failure(devmemfs.load_file, make(files) / below, "dlpack", **options)
    assert type(error) is kind and all(piece in str(error) for piece in pieces), (files, error)
    assert held() == 0


def transformers_order():
    gives(single(1), 1)
    gives(sharded(1), 1)
    gives(single(1) | stale_index(), 1)
    gives(single(1) | {"model" + INDEX: b"{"}, 1)
    gives(single(1) | {"model" + INDEX: index(a="model" + ST)}, 1)
    gives(single(1) | old(sharded(2)), 1, "other weights, in 'model-00001-of-00002")
    gives(old(single(1)) | sharded(2), 1, "newer weights")
    gives(single(1) | {"model" + INDEX: index(a="in/x"), "in/x": weights(2)}, 1, "'in/x'")
    gives(sharded(1) | {f"model{ST}/x": b""}, 1)
    gives(sharded(1) | {"model" + ST: Link("gone")}, 1, "'model.safetensors'")
    gives(sharded(1, "model" + ST, "model" + INDEX), 1)
    gives(single(1) | {"checkpoint-9/model" + ST: weights(2), "optimizer.pt": zipped()}, 1)


def configured():
    def named(name):
        return config(transformers_weights=name)

    gives(single(1) | single(2, "ema") | named("ema" + ST), 2, "'model.safetensors'")
    gives(sharded(2, "ema") | named("ema" + INDEX), 2)
    gives(sharded(2, "ema", "in/x" + INDEX) | named("in/x" + INDEX), 2)
    gives(single(2, "ema") | named("ema" + ST), 2, "no effect", variant="fp16")
    gives(single(1) | named(None), 1)
    for encoding in "utf-8-sig", "utf-16":
        text = '{"transformers_weights": "x.safetensors", "eps": NaN, "eps": 1}'.encode(encoding)
        gives(single(2, "x") | single(1, "y") | {"config.json": text}, 2, "'y.safetensors'")
    for harmless in b"", b"{", b"[]", LFS:
        gives(single(1) | {"config.json": harmless}, 1)
    for broken in b'{"transformers_weights": "in/x.safetensors",}', Link("gone"):
        gives(single(1) | {"config.json": broken}, 1, "config.json")
    refuses(single(1) | named("ema" + ST), FileNotFoundError, "transformers_weights", "missing")
    for name in "../x" + ST, "/x" + ST, 5, "pytorch_model.bin":
        refuses(single(1) | named(name), FormatError, "transformers_weights")


def diffusers_order():
    gives(single(1, D), 1)
    gives(sharded(1, D) | single(2, D), 1, f"'{D}{ST}'")
    refuses(stale_index(D) | single(2, D), FileNotFoundError, "missing", f"'{D}{ST}'")
    gives(single(1, D) | single(2) | config(_class_name="UNet"), 1, "'model.safetensors'")
    gives(single(1, D) | single(2) | config(model_type="clip"), 2, D)
    pipeline = {"model_index.json": b"{}"} | single(1, f"unet/{D}") | single(2, "text/model")
    refuses(pipeline, FileNotFoundError, "pipeline", "'text', 'unet'")
    gives(pipeline, 1, below="unet")
    gives(pipeline | single(3, "sd_xl_base_1.0"), 3, "pipeline")


def variants():
    for stem in "model", D:
        spellings = (
            single(2, f"{stem}.fp16"),
            sharded(2, f"{stem}.fp16", f"{stem}{ST}.index.fp16.json"),
            sharded(2, stem, f"{stem}{ST}.fp16.index.json", late=".fp16"),
            sharded(2, f"{stem}.fp16"),
        )
        for files in spellings:
            gives(files, 2)
            gives(files, 2, variant="fp16")
            for default in single(1, stem), sharded(1, stem):
                both = files | default | single(3, f"{stem}.non_ema")
                gives(both, 1)
                gives(both, 2, variant="fp16")
                refuses(both, FileNotFoundError, "'bf16'", "'fp16', 'non_ema'", variant="bf16")
    gives(single(1, "model.fp16") | shards(2, "model.fp16"), 1, "weights", variant="fp16")
    gives(single(1, "v1.5") | single(2, "v1.5.fp16"), 2, variant="fp16")
    refuses(single(1), FileNotFoundError, "no variant", variant="fp16")
    refuses(single(1, "model.fp16") | single(2, "model.bf16"), FormatError, "variant=")
    refuses(single(1), ValueError, "is a file", below="model" + ST, variant="fp16")
    for variant in "", "../x", 16:
        refuses(single(1), ValueError, "variant is", variant=variant)


def fallbacks():
    gives(single(1, "any"), 1)
    gives(single(1, "adapter_model") | {"adapter_config.json": b"{}"}, 1)
    gives({"x" + ST: weights(1, "a"), "y" + ST: weights(2, "b")}, {"a": 1, "b": 2})
    gives(shards(1), 1)
    gives(sharded(1, "consolidated"), 1)
    refuses(sharded(1, "x") | sharded(2, "y"), ValueError, "several indexes")
    refuses(single(1, "x") | single(2, "y"), FormatError, "x.safetensors", "y.safetensors")
    refuses({}, FileNotFoundError, "no .safetensors file")


def company():
    gives(sharded(1) | single(2, "consolidated"), 1, "'consolidated.safetensors'")
    gives(sharded(1) | sharded(2, "consolidated"), 1, "'consolidated-00001")
    gives(single(1) | single(2, "model (1)"), 1, "'model (1).safetensors'")
    gives(single(1) | single(2, "new\nline"), 1, r"'new\nline.safetensors'")
    gives(sharded(1) | {"model-00001-of-00003" + ST: weights(2)}, 1, "00003")
    adapters = single(2, "adapter_model"), shards(2, "adapter_model")
    for adapter in *adapters, {"adapter_model.bin": zipped()}:
        gives(single(1) | adapter, 1, "is not applied")
    for name in "optimizer", "optimizer-00001-of-00002", "rank0_optim_states", "rng_state_0":
        state = {name + ST: weights(2, "c")}
        gives(single(1) | state, 1)
        gives(single(1, "x") | state, {"a": 1, "b": 1, "c": 2}, "training state")
    gives(single(1) | single(2, "optimized"), 1, "'optimized.safetensors'")
    extra = {"consolidated" + ST: weights(2, "c")}
    gives(shards(1) | extra, {"a": 1, "b": 1, "c": 2}, "more than one model")

    litter = {f"._model{ST}": APPLE, f"._model{INDEX}": APPLE, f".tmp{ST}": weights(2, "c")}
    litter |= {f"model{ST}.{end}": weights(2) for end in ("tmp", "incomplete", "part", "bak")}
    for files in single(1), sharded(1), shards(1), sharded(1, "x"), single(1, "x"):
        gives(files | litter, 1)
    refuses(litter, FileNotFoundError, "model.safetensors.incomplete")
    gives(single(1) | {f"model{ST}.aria2": b""}, 1, "aria2")


def pickles():
    for name in "pytorch_model.bin", "pytorch_model-00001-of-00002.bin", "model.pt":
        gives(single(1) | {name: zipped()}, 1)
        gives(single(1) | old({name: zipped()}), 1)
        gives(old(single(1), 60) | {name: zipped()}, 1)
        gives(old(single(1), 3600) | {name: zipped()}, 1, name)
    gives(old(single(1, D)) | {f"{D}.bin": zipped()}, 1, "is newer")
    gives(old(single(1)) | {"training_args.bin": zipped(), "model.gguf": GGUF}, 1)
    gives(single(1, "lora") | old({"pytorch_model.bin": zipped()}), 1, "pytorch_model.bin")


def indexes():
    first, second = shards(1)
    whole = sharded(1)
    text = whole["model" + INDEX].decode()
    for encoding in "utf-8-sig", "utf-16":
        gives(whole | {"model" + INDEX: text.encode(encoding)}, 1)
    gives(single(1, "x") | {"model" + INDEX: index(a="x" + ST, b="./x" + ST)}, 1)
    gives(whole | {first: weights(2, "ac")}, {"a": 2, "b": 1}, "does not take 'c'")
    gives(whole | {second: weights(2, "ab")}, {"a": 1, "b": 2}, "does not take 'a'")
    partial = whole | {"model" + INDEX: index(a=first)}
    gives(partial, {"a": 1}, second)
    gives(partial, {"a": 1}, below="model" + INDEX)
    gives({first: weights(1, "a")}, {"a": 1}, "only 1 of the 2 shards")
    gives({first: weights(1, "a"), "model" + INDEX: index(a=first)}, {"a": 1}, "only 1 of the 2")
    gives(whole | {second: Old(weights(2, "b"))}, {"a": 1, "b": 2}, "cut short")
    refuses(whole | {"model" + INDEX: index(a=second, b=first)}, FormatError, "lacks 'b'")
    refuses(stale_index() | {first: weights(1, "a")}, FileNotFoundError, second, "the index")
    refuses(whole | {second: whole[second][:-1]}, FormatError, second, "cut short")
    refuses(whole | {"model" + INDEX: index()}, FormatError, "no weight_map")
    refuses(whole | {"model" + INDEX: text[:30].encode()}, FormatError, "not valid JSON")
    refuses(whole | {"model" + INDEX: LFS}, FormatError, "Git LFS")


def snapshots():
    files = sharded(1) | config(model_type="llama") | {"pytorch_model.bin": zipped()}
    cache = {"refs/main": b"abc"}
    for number, (name, contents) in enumerate(files.items()):
        cache[f"blobs/{number}"] = Old(contents, (9 - 2 * number) * DAY)
        cache[f"snapshots/abc/{name}"] = Link(f"../../blobs/{number}")
    gives(cache, 1, below="snapshots/abc")
    gives(cache, 1, below="snapshots/abc/model" + INDEX)
    refuses(cache, FileNotFoundError, "'snapshots/abc'")
    del cache["blobs/1"]
    refuses(cache, FileNotFoundError, "link to '../../blobs/1'", below="snapshots/abc")


def formats():
    tarred = tarfile.TarInfo("model.pt").tobuf() + bytes(1024)
    for name, contents, kind in [
        ("pytorch_model.bin", zipped(), "zip archive"),
        ("last.pt", b"PK\3\4" + bytes(99), "zip archive"),
        ("last.ckpt", PICKLE, "pickle"),
        ("x.pkl", pickle.dumps([1], 5), "pickle"),
        ("q4.gguf", GGUF, "GGUF"),
        ("tf_model.h5", b"\x89HDF\r\n\x1a\n" + bytes(9), "HDF5"),
        (f"model{ST}.gz", gzip.compress(weights(1)), "gzip"),
        ("x.pth", tarred, "tar archive"),
        ("pytorch_model.bin", LFS, "Git LFS"),
        ("x.bin", b"<!DOCTYPE html><title>401</title>", "HTML"),
        ("x.bin", b"Invalid username or password.", "text"),
        ("x.bin", bytes(999), "zeros"),
        ("x.bin", APPLE, "AppleDouble"),
    ]:
        refuses({name: contents}, FormatError, name, kind, below=name)
        refuses({name: contents} | config(), FileNotFoundError, name, kind)
        refuses({"model" + ST: contents}, FormatError, kind)
    os.mkfifo(pipe := Path(os.environ["T"], "pipe"))
    assert type(failure(devmemfs.load_file, pipe, "dlpack")) is FormatError
    # Lengths whose bytes are the magic numbers of a pickle and of gzip.
    for length in 0x0280, 0x010480, 0x088B1F:
        text = json.dumps({"a": described("U8", [1], 0, 1)}).encode().ljust(length)
        gives({"model" + ST: length.to_bytes(8, "little") + text + b"\1"}, {"a": 1})


def never_silent():
    """Whatever else the directory holds, a load without a warning gives the last save, whole."""
    rng = random.Random(1)
    silent = 0
    for _ in range(150):
        files = {}
        for version in range(1, 4):
            stem = rng.choice(["model", "model", D, "x"])
            save = rng.choice([single, sharded, shards])(version, stem)
            files |= old(save, (4 - version) * 2 * DAY)
        for name in rng.sample(sorted(files), rng.randrange(len(files))):
            del files[name]
        newest = min(
            (c for n, c in files.items() if n.endswith(ST)), key=lambda c: c.age, default=0
        )
        try:
            versions, text = load(make(files))
        except (ValueError, FileNotFoundError):
            continue
        silent += not text
        assert text or versions == dict.fromkeys("ab", newest.contents[-1]), (files, versions)
    assert silent > 10


def replaced_in_mid_load():
    attach_shard = _load._attach_shard

    def after_each_shard(action):
        _load._attach_shard = lambda *arguments: (attach_shard(*arguments), action())[0]

    def swap():
        if new.exists():
            current.rename(f"{current}.old")
            new.rename(current)

    def replace_files():
        for path in new.iterdir():
            path.rename(current / path.name)

    for action in swap, replace_files:
        current, new = make(sharded(1)), make(sharded(2))
        after_each_shard(action)
        assert load(current) == ({"a": 2, "b": 2}, "")

    def replace_always():
        for path in make(sharded(3)).iterdir():
            path.rename(current / path.name)

    after_each_shard(replace_always)
    assert failure(devmemfs.load_file, current, "dlpack").errno == errno.ESTALE
    assert held() == 0


def warning_as_error():
    warnings.simplefilter("error")
    refuses(single(1) | sharded(2), devmemfs.CheckpointWarning, "other weights")
