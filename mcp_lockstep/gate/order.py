"""One run of test.sh: from what was asked for to the summary."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from mcp_lockstep.config import FILE_NAME, load_config
from mcp_lockstep.gate import summary
from mcp_lockstep.gate.changes import untouched_sessions
from mcp_lockstep.gate.lost_edits import lost_edits_notice
from mcp_lockstep.gate.plan import PlannedCell, list_cells, on_first_versions
from mcp_lockstep.gate.runner import run_cells


@dataclass(frozen=True)
class Order:
    sessions: Sequence[str]
    """The sessions to run. If there are none, those of a pull request are run."""
    posargs: Sequence[str]
    matrix: bool
    jobs: int
    verbose: bool


@dataclass(frozen=True)
class Run:
    exit_code: int
    failed: frozenset[PlannedCell]
    complete: bool
    """False if the run stopped early, because a cell that had failed before failed again."""


def run_order(
    root: Path, order: Order, changed: Collection[Path] | None, failed_before: Collection[PlannedCell] = ()
) -> Run:
    """Run the cells that the changed files touch, or all. Those that failed before must pass first."""
    cells, serial = list_cells(order.sessions)
    if not order.matrix:
        cells = on_first_versions(cells, order.sessions or {cell.name for cell in cells})
    config = load_config(root / FILE_NAME)
    untouched = () if changed is None else untouched_sessions(changed, config)
    first = [cell for cell in cells if cell in failed_before]
    rest = [cell for cell in cells if cell not in first and cell.name not in untouched]
    outcomes = run_cells(root, first, serial=serial, jobs=order.jobs, posargs=order.posargs) if first else []
    if complete := all(outcome.passed for outcome in outcomes):
        outcomes += run_cells(root, rest, serial=serial, jobs=order.jobs, posargs=order.posargs)
    outcomes.sort(key=lambda outcome: cells.index(outcome.cell))
    summary.keep_logs(root, outcomes)
    print(lost_edits_notice(root), end="")
    ran = {outcome.cell for outcome in outcomes}
    left_out = dict.fromkeys(cell.name for cell in cells if cell.name in untouched and cell not in ran)
    whole = [] if order.matrix else order.sessions or [cell.name for cell in cells]
    hint = summary.missing_secrets_hint(config)
    code = summary.conclude(outcomes, list(left_out), verbose=order.verbose, whole=whole, hint=hint)
    return Run(code, frozenset(outcome.cell for outcome in outcomes if not outcome.passed), complete)
