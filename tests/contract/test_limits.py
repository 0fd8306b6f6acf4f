"""Schemas that are invalid, huge or built to hang: a verdict still comes, and it is never silence."""

import json
import subprocess
import sys
from random import Random

import pytest
from contract.contracts import (
    INTEGER,
    NUMBER,
    STRING,
    closed,
    compare,
    compare_schemas,
    list_of,
    record,
    ref,
    tool,
)

from mcp_lockstep.contract.changes import schema_pair
from mcp_lockstep.contract.contract_files import contract_from_lists
from mcp_lockstep.contract.model import dumps
from mcp_lockstep.json_schema.samples import invalid_samples, valid_samples
from mcp_lockstep.json_schema.solver.translate import _ASSERTIONS
from mcp_lockstep.json_schema.validation import is_valid


@pytest.fixture
def _small_budget(monkeypatch):
    """For schemas that use up any budget."""
    monkeypatch.setattr(schema_pair, "STEPS", 50_000)


def rules(old, new):
    return {finding.rule for finding in compare_schemas(old, new)}


def bomb(double, leaf):
    definitions = {str(level): double(ref(level + 1)) for level in range(40)}
    return record(v=ref(0)) | {"$defs": definitions | {"40": leaf}}


@pytest.mark.parametrize(
    "double",
    [
        lambda inner: {"allOf": [inner, inner]},
        lambda inner: {"anyOf": [inner, list_of(inner)]},
        lambda inner: {"oneOf": [inner, {"not": inner}]},
        lambda inner: record(left=inner, right=inner),
        lambda inner: record("left", "right", left=inner, right=inner),
    ],
)
@pytest.mark.usefixtures("_small_budget")
def test_a_reference_bomb_ends_in_a_finding(double):
    found = rules(bomb(double, NUMBER), bomb(double, INTEGER))
    assert found
    assert found <= {"input-narrowed", "comparison-undecided"}
    assert rules(bomb(double, NUMBER), bomb(double, NUMBER) | {"title": "Same"}) == set()


@pytest.mark.usefixtures("_small_budget")
def test_a_costly_argument_does_not_hide_one_that_is_gone():
    def two_requirements(inner):
        return {"anyOf": [inner | {"required": [name + inner["$ref"]]} for name in "ab"]}

    old, new = (bomb(two_requirements, leaf) for leaf in (NUMBER, INTEGER))
    old["properties"]["gone"] = STRING
    assert rules(old, new) == {"argument-removed", "comparison-undecided"}


@pytest.mark.parametrize(
    "pattern", ["^(x|x)+y$", "^((x{999}){999}){999}$", "^[xy]*x[xy]{40}$", "(", r"^(x)\1{99}(?<!y)$"]
)
@pytest.mark.usefixtures("_small_budget")
def test_a_catastrophic_or_invalid_pattern_ends_in_a_finding(pattern):
    old = record(v=STRING | {"minLength": 60})
    new = record(v=STRING | {"minLength": 60, "pattern": pattern})
    assert rules(old, new) in ({"input-narrowed"}, {"comparison-undecided"})


def test_a_reference_to_itself_is_for_review():
    assert rules(record(v=STRING), record(v=ref("A")) | {"$defs": {"A": ref("A")}}) == {
        "comparison-undecided"
    }


def test_an_unchanged_remote_reference_does_not_blur_the_rest():
    remote = {"$ref": "https://example.invalid/schema.json"}
    assert rules(record(a=remote, b=NUMBER), record(a=remote, b=INTEGER)) == {"input-narrowed"}
    assert rules(record(a=remote, b=INTEGER), record(a=remote, b=NUMBER)) == {"input-widened"}


def test_large_schemas_are_decided():
    def large(last):
        kinds = [
            closed("kind", kind={"const": n}, v=last if n == 59 else NUMBER, more=ref("U")) for n in range(60)
        ]
        fields = {f"f{n}": STRING | {"description": str(last)} for n in range(600)}
        return record(u=ref("U"), e={"enum": list(range(3000))}, **fields) | {
            "$defs": {"U": {"oneOf": kinds}}
        }

    assert rules(large(NUMBER), large(INTEGER)) == {"input-narrowed", "description-changed"}


def test_definitions_that_all_hold_each_other_are_decided():
    def web(last):
        links = {f"to{n}": list_of(ref(n)) for n in range(12)}
        return record(v=ref(0)) | {
            "$defs": {str(n): record(own=last if n == 11 else STRING, **links) for n in range(12)}
        }

    assert [finding.path for finding in compare_schemas(web(NUMBER), web(INTEGER))] == ["v.to11[].own"]
    assert rules(web(NUMBER), web({"anyOf": [NUMBER, INTEGER | {"minimum": 0}]})) == set()


def test_nonsense_in_any_keyword_or_field_is_survived():
    junk = [None, True, -1, 1.5, 10**400, "", "(", "\ud800", [], [None], [[]], {}, {"a": 1}, {"a": [1]}]
    random, good = Random(0), record("a", a=STRING)
    for keyword in [*sorted(_ASSERTIONS), "$id", "$schema", "description", "format"]:
        for value in random.sample(junk, 5):
            for schema in (good | {keyword: value}, record("a", a={keyword: value})):
                for old, new in ((good, schema), (schema, good)):
                    for finding in compare_schemas(old, new):
                        if finding.rule == "input-narrowed":
                            assert is_valid(old, finding.witness)
                            assert not is_valid(new, finding.witness)
                assert all(is_valid(schema, each.value) for each in valid_samples(schema))
                assert not any(is_valid(schema, each.value) for each in invalid_samples(schema))
    for field in (
        "name",
        "description",
        "inputSchema",
        "outputSchema",
        "annotations",
        "arguments",
        "uriTemplate",
    ):
        for value in junk:
            old, new = (
                {kind: [entry] for kind in ("tools", "prompts", "resources", "resourceTemplates")}
                for entry in (tool(), tool() | {field: value})
            )
            assert bool(compare(old, new)) == bool(compare(new, old))
            assert json.loads(dumps(contract_from_lists(new)))


def test_equal_and_respelled_tools_load_no_validator():
    script = (
        "import sys; from mcp_lockstep.contract import contract_files as files, diff\n"
        "old, new = (files.contract_from_lists({'tools': [{'name': 't', 'inputSchema': s}]})"
        " for s in ({}, {'title': 'T'}))\n"
        "assert diff.diff(old, old) == diff.diff(old, new) == []\n"
        "assert not {'jsonschema', 'jsonschema_rs', 'regex'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0


@pytest.mark.parametrize("kind", [record, closed])
def test_a_wide_one_of_without_a_tag_is_decided(kind):
    def variants(last):
        return record(
            v={"oneOf": [kind(f"p{n}", **{f"p{n}": last if n == 24 else NUMBER}) for n in range(25)]}
        )

    assert [finding.path for finding in compare_schemas(variants(NUMBER), variants(INTEGER))] == ["v.p24"]
