"""One run of test.sh, which runs its cells side by side and keeps their output for the summary.

`nox -j` prints every session's whole output; test.sh shows progress, and then only what failed.
"""

import contextlib
import json
import os
import pickle
import sys
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from mcp_lockstep.config import FILE_NAME, load_config
from mcp_lockstep.eras import EVERY_ERA_VARIABLE, requested_era
from mcp_lockstep.gate import summary
from mcp_lockstep.gate.cell import DEADLINE_SECONDS, GRACE_SECONDS
from mcp_lockstep.gate.lost_edits import lost_edits_notice
from mcp_lockstep.gate.plan import PlannedCell, is_touched, list_cells, on_first_versions
from mcp_lockstep.gate.summary import CellOutcome, Progress
from mcp_lockstep.launch.child import Child
from mcp_lockstep.launch.cleanup import interrupted, temporary_folder
from mcp_lockstep.reports import FOUND_PREFIX, RUNNING_PREFIX
from mcp_lockstep.secrets.ci import missing_secrets_hint
from mcp_lockstep.toolchain.toolbox import SETUP_PREFIX

_POLL_SECONDS: Final = 0.02


class _Worker(Child):
    """A process that runs worker.py, and takes one cell after another."""

    def __init__(self, root: Path) -> None:
        self.output = bytearray()
        super().__init__(
            [sys.executable, "-m", "mcp_lockstep.gate.worker"],
            cwd=root,
            env={**os.environ, "PYTHONUNBUFFERED": "1"},
            stdio=True,
            on_output=self.output.extend,
            grace=GRACE_SECONDS,
        )
        assert self.stdout
        self.stdout.close()

    def send(self, *words: object) -> None:
        assert self.stdin
        with contextlib.suppress(OSError):  # It has died, and its cell fails with what it printed.
            self.stdin.write(f"{json.dumps(words)}\n".encode())

    def dismiss(self) -> None:
        assert self.stdin
        self.stdin.close()


class _RunningCell:
    def __init__(self, worker: _Worker, cell: PlannedCell, posargs: Sequence[str], result: Path) -> None:
        self.worker, self.cell = worker, cell
        self._result = result
        self._began = time.monotonic()
        self._scanned = 0
        self.title = cell.title
        """The cell's title, with the step that it has last told of."""
        self._closing_line = f"{os.urandom(16).hex()}\n"
        worker.send(cell.session, list(posargs), str(result), self._closing_line)

    def outcome(self, progress: Progress) -> CellOutcome | None:
        """The cell's outcome, or None while it runs. What it installs and finds is passed on meanwhile."""
        start, self._scanned = self._scanned, self.worker.output.rfind(b"\n") + 1
        text = self.worker.output[start : self._scanned].decode(errors="replace")
        for line in text.split("\n"):
            if line.startswith(SETUP_PREFIX):
                progress.say(line)
            elif line.startswith(FOUND_PREFIX):
                progress.found(line.removeprefix(FOUND_PREFIX))
            elif line.startswith(RUNNING_PREFIX):
                self.title = f"{self.cell.title}: {line.removeprefix(RUNNING_PREFIX).strip()}"
        seconds, worker = time.monotonic() - self._began, self.worker
        if self._closing_line in text:
            passed, reports = pickle.loads(self._result.read_bytes())
        elif worker.exit_code is None and seconds < 2 * DEADLINE_SECONDS:
            return None
        else:
            passed, reports = False, ()
            late = worker.exit_code is None
            worker.kill()
            ending = f"was stopped after {seconds / 60:.0f} minutes" if late else worker.ending()
            worker.output.extend(f"\nNox {ending}".encode())
        output = worker.output.decode(errors="replace").partition(self._closing_line)[0]
        worker.output.clear()
        return CellOutcome(self.cell, passed, seconds, output, reports)


def run_cells(
    root: Path, cells: Sequence[PlannedCell], jobs: int, posargs: Sequence[str]
) -> list[CellOutcome]:
    """Run `jobs` cells at a time, the longest first. Those that must run alone come last."""
    waiting = sorted(cells, key=lambda cell: (cell.traits.runs_alone, -cell.traits.seconds))
    running: list[_RunningCell] = []
    idle: list[_Worker] = []
    outcomes: dict[PlannedCell, CellOutcome] = {}
    with Progress(len(cells)) as progress, temporary_folder() as results, contextlib.ExitStack() as started:
        while waiting or running:
            while waiting and len(running) < (1 if waiting[0].traits.runs_alone else jobs):
                worker = idle.pop() if idle else started.enter_context(_Worker(root))
                running.append(_RunningCell(worker, waiting.pop(0), posargs, results / str(len(waiting))))
            progress.show([run.title for run in running])
            time.sleep(_POLL_SECONDS)
            if interrupted.is_set():
                raise KeyboardInterrupt
            for run in list(running):
                if outcome := run.outcome(progress):
                    running.remove(run)
                    if run.worker.exit_code is None:
                        idle.append(run.worker)
                    outcomes[run.cell] = outcome
                    progress.finished(outcome)
        for worker in idle:
            worker.dismiss()
        for worker in idle:
            if worker.wait(GRACE_SECONDS):
                worker.finish()
    return [outcomes[cell] for cell in cells]


@dataclass(frozen=True)
class RunRequest:
    sessions: Sequence[str]
    """The sessions to run. If there are none, those of a pull request are run."""
    posargs: Sequence[str]
    matrix: bool
    jobs: int
    verbose: bool


@dataclass(frozen=True)
class RunResult:
    exit_code: int
    failed: frozenset[PlannedCell]
    complete: bool
    """False if the run stopped early, because a cell that had failed before failed again."""


def run_gate(
    root: Path,
    order: RunRequest,
    changed: Collection[Path] | None,
    failed_before: Collection[PlannedCell] = (),
) -> RunResult:
    """Run the cells that the changed files touch, or all. Those that failed before must pass first."""
    cells = list_cells(order.sessions)
    if not order.matrix:
        cells = on_first_versions(cells, order.sessions or {cell.name for cell in cells})
    is_whole = not requested_era() and {*order.sessions} <= {cell.name for cell in cells}
    os.environ[EVERY_ERA_VARIABLE] = "1" if is_whole else ""
    config = load_config(root / FILE_NAME)
    untouched = {
        cell.name for cell in cells if not (changed is None or is_touched(cell.traits, changed, config))
    }
    first = [cell for cell in cells if cell in failed_before]
    rest = [cell for cell in cells if cell not in first and cell.name not in untouched]
    outcomes = run_cells(root, first, order.jobs, order.posargs) if first else []
    if complete := all(outcome.passed for outcome in outcomes):
        outcomes += run_cells(root, rest, order.jobs, order.posargs)
    outcomes.sort(key=lambda outcome: cells.index(outcome.cell))
    summary.keep_logs(root, outcomes)
    print(lost_edits_notice(root), end="")
    ran = {outcome.cell for outcome in outcomes}
    left_out = dict.fromkeys(cell.name for cell in cells if cell.name in untouched and cell not in ran)
    whole = [] if order.matrix else order.sessions or [cell.name for cell in cells]
    hint = missing_secrets_hint(config)
    code = summary.conclude(outcomes, list(left_out), verbose=order.verbose, whole=whole, hint=hint)
    return RunResult(code, frozenset(outcome.cell for outcome in outcomes if not outcome.passed), complete)
