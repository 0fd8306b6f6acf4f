"""Matchers, outlines and the loading of cases and settings, on vectors.yml."""

import codecs
import json
from pathlib import Path

import pytest

from mcp_lockstep import documents
from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.cases.matchers import differences
from mcp_lockstep.cases.portable_regex import PatternError, search
from mcp_lockstep.config import nearest_config
from mcp_lockstep.contract.contract_files import load_contract, refuse_unknown_tools
from mcp_lockstep.errors import InputError
from mcp_lockstep.suites.server_in_era import outline_differences

FILE = Path(__file__).with_name("vectors.yml")
VECTORS = documents.read(FILE).data

YAML = "name: Été\ntool: a\narguments:\n  text: |\n    one\n    two\n"
JSON = '{"name": "Été",\n\t"tool": "a",\n\t"arguments": {"text": "one\\ntwo\\n"}}'
SAVED_AS = {
    f"{form}.{suffix}": encode(text)
    for suffix, text in {"yml": YAML, "JSON": JSON}.items()
    for form, encode in {
        "plain": str.encode,
        "bom": lambda text: text.encode("utf-8-sig"),
        "crlf": lambda text: text.replace("\n", "\r\n").encode(),
        "cr": lambda text: text.replace("\n", "\r").encode(),
        "utf-16": lambda text: text.encode("utf-16"),
        "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        "utf-16-unmarked": lambda text: text.encode("utf-16-le"),
    }.items()
}
SAVED_AS["nine-mebibytes.yml"] = f"{YAML}#{'x' * (9 << 20)}".encode()
SAVED_AS["long-with-a-pair.yml"] = f'{YAML}tags: ["\\ud83d\\ude00"]\n#{"x" * 500_000}'.encode()

SETTINGS_CONTRACT = {
    "tools": [{"name": "echo"}],
    "prompts": [{"name": "tidy"}],
    "resources": [{"uri": "notes://all"}],
    "resourceTemplates": [{"uriTemplate": "notes://{id}"}],
}

