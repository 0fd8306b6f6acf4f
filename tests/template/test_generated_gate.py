"""A default repo passes its own gate, runs its workflow's steps, and turns red when it is broken."""

import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from textwrap import indent
from xml.etree import ElementTree

import pytest
import yaml
from outcomes import variant
from repos import ROOT, all_passed, commit, documented, edited, gate, git, replace, run

pytestmark = pytest.mark.slow

SEARCH_PY = "python/src/bookmarks/tools/search_bookmarks.py"
SEARCH_TS = "typescript/src/tools/search-bookmarks.ts"


@pytest.fixture(scope="module")
def first_run(template, tmp_path_factory):
    """The README's first command."""
    folder = tmp_path_factory.mktemp("default") / "my server"
    assert "\nbash new.sh ../my-server" in (ROOT / "README.md").read_text()
    output = run("bash", "new.sh", os.path.relpath(folder, template), cwd=template)
    commit(folder)
    return folder, output


@pytest.fixture
def repo(first_run):
    return first_run[0]


def failures(output):
    """The output of each failed cell, which a run in CI prints, by its session's name."""
    return dict(re.findall(r"^--- (\w+)[^\n]*\n(.*?)^Rerun: ", output, re.MULTILINE | re.DOTALL))


def test_the_gate_passes_in_both_eras_without_a_warning(first_run):
    _, output = first_run
    assert all_passed(output)
    for session in ("tests", "typescript", "inspector", "transport"):
        assert re.search(rf"^{session} .* ok +[\d.]+s +ok +[\d.]+s$", output, re.MULTILINE), output
    assert re.search(r"^installed +ok +[\d.]+s$", output, re.MULTILINE), output
    assert "warn" not in output


def test_every_suite_leaves_junit_xml_with_each_case_as_a_test(repo):
    reports = {path.name: path for path in (repo / ".lockstep/reports").iterdir()}
    for suite in ("tests-3.10-modern", "typescript-22.19.0-legacy", "inspector-22.19.0-modern"):
        report = next(path for name, path in reports.items() if name.startswith(suite))
        names = [test.get("name") for test in ElementTree.parse(report).iter("testcase")]
        assert any("a saved page can be found" in name for name in names), names
    assert {"contract-check.xml", "contract-diff.xml", "transport-legacy-check.xml"} <= reports.keys()


def test_two_runs_at_once_pass_install_nothing_and_change_no_file(repo):
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(gate, repo, "tests", "typescript", MCP_PROTOCOL_ERA="modern") for _ in range(2)]
    assert all("[setup]" not in each.result() for each in runs)
    assert git(repo, "status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("file", "old", "new", "sessions"),
    [
        (
            "contract/tools.contract.json",
            '"query"',
            '"needle"',
            {"tests", "typescript", "inspector", "contract"},
        ),
        variant(SEARCH_PY, "query", "needle", {"tests", "inspector", "contract"}),
        variant(SEARCH_TS, "query", "needle", {"typescript", "inspector", "contract"}),
    ],
    ids=["contract", "python", "typescript"],
)
def test_a_renamed_argument_fails_every_suite_with_both_names(repo, file, old, new, sessions):
    with edited(repo / file, old, new):
        failed = failures(gate(repo, *sessions, code=1, CI="true", MCP_PROTOCOL_ERA="modern"))
    assert failed.keys() == sessions
    assert all("query" in text and "needle" in text for text in failed.values())


def test_the_break_in_the_readme_is_caught_as_shown(repo):
    shown = documented("README.md", "Change `z.string()`")[0]
    with edited(repo / SEARCH_TS, "query: z.string()", "query: z.string().min(3)"):
        assert shown in gate(repo, "contract", code=1)


@pytest.mark.lengthy
def test_the_change_of_behaviour_in_the_readme_is_shown_once_with_its_case(repo):
    shown = documented("README.md", "Make the TypeScript server's search")[0]
    with edited(repo / SEARCH_TS, "query.toLowerCase()", "query"):
        output = gate(repo, "compare", code=1)
    assert shown in output, output
    assert "approve --as fix --reason" in output
    assert output.count("\nreview ") == 1
    assert re.search(r"^compare +FAIL", output, re.MULTILINE)


