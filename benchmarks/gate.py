"""The gate of a default generated repo beside the plain script in baseline/, as ratios within one run.

`bash test.sh nox -s benchmark -- gate [ROW ...] [ROUNDS]`. Once the installs and caches are warm, the
commands take turns, and the median is reported. Nothing else should run on the machine.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import copier
import psutil

ROOT = Path(__file__).parent.parent
GATE = ("bash", "test.sh")
# Set by the Nox session around this script; neither the baseline nor the gate may profit from them.
OUTER = ("NODE_COMPILE_CACHE", "MCP_LOCKSTEP_NODE", "MCP_LOCKSTEP_PYTHON", "MCP_LOCKSTEP_RUN")
SAMPLE_SECONDS = 0.25
DEADLINE_SECONDS = 900


@dataclass(frozen=True)
class Edit:
    file: str
    old: str
    new: str
    """NUMBER stands for the round, so that no run meets an edit that an earlier one has seen."""


@dataclass(frozen=True)
class Command:
    folder: Path
    words: Sequence[str]
    edit: Edit | None = None
    finding: str = ""
    """The rule with which the command must fail."""


class Cost(NamedTuple):
    clock: float
    processor: float
    megabytes: float


TYPESCRIPT = "typescript/src/tools/search-bookmarks.ts"
PYTHON = "python/src/bookmarks/tools/search_bookmarks.py"
INSTANT = (sys.executable, "-S", str(ROOT / "benchmarks/instant_server.py"))
GENERATE = (*GATE, "mcp-lockstep", "check", "--generate", "--era=legacy", "--", *INSTANT)
CHANGED = "result-changed"
# Each has its words, its edit and its finding. The regressions make the search mind letter case.
GATE_ROWS: Mapping[str, tuple[Sequence[str], Edit | None, str]] = {
    "edit": (GATE, Edit(TYPESCRIPT, "wanted", "wantedNUMBER"), ""),
    "edit-python": (GATE, Edit(PYTHON, "lines", "linesNUMBER"), ""),
    "regression": (GATE, Edit(TYPESCRIPT, "query.toLowerCase()", "query.slice(0 * NUMBER)"), CHANGED),
    "regression-python": (GATE, Edit(PYTHON, "query.lower()", "query[0 * NUMBER :]"), CHANGED),
    "no-edit": (GATE, None, ""),
    "suites": ((*GATE, "tests", "typescript", "inspector"), None, ""),
    "generate": (GENERATE, None, ""),
    "generate-lingering": ((*GENERATE, "--linger"), None, ""),
}


def busy_seconds() -> float:
    """Of the whole machine less this script, since a process that ends with its sandbox has no parent."""
    times = psutil.cpu_times()
    return times.user + times.nice + times.system - time.process_time()


def megabytes_of(process: psutil.Process) -> float:
    """The memory of a process and all below it. Pages that they share count once."""
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total / 1e6


def measure(command: Command, number: int = 0) -> Cost:
    if edit := command.edit:
        text = (command.folder / edit.file).read_text()
        if edit.old not in text:
            sys.exit(f"{edit.file} no longer holds {edit.old}")
        (command.folder / edit.file).write_text(
            text.replace(edit.old, edit.new.replace("NUMBER", str(number)))
        )
    env = {name: value for name, value in os.environ.items() if not name.startswith(OUTER)}
    began, used, peak = time.perf_counter(), busy_seconds(), 0.0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(command.words, cwd=command.folder, env=env, stdout=log, stderr=log)
        while process.poll() is None:
            if time.perf_counter() - began > DEADLINE_SECONDS:
                process.terminate()
            peak = max(peak, megabytes_of(process))
            with suppress(psutil.TimeoutExpired):
                process.wait(SAMPLE_SECONDS)
        cost = Cost(time.perf_counter() - began, busy_seconds() - used, peak)
        log.seek(0)
        printed = log.read()
    if process.returncode != bool(command.finding) or command.finding not in printed:
        sys.exit(f"{' '.join(command.words)} exited with {process.returncode}:\n{printed}")
    if edit:
        git(command.folder, "checkout", "--", edit.file)
        measure(
            Command(command.folder, [*GATE, "installed", "lint"])
        )  # Or the next row would pay for the undoing.
    return cost


def compare(commands: Mapping[str, Command], rounds: int) -> None:
    """Print each command's cost, and its ratio to that of the first."""
    runs = [[measure(command, number) for command in commands.values()] for number in range(rounds)]
    medians = [Cost(*map(statistics.median, zip(*row, strict=True))) for row in zip(*runs, strict=True)]
    print(f"\n{'':24}{'clock':>15}{'CPU':>15}{'peak memory':>17}{'clock/CPU':>11}")
    for name, cost in zip(commands, medians, strict=True):
        clock, processor, memory = (own / first for own, first in zip(cost, medians[0], strict=True))
        print(
            f"{name:24}{cost.clock:7.1f} s {clock:4.2f}x{cost.processor:7.1f} s {processor:4.2f}x"
            f"{cost.megabytes:8.0f} MB {memory:4.2f}x{cost.clock / cost.processor:11.2f}",
            flush=True,
        )


