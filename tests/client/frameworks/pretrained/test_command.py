"""python -m devmemfs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import devmemfs
import pytest
import zoo

SCRIPT = """
import os, sys
assert "torch" not in sys.modules
from transformers import AutoModelForCausalLM
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype="bfloat16")
model.lm_head.weight.data.mul_(2)
print(model.lm_head.weight.sum().item(), f"{os.getpid()} " in open(sys.argv[2]).read())
"""

SPAWNER = """
import multiprocessing, sys
import neighbour

def work():
    from devmemfs import _hooks
    print(_hooks._standing_request.directory, _hooks._standing_request.private, flush=True)

if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=work)
    child.start()
    child.join()
    print(sys.argv[1:])
    sys.exit(7)
"""

LINGERER = """
import atexit, pickle, sys

class Result:
    pass

atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Result()))).__name__, sys.argv))
"""

EVERY_ARCHITECTURE = """
import json, sys, transformers
for auto, path, dtype in json.loads(sys.argv[1]):
    getattr(transformers, auto).from_pretrained(path, dtype=dtype)
"""


def command(*arguments, status=0, **more):
    paths = [str(Path(devmemfs.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    environment.pop("DEVMEMFS_CACHE", None)
    words = [sys.executable, "-Bm", "devmemfs", *arguments]
    said = subprocess.run(
        words, env=environment, capture_output=True, text=True, check=False, **more
    )
    assert said.returncode == status, said.stderr
    return said.stderr if status == 2 else said.stdout


def test_an_unchanged_script_attaches_another_processes_entry(llama, ram, tmp_path):
    expected = 2 * llama.ours(dtype="bfloat16").lm_head.weight.sum().item()
    (tmp_path / "script.py").write_text(SCRIPT)
    arguments = tmp_path / "script.py", llama.path, ram.path / "clients"
    assert command("--cache", llama.cache, *arguments) == f"{expected} True\n"
    assert len(devmemfs.list_cache(llama.cache)) == 1


@pytest.mark.skipif(not os.environ.get("SOAK"), reason="is slow; `make soak` runs it")
def test_keys_are_the_same_in_every_process(ram, tmp_path, monkeypatch):
    loads = [
        (zoo.save(name, tmp_path / name).__name__, str(tmp_path / name), "float16")
        for name in (*zoo.ARCHITECTURES, *zoo.MORE_ARCHITECTURES)
    ]
    (tmp_path / "script.py").write_text(EVERY_ARCHITECTURE)
    for seed in "1", "2", "3":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        command("--cache", ram.buffers, tmp_path / "script.py", json.dumps(loads))
        assert len(devmemfs.list_cache(ram.buffers)) == len(loads)
        loads.reverse()


@pytest.mark.parametrize("how", [["below/main.py"], ["-m", "main"]], ids=["file", "module"])
def test_a_script_has_its_arguments_path_and_status_and_its_workers_are_served(tmp_path, how):
    (tmp_path / "below").mkdir()
    (tmp_path / "below/main.py").write_text(SPAWNER)
    (tmp_path / "below/neighbour.py").touch()
    options = "--cache", tmp_path, "--private", "x"
    directory = tmp_path / "below" if "-m" in how else tmp_path
    said = command(*options, *how, "--list", "--", "-m", status=7, cwd=directory)
    assert said == f"{tmp_path} ('x',)\n['--list', '--', '-m']\n"


@pytest.mark.parametrize("how", ["app/__main__.py", "app", "-m app"])
def test_a_script_is_still_the_main_module_after_its_last_line(tmp_path, how):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text(LINGERER)
    words = *how.split(), "word"
    stock = subprocess.check_output([sys.executable, "-B", *words], cwd=tmp_path, text=True)
    assert stock.startswith("Result")
    assert command("--cache", tmp_path, *words, cwd=tmp_path) == stock


def test_the_command_lists_and_prunes(ram, tmp_path):
    source = tmp_path / "a\n\x1b[2Jb"
    zoo.attached(zoo.save("gpt2", source), source, ram.buffers)
    heading, line = command("--cache", ram.buffers, "--list").splitlines()
    assert heading.split()[0] == "STATE" and line.split()[0] == "current"
    assert line.split()[4:] == [
        "GPT2LMHeadModel",
        "float32",
        rf"{tmp_path}/a\n\x1b[2Jb/model.safetensors",
    ]
    assert command("--cache", ram.buffers, "--prune", "--older-than", "0.5") == ""
    assert line in command("--cache", ram.buffers, "--prune", "--older-than", "0")
    assert not list(ram.buffers.iterdir())


def test_the_command_names_what_is_wrong(tmp_path):
    assert "DEVMEMFS_CACHE" in command("--list", status=2)
    assert "give one of" in command("--cache", tmp_path, status=2)
    assert "absent.py" in command("--cache", tmp_path, "absent.py", status=2)
    assert "older_than" in command("--cache", tmp_path, "--prune", "--older-than=nan", status=2)