@pytest.mark.lengthy
def test_a_skipped_module_and_a_tool_without_a_case_stand_in_the_summary(repo):
    (repo / "python/tests/test_new.py").write_text("import pytest\npytest.importorskip('absent')\n")
    for file in (repo / "contract/cases").glob("*.yml"):
        file.unlink()
    (repo / "contract/cases/one.yml").write_text(
        "{tool: search_bookmarks, arguments: {query: x}, expect: {isError: false}}"
    )
    try:
        output = gate(repo, "tests", "transport", MCP_PROTOCOL_ERA="modern")
    finally:
        git(repo, "stash", "--include-untracked")
    left_out = output.partition("* Left out:")[2]
    assert "tests: 1 test was skipped (could not import 'absent'" in left_out
    assert "transport: No case calls save_bookmark." in left_out


def test_a_log_line_on_stdout_fails_transport(repo):
    with edited(
        repo / "typescript/src/main.ts", "import { serveStdio", 'console.log("ready!");\nimport { serveStdio'
    ):
        assert "ready!" in gate(repo, "transport", code=1, MCP_PROTOCOL_ERA="legacy")


def test_a_server_that_speaks_one_era_fails_only_the_other(repo):
    main = repo / "typescript/src/main.ts"
    legacy_only = (
        'import { StdioServerTransport } from "@modelcontextprotocol/server/stdio";\n'
        'import { serverFromEnvironment } from "./server.ts";\n'
        "await serverFromEnvironment().connect(new StdioServerTransport());\n"
    )
    with edited(main, main.read_text(), legacy_only):
        output = gate(repo, "typescript", code=1)
    assert re.search(r"^typescript .* ok +[\d.]+s +FAIL", output, re.MULTILINE), output


def test_a_wrong_expectation_fails_every_runner_of_cases(repo):
    sessions = {"tests", "typescript", "inspector", "transport"}
    case = repo / "contract/cases/wrong.yml"
    case.write_text(
        "{tool: search_bookmarks, tags: [smoke], arguments: {query: x}, expect: {text: Found it}}"
    )
    try:
        failed = failures(gate(repo, *sessions, code=1, CI="true", MCP_PROTOCOL_ERA="legacy"))
    finally:
        case.unlink()
    assert failed.keys() == sessions
    assert all("Found it" in text and "No bookmarks match" in text for text in failed.values())


@pytest.mark.parametrize(
    ("file", "line"), [(SEARCH_PY, 'LIMIT: int = "ten"'), (SEARCH_TS, 'export const limit: number = "ten";')]
)
def test_a_type_error_fails_lint(repo, file, line):
    text = (repo / file).read_text()
    with edited(repo / file, text, text + "\n" * (2 if file.endswith(".py") else 1) + line + "\n"):
        assert re.search("Incompatible types|not assignable", gate(repo, "lint", code=1))


def test_a_suite_without_tests_fails(repo, tmp_path):
    folders = {repo / "python/tests": tmp_path / "py", repo / "typescript/test": tmp_path / "ts"}
    for folder, aside in folders.items():
        shutil.move(folder, aside)
    try:
        failed = failures(gate(repo, "tests", "typescript", code=1, CI="true", MCP_PROTOCOL_ERA="legacy"))
    finally:
        for folder, aside in folders.items():
            shutil.move(aside, folder)
    assert failed.keys() == {"tests", "typescript"}


@pytest.mark.lengthy
def test_each_suite_runs_alone_in_its_folder(repo, tmp_path):
    environment = {"UV_PROJECT_ENVIRONMENT": str(tmp_path / "venv"), "MCP_PROTOCOL_ERA": "legacy"}
    try:
        assert " passed" in run(
            "bash", "../test.sh", "uv", "run", "pytest", cwd=repo / "python", **environment
        )
    finally:
        (repo / "python/uv.lock").unlink(missing_ok=True)
    assert "fail 0" in run("bash", "../test.sh", "npm", "test", cwd=repo / "typescript", **environment)


