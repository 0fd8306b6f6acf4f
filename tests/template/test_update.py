"""Updates of a repo that the working tree generated: to a later commit, and to other answers."""

import shutil
import zipfile

import pytest
import yaml
from repos import all_passed, commit, copy_template, documented, edited, gate, generate, git, replace, update

pytestmark = [pytest.mark.slow, pytest.mark.lengthy]

SERVER = '''"""A server that has nothing to do with the example."""

import humanize
from mcp.server import MCPServer

from .strict import StrictServer


def server_from_environment() -> MCPServer:
    server = StrictServer("numbers", version="1")

    @server.tool(description="Spell a number as a rank.")
    def ordinal(number: int) -> str:
        return humanize.ordinal(number)

    return server
'''
CASES = """
- {tool: ordinal, tags: [smoke], arguments: {number: 2}, expect: {text: 2nd}}
- {tool: ordinal, arguments: {}, expect: {isError: true}}
"""
SESSION = """import nox


@nox.session(python=False, tags=["pr"])
def spelling(session):
    session.run("grep", "-q", "ordinal", "contract/tools.contract.json", external=True)
"""
OWNED_BY_TEMPLATE = ["noxfile.py", "test.sh", "mcp_lockstep/gate/__main__.py", ".github/workflows/ci.yml"]
DROPPED = "mcp_lockstep/schemas/registry-entry.schema.json"


@pytest.fixture
def template(tmp_path):
    return copy_template(tmp_path / "template")


def commit_later_release(template):
    """A later commit that edits, adds and removes files of both owners."""
    for name in [
        *OWNED_BY_TEMPLATE,
        "lockstep.yml",
        "python/pyproject.toml",
        "python/src/bookmarks/store.py",
    ]:
        with (template / name).open("a") as file:
            file.write("# A later release.\n")
    replace(template / "typescript/lockstep/index.ts", "import ", "// A later release.\nimport ")
    replace(template / "template/repo/README.md.jinja", "## Run the server", "## A later release.")
    replace(template / "template/repo/AGENTS.md.jinja", "## Add a tool", "## A later release.")
    (template / "mcp_lockstep/added.py").write_text("# A later release.\n")
    (template / "contract/cases/added.yml").write_text("tool: save_bookmark\n")
    (template / DROPPED).unlink()
    (template / "python/tests/test_lockstep.py").unlink()
    commit(template, "A later release")


def changed_by_update(repo, *options):
    update(repo, *options)
    return {line[3:] for line in git(repo, "status", "--porcelain", "--untracked-files").splitlines()}


@pytest.fixture
def repo(template, tmp_path):
    """A repo whose owner has replaced the example, added a dependency and added a Nox session."""
    repo = generate(template, tmp_path / "repo", project_name="Rank speller 2", languages=["python"])
    package = repo / "python/src/rank_speller_2"
    shutil.rmtree(package / "tools")
    tests = [path for path in (repo / "python/tests").iterdir() if path.name != "test_lockstep.py"]
    for path in (package / "store.py", package / "files.py", *tests, *(repo / "contract/cases").iterdir()):
        path.unlink()
    (package / "server.py").write_text(SERVER)
    (repo / "contract/cases/ordinal.yml").write_text(CASES)
    (repo / "noxfile_local.py").write_text(SESSION)
    gate(repo, "uv", "add", "--no-sync", "--project", "python", "humanize")
    gate(repo, "mcp-lockstep", "approve", "--reason", "Replace the example")
    commit(repo)
    return repo


def test_an_owner_who_replaced_the_example_updates_without_conflict(template, repo):
    (repo / DROPPED).write_text("{}\n")
    (repo / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\n')
    commit(repo)
    commit_later_release(template)
    assert changed_by_update(repo) == {
        *OWNED_BY_TEMPLATE,
        ".copier-answers.yml",
        "mcp_lockstep/pin.json",
        DROPPED,
    }
    assert all((repo / name).read_text().endswith("# A later release.\n") for name in OWNED_BY_TEMPLATE)
    output = gate(repo, MCP_PROTOCOL_ERA="modern")
    assert "spelling" in output
    assert f"{DROPPED} is gone" in output
    [wheel] = repo.glob("vendor/*")
    assert "mcp_lockstep/added.py" in zipfile.ZipFile(wheel).namelist()
    assert all_passed(output)


def test_a_local_repo_goes_remote_by_the_documented_procedure(repo):
    changed = changed_by_update(repo, "--data", "deployment=remote")
    assert {".github/workflows/deployed.yml", "python/src/rank_speller_2/remote/http.py"} <= changed
    users = ("python/", "contract/", "lockstep.yml", "README.md")
    assert [name for name in changed if name.startswith(users) and "_2/remote/" not in name] == []
    assert "conformance" not in gate(repo, "nox", "--list")

    entry_point, _, settings = documented("docs/guides/example.md", "## Use `remote/` for your own server")
    (repo / "python/src/rank_speller_2/__main__.py").write_text(entry_point + "\n\nmain()\n")
    config = yaml.safe_load((repo / "lockstep.yml").read_text())
    added = yaml.safe_load(settings.replace("-m, notes", "-m, rank_speller_2"))
    config["servers"]["python"] |= added.pop("servers")["python"]
    (repo / "lockstep.yml").write_text(yaml.safe_dump(config | added))
    output = gate(repo, "transport", "--verbose", MCP_PROTOCOL_ERA="modern")
    assert "python: tested modern (2026-07-28) over HTTP" in output
    assert "warning" not in output


def test_fresh_fails_a_package_that_works_only_in_the_checkout(repo):
    with edited(repo / "lockstep.yml", "publish: true", "publish: false"):
        assert all_passed(gate(repo, "fresh"))
    with edited(repo / "python/pyproject.toml", "__main__:main", "__main__:renamed"):
        assert "cannot import name 'renamed'" in gate(repo, "fresh", code=1)


def test_fresh_starts_a_remote_package_on_both_transports(template, tmp_path):
    repo = generate(template, tmp_path / "repo", languages=["typescript"], deployment="remote")
    output = gate(repo, "fresh", "--verbose", MCP_PROTOCOL_ERA="modern")
    assert "typescript: tested modern (2026-07-28) over HTTP" in output


def test_a_language_is_added_by_the_documented_procedure(template, tmp_path):
    repo = generate(
        template,
        tmp_path / "repo",
        project_name="A name as long as it is allowed to be 40",
        languages=["typescript"],
    )
    commit(repo)
    output = gate(repo, "fresh", "contract", "lint", MCP_PROTOCOL_ERA="modern")
    assert all_passed(output)
    commit(repo, "Add the engine's wheel")

    changed = changed_by_update(repo, "--data", "languages=[python, typescript]")
    assert "python/pyproject.toml" in changed
    assert not [name for name in changed if name.startswith(("typescript/", "contract/", "lockstep.yml"))]
    block = documented("docs/guides/updating.md", "## Add a language")[0].replace(
        "my_server", "a_name_as_long_as_it_is_allowed_to_be_40"
    )
    replace(repo / "lockstep.yml", "servers:\n", block.partition("  typescript:")[0])
    output = gate(repo, "tests", "contract", "lint", MCP_PROTOCOL_ERA="modern")
    assert all_passed(output)

    shutil.rmtree(repo / "python")
    commit(repo)
    commit_later_release(template)
    assert not [name for name in changed_by_update(repo) if name.startswith("python/")]
