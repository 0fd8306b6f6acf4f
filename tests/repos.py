"""Generating repos from the working tree, and running things in them as a user would."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import copier

ROOT = Path(__file__).parent.parent
FIRST_RELEASE = "6184967a64af1b4dc1f487854a665ef2a40a7322"
SECOND_RELEASE = "0258ac27a5d94f32c33fba9cb1d0893b9af63b1d"
# Prefixes of the variables that the run around these tests sets, and a user's shell does not.
TEST_RUN_VARIABLES = (
    "CI",
    "GITHUB_",
    "MCP_PROTOCOL",
    "MCP_LOCKSTEP_NODE",
    "MCP_LOCKSTEP_PYTHON",
    "MCP_LOCKSTEP_COMMAND",
    "UV_PYTHON",
    "NOX",
    "PYTEST",
)


def run(*command, cwd, code=0, **env):
    """The command's output. `code=None` accepts any failure."""
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=user_environment(**env),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert done.returncode != 0 if code is None else done.returncode == code, done.stdout
    return done.stdout


def user_environment(**env):
    return {
        name: value for name, value in os.environ.items() if not name.startswith(TEST_RUN_VARIABLES)
    } | env


def gate(repo, *words, code=0, **env):
    return run("bash", "test.sh", *words, cwd=repo, code=code, **env)


def all_passed(output):
    return output.splitlines()[-1].startswith("All checks passed")


def git(repo, *words):
    return run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *words, cwd=repo)


def commit(repo, message="Work"):
    if not (repo / ".git").exists():
        git(repo, "init", "--quiet", "--initial-branch=main")
    git(repo, "add", "--all")
    git(repo, "commit", "--quiet", "--no-gpg-sign", "--message", message)


def source_files(repo):
    names = git(repo, "ls-files", "--cached", "--others", "--exclude-standard", "-z").split("\0")
    return sorted({name for name in names if (repo / name).is_file()})


def belongs_to_owner(name):
    """Whether a generated file is one that no update may rewrite."""
    owned = (
        "README.md",
        "AGENTS.md",
        "LICENSE",
        "lockstep.yml",
        "server.json",
        "contract/",
        "deploy/",
        "python/",
        "typescript/",
    )
    return name.startswith(owned) and not name.startswith("typescript/lockstep/")


def copy_template(folder, parent=None):
    """The working tree as a git repository of its own, which a test may commit to.

    Its one new commit follows `parent`, a commit of this repo, if that is given.
    """
    if parent:
        known = git(ROOT, "rev-list", "--ignore-missing", "--max-count=1", parent)
        assert known, f"this clone lacks the commit {parent}: run `git fetch --unshallow`"
        git(folder, "init", "--quiet", "--initial-branch=main")
        git(folder, "fetch", "--quiet", "--no-tags", ROOT, parent)
        git(folder, "reset", "--soft", parent)
    for name in source_files(ROOT):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    commit(folder)
    return folder


def generate(template, folder, ref=None, **answers):
    copier.run_copy(str(template), folder, vcs_ref=ref, data=answers, defaults=True, quiet=True)
    return folder


def update(repo, *options, copier_version=None):
    """Runs `copier update`, with the locked Copier unless a version is given."""
    module = ["uv", "tool", "run", f"copier=={copier_version}"] if copier_version else ["copier"]
    return run(sys.executable, "-m", *module, "update", "--defaults", *options, cwd=repo)


def documented(page, heading=""):
    """The code blocks of a page of the manual from a heading on, so that tests run what readers read."""
    text = (ROOT / page).read_text()
    return re.findall(r"^```\w*\n(.*?)^```", text[text.index(heading) :], re.MULTILINE | re.DOTALL)


def contents(folder):
    """The files of a repo in which nothing has run yet."""
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def replace(path, old, new):
    text = path.read_text()
    assert old in text, f"{old!r} is not in {path}"
    path.write_text(text.replace(old, new))


@contextmanager
def edited(path, old, new):
    before = path.read_text()
    replace(path, old, new)
    try:
        yield
    finally:
        path.write_text(before)
