"""Repos that a release generated take `copier update` to the working tree, and need no edit."""

import compileall
import re
import shutil
import sys

import pytest
import yaml
from repos import (
    FIRST_RELEASE,
    ROOT,
    SECOND_RELEASE,
    all_passed,
    belongs_to_owner,
    commit,
    copy_template,
    gate,
    generate,
    git,
    run,
    source_files,
    update,
)

pytestmark = pytest.mark.slow

OLDEST_COPIER = yaml.safe_load((ROOT / "copier.yml").read_text())["_min_copier_version"]
SESSION = """import nox


@nox.session(python=False, tags=["pr"])
def spelling(session):
    session.run("grep", "-q", "bookmark", "contract/tools.contract.json", external=True)
"""
ADDED = {
    "noxfile_local.py": SESSION.encode(),
    "contract/cases/mine.yml": b"{tool: search_bookmarks, arguments: {query: x}, expect: {isError: false}}\n",
    "python/tests/test_mine.py": b"def test_mine():\n    assert __name__\n",
    "docs/caf\u00e9 notes.md": b"No newline at the end",
    "docs/logo.png": b"\x89PNG\r\n\x1a\n\x00\xff",
    ".github/workflows/mine.yml": b"# Not written yet.\n",
    ".ignore": b"docs/\n",
    ".vscode/settings.json": b'{"search.exclude": {"docs": true}}\n',
    # In a folder that the update removes.
    "mcp_lockstep/wire/NOTES.md": b"What I learned here.\n",
}
APPENDED = {
    "README.md": "\nMy own section.\n",
    "lockstep.yml": "# My own note.\n",
    "python/src/bookmarks/store.py": "\n\n# My own note.\n",
    "typescript/src/store.ts": "// My own note.\n",
}
# Files of the template's that stay in place, so that Copier merges the owner's lines into them.
MERGED = {
    ".gitattributes": "*.png binary\n",
    ".gitignore": "/my-data/\n",
    "pyproject.toml": '\n[tool.codespell]\nskip = "*.json"\n',
}
DELETED = "contract/scenarios"
# In the copy of the engine, which the update removes.
EDITED = "mcp_lockstep/errors.py"
NOTE = "vendor/mcp_lockstep-note.txt"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return copy_template(tmp_path_factory.mktemp("template"), parent=SECOND_RELEASE)


def append(path, text):
    path.write_text(path.read_text() + text)


def read_files(repo):
    return {name: (repo / name).read_bytes() for name in source_files(repo)}


def work_as_an_owner(repo):
    for name, content in ADDED.items():
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).write_bytes(content)
    for name, text in (APPENDED | MERGED).items():
        append(repo / name, text)
    shutil.rmtree(repo / DELETED)
    append(repo / EDITED, "# My own note.\n")
    # Git ignores these __pycache__ folders, so they outlive the packages that the update moves.
    assert all(compileall.compile_dir(repo / folder, quiet=1) for folder in ("mcp_lockstep", "inspector"))


@pytest.mark.parametrize(
    ("release", "deployment", "era", "copier_version", "sessions"),
    [
        # These sessions run the files of the owner's that name the gate.
        (SECOND_RELEASE, "local", "legacy", OLDEST_COPIER, ["tests", "typescript", "spelling"]),
        pytest.param(SECOND_RELEASE, "remote", "modern", None, [], marks=pytest.mark.lengthy),
        pytest.param(FIRST_RELEASE, "local", "legacy", OLDEST_COPIER, [], marks=pytest.mark.lengthy),
        pytest.param(FIRST_RELEASE, "remote", "modern", None, [], marks=pytest.mark.lengthy),
    ],
)
def test_the_owners_files_stay_the_rest_is_as_in_a_new_repo_and_the_gate_passes(
    template, tmp_path, release, deployment, era, copier_version, sessions
):
    repo = generate(template, tmp_path / "repo", ref=release, deployment=deployment)
    commit(repo)
    work_as_an_owner(repo)
    commit(repo)
    before = read_files(repo)
    update(repo, copier_version=copier_version)

    new_repo = generate(template, tmp_path / "new", deployment=deployment)
    for name, text in MERGED.items():
        append(new_repo / name, text)
    commit(new_repo)
    expected = {name: content for name, content in read_files(new_repo).items() if not belongs_to_owner(name)}
    expected |= {name: content for name, content in before.items() if belongs_to_owner(name) or name in ADDED}
    after = read_files(repo)
    del after[NOTE]
    assert sorted(after) == sorted(expected)
    assert [name for name in after if after[name] != expected[name]] == []

    output = gate(repo, *sessions, MCP_PROTOCOL_ERA=era)
    assert all_passed(output)
    assert "spelling" in output
    assert (output.count("warn"), re.findall(r"(\S+) is (?:gone|not loaded)", output)) == (1, [EDITED])
    [wheel] = repo.glob("vendor/*")
    assert read_files(repo) == after | {f"vendor/{wheel.name}": wheel.read_bytes()}


@pytest.mark.lengthy
def test_a_root_project_of_the_owners_is_a_conflict_that_one_command_settles(template, tmp_path):
    repo = generate(template, tmp_path / "repo", ref=FIRST_RELEASE, languages=["python"])
    project = '[project]\nname = "mine"\nversion = "1"\n'
    (repo / "pyproject.toml").write_text(project)
    commit(repo)
    update(repo)
    assert git(repo, "diff", "--name-only", "--diff-filter=U") == "pyproject.toml\n"
    git(repo, "checkout", "HEAD", "--", "pyproject.toml")
    assert (repo / "pyproject.toml").read_text() == project
    assert git(repo, "diff", "--name-only", "--diff-filter=U") == ""


@pytest.mark.lengthy
def test_a_repo_with_its_own_answers_file_and_a_name_that_is_now_refused_updates(template, tmp_path):
    repo = tmp_path / "repo"
    answers = ["--data=project_name=colorama", "--data=languages=[typescript]", "--answers-file=.answers.yml"]
    copy = [sys.executable, "-m", "copier", "copy", "--defaults", f"--vcs-ref={FIRST_RELEASE}", *answers]
    run(*copy, template, repo, cwd=tmp_path)
    commit(repo)
    update(repo, "--answers-file=.answers.yml")
    assert yaml.safe_load((repo / ".answers.yml").read_text())["project_name"] == "colorama"
    assert git(repo, "status", "--porcelain", "typescript/src", "lockstep.yml") == ""
    assert "Commit vendor/" in gate(repo, "mcp-lockstep", "--version")
