"""Runs one check in a process of its own: python3 -m checks MODULE FUNCTION.

A driver's fault lasts as long as its process, so no two checks share one. Standard output carries
the JSON records that runner/readers.py describes. Whatever a library prints goes to standard error.
"""

import faulthandler
import importlib
import os
import signal
import sys
import traceback

from harness import Skip

from . import records


def main(module, name):
    records.channel = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)
    try:
        getattr(importlib.import_module(f"checks.{module}"), name)()
    except Skip as reason:
        records.emit(result="not run", reason=str(reason))
    except Exception as error:
        summary = f"{type(error).__name__}: {error}"
        records.emit(result="failed", reason=summary, details=traceback.format_exc())
    else:
        records.emit(result="passed")


main(*sys.argv[1:])
