"""What `copier copy` writes. test_generated_gate.py runs it."""

import json
import re
import sys
from collections import Counter

import pytest
import yaml
from copier.errors import UserMessageError
from repos import ROOT, commit, contents, copy_template, edited, generate, run, source_files

from mcp_lockstep.config import load_config
from mcp_lockstep.toolchain.wheels import manual_command

pytestmark = pytest.mark.slow

NOT_GENERATED = re.compile(
    r"(tests|template|benchmarks|docs|inspector|\.ci)/|mcp_lockstep/(?!schemas/|gate/__main__)"
    r"|(copier\.yml|new\.sh|noxfile_local\.py|README\.md|LICENSE|CHANGELOG\.md|pyproject\.toml)$"
    r"|\.github/workflows/selftest\.yml$|contract/approvals(\.json$|/)"
)
MARKER = re.compile(r"(#|//) (>>>|<<<) \w+")


def without_markers(text):
    lines, ours = [], False
    for line in text.splitlines(keepends=True):
        if not MARKER.fullmatch(line.strip()):
            lines += [] if ours else [line]
        elif line.strip().endswith(" template"):
            ours = ">>>" in line
    return "".join(lines)


@pytest.fixture(scope="module")
def remote_repo(template, tmp_path_factory):
    repo = generate(template, tmp_path_factory.mktemp("remote"), deployment="remote")
    commit(repo)
    return repo


def test_the_root_is_an_instance_of_the_template(template, remote_repo):
    generated = contents(remote_repo)
    assert generated.pop("mcp_lockstep/LICENSE") == (ROOT / "LICENSE").read_text()
    for name in ("README.md", "AGENTS.md", "pyproject.toml"):
        del generated[name]
    del generated[".copier-answers.yml"]
    for name in ("__init__.py", "pin.json", "README.md"):
        del generated[f"mcp_lockstep/{name}"]
    for name in [name for name in generated if name.endswith("LICENSE")]:
        del generated[name]
    shared = [name for name in source_files(template) if not NOT_GENERATED.match(name)]
    assert sorted(generated) == shared
    for name in shared:
        assert generated[name] == without_markers((template / name).read_text()), name


@pytest.mark.parametrize("language", ["python", "typescript"])
def test_a_minimal_repo_is_small(template, tmp_path, language):
    files = contents(generate(template, tmp_path, example="minimal", languages=[language]))
    assert len(files) + 1 <= 60  # With the wheel in vendor/.
    assert sum(text.count("\n") for name, text in files.items() if name.endswith(".py")) <= 500


def test_the_root_is_no_project_and_passes_its_own_lint_settings(remote_repo):
    assert "[project]" not in (remote_repo / "pyproject.toml").read_text()
    ruff = [sys.executable, "-m", "ruff"]
    run(*ruff, "check", "--no-cache", "noxfile.py", "mcp_lockstep", cwd=remote_repo)
    run(*ruff, "format", "--no-cache", "--check", "noxfile.py", "mcp_lockstep", cwd=remote_repo)


def test_a_copy_into_a_project_keeps_its_pyproject_and_its_notes_for_agents(template, tmp_path):
    own = {"pyproject.toml": '[project]\nname = "mine"\n', "AGENTS.md": "My own rules.\n"}
    for name, text in own.items():
        (tmp_path / name).write_text(text)
    files = contents(generate(template, tmp_path))
    assert {name: files[name] for name in own} == own


def test_the_notes_for_agents_name_only_paths_that_exist(remote_repo):
    notes = (remote_repo / "AGENTS.md").read_text()
    paths = re.findall(r"[`(]((?:python|typescript|contract|mcp_lockstep)/[^`)]*)", notes)
    assert {"python/src/bookmarks/tools/", "typescript/src/tools/"} <= set(paths)
    assert [path for path in paths if not (remote_repo / path).exists()] == []


def test_the_readme_and_the_notes_name_only_pages_that_the_manual_has():
    texts = "".join(
        file.read_text() for file in (*ROOT.glob("template/repo/*.md.jinja"), ROOT / "copier.yml")
    )
    pages = set(re.findall(r"test\.sh manual ([\w/-]+)", texts))
    assert len(pages) > 3
    assert {manual_command([page]) for page in pages} == {0}


def test_no_file_exists_twice_and_none_is_a_link():
    paths = [ROOT / name for name in source_files(ROOT)]
    copies = Counter(path.read_bytes() for path in paths if path.stat().st_size > 200)
    assert [text[:80] for text, count in copies.items() if count > 1] == []
    assert [path for path in paths if path.is_symlink()] == []


