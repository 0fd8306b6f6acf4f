"""From the minimal start to the files that a release would publish."""

import json
import re
import shutil
import tarfile
import zipfile

import pytest
import yaml
from repos import (
    ROOT,
    all_passed,
    belongs_to_owner,
    commit,
    contents,
    documented,
    edited,
    gate,
    generate,
    git,
    replace,
    run,
)

pytestmark = pytest.mark.slow

MODERN = {"MCP_PROTOCOL_ERA": "modern"}


def start(template, folder, example="minimal", **answers):
    repo = generate(template, folder / "repo", example=example, **answers)
    own = {name: text for name, text in contents(repo).items() if belongs_to_owner(name)}
    assert [name for name, text in own.items() if "bookmark" in f"{name} {text}".lower()] == []
    gate(repo, "vendor")
    commit(repo)
    return repo


@pytest.fixture(scope="module")
def repo(template, tmp_path_factory):
    return start(template, tmp_path_factory.mktemp("minimal"), github_repository="example/greeter")


def test_it_passes_its_suites_without_a_warning(repo):
    output = gate(repo, "tests", "typescript", "contract", **MODERN)
    assert (all_passed(output), "warn" in output) == (True, False), output


@pytest.mark.lengthy
@pytest.mark.parametrize("deployment", ["local", "remote"])
@pytest.mark.parametrize("languages", [["python"], ["typescript"], ["python", "typescript"]], ids="+".join)
def test_every_choice_passes_its_gate(template, tmp_path, languages, deployment):
    name = "A name as long as it is allowed to be 40"
    repo = start(template, tmp_path, languages=languages, deployment=deployment, project_name=name)
    output = gate(repo) + (gate(repo, "proxy") if deployment == "remote" else "")
    assert "warn" not in output


def test_the_api_example_passes_its_cases_in_both_languages_without_a_key(template, tmp_path):
    repo = start(template, tmp_path, example="api")
    output = gate(repo, "mcp-lockstep", "check", "--only=lint,contract,cases", **MODERN)
    assert "passed (no findings)" in output, output


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("languages", "deployment"), [(["typescript"], "local"), (["python", "typescript"], "remote")]
)
def test_the_api_example_passes_its_gate_and_fails_on_another_request(
    template, tmp_path, languages, deployment
):
    repo = start(template, tmp_path, example="api", languages=languages, deployment=deployment)
    assert "warn" not in gate(repo, **MODERN)
    replace(repo / "typescript/src/tools/issues.ts", "/issues/${number}", "/issue/${number}")
    assert "/v1/issue/" in gate(repo, "compare", code=1, **MODERN)


def test_each_language_states_its_version_once(repo):
    stating = git(repo, "grep", "-lF", "0.1.0", "--", "python", "typescript", "server.json").split()
    assert stating == ["python/pyproject.toml", "typescript/package-lock.json", "typescript/package.json"]


def test_a_reference_is_checked_once_it_has_been_written(repo):
    assert "REFERENCE.md" not in gate(repo, "nox", "--list")
    gate(repo, "mcp-lockstep", "docs", "--out")
    try:
        gate(repo, "docs")
        with edited(repo / "contract/cases/greet.yml", "{name: world}", "{name: you}"):
            assert "reference-stale" in gate(repo, "docs", code=1)
    finally:
        (repo / "REFERENCE.md").unlink()


def test_each_declared_system_gets_every_cell_but_one_builds_the_packages(repo):
    def jobs():
        return json.loads(gate(repo, "mcp-lockstep", "matrix", "--tag=pr", "--tag=release"))["include"]

    usual = jobs()
    with edited(repo / "lockstep.yml", "\nservers:", "\nos: [windows, macos]\nservers:"):
        found = jobs()
    others = [each["session"] for each in usual if each["session"] not in ("installed", "package")]
    on = {
        name: [each["session"] for each in found if each["os"] == name]
        for name in ("ubuntu", "windows", "macos")
    }
    assert on == {"ubuntu": ["installed", "package"], "windows": others, "macos": others}
    assert not any("os" in each for each in usual)
    assert len({each["name"] for each in found}) == len(found)


