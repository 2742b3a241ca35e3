"""call.py FILE FUNCTION [ARGUMENT...]: calls a function of a Python file.

The file may import prelude, and the modules of the tools/ beside it."""

import os
import sys


def main(file, function, *arguments):
    sys.path.append(os.path.join(os.path.dirname(file), "tools"))
    names = {"__file__": file, "__name__": "test"}
    with open(file, "rb") as source:
        exec(compile(source.read(), file, "exec"), names)
    names[function](*arguments)


main(*sys.argv[1:])
