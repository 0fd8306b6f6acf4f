import json
from dataclasses import replace

import pytest
from repos import ROOT

from mcp_lockstep import documents
from mcp_lockstep.errors import InputError
from mcp_lockstep.release.versions import Package, filled_in

NAME = "com.example/bookmarks"
BUILT = [
    Package("pypi", "Bookmarks", "1.2.0rc1", NAME, "pyproject.toml"),
    Package("npm", "bookmarks", "1.2.0-rc.1", NAME, "package.json"),
]


def entry(old="", new=""):
    return documents.parse((ROOT / "server.json").read_text().replace(old, new).encode(), "server.json")


def test_each_placeholder_becomes_its_own_packages_version():
    filled = json.loads(filled_in(entry(), BUILT))
    versions = [each["version"] for each in (filled, *filled["packages"])]
    assert versions == ["1.2.0-rc.1", "1.2.0rc1", "1.2.0-rc.1"]


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        (NAME, "bookmarks", "server.json:3: name: must be a namespace and a name"),
        (
            NAME,
            "io.github.owner/bookmarks",
            "give pyproject.toml a readme with <!-- mcp-name: io.github.owner",
        ),
        ("An MCP server", "x" * 101, "server.json:4: description: must be text of 1 to 100"),
        ('"npm", "identifier": "bookmarks"', '"npm", "identifier": "marks"', "marks was not built"),
        ('"stdio"', '"http"', "transport.type"),
    ],
)
def test_what_the_registry_would_refuse_is_named(old, new, told):
    with pytest.raises(InputError, match=told):
        filled_in(entry(old, new), BUILT)


def test_the_namespace_is_spelt_as_github_spells_the_owner(monkeypatch):
    name = "io.github.octocat/bookmarks"
    built = [replace(package, claimed=name) for package in BUILT]
    for owner in ("octocat", "a-fork"):
        monkeypatch.setenv("GITHUB_REPOSITORY_OWNER", owner)
        assert json.loads(filled_in(entry(NAME, name), built))["name"] == name
    monkeypatch.setenv("GITHUB_REPOSITORY_OWNER", "OctoCat")
    with pytest.raises(InputError, match=r"publish only under io\.github\.OctoCat/"):
        filled_in(entry(NAME, name), built)
