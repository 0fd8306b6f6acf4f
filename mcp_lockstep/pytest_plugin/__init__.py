"""The contract and the cases as pytest tests of a Python server, through the SDK's in-process client.

    def test_contract(lockstep):
        lockstep.check_contract(create_server)

    def test_case(lockstep, lockstep_case):
        lockstep.play(lockstep_case, create_server)

Public: the `lockstep` fixture (a `Lockstep`) and `lockstep_case`. The plugin runs in the server's own
environment, so it may import only pytest, mcp and what mcp depends on, pyyaml and jsonschema.
"""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Final

import pytest

from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.errors import InputError, LockstepError
from mcp_lockstep.launch.fakes import names_fake
from mcp_lockstep.launch.state import environment
from mcp_lockstep.startup import lasting_imports
from mcp_lockstep.suites.backends import HOSTED_VARIABLE, Backends, RemoteBackends
from mcp_lockstep.suites.pytest_cells import parametrize, without_traceback
from mcp_lockstep.suites.server_in_era import ServerInEra, cells_of, servers_in

with lasting_imports():
    from mcp_lockstep.pytest_plugin.in_process import Lockstep

__all__ = ["Lockstep"]

pytest_plugins = ["mcp_lockstep.suites.pytest_cells"]


_HOSTED: Final = json.loads(os.environ.get(HOSTED_VARIABLE) or '{"sandbox": "bare", "servers": {}}')
_OWN_BACKENDS: Final = pytest.StashKey[dict[str, Backends]]()
_WHILE_COLLECTING: Final = pytest.StashKey[ExitStack]()


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Lead a module that reads its settings as it is imported to the backends, not to the real services."""
    stack = early_config.stash[_WHILE_COLLECTING] = ExitStack()
    patch = stack.enter_context(pytest.MonkeyPatch.context())
    with suppress(LockstepError):  # The tests that need the backends report this. The others still run.
        config, servers = servers_in(early_config.rootpath)
        for server in servers:
            if server.upstream or server.services or names_fake(server):
                with _backends(early_config, server, config) as backends:
                    own = replace(backends.server, env=dict(backends.server.env.items() - server.env.items()))
                    for name, value in environment(own, backends.scratch).items():
                        patch.setenv(name, value)
                stack.callback(_keep_imported_state, early_config, server, config)


def _keep_imported_state(run: pytest.Config, server: Server, config: Config) -> None:
    """Have resets keep the tables that a module has made as it was imported."""
    with suppress(LockstepError), _backends(run, server, config) as backends:
        backends.keep_start()


def pytest_collection_finish(session: pytest.Session) -> None:
    session.config.stash.get(_WHILE_COLLECTING, ExitStack()).close()


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "lockstep" not in metafunc.fixturenames:
        return
    with without_traceback():
        folder = metafunc.config.rootpath.resolve()
        config, servers = servers_in(folder)
        if not servers:
            raise InputError(f"{config.file}: no server has {folder}, pytest's rootdir, as its cwd")
        # A server in this process is not started by its command, so no word of that leads it to the fake.
        servers = [
            replace(server, command=tuple(word for word in server.command if "{upstream}" not in word))
            for server in servers
        ]
        parametrize(metafunc, "lockstep", "lockstep_case", cells_of(config, servers, _HOSTED["sandbox"]))


@pytest.fixture
def lockstep(request: pytest.FixtureRequest) -> Iterator[Lockstep]:
    """One era of the server in this folder, with its `env` set, an empty scratch folder and fresh data."""
    cell: ServerInEra = request.param
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        with without_traceback():
            backends = stack.enter_context(_backends(request.config, cell.server, cell.config))
            backends.freshen({}, run_reset=False)
            for name, value in environment(backends.server, backends.scratch).items():
                patch.setenv(name, value)
        patch.chdir(cell.server.cwd)
        yield Lockstep(cell, backends)


@contextmanager
def _backends(run: pytest.Config, server: Server, config: Config) -> Iterator[Backends]:
    """The server's backends, whose addresses stay the same throughout the run."""
    if hosted := _HOSTED["servers"].get(server.name):
        with RemoteBackends(server, config.timeout, hosted) as backends:
            yield backends
        return
    own = run.stash.setdefault(_OWN_BACKENDS, {})
    if server.name not in own:
        own[server.name] = Backends(replace(server, sandbox=None), config.timeout)
        run.add_cleanup(own[server.name].close)
    yield own[server.name]
