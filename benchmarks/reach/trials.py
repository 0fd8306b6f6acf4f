"""One run of `compare` on a server and its mutant or exact copy, and what the run's report amounts to."""

import contextlib
import difflib
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

import psutil

from benchmarks.reach.catalog import LISTS, PublicServer
from benchmarks.reach.mutator import Mutant, drawn, mutants_of, read_source
from mcp_lockstep.launch.cleanup import temporary_folder

EXACT_COPY: Final = "exact-copy"
DEADLINE_SECONDS: Final = 3600
_RULES_OF_REACH: Final = ("change-not-reached", "too-little-compared")


@dataclass(frozen=True)
class Trial:
    server: PublicServer
    mutant: Mutant | None = None

    @property
    def name(self) -> str:
        return f"{self.server.name}/{self.mutant.name if self.mutant else EXACT_COPY}"

    def diff(self, context: int = 3) -> str:
        if not self.mutant:
            return ""
        old = read_source(self.server.original / self.mutant.file)
        new = self.mutant.applied_to(old)
        lines = difflib.unified_diff(old.splitlines(), new.splitlines(), n=context, lineterm="")
        return "\n".join(list(lines)[2:])

    def prepare(self, folder: Path) -> list[str]:
        """Put both sides into a folder, and return the command that compares them."""
        server = self.server
        commands = {side: server.copy_to(folder / side) for side in ("old", "new")}
        if self.mutant:
            file = folder / "new" / self.mutant.file
            file.write_bytes(self.mutant.applied_to(read_source(file)).encode())
        if server.lockstep:
            keys = dict(server.lockstep)
            both = {"env": dict(server.env), **keys.pop("server", {})}
            sides = {side: {"command": command, "cwd": side, **both} for side, command in commands.items()}
            text = json.dumps({"version": 1, **keys, "servers": sides}, indent=2)
            (folder / "lockstep.yml").write_text(text.replace("{lists}", LISTS.as_posix()), "utf-8")
            words = [f"--config={folder / 'lockstep.yml'}"]
        else:
            words = [f"--{side}={shlex.join(command)}" for side, command in commands.items()]
            words += [f"--env={name}={value}" for name, value in server.env.items()]
        if server.npm:  # The copies link to their dependencies, and the sandbox hides the cache in HOME.
            words.append(f"--read={server.dependencies}")
        words += [flag.replace("{lists}", str(LISTS)) for flag in server.flags]
        return [sys.executable, "-m", "mcp_lockstep", "compare", *words]


def trials_of(server: PublicServer) -> Iterator[Trial]:
    """The exact copy, and then the server's number of mutants."""
    yield Trial(server)
    mutants = drawn(mutants_of(server.original, server.handlers), seed=server.name)
    for mutant in [mutant for mutant in mutants if mutant.name not in server.left_out][: server.mutants]:
        yield Trial(server, mutant)


@dataclass
class Cost:
    clock: float = 0
    cpu: float = 0
    """Of the engine and of all that it started."""
    engine_cpu: float = 0
    engine_megabytes: float = 0


@dataclass(frozen=True)
class Result:
    """One line of a file of results."""

    trial: str
    exit_code: int
    cost: Cost
    report: dict[str, Any] = field(default_factory=dict)
    errors: str = ""
    """The end of stderr, from a run that gave no report."""

    @property
    def reach(self) -> dict[str, Any]:
        return dict(self.report.get("reach", {}))

    @property
    def differences(self) -> list[dict[str, Any]]:
        """The findings that say that the server misbehaves, and not that code or tools were missed."""
        return [
            finding
            for finding in self.report.get("findings", ())
            if finding["rule"] not in _RULES_OF_REACH and finding["level"] != "warning"
        ]

    def outcome(self, exact_copy: "Result | None") -> str:
        """How a mutant ended. A finding that the exact copy also gets says nothing about the mutant."""
        false_alarms = {_subject(finding) for finding in exact_copy.differences} if exact_copy else set()
        if any(
            finding.get("evidence") and _subject(finding) not in false_alarms for finding in self.differences
        ):
            return "found"
        if not self.report:
            return "no report"
        if any(finding["rule"] == "change-not-reached" for finding in self.report["findings"]):
            return "function not reached"
        if (self.reach.get("changed_lines_reached") or 0) < (self.reach.get("changed_lines") or 0):
            return "line not reached"
        return "red for another cause" if self.exit_code else "green"


def _subject(finding: dict[str, Any]) -> tuple[str, str | None]:
    return finding["rule"], finding.get("tool")


def run(trial: Trial, engine: Path, flags: Sequence[str]) -> Result:
    with temporary_folder() as folder:
        command = [*trial.prepare(folder), "--format=json", *flags]
        env = {**os.environ, "PYTHONPATH": str(engine)}
        # Outside the working folder, where the engine would see them as files that a server wrote.
        with temporary_folder() as logs, (logs / "out").open("w+") as out, (logs / "err").open("w+") as err:
            child = psutil.Popen(
                command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )
            cost = _cost_until_end(child)
            report, errors = ((logs / name).read_text("utf-8") for name in ("out", "err"))
    if not report:
        return Result(trial.name, child.returncode, cost, errors=errors[-2000:])
    return Result(trial.name, child.returncode, cost, json.loads(report))


def _cost_until_end(engine: psutil.Popen) -> Cost:
    """Wait for a run, and sample its processes: one that ends with its sandbox is counted for no parent.

    Each process's last fifth of a second is lost, so `cpu` is a lower bound.
    """
    began, peak_bytes = time.monotonic(), 0
    seconds: dict[int, float] = {}
    try:
        while engine.poll() is None and time.monotonic() < began + DEADLINE_SECONDS:
            peak_bytes = max(peak_bytes, engine.memory_info().rss)
            for process in (engine, *engine.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    seconds[process.pid] = sum(process.cpu_times()[:2])
            time.sleep(0.2)
    finally:
        if engine.poll() is None:
            engine.terminate()
            engine.wait(60)
    return Cost(time.monotonic() - began, sum(seconds.values()), seconds.get(engine.pid, 0), peak_bytes / 1e6)
