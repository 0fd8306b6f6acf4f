import pytest

from mcp_lockstep import secrets


@pytest.fixture(autouse=True)
def no_secret_outlives_its_test(monkeypatch):
    monkeypatch.setattr(secrets, "_passed", {})
