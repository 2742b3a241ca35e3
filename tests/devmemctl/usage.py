"""The Python of usage.bats."""

from pseudoterminal import Terminal

from prelude import equal


def completion(script):
    shell = Terminal("bash", "--norc", columns=200, TERM="dumb", INPUTRC="/dev/null", HISTFILE="")
    shell.type(f". '{script}'\n")
    for typed, line in (
        ("pre\tm\tof\t1M as\t", r"prefetch my\ model offset=1M async"),
        ("--j\tmap x po\tm\tfr\tmy\\ m\t", r"--json map x policy=manual from=my\ model"),
        ("--col\tn\tsta\td\t", "--color=never status data/"),
        ("help unb\t", "help unbind"),
        ("pin llama:\t", "pin llama:7b"),
    ):
        shell.forget()
        shell.type(f"devmemctl {typed}\x01#\n")
        shell.type('echo "<$(fc -ln -1)>"\n')
        equal(shell.expect(r"<\s*#devmemctl (.*?) ?>\r\n")[1], line)
    shell.type("exit\n")
    shell.finish()
