"""The gate's notice of edits that an update deleted."""

import hashlib
import re

import pytest
from repos import commit, git, run

from mcp_lockstep.gate.lost_edits import lost_edits_notice

OLD = {"mcp_lockstep/old.py": "one = 1\ntwo = 2\nthree = 3\n", "mcp_lockstep/dropped.py": "four = 4\n"}


def write(repo, files):
    for name, text in files.items():
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).write_text(text)


def write_template(repo, files):
    """Writes what Copier did when it copied the engine: the files, their checksums and the answers."""
    checksums = "".join(
        f"{hashlib.sha256(text.encode()).hexdigest()[:16]} {name}\n" for name, text in files.items()
    )
    records = {"mcp_lockstep/checksums.txt": checksums, ".copier-answers.yml": "_commit: 1\n"}
    write(repo, files | records | {".gitignore": "/.lockstep/\n"})


def update(repo):
    for name in (*OLD, "mcp_lockstep/checksums.txt"):
        (repo / name).unlink(missing_ok=True)
    pin = '{"answers": ".copier-answers.yml"}'
    write(repo, {"mcp_lockstep/pin.json": pin, ".copier-answers.yml": "_commit: 2\n"})


def edit(repo, name="mcp_lockstep/old.py"):
    (repo / name).write_text(OLD[name] + "mine = True\n")


def commit_other_work(repo):
    (repo / "notes.txt").write_text("Later work\n")
    commit(repo)


def output_of_suggestion(repo, label):
    return run("bash", "-c", re.search(f"{label}: (.*)", lost_edits_notice(repo))[1], cwd=repo)


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    write_template(tmp_path, OLD)
    return tmp_path


@pytest.fixture
def updated(repo):
    """A repo whose owner edited a file, which an update that is not yet committed has moved."""
    commit(repo)
    edit(repo)
    commit(repo)
    update(repo)
    return repo


def test_a_moved_file_is_named_with_commands_that_show_the_edit(updated):
    notice = lost_edits_notice(updated)
    assert "mcp_lockstep/old.py is gone" in notice
    assert "dropped.py" not in notice
    assert re.findall(r"^[+-]\w.*", output_of_suggestion(updated, "your edit"), re.MULTILINE) == [
        "+mine = True"
    ]
    assert output_of_suggestion(updated, "your file") == OLD["mcp_lockstep/old.py"] + "mine = True\n"


def test_an_edit_made_before_the_first_commit_is_found(repo):
    edit(repo, "mcp_lockstep/dropped.py")
    commit(repo)
    update(repo)
    assert "mcp_lockstep/dropped.py is gone" in lost_edits_notice(repo)
    assert "your edit:" not in lost_edits_notice(repo)
    assert output_of_suggestion(repo, "your file") == "four = 4\nmine = True\n"


def test_a_repo_in_a_subfolder_of_a_git_repository_gets_commands_that_work_there(tmp_path):
    repo = tmp_path / "servers/my server"
    write_template(repo, OLD)
    commit(tmp_path)
    edit(repo)
    commit(tmp_path)
    update(repo)
    assert "+mine = True" in output_of_suggestion(repo, "your edit")
    assert "mine = True" in output_of_suggestion(repo, "your file")


def test_the_notice_stays_until_a_commit_follows_the_update(updated):
    notice = lost_edits_notice(updated)
    assert "old.py" in notice
    commit(updated)
    assert [lost_edits_notice(updated), lost_edits_notice(updated)] == [notice, notice]
    commit_other_work(updated)
    assert lost_edits_notice(updated) == ""


def test_an_older_update_is_reported_once_and_not_in_ci(updated, monkeypatch):
    commit(updated)
    commit_other_work(updated)
    monkeypatch.setenv("CI", "true")
    assert lost_edits_notice(updated) == ""
    monkeypatch.delenv("CI")
    assert "old.py" in lost_edits_notice(updated)
    assert lost_edits_notice(updated) == ""


def test_a_module_that_the_owner_kept_or_added_is_said_to_be_unused(updated):
    git(updated, "checkout", "HEAD", "--", "mcp_lockstep/old.py")
    assert "mcp_lockstep/old.py is not loaded" in lost_edits_notice(updated)


def test_other_line_endings_and_the_owners_own_deletions_are_not_lost_edits(repo):
    (repo / "mcp_lockstep/old.py").write_text(OLD["mcp_lockstep/old.py"], newline="\r\n")
    (repo / "mcp_lockstep/dropped.py").unlink()
    (repo / "mcp_lockstep/mine.py").write_text("mine = True\n")
    commit(repo)
    update(repo)
    (repo / "mcp_lockstep/mine.py").unlink()
    assert lost_edits_notice(repo) == ""


def test_without_checksums_an_edit_is_found_by_its_commit(repo):
    (repo / "mcp_lockstep/checksums.txt").unlink()
    commit(repo)
    edit(repo)
    commit(repo)
    update(repo)
    assert re.findall(r"(\S+) is gone", lost_edits_notice(repo)) == ["mcp_lockstep/old.py"]


def test_a_repo_that_was_never_updated_gets_no_notice(repo):
    edit(repo)
    assert lost_edits_notice(repo) == ""
    git(repo, "init", "--quiet")
    assert lost_edits_notice(repo) == ""
    commit(repo)
    (repo / "mcp_lockstep/old.py").unlink()
    assert lost_edits_notice(repo) == ""