def git(repo: Path, *words: str) -> None:
    author = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com")
    subprocess.run(["git", *author, *words], cwd=repo, check=True, capture_output=True, timeout=60)


def generated(repo: Path, **answers: str) -> Path:
    copier.run_copy(str(ROOT), repo, answers, defaults=True, quiet=True, vcs_ref="HEAD")
    git(repo, "init", "--initial-branch=main")
    return repo


def commit(repo: Path) -> None:
    git(repo, "add", "--all")
    git(repo, "commit", "--message=The base")


def with_tools(folder: Path, tools: int) -> Command:
    """The minimal start in Python and TypeScript, with so many tools and ten cases for each."""
    repo = generated(folder / f"{tools} tools", example="minimal")
    loops = {
        "python/src/my_server/tools/greet.py": [
            ("(server: MCPServer)", "(server: MCPServer, number: int)"),
            ("tool(", 'tool(name=f"greet_{number}", '),
        ],
        "python/src/my_server/server.py": [
            ("greet.register(server)", f"for n in range({tools}):\n        greet.register(server, n)")
        ],
        "typescript/src/tools/greet.ts": [
            ("server: McpServer", "server: McpServer, n: number"),
            ('"greet",\n', "`greet_${n}`,\n"),
        ],
        "typescript/src/server.ts": [
            ("registerGreet(server)", f"for (let n = 0; n < {tools}; n++) registerGreet(server, n)")
        ],
    }
    for name, edits in loops.items():
        for old, new in edits:
            (repo / name).write_text((repo / name).read_text().replace(old, new))
    cases = [
        {"tool": f"greet_{n // 10}", "arguments": {"name": f"n{n}"}, "expect": {"text": f"Hello, n{n}!"}}
        | ({"tags": ["smoke"]} if n < 2 else {})
        for n in range(10 * tools)
    ]
    (repo / "contract/cases/greet.yml").write_text(json.dumps(cases, indent=1))
    measure(Command(repo, [*GATE, "format"]))
    measure(Command(repo, [*GATE, "mcp-lockstep", "approve", "--reason=Many tools"]))
    measure(Command(repo, [*GATE, "contract", "installed", "lint"]))
    commit(repo)
    return Command(repo, GATE, Edit("typescript/src/tools/greet.ts", "${name}", "${name.slice(0 * NUMBER)}"))


def growth(scratch: Path, rounds: int) -> None:
    """The whole gate after an edit that reaches every tool."""
    compare({f"{n} tools, {10 * n} cases": with_tools(scratch, n) for n in (4, 40)}, rounds)


def first_run(scratch: Path, rounds: int) -> None:
    """With nothing in the caches of the gate, pip, uv or npm. The downloads depend on the network."""
    command = Command(generated(scratch / "first"), GATE)
    names = ("MCP_LOCKSTEP_CACHE", "PIP_CACHE_DIR", "UV_CACHE_DIR", "npm_config_cache")
    os.environ |= {name: str(scratch / "caches" / name) for name in names}
    print("the first run: {:.0f} s, {:.0f} s of CPU, {:.0f} MB".format(*measure(command)))
    compare({"later runs": command}, rounds)


def beside_baseline(scratch: Path, rows: Sequence[str], rounds: int) -> None:
    repo = generated(scratch / "gate")
    plain = Path(shutil.copytree(repo, scratch / "plain"))
    baseline = Command(plain, ["bash", str(ROOT / "benchmarks/baseline/run.sh")])
    measure(baseline)
    measure(Command(repo, GATE))  # The first run builds the engine's wheel, which is committed.
    commit(repo)
    compare({"baseline": baseline} | {row: Command(repo, *GATE_ROWS[row]) for row in rows}, rounds)


def main() -> None:
    apart = {"growth": growth, "first-run": first_run}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="ROW or ROUNDS", help=", ".join([*GATE_ROWS, *apart]))
    words = parser.parse_args().words
    rounds = next((int(word) for word in words if word.isdecimal()), 1)
    rows = [word for word in words if not word.isdecimal()] or [*GATE_ROWS, "growth"]
    if not rounds or set(rows) - {*GATE_ROWS, *apart}:
        parser.error(f"give at least one round, and rows among {', '.join([*GATE_ROWS, *apart])}")
    with tempfile.TemporaryDirectory() as scratch:
        if chosen := [row for row in rows if row in GATE_ROWS]:
            beside_baseline(Path(scratch), chosen, rounds)
        for name in (name for name in apart if name in rows):
            apart[name](Path(scratch), rounds)


if __name__ == "__main__":
    main()
