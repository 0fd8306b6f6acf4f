"""One pytest test for each server, era and case: what the plugin and the Inspector checks share.

It stands outside the plugin because the gate's own environment has no MCP SDK to import.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from mcp_lockstep.cases.case import Case
from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents import display
from mcp_lockstep.eras import selected_eras
from mcp_lockstep.errors import InputError, LockstepError
from mcp_lockstep.secrets import register_server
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
    config: Config,
    servers: Sequence[Server],
    tag: str | None = None,
    *,
    bare: bool = False,
) -> None:
    """Give the fixture each cell as its `param`, and the argument, if the test has it, each case.

    With `bare`, the server runs in this process, which the gate has not started.
    """
    cells = _cells(config, servers)
    ids = [cell.era if len(servers) == 1 else f"{cell.server.name}-{cell.era}" for cell in cells]
    if case_argument not in metafunc.fixturenames:
        metafunc.parametrize(cell_fixture, cells, ids=ids, indirect=True)
        return
    loaded = {path: _cases(metafunc, config, path, tag) for path in {cell.config.cases for cell in cells}}
    tests = []
    for cell, prefix in zip(cells, ids, strict=True):
        path = cell.config.cases
        applying = [
            case for case in loaded[path] if case.applies(cell.server.name, cell.era, cell.config.offers)
        ]
        for case in applying:
            cause = cell.why_unsafe(case, bare=bare)
            if cause:
                _note(metafunc, f"Skipped {case.name}: {cause}")
            marks = [pytest.mark.skip(reason=cause)] if cause else []
            tests.append(pytest.param(cell, case, id=f"{prefix}-{case.name}", marks=marks))
        where = f"{cell.server.name} in the {cell.era} era"
        if not applying and tag is None:
            raise InputError(f"{display(path)}: no case applies to {where}")
        if not applying:
            _note(metafunc, f"warning {display(path)}: no case with `tags: [{tag}]` applies to {where}")
    metafunc.parametrize([cell_fixture, case_argument], tests, indirect=[cell_fixture])


def _cases(metafunc: pytest.Metafunc, config: Config, path: Path, tag: str | None) -> list[Case]:
    loaded = load_cases(path, config.servers, config.identities)
    tagged = [case for case in loaded if tag is None or tag in case.tags]
    cases = [case for case in tagged if not case.left_to_check]
    if len(cases) < len(tagged):
        _note(metafunc, f"Cases left to `mcp-lockstep check`: {len(tagged) - len(cases)}")
    if tag and (left := [case for case in cases if case.converses]):
        names = "; ".join(case.name for case in left)
        _note(
            metafunc, f"The Inspector's CLI cannot ask, listen or complete, so it leaves these cases: {names}"
        )
        cases = [case for case in cases if not case.converses]
    return cases


def _note(metafunc: pytest.Metafunc, text: str) -> None:
    if not metafunc.config.pluginmanager.has_plugin(text):
        metafunc.config.pluginmanager.register(_Note(text), text)


def _cells(config: Config, servers: Sequence[Server]) -> list[ServerInEra]:
    for server in servers:
        register_server(server)
        if not server.eras:
            raise InputError(
                f"{config.file}: declare the eras of {server.name}, as in `eras: [legacy, modern]`"
            )
    eras = selected_eras(list(dict.fromkeys(era for server in servers for era in server.eras)))
    return [
        ServerInEra(config.for_server(server), server, era)
        for server in servers
        for era in eras
        if era in server.eras
    ]
