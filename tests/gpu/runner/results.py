"""What a run finds, and the report's two forms. docs/gpu-kit.md describes report.json."""

from __future__ import annotations

import collections
import dataclasses
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
PASSED, FAILED, NOT_RUN = "passed", "failed", "not run"
# What a check that was not run lacked. A stage that lacks only the last is no failure.
TIME, PART, MACHINE = "time", "part", "machine"

NOT_A_GPU = (
    "This is not a GPU's report. It was made on the stand-in driver: the device is emulated, and "
    "its figures say nothing about speed."
)
LONGEST_TEXT = 6000


@dataclass
class Check:
    name: str
    result: str
    reason: str = ""
    lacked: str | None = None
    details: str = ""
    seconds: float = 0


@dataclass
class StageResult:
    name: str
    about: str
    limit_seconds: float = 0
    seconds: float = 0
    checks: list[Check] = field(default_factory=list)
    figures: list[dict[str, Any]] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)

    def result(self) -> str:
        results = {check.result for check in self.checks}
        return next((result for result in (FAILED, PASSED) if result in results), NOT_RUN)

    def is_sound(self) -> bool:
        if self.result() == NOT_RUN:
            return not any(check.lacked in (TIME, PART) for check in self.checks)
        return self.result() == PASSED


def totals(checks: list[Check]) -> dict[str, int]:
    counts = collections.Counter(check.result for check in checks)
    return {result: counts[result] for result in (PASSED, FAILED, NOT_RUN)}


def in_words(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {result}" for result, count in counts.items())


def printable(text: str) -> str:
    """Escapes control characters and lone surrogates, and keeps the line ends."""
    return re.sub(
        "[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], text
    )


def shortened(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    return f"{text[: length // 2]}\n[{len(text) - length} characters cut]\n{text[-length // 2 :]}"


def tidy(value: Any) -> Any:
    if isinstance(value, str):
        return shortened(printable(value), LONGEST_TEXT)
    if isinstance(value, float):
        # JSON has no NaN and no infinity.
        return float(f"{value:.5g}") if abs(value) < float("inf") else str(value)
    if isinstance(value, dict):
        return {tidy(key): tidy(item) for key, item in value.items()}
    return list(map(tidy, value)) if isinstance(value, list) else value


@dataclass
class Report:
    kit: dict[str, Any]
    started: str
    emulated: bool
    stages: list[StageResult]
    machine: dict[str, Any] = field(default_factory=dict)
    # "running", "finished", "interrupted", "no GPU", or "broken" when no stage could start.
    state: str = "running"
    problem: str = ""
    seconds: float = 0

    def exit_status(self) -> int:
        if self.state == "no GPU":
            return 77
        return int(self.state != "finished" or not all(stage.is_sound() for stage in self.stages))

    def as_data(self) -> Any:
        stages = [
            {"name": stage.name, "result": stage.result(), "totals": totals(stage.checks)}
            | dataclasses.asdict(stage)
            | {"figures": [figure | {"emulated": self.emulated} for figure in stage.figures]}
            for stage in self.stages
        ]
        return tidy(
            {
                "format_version": FORMAT_VERSION,
                "emulated": self.emulated,
                "notice": NOT_A_GPU if self.emulated else "",
                "state": self.state,
                "problem": self.problem,
                "exit_status": None if self.state == "running" else self.exit_status(),
                "totals": totals([check for stage in self.stages for check in stage.checks]),
                "started": self.started,
                "seconds": self.seconds,
                "kit": self.kit,
                "machine": self.machine,
                "stages": stages,
            }
        )


def replace_file(path: Path, text: str) -> None:
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        unfinished.write_text(text, encoding="utf-8")
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def as_json(data: Any) -> str:
    return json.dumps(data, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
