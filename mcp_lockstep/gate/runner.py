"""Running cells side by side, and keeping their output for the summary.

`nox -j` prints every session's whole output; test.sh shows progress, and then only what failed.
"""

import contextlib
import json
import os
import pickle
import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Final

from mcp_lockstep.gate.cell import DEADLINE_SECONDS, GRACE_SECONDS
from mcp_lockstep.gate.plan import PlannedCell
from mcp_lockstep.gate.summary import Outcome, Progress
from mcp_lockstep.launch.child import Child
from mcp_lockstep.launch.scratch import temporary_folder
from mcp_lockstep.launch.signals import interrupted
from mcp_lockstep.toolchain.toolbox import SETUP_PREFIX

_POLL_SECONDS: Final = 0.02
# Started first, so that the run does not end on one long cell and idle cores.
_SLOWEST: Final = ("conformance", "compare", "transport", "inspector", "contract")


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
        self._closing_line = f"{os.urandom(16).hex()}\n"
        self._closed = False
        worker.send(cell.session, list(posargs), str(result), self._closing_line)

    def setup_lines(self) -> list[str]:
        """What the cell has said about installing since the last call."""
        output = self.worker.output
        start, self._scanned = self._scanned, output.rfind(b"\n") + 1
        text = output[start : self._scanned].decode(errors="replace")
        self._closed |= self._closing_line in text
        return [line for line in text.split("\n") if line.startswith(SETUP_PREFIX)]

    def outcome(self) -> Outcome | None:
        """The cell's outcome, or None while it runs. Call `setup_lines` first."""
        seconds, worker = time.monotonic() - self._began, self.worker
        if self._closed:
            passed, failures = pickle.loads(self._result.read_bytes())
        elif worker.exit_code is None and seconds < 2 * DEADLINE_SECONDS:
            return None
        else:
            passed, failures = False, ()
            late = worker.exit_code is None
            worker.kill()
            ending = f"was stopped after {seconds / 60:.0f} minutes" if late else worker.ending()
            worker.output.extend(f"\nNox {ending}".encode())
        output = worker.output.decode(errors="replace").partition(self._closing_line)[0]
        worker.output.clear()
        return Outcome(self.cell, passed, seconds, output, failures)


def run_cells(
    root: Path,
    cells: Sequence[PlannedCell],
    *,
    serial: Collection[str],
    jobs: int,
    posargs: Sequence[str],
) -> list[Outcome]:
    """Run `jobs` cells at a time. Cells of the sessions in `serial` run last, and alone."""
    ranks = {name: rank for rank, name in enumerate(_SLOWEST)}
    waiting = sorted(cells, key=lambda cell: (cell.name in serial, ranks.get(cell.name, len(ranks))))
    running: list[_RunningCell] = []
    idle: list[_Worker] = []
    outcomes: dict[PlannedCell, Outcome] = {}
    with Progress(len(cells)) as progress, temporary_folder() as results, contextlib.ExitStack() as started:
        while waiting or running:
            while waiting and len(running) < (1 if waiting[0].name in serial else jobs):
                worker = idle.pop() if idle else started.enter_context(_Worker(root))
                running.append(_RunningCell(worker, waiting.pop(0), posargs, results / str(len(waiting))))
            progress.show([run.cell for run in running])
            time.sleep(_POLL_SECONDS)
            if interrupted.is_set():
                raise KeyboardInterrupt
            for run in list(running):
                for line in run.setup_lines():
                    progress.say(line)
                if outcome := run.outcome():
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
