"""Which runs of `check` call their servers at the same time."""

from types import SimpleNamespace

import pytest

from mcp_lockstep.checks import run
from mcp_lockstep.config.servers import SandboxSettings, Server
from mcp_lockstep.launch.sandbox.policy import containment_of


@pytest.mark.parametrize(
    ("settings", "lanes"),
    [
        ({"calls": "made-up"}, 2),
        ({"calls": "written", "env": {"DATA": "{scratch}"}}, 2),
        ({"calls": "written"}, 1),
        ({"calls": "made-up", "sandbox": None}, 1),
        ({"calls": "made-up", "sandbox": SandboxSettings(connect=("localhost:5432",))}, 1),
        ({"calls": "made-up", "reset": ("wipe",)}, 1),
    ],
)
def test_only_servers_that_cannot_share_state_overlap(monkeypatch, settings, lanes):
    if not containment_of(Server("any", ("python",))).walls:
        pytest.skip("this machine has no sandbox")
    monkeypatch.setattr(run, "concurrently", lambda work, lanes: [[lane] for lane in lanes])
    survey = SimpleNamespace(
        server=Server("notes", ("python",), **settings), transport="stdio", exclusive=False
    )
    assert len(run._overlapped(list, [(survey, "legacy"), (survey, "modern")])) == lanes
