"""The Python of reports.bats."""

import json
import os
import re
import subprocess

import devmemfs

from prelude import DEV, equal


def status_while_attached():
    with devmemfs.attach("buffers/f"):
        subprocess.run("devmemctl status; devmemctl status --json >$T/json", shell=True, check=True)


def odd_name_stays_text():
    name = os.environb[b"NAME"]
    directory = f"{DEV}/buffers/".encode() + name

    def said(*words, locale="C.UTF-8"):
        done = subprocess.run(
            ["devmemctl", *words],
            capture_output=True,
            env={**os.environ, "LC_ALL": locale},
            check=False,
        )
        text = (done.stdout + done.stderr).decode("utf-8" if locale != "C" else "ascii")
        assert not re.search("[\0-\t\v-\x1f\x7f-\x9f\u202e]", text), text
        return text

    equal(said("prefetch", directory + b"/" + name), "")
    for words in (
        ["pin", directory],
        ["status"],
        ["status", directory],
        ["top", "-n1"],
        ["doctor"],
        [name],
    ):
        assert "a\"b'c\\d\\x0ae\\x1b[31m\\xff\\xc2\\x9b\\xe2\\x80\\xae é" in said(*words), words
        assert "\\xae \\xc3\\xa9" in said(*words, locale="C"), words
        document = json.loads(said("--json", *words))
        assert json.dumps(name.decode(errors="backslashreplace"))[1:-1] in json.dumps(document), (
            words
        )
    json.loads(said("metrics", "--json"))
    label = r'[a-z]+="([^"\\\n]|\\["\\n])*"'
    for line in said("metrics").splitlines():
        assert re.fullmatch(rf"# (HELP|TYPE) .*|[a-z_]+\{{{label}(,{label})*\}} [0-9]+", line), line
    assert "\\\\xff" in said("metrics")
