"""What `copier copy` writes. test_generated_gate.py runs it."""

import json
import re
import sys
from collections import Counter

import pytest
import yaml
from repos import ROOT, contents, generate, run, source_files

from mcp_lockstep.config import load_config

pytestmark = pytest.mark.slow

OURS_ALONE = re.compile(
    r"(tests|template|benchmarks|docs|\.ci)/|(copier\.yml|new\.sh|noxfile_local\.py|README\.md|LICENSE)$"
    r"|\.github/workflows/selftest\.yml$|contract/approvals\.json$"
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


def test_the_root_is_an_instance_of_the_template(template, tmp_path):
    generated = contents(generate(template, tmp_path, deployment="remote"))
    assert generated.pop("mcp_lockstep/LICENSE") == (ROOT / "LICENSE").read_text()
    del generated["README.md"], generated[".copier-answers.yml"]
    shared = [name for name in source_files(template) if not OURS_ALONE.match(name)]
    assert sorted(generated) == shared
    for name in shared:
        assert generated[name] == without_markers((template / name).read_text()), name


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
        ({"languages": []}, "at least one"),
        ({"languages": ["rust"]}, "rust"),
        ({"eras": []}, "at least one"),
        ({"python_versions": "3.9"}, '"3.9" is not a Python version from 3.10 on'),
        ({"node_versions": "20, 24"}, '"20" is not a Node version from 22.19.0 on'),
        ({"node_versions": "22.18.0"}, '"22.18.0" is not a Node version'),
    ],
    ids=str,
)
def test_a_bad_answer_is_explained_and_writes_nothing(template, tmp_path, answer, message):
    with pytest.raises(ValueError, match=message):
        generate(template, tmp_path / "new", **answer)
    assert not (tmp_path / "new").exists()


def test_a_git_url_and_a_relative_path_both_leave_a_source_that_updates_can_find(template, tmp_path):
    copy = [sys.executable, "-m", "copier", "copy", "--defaults"]
    for source, recorded in ((f"git+{template.as_uri()}",) * 2, (".", str(template))):
        folder = tmp_path / f"from [{len(source)}]"
        run(*copy, source, folder, cwd=template)
        assert yaml.safe_load((folder / ".copier-answers.yml").read_text())["_src_path"] == recorded
        assert (folder / "mcp_lockstep/gate/locks/gate.txt").exists()
