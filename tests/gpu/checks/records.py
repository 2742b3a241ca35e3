"""How a check declares itself, and tells the runner what it found."""

import json
import sys

channel = sys.stdout


def check(function=None, *, alone=False):
    """Marks a check, whose docstring's first line is its name. One that measures runs `alone`."""

    def mark(function):
        function.check = {"name": function.__doc__.splitlines()[0].rstrip("."), "alone": alone}
        return function

    return mark(function) if function else mark


def emit(**record):
    print(json.dumps(record), file=channel)


def fact(name, value):
    emit(fact=name, value=value)


def figure(name, value, unit, **more):
    emit(figure=name, value=value, unit=unit, **more)
