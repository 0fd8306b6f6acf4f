import pytest


@pytest.fixture
def with_node(node_on_path, monkeypatch):
    monkeypatch.setenv("PATH", node_on_path)
