from itertools import pairwise
from pathlib import Path

import pytest
from checks.contract.builders import at_least, commit, edit, git, serve, tool, write, write_config
from release.releases import release, serving

from mcp_lockstep.semver import parse_tag, parse_version

BREAK, ADDITION, WORDING = [at_least(2)], [at_least(1), tool("more")], [at_least(1) | {"description": "New."}]


@pytest.fixture
def versions(lockstep):
    return lambda *words: lockstep("versions", "--format=json", "--era=legacy", *words)


def test_versions_are_ordered_and_equal_across_spellings():
    rising = "0.9.0 0.10.0 1.0.0-1 1.0.0a1 1.0.0-beta.2 1.0.0b11 1.0.0-rc.1 1.0.0 1.0.0.post1 1.0.0.1 1.0.1"
    assert all(a < b for a, b in pairwise(map(parse_version, rising.split())))
    assert parse_version("1.2.0rc1") == parse_version("v1.2-RC.1+build.5")
    assert [parse_version(text) for text in ("", "latest", "1.2.0 beta", "9" * 5000)] == [None] * 4
    names = ("v2", "1.4", "s3-v1.2.0", "@scope/server@1.2.0")
    assert [parse_tag(name).series for name in names] == ["", "", "s3-", "@scope/server@"]


@pytest.mark.parametrize(
    ("before", "tools", "too_small", "enough"),
    [
        ("v1.2.3", BREAK, "v1.9.0", "v2.0.0"),
        ("v1.2.3", BREAK, "v1.3.0-rc.1", "v2.0.0-rc.1"),
        ("v1.2.3", ADDITION, "v1.2.4", "v1.3.0"),
        ("v1.2.3", WORDING, "v1.2.2", "v1.2.4"),
        ("v0.2.3", BREAK, "v0.2.4", "v0.3.0"),
        ("v0.2.3", ADDITION, "v0.2.3+again", "v0.2.4"),
        ("v0.0.3", BREAK, "v0.0.2", "v0.0.4"),
        ("v1.0.0-rc.2", BREAK, "v1.0.0-rc.1", "v1.0.0-rc.3"),
    ],
)
def test_a_bump_must_fit_the_change(repo, versions, before, tools, too_small, enough):
    release(before)
    edit(*tools)
    release(too_small)
    outcome = versions()
    assert (outcome.code, outcome.rules) == (1, ["bump-too-small"])
    git("tag", "--delete", too_small)
    release(enough)
    assert versions().findings == []


def test_an_approved_break_still_needs_its_bump_and_a_pre_release_does_not_use_it_up(
    released, versions, lockstep
):
    edit(*BREAK)
    assert lockstep("approve", "--base=HEAD", "--reason=Meant.").code == 0
    release("v2.0.0-beta.1")
    release("v1.3.0")
    [finding] = versions().findings
    assert "must be 2.0.0 or higher, not 1.3.0" in finding["message"]
    assert finding["evidence"] == "Tool find: q now needs at least 2 characters (was 1)"


def test_a_tag_that_moves_with_each_release_is_no_release(released, versions, monkeypatch):
    edit(*ADDITION)
    release("v1.3.0")
    git("tag", "v1")
    monkeypatch.setenv("GITHUB_REF", "refs/tags/v1")
    outcome = versions()
    assert (outcome.code, outcome.report["tag"]) == (0, "v1.3.0")
    monkeypatch.setenv("GITHUB_REF", "refs/tags/vnext")
    assert versions().message == "the tag vnext names no version; write it like v1.2.0"


ENTRY = '{"name": "a/b", "version": "1.2.3",\n"packages": [{"version": "%s"}]}'


@pytest.mark.parametrize(
    ("file", "text", "line"),
    [
        ("package.json", '\ufeff{\r\n"version": "%s"}', 2),
        ("pyproject.toml", "[tool.x]\r\nversion = '7'\r\n[project]\r\nversion = '%s'", 4),
        ("pyproject.toml", '[tool.poetry]\nversion = "%s"', 2),
        ("Cargo.toml", '[package]\nversion = "%s"', 2),
        ("server.json", ENTRY, 2),
        ("about.py", '"""About."""\n__version__: str = "%s"', 2),
    ],
)
def test_a_package_must_state_the_tags_version(released, versions, file, text, line):
    if file == "about.py":
        Path("pyproject.toml").write_text('[tool.hatch.version]\npath = "about.py"')
    Path(file).write_bytes((text % "1.2.2").encode())
    outcome = versions("--tag=v1.2.3")
    [finding] = outcome.findings
    assert (outcome.code, finding["rule"], finding["file"], finding["line"]) == (
        1,
        "version-mismatch",
        file,
        line,
    )


def test_server_info_must_state_it_in_both_eras_and_off_a_tag_that_only_warns(released, lockstep):
    serve(tools=[], version="1.2.3", modern={"version": "0.1.0"})
    outcome = lockstep("versions", "--format=json", "--tag=v1.2.3")
    assert (outcome.code, outcome.findings[0]["era"]) == (1, "modern")
    assert outcome.message == "the serverInfo of one says 0.1.0, but the tag is v1.2.3"
    commit()
    outcome = lockstep("versions", "--format=json")
    assert (outcome.code, outcome.report["tag"], outcome.findings[0]["level"]) == (0, None, "warning")


def test_a_tag_with_a_servers_name_releases_that_server_alone(repo, versions):
    write_config(
        servers={
            name: {"cwd": name, "command": serve(name, tools=[], version=version)}
            for name, version in (("left", "1.0.0"), ("right", "3.0.0"))
            if write(f"{name}/package.json", {"version": version})
        }
    )
    assert versions("--tag=left-v1.0.0").code == 0
    assert versions("--tag=v1.0.0").rules == ["version-mismatch"] * 2


def test_another_scheme_can_be_waived(released, versions):
    edit(*BREAK)
    serving(waivers=[{"rule": "bump-too-small", "reason": "Versions are dates."}])
    release("v1.2.4")
    assert versions().code == 0


def test_a_shallow_clone_is_not_taken_for_a_first_release(released, versions, monkeypatch):
    edit(*BREAK)
    release("v1.2.4")
    git("clone", "--depth=1", released.as_uri(), "../clone")
    monkeypatch.chdir("../clone")
    assert (versions().code, "fetch-depth: 0" in versions().err) == (2, True)


def test_versions_that_are_no_numbers_agree_only_if_they_are_the_same_text(repo, versions):
    write("package.json", {"name": "one", "version": "latest"})
    serving("nightly")
    assert versions().rules == ["version-mismatch"]
    serving("latest")
    assert versions().rules == []
