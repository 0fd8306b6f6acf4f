"""The contract and the cases as pytest tests of a Python server, through the SDK's in-process client.

    def test_contract(lockstep):
        lockstep.check_contract(create_server)

    def test_case(lockstep, lockstep_case):
        lockstep.play(lockstep_case, create_server)

Public: the `lockstep` fixture (a `Lockstep`) and `lockstep_case`. The plugin runs in the server's own
environment, so it may import only pytest, mcp and what mcp depends on, pyyaml and jsonschema.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from mcp_lockstep.config import nearest_config
from mcp_lockstep.errors import InputError
from mcp_lockstep.launch.sandbox.policy import LAUNCHERS_VARIABLE
from mcp_lockstep.launch.state import environment
from mcp_lockstep.startup import lasting_imports
from mcp_lockstep.suites.pytest_cells import parametrize, without_traceback
from mcp_lockstep.suites.server_in_era import ServerInEra

with lasting_imports():
    from mcp_lockstep.pytest_plugin.in_process import Lockstep

__all__ = ["Lockstep"]

pytest_plugins = ["mcp_lockstep.suites.pytest_masking"]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "lockstep" not in metafunc.fixturenames:
        return
    with without_traceback():
        folder = metafunc.config.rootpath.resolve()
        config = nearest_config(folder)
        servers = [server for server in config.servers.values() if server.cwd.resolve() == folder]
        if not servers:
            raise InputError(f"{config.file}: no server has {folder}, pytest's rootdir, as its cwd")
        parametrize(
            metafunc, "lockstep", "lockstep_case", config, servers, bare=LAUNCHERS_VARIABLE not in os.environ
        )


@pytest.fixture
def lockstep(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Lockstep]:
    """One era of the server in this folder, with its `env` set and a scratch folder of this test's own."""
    cell: ServerInEra = request.param
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        with without_traceback():
            for name, value in environment(cell.server, scratch).items():
                patch.setenv(name, value)
        patch.chdir(cell.server.cwd)
        yield Lockstep(cell, scratch)
