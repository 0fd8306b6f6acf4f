"""Runs each check on every stdio server and era of the lockstep.yml at or above the working folder."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from mcp_lockstep.config import nearest_config
from mcp_lockstep.errors import InputError, LockstepError
from mcp_lockstep.inspector.checks import stand_in_case
from mcp_lockstep.inspector.cli import Inspector
from mcp_lockstep.suites.pytest_cells import parametrize, without_traceback
from mcp_lockstep.suites.server_in_era import ServerInEra, cells_of
from mcp_lockstep.toolchain.installs import prepared

pytest_plugins = ["mcp_lockstep.suites.pytest_cells"]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "cell" not in metafunc.fixturenames:
        return
    with without_traceback():
        config = nearest_config(Path.cwd())
        servers = [server for server in config.servers.values() if server.command]
        if not servers:
            raise InputError(f"{config.file}: no server has a command for the Inspector to start")
        parametrize(metafunc, "cell", "smoke_case", cells_of(config, servers), tag="smoke")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Keeps `test_one_call` only for a server and era that has no smoke case, but another case to play."""

    def is_needed(item: pytest.Item) -> bool:
        if isinstance(item, pytest.Function) and item.originalname == "test_one_call":
            cell = item.callspec.params["cell"]
            with suppress(LockstepError):  # Collecting the smoke cases has reported a bad case file.
                return isinstance(cell, ServerInEra) and stand_in_case(cell) is not None
            return False
        return True

    items[:] = filter(is_needed, items)


@pytest.fixture
def cell(request: pytest.FixtureRequest) -> ServerInEra:
    declared: ServerInEra = request.param
    with without_traceback():
        return replace(declared, server=prepared(declared.server, declared.config))


@pytest.fixture
def inspector(cell: ServerInEra, tmp_path: Path) -> Inspector:
    return Inspector({}, cell.era, tmp_path, cell.config.timeout)
