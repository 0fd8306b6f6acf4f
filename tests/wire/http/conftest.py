import json
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from wire.http.correct import BODY_LIMIT, running


@pytest.fixture
def serve():
    """Run a handler in this process, on loopback, until the test ends."""
    with ExitStack() as stack:
        yield lambda handler, tls=None: stack.enter_context(running(handler, tls))


@pytest.fixture
def http_command(folder):
    return lambda name: [sys.executable, "-S", str(Path(__file__).with_name("serve.py")), name, str(folder)]


@pytest.fixture
def declare(folder):
    """Write a lockstep.yml with one server."""

    def write(server, shutdown_seconds=20, **settings):
        limits = {"body_bytes": BODY_LIMIT, "shutdown_seconds": shutdown_seconds}
        config = {"servers": {"planted": server}, "limits": limits, **settings}
        (folder / "lockstep.yml").write_text(json.dumps(config, indent=1))

    return write
