"""The Python of terminal.bats."""

import os
import re
import signal

from pseudoterminal import COLOUR, SEQUENCE, Terminal, output_of

from prelude import T, ctl, equal, eventually, slurp


def interrupt_bar():
    loop = "for i in 1 2; do devmemctl pin buffers/big buffers/bigger length=500M; echo again; done"
    terminal = Terminal("bash", "-c", loop)
    terminal.expect(r"pin buffers/big ·+ \(1/2\) +0% of 500.0 MiB")
    terminal.type("\x03")
    terminal.expect("stopping")
    assert b"total=4194304" in slurp("jobs")
    os.unlink(f"{T}/faults/hold-read")
    equal(terminal.finish(), -signal.SIGINT)
    assert terminal.text.endswith("\rdevmemctl: pin buffers/big: interrupted\r\n"), terminal.text
    assert "again" not in terminal.text


def bar_figures():
    terminal = Terminal("devmemctl", "wait", "buffers/big")
    terminal.expect(r"% of 1.0 GiB +[0-9.]+ MiB/s +[0-9]+:[0-9]{2} left")
    terminal.resize(30, 24)
    terminal.expect(r"\r[^\r]{1,27}\r[^\r]{1,22} left\r")
    os.kill(terminal.pid, signal.SIGTERM)
    equal(terminal.finish(), -signal.SIGTERM)
    assert b"prefetch" in slurp("jobs")


def suspend():
    command = "devmemctl prefetch buffers/f"
    silent = [
        Terminal(*command.split(), TERM="dumb"),
        Terminal(*command.split(), "--quiet"),
        Terminal("sh", "-c", f"{command} 2>&1 | cat"),
    ]
    eventually(lambda: slurp("jobs").count(b"prefetch") == len(silent))
    stopped = Terminal("bash", "-mc", "devmemctl pin buffers/long; echo stopped; fg")
    watched = Terminal(*command.split(), LC_ALL="C")
    watched.expect(r"\.\.\. +0%")
    stopped.expect("0%")
    stopped.type("\x1a")
    stopped.expect(r"\^Z")
    os.unlink(f"{T}/faults/hold-read")
    equal((stopped.finish(), watched.finish()), (0, 0))
    assert "stopped" in stopped.text
    watched.expect(r"\rprefetch buffers/f: 4.0 MiB in [0-9.]+ s \(.*/s\)\r\n$")
    assert watched.raw.isascii()
    for terminal in silent:
        equal((terminal.finish(), terminal.raw), (0, ""))


def colour_and_width():
    assert COLOUR.search(output_of("devmemctl", "status"))
    assert "▚" in output_of("devmemctl", "status")
    assert "\x1b" not in output_of("devmemctl", "status", NO_COLOR="1")
    assert "\x1b" not in output_of("devmemctl", "status", "--color=never")
    assert "\x1b" not in output_of("devmemctl", "top", "-n1", TERM="dumb")
    assert "\x1b" not in output_of("sh", "-c", "devmemctl status | cat")
    assert "\x1b" in output_of("sh", "-c", "devmemctl status --color=always | cat")
    for command in ("status", "doctor", "help"):
        assert output_of("devmemctl", command, LC_ALL="C").isascii()
        for columns in (44, 80):
            for line in COLOUR.sub("", output_of("devmemctl", command, columns=columns)).split(
                "\r\n"
            ):
                assert len(line) <= columns or T in line or "/mnt/" in line, line
    assert output_of("devmemctl", "status", columns=1)


def top():
    LEAVE = "\x1b[?25h\x1b[?1049l"

    def rows_of_a_frame(terminal):
        frames = terminal.raw.split("\x1b[1;1H")[1:-1]
        return frames and [SEQUENCE.sub("", row) for row in re.split(r"\x1b\[\d+;1H", frames[-1])]

    terminal = Terminal("devmemctl", "top", "-d", "0.05")
    terminal.expect("0 B of 64.0 MiB")
    assert terminal.modes() != terminal.modes_before
    ctl("pin buffers/f")
    terminal.expect(r"█+ 100% .* buffers/f")
    terminal.expect(r"now +[0-9.]+ [KMG]iB/s read")
    terminal.resize(30, 6)
    terminal.until(lambda: len(rows_of_a_frame(terminal)) == 6)
    assert max(map(len, rows_of_a_frame(terminal))) <= 30
    terminal.type("\x1b[6~" * 9)
    terminal.until(lambda: "dirty" in rows_of_a_frame(terminal)[-1])
    terminal.type("q")
    equal(terminal.finish(), 0)
    assert terminal.raw.endswith(LEAVE) and terminal.modes() == terminal.modes_before

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT):
        terminal = Terminal("sh", "-c", "ulimit -c 0; exec devmemctl top -d 600")
        terminal.expect("memory")
        os.kill(terminal.pid, number)
        equal(terminal.finish(), -number)
        assert terminal.raw.endswith(LEAVE) and terminal.modes() == terminal.modes_before

    terminal = Terminal("bash", "-mc", "devmemctl top -d 600; echo stopped; read; fg")
    terminal.expect("memory")
    terminal.type("\x1a")
    terminal.expect("stopped")
    assert LEAVE in terminal.raw and terminal.modes() == terminal.modes_before
    terminal.forget()
    terminal.type("\n")
    terminal.expect("memory")
    terminal.type("q")
    equal(terminal.finish(), 0)