def test_no_lock_names_a_registry():
    locks = [
        name for name in source_files(ROOT) if re.search(r"lock(\.json|s/.*)?$|requirements\.txt$", name)
    ]
    assert len(locks) >= 6
    assert [
        name for name in locks if re.search(r'"resolved"|registry|index-url', (ROOT / name).read_text())
    ] == []


def test_every_package_that_the_python_example_installs_is_a_refused_name():
    lists = "".join(file.read_text() for file in ROOT.glob("template/reserved-*.txt"))
    folders = ROOT.glob(".lockstep/envs/python-*/lib/*/site-packages/*.dist-info")
    installed = {folder.name.partition("-")[0].lower() for folder in folders}
    assert installed - set(lists.split()) == {"bookmarks"}


def test_the_engine_knows_nothing_of_the_example():
    engine = [
        name for name in source_files(ROOT) if name.startswith(("mcp_lockstep/", "typescript/lockstep/"))
    ]
    assert [name for name in engine if "bookmark" in (ROOT / name).read_text().lower()] == []


@pytest.mark.parametrize(("language", "other"), [("python", "typescript"), ("typescript", "python")])
def test_one_language_leaves_nothing_of_the_other(template, tmp_path, language, other):
    files = contents(generate(template, tmp_path, languages=[language]))
    assert not (tmp_path / other).exists()
    assert list(load_config(tmp_path / "lockstep.yml").servers) == [language]
    outside_engine = {name: text for name, text in files.items() if not name.startswith("mcp_lockstep/")}
    assert len(json.loads(files["server.json"])["packages"]) == 1
    assert [name for name, text in outside_engine.items() if re.search(rf"(?<![\w-])/?{other}/", text)] == []
    assert [name for name, text in files.items() if MARKER.search(text)] == []
    host_settings = json.loads(re.search(r"```json\n(.*?)```", files["README.md"], re.DOTALL)[1])
    assert list(host_settings["mcpServers"]) == ["bookmarks"]


@pytest.mark.parametrize(
    ("pythons", "nodes"),
    [("3.12, 3.10", "24 22.19.0"), (["3.12", "3.10"], ["24", "22.19.0"]), ("[3.12, 3.10]", "[24, 22.19.0]")],
)
def test_first_copy_answers_go_to_lockstep_yml_alone(template, tmp_path, pythons, nodes):
    generate(template, tmp_path, eras=["modern"], python_versions=pythons, node_versions=nodes)
    config = load_config(tmp_path / "lockstep.yml")
    assert (config.eras, config.python, config.node) == (("modern",), ("3.12", "3.10"), ("24", "22.19.0"))
    recorded = yaml.safe_load((tmp_path / ".copier-answers.yml").read_text())
    assert not {"eras", "python_versions", "node_versions"} & recorded.keys()


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"project_name": "2fast"}, "starting with a letter"),
        ({"project_name": 'a"; rm -rf'}, "ASCII letters and digits"),
        ({"project_name": "Calendar"}, 'Try "calendar-server"'),
        ({"project_name": "dist"}, 'Try "dist-server"'),
        ({"project_name": "annotated-types"}, "a dependency already uses"),
        ({"languages": "python"}, r"a list in brackets, such as \[python\]"),
        ({"deployment": "cloud"}, "not one of local and remote"),
        ({"languages": []}, "at least one"),
        ({"languages": ["rust"]}, "rust"),
        ({"license": "the MIT licence"}, "Write an id from"),
        ({"github_repository": "https://github.com/a/b"}, "Write it as OWNER/NAME"),
        ({"eras": []}, "at least one"),
        ({"python_versions": "3.9"}, '"3.9" is not a Python version from 3.10 on'),
        ({"node_versions": "20, 24"}, '"20" is not a Node version from 22.19.0 on'),
        ({"node_versions": "22.18.0"}, '"22.18.0" is not a Node version'),
    ],
    ids=str,
)
def test_a_bad_answer_is_explained_and_writes_nothing(template, tmp_path, answer, message):
    with pytest.raises(UserMessageError, match=message):
        generate(template, tmp_path / "new", **answer)
    assert not (tmp_path / "new").exists()


def test_an_edit_of_the_template_that_finds_nothing_to_change_fails(tmp_path):
    template = copy_template(tmp_path / "template")
    for file, old, new, message in [
        ("lockstep.yml", "\neras:", '\n"eras":', r"in lockstep.yml, nothing matches \(\?m\)\^eras"),
        (".gitignore", "# <<< template\n", "", "the marker # >>> template has no partner"),
    ]:
        with edited(template / file, old, new), pytest.raises(Exception, match=message):
            generate(template, tmp_path / "repo", ref="HEAD")
