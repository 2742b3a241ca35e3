"""Runs devmemfs's checks on a GPU, and writes report.json, report.md and report.log.

Exits 77 if there is no GPU; 0 if nothing failed, and no stage went wholly unrun for want of time or
of a part of the kit; and otherwise 1.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import platform
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NoReturn

import markdown
import results
from results import FAILED, MACHINE, NOT_RUN, PART, PASSED, TIME, Check, Report, StageResult
from running import Running, read_some
from stages import GIB, KEEP_AWAKE, STAGES, SURVEY, Setting, Stage, Step
from workspace import KIT, Workspace

DEFAULT_MINUTES = 8
MOST_JOBS = 8
# Even the shortest run must find out whether there is a GPU.
SHORTEST_SURVEY = 5
# Each stage gets this many seconds before the weights count, so that a short run reaches them all.
SHORTEST_STAGE = 5


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(1, f"{self.format_usage()}run: {results.printable(message)}\n")


def minutes(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def parse_arguments() -> argparse.Namespace:
    listing = "".join(f"\n  {stage.name:<13}{stage.about}" for stage in STAGES)
    parser = Parser(
        prog="run",
        description=__doc__,
        epilog=f"stages:{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--minutes", type=minutes, default=DEFAULT_MINUTES, metavar="N", help="in all (default 8)")
    add("--out", type=Path, metavar="DIR", help="for the report (default: this directory)")
    add("--stand-in", action="store_true", help="use the emulated driver, and no GPU")
    add("stages", nargs="*", metavar="STAGE", help="default: all")
    arguments = parser.parse_intermixed_args()
    names = [stage.name for stage in STAGES]
    for name in arguments.stages:
        if name not in names:
            parser.error(f"no stage is called {name!r}; there are {', '.join(names)}")
    return arguments


def say(text: str) -> None:
    """The run goes on if nobody is listening."""
    with contextlib.suppress(OSError):
        os.write(1, f"{results.printable(text)}\n".encode())


def why_not_here(kit: dict[str, str]) -> str:
    def numbers(version: str) -> list[int]:
        return [int(part) for part in version.split(".")[:2]]

    library, version = platform.libc_ver()
    if platform.machine() != kit["processor"]:
        return f"the kit is for {kit['processor']}, and this is {platform.machine()}"
    if library != "glibc" or numbers(version) < numbers(kit["glibc"]):
        return f"the kit needs glibc {kit['glibc']}, and this has {version or 'none'}"
    return ""


class Run:
    def __init__(self, arguments: argparse.Namespace, manifest: dict[str, Any], out: Path) -> None:
        self.started = time.monotonic()
        seconds = arguments.minutes * 60
        # The rest is for ending the last step.
        self.deadline = self.started + seconds - min(8, seconds / 10)
        self.stretch = max(1, arguments.minutes / DEFAULT_MINUTES)
        self.out = out
        self.interruption = ""
        self.setting = Setting(manifest, {}, arguments.stand_in)
        self.stages = [s for s in STAGES if s.name in arguments.stages or not arguments.stages]
        self.report = Report(
            manifest["kit"],
            time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime()),
            arguments.stand_in,
            [StageResult(stage.name, stage.about) for stage in self.stages],
            self.setting.machine,
        )
        self.leave_unrun("it has not been reached", TIME)

    def interrupt(self, number: int, frame: object) -> None:
        self.interruption = f"the run was interrupted by {signal.Signals(number).name}"

    def leave_unrun(self, reason: str, lacked: str) -> None:
        for stage, result in zip(self.stages, self.report.stages):
            names = [name for step in stage.steps(self.setting) for name in step.names]
            result.checks = [Check(name, NOT_RUN, reason, lacked) for name in names]

    def save(self) -> Any:
        self.report.seconds = time.monotonic() - self.started
        data = self.report.as_data()
        results.replace_file(self.out / "report.json", results.as_json(data))
        results.replace_file(self.out / "report.md", markdown.render(data))
        return data

    def finish_step(self, title: str, running: Running) -> None:
        log, taken = running.finish(), time.monotonic() - running.started
        with (self.out / "report.log").open("a", encoding="utf-8") as file:
            print(f"=== {title}: {', '.join(running.step.names)} ({taken:.1f} s)\n{log}", file=file)

    def police(self, running: Running, deadline: float, limit: float) -> None:
        """At the deadline, a long silence is a hang, and a short one is only want of time."""
        silence, patience = running.silence(), running.step.patience
        hung = f"it gave no result for {silence:.0f} s, and was killed"
        if self.interruption:
            running.stop(self.interruption)
        elif silence > patience * self.stretch:
            running.stop(hung, has_hung=True)
        elif time.monotonic() > deadline and silence > max(patience / 4, limit / 2):
            running.stop(f"{hung} at its stage's time limit", has_hung=True)
        elif time.monotonic() > deadline:
            running.stop(f"its stage's {limit:.0f} s ran out while it ran")

    def survey(self, workspace: Workspace) -> tuple[str, str, str] | None:
        """If no stage can run: the report's state, the reason, and what they lacked."""
        if missing := workspace.lacking(SURVEY, self.setting):
            return "broken", f"the kit lacks {missing[0]}", PART
        running = Running(SURVEY, self.setting, workspace)
        limit = max(self.deadline - running.started, SHORTEST_SURVEY)
        while not running.has_ended():
            read_some([running])
            self.police(running, running.started + limit, limit)
        self.finish_step("machine", running)
        self.setting.machine.update(running.reader.facts, scratch=str(workspace.root.parent))
        self.setting.stand_in |= bool(self.setting.machine.get("stand_in"))
        self.report.emulated = self.setting.stand_in
        outcome = running.reader.checks[-1]
        if self.interruption:
            return "interrupted", self.interruption, TIME
        if outcome.lacked == MACHINE:
            return "no GPU", outcome.reason, MACHINE
        if outcome.result != PASSED:
            return "broken", f"the survey of the machine failed: {outcome.reason}", MACHINE
        if unfit := why_not_here(self.report.kit):
            return "broken", unfit, MACHINE
        return None

    def weight(self, stage: Stage) -> float:
        """It shrinks with the steps that this machine cannot run."""
        cannot_mount = self.setting.machine["why_no_mounts"]
        can_run = [not (step.mounts and cannot_mount) for step in stage.steps(self.setting)]
        return stage.weight * max(1, sum(can_run)) / len(can_run)

    def time_for(self, stages: list[Stage]) -> float:
        """The first one's share of the time left. Its weight counts double: most end early."""
        left = max(0, self.deadline - time.monotonic())
        least = min(SHORTEST_STAGE, left / len(stages))
        own, *later = map(self.weight, stages)
        return least + (left - least * len(stages)) * 2 * own / (2 * own + sum(later))

    def jobs(self) -> int:
        """Each has up to three contexts, and a framework."""
        machine = self.setting.machine
        if self.setting.stand_in:
            return min(MOST_JOBS, machine["cores"])
        room = self.setting.gpu_bytes // (4 * GIB), machine["memory_available_bytes"] // (3 * GIB)
        return max(1, min(MOST_JOBS, machine["cores"] // 2, *room))

    def obstacle(self, step: Step, workspace: Workspace, deadline: float) -> tuple[str, str] | None:
        if missing := workspace.lacking(step, self.setting):
            return f"the kit lacks {missing[0]}", PART
        if step.mounts and self.setting.machine["why_no_mounts"]:
            return self.setting.machine["why_no_mounts"], MACHINE
        if self.interruption or time.monotonic() > deadline:
            return self.interruption or "its stage's time had run out", TIME
        return None

    def run_steps(self, stage: Stage, result: StageResult, workspace: Workspace) -> None:
        started, limit = time.monotonic(), result.limit_seconds
        waiting = list(enumerate(stage.steps(self.setting)))
        checks = [
            [Check(name, NOT_RUN, "it has not been reached", TIME) for name in step.names]
            for _, step in waiting
        ]
        running: dict[Running, int] = {}
        while waiting or running:
            while waiting and len(running) < self.jobs():
                number, step = waiting[0]
                if obstacle := self.obstacle(step, workspace, started + limit):
                    checks[number] = [Check(name, NOT_RUN, *obstacle) for name in step.names]
                elif running and (step.alone or any(each.step.alone for each in running)):
                    break
                else:
                    running[Running(step, self.setting, workspace)] = number
                waiting.pop(0)
            read_some(list(running))
            for each in list(running):
                self.police(each, started + limit, limit)
                if each.has_ended():
                    self.finish_step(stage.name, each)
                    checks[running.pop(each)] = each.reader.checks
                    result.figures += each.reader.figures
                    result.facts.update(each.reader.facts)
                    result.checks = [check for some in checks for check in some]
                    self.save()
        result.checks = [check for some in checks for check in some]
        result.seconds = time.monotonic() - started

    def run_stage(self, stage: Stage, result: StageResult, workspace: Workspace) -> None:
        is_wanted = stage.keeps_gpu_awake and not (self.setting.stand_in or self.interruption)
        awake = Running(KEEP_AWAKE, self.setting, workspace) if is_wanted else None
        self.run_steps(stage, result, workspace)
        if awake:
            awake.stop("its stage has ended")
            while not awake.has_ended():
                read_some([awake])
            awake.finish()
        counts = results.in_words(results.totals(result.checks))
        say(f"{stage.name}: {counts} ({result.seconds:.0f} s)")
        for check in result.checks:
            if check.result == FAILED:
                say(f"  FAILED {check.name}: {markdown.plain(check.reason)[:200]}")
        if result.result() == NOT_RUN:
            say(f"  {markdown.plain(result.checks[0].reason)[:200]}")

    def run(self) -> None:
        self.save()
        (self.out / "report.log").write_text("")
        with Workspace(self.setting.manifest["files"]) as workspace:
            workspace.copy_kit()
            if verdict := self.survey(workspace):
                self.report.state, self.report.problem, lacked = verdict
                self.leave_unrun(self.report.problem, lacked)
                return
            for n, (stage, result) in enumerate(zip(self.stages, self.report.stages)):
                result.limit_seconds = self.time_for(self.stages[n:])
                self.run_stage(stage, result, workspace)
                self.save()
        self.report.state = "interrupted" if self.interruption else "finished"
        self.report.problem = self.interruption


def summarize(data: dict[str, Any], out: Path) -> None:
    """The figures too, since a terminal's last lines may be all that comes back from a machine."""
    for stage in data["stages"]:
        for figure in stage["figures"]:
            say("  ".join(filter(None, markdown.figure_cells(figure))))
        for subject, finding in stage["facts"].items():
            say(f"{subject}: {markdown.plain(finding)}")
    for line in filter(None, (data["problem"], data["notice"])):
        say(line)
    say(f"{results.in_words(data['totals'])}; the report is {out / 'report.md'}")


def choose_out(given: Path | None) -> Path:
    if given:
        given.mkdir(parents=True, exist_ok=True)
        return given.resolve()
    if os.access(".", os.W_OK):
        return Path.cwd()
    return Path(tempfile.mkdtemp(prefix="devmemfs-gpu-report."))


def main() -> int:
    arguments = parse_arguments()
    os.umask(0o022)
    try:
        manifest = json.loads((KIT / "manifest.json").read_bytes())
    except (OSError, ValueError) as error:
        sys.exit(f"run: {KIT} is not a whole kit; unpack what 'make gpu-kit' writes ({error})")
    try:
        run = Run(arguments, manifest, choose_out(arguments.out))
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            signal.signal(number, run.interrupt)
        try:
            run.run()
        except Exception as error:
            run.report.state, run.report.problem = "broken", f"the runner failed: {error}"
            raise
        finally:
            summarize(run.save(), run.out)
    except OSError as error:
        sys.exit(f"run: {results.printable(str(error))}")
    return run.report.exit_status()


if __name__ == "__main__":
    sys.exit(main())
