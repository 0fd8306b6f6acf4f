import os

import pytest
from checks.contract.builders import at_least, edit, git
from release.releases import release, serving


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """A repo with no commit yet, whose `find` takes at least one character."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    folder = tmp_path / "my repo"
    folder.mkdir()
    monkeypatch.chdir(folder)
    git("init", "-b", "main")
    serving()
    edit(at_least(1))
    return folder


@pytest.fixture
def released(repo):
    release("v1.2.3")
    return repo
