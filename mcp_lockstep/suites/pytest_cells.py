"""One pytest test for each server, era and case: what the plugin and the Inspector checks share.

It stands outside the plugin because the gate's own environment has no MCP SDK to import.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pytest

from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.errors import LockstepError
from mcp_lockstep.suites.case_run import choose_cases
from mcp_lockstep.suites.server_in_era import ServerInEra


@dataclass(eq=False)
class _Note:
    text: str

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line(self.text)


@contextmanager
def without_traceback() -> Iterator[None]:
    """Fail the test with our message alone: a traceback through the gate tells its user nothing."""
    try:
        yield
    except LockstepError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


def parametrize(
    metafunc: pytest.Metafunc,
    cell_fixture: str,
    case_argument: str,
    cells: Sequence[ServerInEra],
    tag: str | None = None,
) -> None:
    """Give the fixture each cell as its `param`, and the argument, if the test has it, each case."""
    is_one_server = len({cell.server.name for cell in cells}) == 1
    ids = [cell.era if is_one_server else f"{cell.server.name}-{cell.era}" for cell in cells]
    if case_argument not in metafunc.fixturenames:
        metafunc.parametrize(cell_fixture, cells, ids=ids, indirect=True)
        return
    configs = {cell.config.cases: cell.config for cell in cells}
    loaded = {path: load_cases(path, config.servers, config.identities) for path, config in configs.items()}
    tests = []
    for cell, prefix in zip(cells, ids, strict=True):
        cases, notes = choose_cases(cell, loaded[cell.config.cases], tag)
        for case in cases:
            cause = cell.why_skipped(case)
            notes += [f"Skipped {case.name}: {cause}"] if cause else []
            marks = [pytest.mark.skip(reason=cause)] if cause else []
            tests.append(pytest.param(cell, case, id=f"{prefix}-{case.name}", marks=marks))
        for note in notes:
            if not metafunc.config.pluginmanager.has_plugin(note):
                metafunc.config.pluginmanager.register(_Note(note), note)
    metafunc.parametrize([cell_fixture, case_argument], tests, indirect=[cell_fixture])
