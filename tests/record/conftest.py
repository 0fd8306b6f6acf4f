import pytest
from suites.conftest import node_on_path  # noqa: F401


@pytest.fixture
def with_node(node_on_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PATH", node_on_path)
