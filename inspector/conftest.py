"""Runs each check on every stdio server and era of the lockstep.yml at or above the working folder."""

from contextlib import suppress
from pathlib import Path

import pytest

from mcp_lockstep.config import nearest_config
from mcp_lockstep.errors import InputError, LockstepError
from mcp_lockstep.inspector.checks import stand_in_case
from mcp_lockstep.inspector.cli import Inspector, stdio_target
from mcp_lockstep.suites.pytest_cells import parametrize, without_traceback
from mcp_lockstep.suites.server_in_era import ServerInEra
from mcp_lockstep.toolchain.installs import prepared

pytest_plugins = ["mcp_lockstep.suites.pytest_masking"]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "cell" not in metafunc.fixturenames:
        return
    with without_traceback():
        config = nearest_config(Path.cwd())
        servers = [server for server in config.servers.values() if server.command]
        if not servers:
            raise InputError(f"{config.file}: no server has a command for the Inspector to start")
        parametrize(metafunc, "cell", "smoke_case", config, servers, tag="smoke")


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
        return ServerInEra(declared.config, prepared(declared.server, declared.config), declared.era)


@pytest.fixture(scope="session")
def scratch(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture
def inspector(cell: ServerInEra, scratch: Path, tmp_path: Path) -> Inspector:
    with without_traceback():
        return Inspector(stdio_target(cell.server, scratch), cell.era, tmp_path, cell.config.timeout)
