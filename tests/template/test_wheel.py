"""How a generated repo gets its engine, from each kind of place that the template can come from."""

import base64
import os
import shutil
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from outcomes import variant
from repos import all_passed, commit, copy_template, gate, git, replace, run, source_files

from mcp_lockstep.toolchain.toolbox import cache_folder

pytestmark = pytest.mark.slow

LOGIN = "Basic " + base64.b64encode(b"ann:word").decode()
WITH_LOGIN = {
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "credential.helper",
    "GIT_CONFIG_VALUE_0": "!f() { echo username=ann; echo password=word; }; f",
}
# Stands in for ssh: it runs git's command on this machine.
LOCAL_SSH = {"GIT_SSH_COMMAND": 'f() { sh -c "$2"; }; f', "GIT_SSH_VARIANT": "simple"}


class GitFiles(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/private") and self.headers["Authorization"] != LOGIN:
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()
        else:
            super().do_GET()

    def log_message(self, *words):
        pass


@pytest.fixture(scope="module")
def host(template, tmp_path_factory):
    """The address of a git host with public.git and private.git."""
    folder = tmp_path_factory.mktemp("host")
    git(folder, "clone", "--quiet", "--bare", "--no-local", template, "public.git")
    git(folder / "public.git", "update-server-info")
    (folder / "private.git").symlink_to("public.git")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(GitFiles, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """A cache without any wheel. It shares the tools of the usual one, which take long to install."""
    (tmp_path / "cache").mkdir()
    for name in ("tools", "locks"):
        (cache_folder() / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / "cache" / name).symlink_to(cache_folder() / name)
    monkeypatch.setenv("MCP_LOCKSTEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("COPIER_CACHE_DIR", str(tmp_path / "copier"))
    return tmp_path / "cache"


def copy(source, folder, *, cwd=None, **env):
    answers = ["--data=example=minimal", "--data=languages=[python]", "--defaults", "--vcs-ref=HEAD"]
    run(sys.executable, "-m", "copier", "copy", *answers, source, folder, cwd=cwd or folder.parent, **env)
    return folder


def load(repo, code=0, **env):
    """What the loader prints, and then the folder of the engine."""
    script = "import mcp_lockstep.errors; print(mcp_lockstep.__version__, *mcp_lockstep.__path__)"
    return run(sys.executable, "-c", script, cwd=repo, code=code, **env)


def vendored(repo):
    return sorted(file.name for file in repo.glob("vendor/*"))


def wheel_of(template):
    return f"mcp_lockstep-0.1.0-0g{git(template, 'rev-parse', 'HEAD')[:12]}-py3-none-any.whl"


def test_a_public_url_leaves_the_repo_as_it_is_until_the_owner_asks_for_vendor(
    template, host, tmp_path, cache
):
    repo = copy(f"{host}/public.git", tmp_path / "repo")
    assert "Building" in load(repo)
    assert "Building" not in load(repo)
    assert vendored(repo) == []

    (repo / ".gitignore").write_text("vendor/\n")
    commit(repo)
    assert "git add --force vendor/" in gate(repo, "vendor")
    assert vendored(repo) == [wheel_of(template)]

    (repo / "vendor" / wheel_of(template)).rename(repo / "vendor/mcp_lockstep-0.0.1-0gabc-py3-none-any.whl")
    assert "Commit vendor/" in load(repo)
    assert vendored(repo) == [wheel_of(template)]


@pytest.mark.parametrize("kind", ["private URL", variant("SSH URL"), variant("file URL"), "relative path"])
def test_a_source_that_ci_cannot_reach_gives_a_wheel_to_commit(template, host, tmp_path, kind):
    source, env = {
        "private URL": (f"{host}/private.git", WITH_LOGIN),
        "SSH URL": (f"git@localhost:{template}/.git", LOCAL_SSH),
        "file URL": (f"git+{template.as_uri()}", {}),
        "relative path": (".", {}),
    }[kind]
    repo = copy(source, tmp_path / "my [repo]", cwd=template, **env)
    assert f"Commit vendor/{wheel_of(template)}" in load(repo, **env)
    assert "Building" not in load(repo)


def test_a_wheel_that_is_missing_or_damaged_is_one_message_with_its_fix(template, tmp_path, cache):
    repo = copy(template, tmp_path / "repo")
    commit(repo)
    replace(repo / ".copier-answers.yml", f'"{template}"', f"{tmp_path}/moved  # By hand.\r")
    output = gate(repo, code=2)
    assert ("Run `bash test.sh vendor`" in output, f"{tmp_path}/moved:" in output) == (True, True), output
    assert (output.count("error:"), "Traceback" in output) == (1, False)

    # As in a pre-commit hook, whose variables must not make the build touch the owner's repository.
    (tmp_path / "moved").symlink_to(template)
    load(repo, GIT_DIR=str(repo / ".git"), GIT_INDEX_FILE=str(repo / ".git/index"))
    assert git(repo, "diff", "--cached", "--name-only") == ""

    next(cache.glob("engines/*/mcp_lockstep/errors.py")).unlink()
    load(repo)
    assert "Set MCP_LOCKSTEP_CACHE" in load(repo, code=2, MCP_LOCKSTEP_CACHE=str(repo / "test.sh"))
    (repo / "vendor" / wheel_of(template)).write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "is damaged. Delete it" in load(repo, code=2)


def test_the_pinned_commit_is_built_and_uncommitted_changes_only_if_copier_took_them(tmp_path):
    template = copy_template(tmp_path / "template")
    pinned = copy(template, tmp_path / "pinned")
    replace(template / "mcp_lockstep/__init__.py", '"0.1.0"', '"7.0"')
    draft = copy(template, tmp_path / "draft")
    assert [load(repo).splitlines()[-1].split()[0] for repo in (pinned, draft)] == ["0.1.0", "7.0"]


def test_the_manual_comes_with_the_wheel(template, tmp_path):
    repo = copy(template, tmp_path / "repo")
    assert "# Updating a generated repo" in gate(repo, "manual", "Updating.md")
    assert "guides/record, reference/record" in gate(repo, "manual", "record", code=2)


@pytest.mark.lengthy
def test_a_fresh_clone_with_an_empty_cache_passes_after_the_template_is_gone(tmp_path):
    template = copy_template(tmp_path / "template")
    repo = copy(os.path.relpath(template, tmp_path), tmp_path / "repo")
    gate(repo, "nox", "--list")
    commit(repo)
    shutil.rmtree(template)
    git(tmp_path, "clone", "--quiet", repo, "clone")
    output = gate(tmp_path / "clone", MCP_LOCKSTEP_CACHE=str(tmp_path / "empty"), MCP_PROTOCOL_ERA="modern")
    assert all_passed(output)
    assert source_files(tmp_path / "clone") == source_files(repo)