# A file's name, its content, and the limit that it passes.
OVERSIZED = {
    "deep.yml": ("[" * 100_000, "limit of 128 levels"),
    "deep-blocks.yml": ("- " * 5000 + "a", "limit of 128 levels"),
    "deep.json": ("[" * 100_000 + "]" * 100_000, "limit of 128 levels"),
    "deep-and-long.yml": ("[" * 1_000_000, "limit of 128 levels"),
    "long.yml": ("#" * (33 << 20), "limit of 32 MiB"),
    "many.json": (json.dumps([0] * 500_001), "limit of 500,000 values"),
    "long-aliases.yml": (f"[&a {'x' * 50_000}{', *a' * 1000}]", "limit of 32 MiB"),
    "many-aliases.yml": (
        "a0: &a0 [0]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
        "limit of 500,000 values",
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vectors")
    files = {
        **SAVED_AS,
        **{name: text.encode() for name, text, _ in VECTORS["refused"]},
        **{name: text.encode() for name, (text, _) in OVERSIZED.items()},
        "accepted.json": json.dumps(VECTORS["accepted"]).encode(),
        "latin-1.yml": YAML.encode("latin-1"),
        "tree/b.yaml": b"tool: b",
        "tree/a/deep.json": b'[{"tool": "a"}]',
        "tree/.hidden.yml": b"[",
        "tree/README.md": b"[",
        "empty/README.md": b"",
    }
    for name, content in files.items():
        (folder / "cases" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "cases" / name).write_bytes(content)
    for index, vector in enumerate(VECTORS["outlines"]):
        (folder / f"{index}.json").write_text(json.dumps(vector["contract"]))
    (folder / "left.json").write_text(json.dumps([case for _, case in VECTORS["left_to_check"]]))
    for index, (name, content, _) in enumerate(VECTORS["discovery"]):
        (cases := folder / "discovery" / str(index)).mkdir(parents=True)
        (cases / "a.yml").write_text("tool: a")
        if isinstance(content, dict):
            (cases / name).symlink_to(content["link"])
        else:
            (cases / name).write_text(content, encoding="latin-1")
    for index, (name, more, _) in enumerate(VECTORS["settings"]):
        (repo := folder / "settings" / str(index)).joinpath("contract").mkdir(parents=True)
        (repo / "contract/tools.contract.json").write_text(json.dumps(SETTINGS_CONTRACT))
        (repo / name).write_text(f"eras: [legacy]\nservers:\n  main:\n    command: [a]\n{more}")
    return folder


def found(pattern, text):
    try:
        match = search(pattern, text)
    except PatternError:
        return False
    return match and match[min(1, match.re.groups)]


def loaded(path):
    try:
        cases = load_cases(path, ["python"], ["reader"])
    except InputError as error:
        return str(error)
    return [[case.name, case.steps[0].arguments or None, case.steps[0].line] for case in cases]


def settings_refusal(repo):
    try:
        return refuse_unknown_tools(nearest_config(repo), [])
    except InputError as error:
        return str(error)


@pytest.fixture(scope="module")
def answers(folder):
    return {
        "matches": [differences(each["expect"], json.loads(each["actual"])) for each in VECTORS["matches"]],
        "regexes": [found(pattern, text) for pattern, text, _ in VECTORS["regexes"]],
        "cases": {path.name: loaded(path) for path in (folder / "cases").iterdir()},
        "discovery": [loaded(folder / "discovery" / str(n)) for n in range(len(VECTORS["discovery"]))],
        "settings": [settings_refusal(folder / "settings" / str(n)) for n in range(len(VECTORS["settings"]))],
        "left": [case.left_to_check for case in load_cases(folder / "left.json")],
        "outlines": [
            outline_differences(
                load_contract(folder / f"{index}.json"), each["listed"], lambda name, _: name != "elsewhere"
            )
            for index, each in enumerate(VECTORS["outlines"])
        ],
    }


@pytest.mark.parametrize(("index", "vector"), list(enumerate(VECTORS["matches"])))
def test_matchers_name_each_difference(answers, index, vector):
    assert answers["matches"][index] == vector.get("differences", [])


@pytest.mark.parametrize(("index", "vector"), list(enumerate(VECTORS["regexes"])))
def test_a_regex_finds_its_text_or_is_refused(answers, index, vector):
    assert answers["regexes"][index] == vector[2]


@pytest.mark.parametrize(("index", "vector"), list(enumerate(VECTORS["outlines"])))
def test_a_contract_names_each_difference(answers, index, vector):
    assert answers["outlines"][index] == vector.get("differences", [])


@pytest.mark.parametrize(("name", "message"), [(name, message) for name, _, message in VECTORS["refused"]])
def test_a_bad_case_file_is_named_with_its_line(answers, name, message):
    assert message in answers["cases"][name]


@pytest.mark.parametrize(("index", "vector"), list(enumerate(VECTORS["left_to_check"])))
def test_a_case_that_no_suite_can_run_is_left_to_check(answers, index, vector):
    assert answers["left"][index] is vector[0]


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_means_the_same_however_it_was_saved(answers, name):
    assert answers["cases"][name] == [["Été", {"text": "one\ntwo\n"}, 2]]


def test_cases_that_only_resemble_mistakes_are_taken(answers):
    assert isinstance(answers["cases"]["accepted.json"], list), answers["cases"]["accepted.json"]
    assert len(answers["cases"]["accepted.json"]) == len(VECTORS["accepted"])


@pytest.mark.parametrize(("index", "vector"), list(enumerate(VECTORS["discovery"])))
def test_a_file_meant_as_a_case_is_played_or_refused_by_name(answers, index, vector):
    cases, wanted = answers["discovery"][index], vector[2]
    if isinstance(wanted, str):
        assert wanted in cases
    else:
        assert (type(cases), len(cases)) == (list, wanted), cases


@pytest.mark.parametrize(("index", "vector"), list(enumerate(VECTORS["settings"])))
def test_a_typo_in_the_settings_or_their_file_name_is_refused(answers, index, vector):
    refusal = answers["settings"][index]
    assert refusal is None if vector[2] is None else vector[2] in refusal


@pytest.mark.parametrize("name", OVERSIZED)
def test_a_file_past_a_limit_is_refused_with_that_limit(answers, name):
    assert name in answers["cases"][name]
    assert OVERSIZED[name][1] in answers["cases"][name]


def test_another_encoding_is_refused(answers):
    assert "save the file as UTF-8" in answers["cases"]["latin-1.yml"]


def test_a_folder_is_read_in_depth_without_hidden_files(answers):
    assert [name for name, *_ in answers["cases"]["tree"]] == ["a (deep.json:1)", "b (b.yaml:1)"]


def test_a_folder_without_cases_is_an_error(answers):
    assert "holds no case file" in answers["cases"]["empty"]