@pytest.mark.lengthy
def test_the_jobs_that_publish_get_exactly_the_files_that_passed(repo):
    gate(repo, "package", **MODERN)
    dist = repo / "dist"
    with zipfile.ZipFile(next(dist.glob("pypi/*.whl"))) as wheel:
        metadata = wheel.read("my_server-0.1.0.dist-info/METADATA").decode()
    assert "License-Expression: MIT\nLicense-File: LICENSE" in metadata
    assert "mcp-name: io.github.example/my-server" in metadata
    assert not re.search("Requires-Dist.*==", metadata)
    with tarfile.open(next(dist.glob("npm/*.tgz"))) as archive:
        assert {"package/LICENSE", "package/README.md", "package/dist/main.js"} <= set(archive.getnames())
    assert json.loads((dist / "server.json").read_text())["version"] == "0.1.0"
    assert git(repo, "status", "--porcelain") == ""

    jobs = yaml.safe_load((repo / ".github/workflows/release.yml").read_text())["jobs"]
    assert all(jobs[name]["needs"] == "gate" and "vars." in jobs[name]["if"] for name in ("pypi", "npm"))
    verify, publish = (step["run"] for step in jobs["npm"]["steps"] if "run" in step)
    assert [step["run"] for step in jobs["pypi"]["steps"] if "run" in step] == [verify]
    run("bash", "-ec", verify, cwd=repo)
    # The step runs with a function in the place of npm, so nothing is sent.
    npm = 'npm() { [ "$1" = view ] || echo "$@"; }'
    sent = run("bash", "-ec", f"{npm}; {publish}", cwd=repo, GITHUB_REF_NAME="v0.1.0")
    assert sent == "publish ./dist/npm/my-server-0.1.0.tgz --access public --tag latest\n"
    next(dist.glob("pypi/*.whl")).write_bytes(b"other")
    assert "FAILED" in run("bash", "-ec", verify, cwd=repo, code=1)

    with edited(repo / "python/pyproject.toml", "__main__:main", "__main__:renamed"):
        assert "cannot import name 'renamed'" in gate(repo, "package", code=1, **MODERN)
    assert list(dist.iterdir()) == []


@pytest.mark.parametrize(
    ("answer", "python", "npm"), [("Apache-2.0",) * 3, ("none", "LicenseRef-Proprietary", "UNLICENSED")]
)
def test_the_owner_chooses_the_licence(template, tmp_path, answer, python, npm):
    files = contents(generate(template, tmp_path, license=answer))
    assert f'\nlicense = "{python}"\n' in files["python/pyproject.toml"]
    assert json.loads(files["typescript/package.json"])["license"] == npm
    texts = [files.get(f"{folder}LICENSE") for folder in ("", "python/", "typescript/")]
    assert texts == [None] * 3 if answer == "none" else all(answer in text for text in texts)


@pytest.mark.lengthy
def test_the_guide_to_fastmcp_works_as_written(template, tmp_path):
    repo = start(template, tmp_path, languages=["python"], project_name="notes")
    page = "docs/guides/fastmcp.md"
    server, entry_point, settings, cases, last_commands = documented(page)
    replace(repo / "python/pyproject.toml", '">=3.10"', '">=3.11"')
    run("bash", "-ec", re.search(r"(?s)   ```sh\n(.*?)```", (ROOT / page).read_text())[1], cwd=repo)
    (repo / "python/src/notes/server.py").write_text(server)
    (repo / "python/src/notes/__main__.py").write_text(entry_point)
    config = yaml.safe_load((repo / "lockstep.yml").read_text()) | yaml.safe_load(settings)
    (repo / "lockstep.yml").write_text(yaml.safe_dump(config))
    shutil.rmtree(repo / "contract/cases")
    (repo / "contract/cases").mkdir()
    (repo / "contract/cases/greet.yml").write_text(cases)
    assert all_passed(run("bash", "-ec", last_commands, cwd=repo))
    assert "over HTTP" in next((repo / ".lockstep/logs").glob("transport*")).read_text()
