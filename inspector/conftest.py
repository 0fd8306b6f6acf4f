"""Runs each check on every stdio server and era of the lockstep.yml at or above the working folder."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from mcp_lockstep.config import nearest_config
from mcp_lockstep.errors import InputError, LockstepError
from mcp_lockstep.inspector.checks import InspectedServer, stand_in_case
from mcp_lockstep.inspector.cli import Inspector
from mcp_lockstep.suites.pytest_cells import parametrize, without_traceback
from mcp_lockstep.suites.server_in_era import ServerInEra, cells_of
from mcp_lockstep.toolchain.installs import prepared

pytest_plugins = ["mcp_lockstep.suites.pytest_cells"]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "server" not in metafunc.fixturenames:
        return
    with without_traceback():
        config = nearest_config(Path.cwd())
        servers = [server for server in config.servers.values() if server.command]
        if not servers:
            raise InputError(f"{config.file}: no server has a command for the Inspector to start")
        parametrize(metafunc, "server", "smoke_case", cells_of(config, servers), tag="smoke")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Groups the tests by server and era. Keeps `test_one_call` only in place of a smoke case."""
    groups: dict[object, list[pytest.Item]] = {}
    for item in items:
        assert isinstance(item, pytest.Function)
        cell = item.callspec.params["server"]
        if item.originalname != "test_one_call" or _has_stand_in(cell):
            groups.setdefault(isinstance(cell, ServerInEra) and _key(cell), []).append(item)
    items[:] = (item for group in groups.values() for item in group)


def _key(cell: ServerInEra) -> tuple[str, str]:
    return cell.server.name, cell.era


def _has_stand_in(cell: object) -> bool:
    with suppress(LockstepError):  # Collecting the smoke cases has reported a bad case file.
        return isinstance(cell, ServerInEra) and stand_in_case(cell) is not None
    return False


@pytest.fixture(scope="session")
def running() -> Iterator[list[InspectedServer]]:
    """The server of the last test. Only one runs at a time, since two may share a database or a port."""
    servers: list[InspectedServer] = []
    yield servers
    for inspected in servers:
        inspected.close()


@pytest.fixture
def server(request: pytest.FixtureRequest, running: list[InspectedServer], tmp_path: Path) -> InspectedServer:
    cell: ServerInEra = request.param
    if running and _key(running[0].cell) != _key(cell):
        running.pop().close()
    if not running:
        with without_traceback():
            cell = replace(cell, server=prepared(cell.server, cell.config))
        running.append(InspectedServer(cell, Inspector({}, cell.era, tmp_path, cell.config.timeout)))
    return running[0]
