"""`copier update` moves the gate and leaves the owner's work alone."""

import shutil

import pytest
from repos import commit, contents, copy_template, gate, generate, git, replace, update

pytestmark = pytest.mark.slow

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
OWNED_BY_TEMPLATE = ["noxfile.py", "test.sh", "mcp_lockstep/cli.py", ".github/workflows/ci.yml"]


@pytest.fixture
def template(tmp_path):
    return copy_template(tmp_path / "template")


def release(template):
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
    replace(template / "pyproject.toml", '"pyyaml', '"humanize",\n    "pyyaml')
    (template / "mcp_lockstep/added.py").write_text("# A later release.\n")
    (template / "contract/cases/added.yml").write_text("tool: save_bookmark\n")
    (template / "mcp_lockstep/py.typed").unlink()
    (template / "python/tests/test_lockstep.py").unlink()
    commit(template, "A later release")


def changed_by_update(repo, *options):
    update(repo, *options)
    return {line[3:] for line in git(repo, "status", "--porcelain", "--untracked-files").splitlines()}


def test_an_owner_who_replaced_the_example_updates_without_conflict(template, tmp_path):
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

    release(template)
    assert changed_by_update(repo) == {
        *OWNED_BY_TEMPLATE,
        ".copier-answers.yml",
        "pyproject.toml",
        "mcp_lockstep/added.py",
        "mcp_lockstep/py.typed",
    }
    assert all((repo / name).read_text().endswith("# A later release.\n") for name in OWNED_BY_TEMPLATE)
    output = gate(repo)
    assert "spelling" in output
    assert output.endswith("All checks passed\n")


def test_the_templates_files_end_as_in_a_fresh_copy_and_the_users_as_they_were(template, tmp_path):
    repo = generate(template, tmp_path / "repo")
    (repo / "typescript/src/store.ts").unlink()
    commit(repo)
    before = contents(repo)
    release(template)
    update(repo)
    fresh = contents(generate(template, tmp_path / "fresh"))

    def users(name):
        folders = ("README.md", "lockstep.yml", "contract/", "python/", "typescript/")
        return name.startswith(folders) and not name.startswith("typescript/lockstep/")

    expected = {name: text for name, text in fresh.items() if not users(name)}
    expected |= {name: text for name, text in before.items() if users(name)}
    assert contents(repo) == expected


def test_a_language_is_added_by_the_documented_procedure(template, tmp_path):
    repo = generate(
        template,
        tmp_path / "repo",
        project_name="A name as long as it is allowed to be 40",
        languages=["typescript"],
    )
    commit(repo)
    assert gate(repo, MCP_PROTOCOL_ERA="modern").endswith("All checks passed\n")

    changed = changed_by_update(repo, "--data", "languages=[python, typescript]")
    assert "python/pyproject.toml" in changed
    assert not [name for name in changed if name.startswith(("typescript/", "contract/", "lockstep.yml"))]
    block = documented_yaml(template, "## Add a language").replace(
        "my_server", "a_name_as_long_as_it_is_allowed_to_be_40"
    )
    replace(repo / "lockstep.yml", "servers:\n", block.partition("  typescript:")[0])
    output = gate(repo, "tests", "contract", "lint", MCP_PROTOCOL_ERA="modern")
    assert output.endswith("All checks passed\n")

    shutil.rmtree(repo / "python")
    commit(repo)
    release(template)
    assert not [name for name in changed_by_update(repo) if name.startswith("python/")]


def documented_yaml(template, heading):
    section = (template / "docs/updating.md").read_text().partition(heading)[2]
    return section.partition("```yaml\n")[2].partition("```")[0]
