"""`--base auto` on each event and history. The commit that breaks is never the last one."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from checks.contract.builders import (
    at_least,
    commit,
    edit,
    git,
    merge_and_branch_again,
    tool,
    write,
)

pytestmark = pytest.mark.usefixtures("branch")


@pytest.mark.parametrize(
    "ref", ["gone", "", "--output=written", "-h", "^main", "main..work", "main:contract"]
)
def test_a_ref_that_is_no_commit_is_refused(since, ref):
    outcome = since(ref)
    assert (outcome.code, Path("written").exists()) == (2, False)
    assert "git knows no commit" in outcome.err


def test_auto_is_the_default_branch(since):
    edit()
    assert since("auto").code == 1
    git("branch", "-m", "main", "master")
    assert since("auto").code == 1


@pytest.mark.parametrize("lacking", ["default branch", "commit", "repository"])
def test_auto_says_so_when_there_is_no_base(since, lacking):
    git("branch", "-D", "main")
    if lacking != "default branch":
        shutil.move(".git", "../history")
    if lacking == "commit":
        git("init", "-b", "main")
    outcome = since("auto")
    assert (outcome.code, json.loads(outcome.out)["base"]) == (0, None)
    assert "There is no base" in outcome.out
    assert since("main").code == 2


def test_on_a_pull_request_a_base_that_is_not_fetched_fails(since, branch, monkeypatch):
    edit()
    commit()
    git("clone", "--depth", "1", branch.as_uri(), "../clone")
    monkeypatch.chdir("../clone")
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    for deepen in (["--depth", "1"], ["--unshallow"]):
        outcome = since("auto")
        assert (outcome.code, "fetch-depth: 0" in outcome.err) == (2, True)
        git("fetch", *deepen, "origin", "work", "main:refs/remotes/origin/main")
    assert since("auto").code == 1


def test_a_project_outside_the_jobs_checkout_is_no_part_of_its_pull_request(since, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_BASE_REF", "release")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path / "elsewhere"))
    assert since("auto").code == 0
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    assert since("auto").code == 2


def head():
    return subprocess.check_output(["git", "rev-parse", "HEAD"], text=True, timeout=60).strip()


@pytest.fixture
def released():
    """On main: a commit, then one that empties the contract, then an idle one. Gives the first."""
    git("switch", "main")
    commit()
    first = head()
    edit()
    commit()
    commit()
    git("branch", "-D", "work")
    return first


@pytest.fixture
def event(monkeypatch, tmp_path):
    def happen(name, ref="refs/heads/main", **payload):
        file = write(tmp_path / "event.json", {"repository": {"default_branch": "main"}, **payload})
        variables = {"EVENT_NAME": name, "EVENT_PATH": file, "REF": ref, "WORKSPACE": tmp_path}
        for key, value in variables.items():
            monkeypatch.setenv(f"GITHUB_{key}", str(value))
        monkeypatch.setenv("CI", "true")

    return happen


@pytest.fixture
def clone(branch, monkeypatch):
    def make(*options):
        git("clone", *options, branch.as_uri(), "../clone")
        monkeypatch.chdir("../clone")

    return make


def verdict(outcome):
    return outcome.code, outcome.report["base"]


@pytest.mark.parametrize("name", ["main", "master", "release/1.x"])
def test_a_push_is_compared_with_the_commit_before_it(since, released, event, name):
    git("branch", "-m", name)
    event("push", f"refs/heads/{name}", before=released, repository={"default_branch": name})
    assert verdict(since("auto")) == (1, released)
    assert since("auto").report["notes"][0] == f"Base: {released[:8]}, where {name} stood before the push."


def test_a_forced_push_is_compared_with_what_it_overwrote(since, event, clone):
    git("switch", "main")
    edit(at_least(1), tool("more"))
    commit()
    before = head()
    git("reset", "--hard", "HEAD~1")
    commit()
    event("push", before=before)
    assert verdict(since("auto")) == (1, before)
    clone()
    assert verdict(since("auto")) == (1, before), "a clone lacks that commit until it is fetched"


def test_an_overwritten_commit_that_cannot_be_fetched_gives_way_to_the_last_release(since, event):
    released, lost = head(), "1" * 40
    edit()
    commit()
    commit()
    event("push", before=lost)
    assert (since("auto").code, f"git fetch origin {lost}" in since("auto").err) == (2, True)
    git("tag", "v1.0.0", released)
    assert verdict(since("auto")) == (1, released)


def test_a_push_to_another_branch_is_compared_with_the_default_one(since, event):
    main = head()
    edit()
    commit()
    before = head()
    commit()
    event("push", "refs/heads/work", before=before)
    assert verdict(since("auto")) == (1, main)


def test_the_first_push_passes_unless_a_release_or_another_main_branch_came_before(since, released, event):
    event("push", before="0" * 40)
    assert verdict(since("auto")) == (0, None)
    git("tag", "v1.0.0", released)
    assert verdict(since("auto")) == (1, released)
    git("tag", "-d", "v1.0.0")
    git("branch", "master", released)
    assert verdict(since("auto")) == (1, released)


def test_a_merge_queue_is_compared_with_what_it_builds_on(since, released, event):
    event("merge_group", "refs/heads/gh-readonly-queue/main/pr-1", merge_group={"base_sha": released})
    assert verdict(since("auto")) == (1, released)


def test_a_pull_request_is_not_misled_by_a_tag_named_like_its_target(since, released, event, clone):
    git("branch", "stable", released)
    clone()
    git("tag", "origin/stable")
    event("pull_request", "refs/pull/1/merge", pull_request={"base": {"ref": "stable"}})
    assert verdict(since("auto")) == (1, released)


@pytest.mark.parametrize(
    ("earlier", "decoy", "pushed"),
    [
        ("v1.10.0", "v1.9.0", "v2.0.0"),
        ("v1.0.0", "v2.0.0-rc.1", "v2.0.0"),
        ("1.0", "deployed", "v2"),
        ("server-v1.0.0", "client-v3.0.0", "server-v1.1.0"),
    ],
)
def test_a_tag_is_compared_with_the_release_before_it(since, released, event, earlier, decoy, pushed):
    git("tag", "-a", "-m", "Release", earlier, released)
    git("tag", decoy, "HEAD~1")
    git("tag", pushed)
    git("switch", "--detach")
    event("push", f"refs/tags/{pushed}", before="0" * 40)
    assert verdict(since("auto")) == (1, released)


@pytest.mark.parametrize("name", ["schedule", "workflow_dispatch", None])
def test_a_run_on_the_tip_of_main_is_not_compared_with_itself(since, released, event, monkeypatch, name):
    event(name) if name else monkeypatch.setenv("CI", "true")
    assert since("auto").report["base"] not in (None, head())
    git("tag", "v1.0.0", released)
    assert verdict(since("auto")) == (1, released)


@pytest.mark.parametrize("depth", ["1", "2"])
@pytest.mark.parametrize("ref", ["refs/heads/main", "refs/tags/v2.0.0"])
def test_a_shallow_clone_without_the_base_stops(since, released, event, clone, ref, depth):
    git("tag", "v1.0.0", released)
    clone("--depth", depth)
    event("push", ref, before=released)
    outcome = since("auto")
    assert (outcome.code, "fetch-depth: 0" in outcome.err) == (2, True)


@pytest.mark.parametrize("state", ["oddly named", "detached", "shallow"])
def test_in_ci_a_history_without_a_base_stops_until_one_is_named(since, released, monkeypatch, clone, state):
    git("branch", "-m", "prod")
    if state == "detached":
        git("switch", "--detach")
    if state == "shallow":
        clone("--depth", "1")
    monkeypatch.setenv("CI", "true")
    outcome = since("auto")
    assert (outcome.code, "MCP_LOCKSTEP_BASE" in outcome.err) == (2, True)
    monkeypatch.setenv("MCP_LOCKSTEP_BASE", released)
    assert since("auto").code == (2 if state == "shallow" else 1)


@pytest.mark.parametrize("name", ["main", "prod"])
def test_in_ci_a_first_commit_passes(since, monkeypatch, clone, name):
    git("branch", "-M", name)
    clone("--depth", "1")
    monkeypatch.setenv("CI", "true")
    assert since("auto").code == 0


def test_a_jobs_checkout_without_git_stops(since, event):
    shutil.move(".git", "../history")
    event("push")
    assert since("auto").code == 2


@pytest.mark.parametrize("remote", ["origin", "upstream"])
def test_a_clone_of_a_working_copy_is_compared_with_main(since, clone, remote):
    main = head()
    edit()
    commit()
    commit()
    clone("--origin", remote)
    assert verdict(since("auto")) == (1, main)


def test_at_a_desk_on_main_uncommitted_edits_are_compared_and_the_note_says_so(since, released):
    assert verdict(since("auto")) == (0, head())
    assert "only uncommitted edits" in since("auto").report["notes"][0]


@pytest.mark.parametrize("variable", ["CI_MERGE_REQUEST_DIFF_BASE_SHA", "CI_COMMIT_BEFORE_SHA"])
def test_gitlab_names_the_base_too(since, released, monkeypatch, variable):
    settings = {"GITLAB_CI": "true", "CI_PIPELINE_SOURCE": "push", "CI_COMMIT_BRANCH": "main"}
    for key, value in {**settings, variable: released}.items():
        monkeypatch.setenv(key, value)
    assert verdict(since("auto")) == (1, released)


def test_a_pull_request_without_its_history_fails(since, monkeypatch):
    shutil.move(".git", "../history")
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    outcome = since("auto")
    assert (outcome.code, "check it out with git" in outcome.err) == (2, True)


def test_a_pull_request_finds_its_target_among_the_local_branches(since, monkeypatch):
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    edit()
    assert since("auto").code == 1


def test_a_tag_on_a_branch_is_held_to_the_earlier_release_and_not_to_main(since, monkeypatch):
    git("tag", "v1.0.0")
    edit(at_least(2))
    merge_and_branch_again()
    commit()
    git("tag", "v1.0.1")
    assert since("auto").code == 0
    for name, value in {"GITHUB_ACTIONS": "true", "GITHUB_REF": "refs/tags/v1.0.1"}.items():
        monkeypatch.setenv(name, value)
    assert since("auto").code == 1


@pytest.mark.parametrize(("ref", "advised"), [("origin/gone", True), ("gone", False)])
def test_only_a_ref_that_could_be_fetched_gets_that_advice(since, ref, advised):
    assert ("fetch it" in since(ref).err) == advised
