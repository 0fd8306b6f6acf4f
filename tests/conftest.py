import signal

import pytest
from outcomes import Outcome

from mcp_lockstep.cli import main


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
