import os
import signal

import pytest
from outcomes import Outcome

from mcp_lockstep import reports, secrets
from mcp_lockstep.cli import main
from mcp_lockstep.driver import late_lists

# What a CI runner, a git hook or the gate around these tests has set.
_OUTER = ("CI", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "NO_COLOR", "TERM")
_OUTER += ("MCP_LOCKSTEP_BASE", "MCP_LOCKSTEP_COMMAND", "MCP_LOCKSTEP_EVERY_ERA", "MCP_PROTOCOL_ERA")


@pytest.fixture(autouse=True)
def _as_in_a_new_shell(monkeypatch):
    for name in [
        name for name in os.environ if name in _OUTER or name.startswith(("GITHUB_", "GITLAB_", "CI_"))
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(secrets, "_passed", {})
    monkeypatch.setattr(secrets, "_hidden", {})
    monkeypatch.setattr(secrets, "_variables", {})


@pytest.fixture(autouse=True)
def _no_wait_for_late_lists(monkeypatch):
    monkeypatch.setattr(late_lists, "QUIET_SECONDS", 0)


@pytest.fixture(autouse=True)
def _no_progress_on_a_slow_machine(monkeypatch):
    monkeypatch.setattr(reports, "PROGRESS_SECONDS", 3600)


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def lockstep(capsys):
    """Runs a command of the CLI in this process."""

    def run(*words):
        try:
            code = main([str(word) for word in words])
        except SystemExit as stop:
            code = stop.code
        return Outcome(code, *capsys.readouterr())

    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    from repos import copy_template

    return copy_template(tmp_path_factory.mktemp("template"))


def pytest_collection_modifyitems(items):
    """Files of slow tests go first, so that no worker is left alone with one at the end."""
    items.sort(
        key=lambda item: (item.path.parent.name != "template", not item.parent.get_closest_marker("slow"))
    )
