"""properties.py PROPERTY SEED ROUNDS: what holds for devmemctl, whatever it is given."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
import unicodedata
from pathlib import Path

PIECES = [
    *(bytes([byte]) for byte in b"ab7 \t\n\r'\"\\#=%-*,:$\x01\x1b\x7f\x9b\xff\xc3"),
    *(text.encode() for text in "é漢\u00a0\u0301\u2028\u202e\ufeff\U0001f600"),
    *(b"async", b"discard", b"from=", b" path=", b"--json", b"%s%n", b"\x1b[2J", b"\xed\xa0\x80"),
]
COMMANDS = "unmap unmap unmap invalidate pin wait view bind array status batch help top"
WORDS = """f f f . ../regions/v link missing discard --discard DISCARD offset=2 --length=2 offset
    offest=2 length= length=-1 2 = =2 -- - --- async from=f from= fd=0 fd=99999999999
    -q -h -V --json --color --color=never --complete -n -n1 -d0.05 --count= -x"""
LABEL = r'\w+="(?:[^"\\]|\\["\\n])*"'
SAMPLE = re.compile(rf"# (HELP|TYPE) .*|devmemfs_\w+\{{{LABEL}(,{LABEL})*\}} \d+")


def odd_name():
    return b"".join(random.choices(PIECES, k=random.randint(1, 5)))


def in_json(name):
    return name.decode(errors="backslashreplace")


def as_text(output):
    text = output.decode()
    for character in text.replace("\n", ""):
        assert unicodedata.category(character) not in ("Cc", "Zl", "Zp"), output
        assert character != "\u202e", output
    return text


def attempt(*words, script=b""):
    """The exit status and standard output, having checked that all it prints is text."""
    environment = {
        **os.environ,
        "LC_ALL": random.choice(["C", "C.UTF-8"]),
        "COLUMNS": random.choice(["1", "30", "60", "200"]),
    }
    done = subprocess.run(
        ["devmemctl", *words], input=script, capture_output=True, env=environment, check=False
    )
    assert done.returncode in (0, 1, 2), done
    assert done.stdout or done.stderr or not done.returncode, done
    assert all(line.startswith("devmemctl: ") for line in as_text(done.stderr).splitlines()), done
    return done.returncode, as_text(done.stdout)


def succeed(*words, script=b""):
    status, output = attempt(*words, script=script)
    assert not status, (words, script, status, output)
    return output


def status_of(path):
    return json.loads(succeed("status", "--json", "--", path))["paths"][0]


def names():
    name = odd_name()
    path, view = b"./" + name, b"../regions/" + name
    succeed("alloc", "size=4K", "--", name)
    succeed("pin", path)
    succeed("view", view, b"from=" + name)
    assert os.listdir(b".") == os.listdir(b"../regions") == [name]
    assert attempt("alloc", path, "size=4K")[0] == 1
    assert succeed("status", ".").count("\n") == 5
    with open(path, "rb"):
        device = status_of("..")
        succeed("status", "..")
    assert {entry["name"] for entry in device["entries"] if entry["pinned"]} >= {
        in_json(b"buffers/" + name)
    }, device
    assert all(client["path"] == in_json(b"buffers/" + name) for client in device["clients"])
    assert device["errors"][-1]["errno"] == "EEXIST", device
    succeed("unmap", view)
    os.remove(path)


def command_lines():
    Path("f").write_bytes(b"precious")
    if not os.path.lexists("link"):
        os.symlink("f", "link")
    line = [random.choice(COMMANDS.split())]
    line += [random.choice([*WORDS.split(), "", odd_name()]) for _ in range(random.randint(0, 4))]
    if line[0] == "top":
        line.insert(1, "-n1")
    if line[0] == "unmap" and random.random() < 0.5:
        line[1:1] = ["f", "discard"]
    status, output = attempt(*line)

    options = line[: line.index("--")] if "--" in line else line
    if "--json" in options and "--complete" not in options:
        assert [json.loads(document) for document in output.splitlines()], line
    start = 2 if "offset=2" in line else 0
    end = start + 2 if "--length=2" in line else 8
    allowed = [b"precious"]
    slips = {"offset", "offest=2", "length=", "length=-1", "2", "=2", "missing"}
    if status != 2 and {"discard", "--discard", "DISCARD"} & {*options} and not slips & {*line}:
        allowed.append(b"precious"[:start] + bytes(end - start) + b"precious"[end:])
    assert Path("f").read_bytes() in allowed, line


def quoted(word):
    return random.choice(
        [
            b"'" + word.replace(b"'", b"'\\''") + b"'",
            b'"' + re.sub(rb'(["\\$`])', rb"\\\1", word) + b'"',
            re.sub(rb"(\W)", rb"\\\1", word),
        ]
    )


def take_made():
    made = {}
    for tree in ("../regions", "."):
        for path in Path(tree).iterdir():
            made[path] = path.stat().st_size
            path.unlink()
    return made


def batches():
    chosen = sorted({odd_name().replace(b"\n", b" ") for _ in range(3)})
    lines = [b"begin", b"# it's a batch"]
    for size, name in enumerate(chosen, 1):
        lines.append(b"alloc %s size=%d" % (quoted(b"buffers/" + name), size))
        lines.append(b"view %s\tfrom=%s" % (quoted(b"regions/" + name), quoted(b"buffers/" + name)))
    script = random.choice([b"\n", b"\r\n", b"\r"]).join([*lines, b"end", b""])
    script = random.choice([b"", b"\xef\xbb\xbf"]) + script

    Path("../ctl").write_bytes(script)
    expected = take_made()
    assert len(expected) == 2 * len(chosen), script
    os.chdir("..")
    attempt("batch", script=script[: random.randrange(script.rindex(b"end"))])
    assert not os.listdir("buffers"), f"a part of {script} took effect"
    succeed("batch", script=script)
    os.chdir("buffers")
    assert take_made() == expected, script


def reports():
    """It mounts, so it takes one round in six."""
    if random.randrange(6):
        return
    top = os.environb[b"T"]
    point, store = (b"%s/%s%s." % (top, start, odd_name()) for start in (b"m", b"s"))
    for directory in (point, store):
        os.mkdir(directory)
    option = b"size=4M,store=" + re.sub(rb"(\W)", rb"\\\1", store)
    daemon = subprocess.Popen(["devmemfs", "-f", "ram0", point, "-o", option])
    try:
        while not os.path.ismount(point):
            assert daemon.poll() is None, (point, option)
            time.sleep(0.01)
        (device,) = json.loads(succeed("status", "--json"))["paths"]
        assert device["path"] == in_json(point + b"/ram0"), device
        assert device["info"]["store"] == in_json(store), device
        assert all(SAMPLE.fullmatch(line) for line in succeed("metrics").splitlines())
        checks = json.loads(succeed("doctor", "--json", point))["checks"]
        assert any(check["finding"].startswith(f"{in_json(store)} on ") for check in checks)
        succeed("top", "-n1")
    finally:
        daemon.terminate()
    assert not daemon.wait()
    for directory in (point, store):
        shutil.rmtree(directory)


def main(name, seed, rounds):
    if os.path.isdir("buffers"):
        os.chdir("buffers")
    for number in range(int(rounds)):
        random.seed(f"{seed} {number}")
        globals()[name]()


main(*sys.argv[1:])
