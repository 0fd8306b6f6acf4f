"""What the pytest plugin and the Inspector checks share: a test for each server, era and case, and masking.

As a plugin of pytest, this masks the reports of all tests and strips control codes. What bypasses those
reports (`-s`, live logging) is filtered only when test.sh runs pytest. It stands outside `pytest_plugin`
because the gate's own environment has no MCP SDK to import. PYTEST_DONT_REWRITE, as it is imported first.
"""

import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pytest

from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.errors import LockstepError
from mcp_lockstep.reports.sanitizing import sanitize
from mcp_lockstep.suites.server_in_era import ServerInEra, choose_cases, register_secrets_near

_Report = TypeVar("_Report", pytest.TestReport, pytest.CollectReport)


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


def pytest_configure(config: pytest.Config) -> None:
    for folder in {config.rootpath, Path.cwd()}:
        register_secrets_near(folder)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    return _sanitized_report((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    return _sanitized_report((yield))


@pytest.hookimpl(tryfirst=True)
def pytest_warning_recorded(warning_message: warnings.WarningMessage) -> None:
    warning_message.message = sanitize(str(warning_message.message))


def _sanitized_report(report: _Report) -> _Report:
    for field in ("longrepr", "sections", "user_properties", "wasxfail"):
        if hasattr(report, field):
            setattr(report, field, _sanitized_tree(getattr(report, field), set()))
    return report


def _sanitized_tree(node: Any, seen: set[int]) -> Any:
    """pytest keeps a traceback as a tree of its own objects, which are changed in place."""
    if isinstance(node, str):
        return sanitize(node)
    if type(node) in (list, tuple):
        return type(node)(_sanitized_tree(child, seen) for child in node)
    if hasattr(node, "toterminal") and id(node) not in seen:
        seen.add(id(node))
        for field, value in vars(node).items():
            if field not in ("path", "style", "sep"):
                vars(node)[field] = _sanitized_tree(value, seen)
    return node