@pytest.mark.lengthy
def test_the_first_tool_of_the_manual_works_as_written(repo):
    cases, python, scope, approve, typescript = documented("docs/quick-start.md", "Say what it does")[:5]
    python_more, typescript_more, more_cases = documented("docs/guides/prompts-and-resources.md")
    check = {"MCP_PROTOCOL_ERA": "modern"}
    try:
        (repo / "contract/cases/count_bookmarks.yml").write_text(cases)
        (repo / "python/src/bookmarks/tools/count_bookmarks.py").write_text(python)
        server = repo / "python/src/bookmarks/server.py"
        replace(server, "import save_bookmark", "import count_bookmarks, save_bookmark")
        replace(server, "    return server", "    count_bookmarks.register(server, store)\n    return server")
        with edited(repo / "lockstep.yml", "\nservers:", f"\n{scope}servers:"):
            run("bash", "-c", approve.splitlines()[0], cwd=repo)
            gate(repo, "tests", "typescript", **check)

        (repo / "typescript/src/tools/count-bookmarks.ts").write_text(typescript)
        server = repo / "typescript/src/server.ts"
        added = 'import { registerCountBookmarks } from "./tools/count-bookmarks.ts";\n'
        replace(server, "import { registerSave", added + "import { registerSave")
        replace(server, "  return server;", "  registerCountBookmarks(server, store);\n  return server;")
        imports = (
            'import { ResourceNotFoundError, ResourceTemplate } from "@modelcontextprotocol/server";\n'
            'import * as z from "zod";\nimport { guarded } from "./replies.ts";\n'
        )
        replace(server, "import { homedir }", imports + "import { homedir }")
        replace(server, "  return server;", typescript_more + "  return server;")
        server = repo / "python/src/bookmarks/server.py"
        imports = "from mcp.server.mcpserver.exceptions import ResourceNotFoundError\n"
        replace(server, "from .store", imports + "from .store")
        replace(server, "    return server", indent(python_more, "    ") + "    return server")
        (repo / "contract/cases/more.yml").write_text(more_cases)
        gate(repo, "format")
        run("bash", "-c", approve.splitlines()[0], cwd=repo)
        output = gate(repo, "contract", "transport", "lint", "--verbose", **check)
        assert "warning" not in output
    finally:
        git(repo, "stash", "--include-untracked")


def run_steps(repo, job, expressions, code=0, **env):
    """A job's `run` steps, as GitHub's runner starts them. Its actions only fetch what is here already."""
    workflow = repo / ".github/workflows" / ("cell.yml" if job == "cell" else "ci.yml")
    steps = yaml.safe_load(workflow.read_text())["jobs"][job]["steps"]
    output = ""
    # The step with sudo would change this machine's kernel settings.
    for step in filter(lambda step: "run" in step and "sudo" not in step["run"], steps):
        assert "${{" not in step["run"]
        values = {
            name: expressions.get(value.strip("${} "), "") for name, value in step.get("env", {}).items()
        }
        output += run("bash", "-e", "-c", step["run"], cwd=repo, code=code, CI="true", **values, **env)
    return output


@pytest.mark.lengthy
def test_the_workflow_plans_the_matrix_and_runs_a_cell_of_each_kind(repo, tmp_path):
    run_steps(repo, "plan", {}, GITHUB_OUTPUT=str(tmp_path / "output"))
    cells = json.loads((tmp_path / "output").read_text().removeprefix("matrix="))["include"]
    assert len(cells) == 18
    # The last of each kind has the newest runtime, which the quick run leaves out.
    kinds = {cell["name"].split()[0]: cell for cell in cells}
    assert kinds["tests"]["name"] == "tests (Python 3.14, modern)"
    for cell in kinds.values():
        expressions = {f"inputs.{key}": value for key, value in cell.items()}
        output = run_steps(repo, "cell", expressions, GITHUB_ACTIONS="true", UV_PYTHON=cell["python"])
        assert re.search(rf"^\[1/1\] ok .*{re.escape(cell['name'])}$", output, re.MULTILINE), output


@pytest.mark.parametrize(
    ("result", "code"), [("success", 0), ("failure", 1), ("skipped", 1), ("cancelled", 1)]
)
def test_the_gathering_job_passes_only_on_success(repo, result, code):
    assert result in run_steps(
        repo, "all", {"needs.plan.result": "success", "needs.cell.result": result}, code
    )


def test_the_workflows_are_clean_under_actionlint_and_zizmor(repo):
    assert run("actionlint", cwd=repo) == ""
    assert "No findings" in run("zizmor", "--offline", "--persona=pedantic", ".github", cwd=repo)
