"""report.md, from the data of report.json. Failures and figures come before the long lists."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from results import FAILED, in_words


def plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {plain(item)}" for key, item in value.items()) or "none"
    if isinstance(value, list):
        return "; ".join(map(plain, value))
    return "none" if value is None else " ".join(str(value).split())


def inline(value: Any) -> str:
    return re.sub(r"[\\`*|<\[&~]|(?<![0-9A-Za-z])_", r"\\\g<0>", plain(value))


def table(headings: str, rows: Iterable[Iterable[Any]]) -> str:
    lines = [f"| {' | '.join(map(inline, row))} |" for row in rows]
    rule = "|---" * len(headings.split("|")) + "|"
    return "\n".join([f"| {headings} |", rule, *lines]) if lines else "None."


def amount(value: Any, unit: str) -> str:
    return f"{value:.4g} {unit}".strip() if isinstance(value, float) else f"{value} {unit}"


def figure_cells(figure: dict[str, Any]) -> list[str]:
    name, unit = figure["name"], figure.get("unit", "")
    if "bytes" in figure:
        name += f" ({figure['bytes'] >> 20} MiB)"
    cells = [
        name,
        amount(figure.get("value"), unit) + (" (emulated)" if figure["emulated"] else ""),
    ]
    if "baseline" not in figure:
        return [*cells, "", "", ""]
    ratio = "{:.3g} ({:.3g} to {:.3g})".format(figure["ratio"], *figure["range"])
    verdict = "not judged" if figure["emulated"] else figure["verdict"]
    baseline = f"{amount(figure['baseline'], unit)}: {figure['against']}"
    return [*cells, baseline, ratio, f"{figure['target']}, {verdict}"]


def blocks(data: dict[str, Any]) -> Iterator[str]:
    stages = data["stages"]
    yield "# devmemfs GPU kit" + (": emulated" if data["emulated"] else "")
    if data["notice"]:
        yield f"**{data['notice']}**"
    status = "" if data["exit_status"] is None else f", exit status {data['exit_status']}"
    yield (
        f"State: {data['state']}{status}. Checks: {in_words(data['totals'])}. "
        f"Started {data['started']}; {data['seconds']:.0f} s. Format {data['format_version']}."
    )
    if data["problem"]:
        yield indented(data["problem"])
    yield table(
        "Stage | Result | Checks | Seconds | Limit",
        (
            [s["name"], s["result"], in_words(s["totals"])]
            + [f"{s[key]:.0f}" for key in ("seconds", "limit_seconds")]
            for s in stages
        ),
    )
    yield "## Machine"
    yield table("Fact | Value", [("kit", data["kit"]), *data["machine"].items()])
    yield "## Failures"
    failures = [(s, check) for s in stages for check in s["checks"] if check["result"] == FAILED]
    for stage, check in failures:
        yield f"### {stage['name']}: {inline(check['name'])}"
        yield indented(f"{check['reason']}\n\n{check['details']}")
    if not failures:
        yield "None."
    yield "## Figures"
    figures = (figure_cells(figure) for stage in stages for figure in stage["figures"])
    yield table("Figure | Value | Baseline | Ratio (range) | Target", figures)
    yield "## Findings"
    yield table("Subject | Finding", (item for stage in stages for item in stage["facts"].items()))
    for stage in stages:
        yield f"## {stage['name']}: {stage['about']}"
        rows = (
            [check["name"], check["result"], check["reason"][:300]] for check in stage["checks"]
        )
        yield table("Check | Result | Reason", rows)


def indented(text: str) -> str:
    return "\n".join(f"    {line}".rstrip() for line in text.strip().split("\n"))


def render(data: dict[str, Any]) -> str:
    return "\n\n".join(blocks(data)) + "\n"
