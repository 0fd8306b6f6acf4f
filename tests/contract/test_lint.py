import subprocess
import sys
from datetime import date
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from checks.contract.builders import TEXT, arguments, tool, write, write_config
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_lockstep.contract.contract_files import contract_from_lists
from mcp_lockstep.contract.lint import in_era, lint
from mcp_lockstep.rules import rules_by_group

pytestmark = pytest.mark.usefixtures("in_tmp_path")

DRAFT_04 = "http://json-schema.org/draft-04/schema#"
DRAFT_07 = "http://json-schema.org/draft-07/schema#"
INTEGER = {"type": "integer"}


def with_fields(**fields):
    return {"tools": [tool() | fields]}


def with_output(schema):
    return with_fields(outputSchema={"type": "object", "properties": {"v": schema}})


def with_input(**keywords):
    return with_fields(inputSchema=arguments() | keywords)


def with_argument(schema, **keywords):
    return with_input(properties={"q": schema}, **keywords)


def ref(target, **definitions):
    return with_argument({"$ref": target}, **{"$defs": definitions})


def header(name, **keywords):
    return {**TEXT, "x-mcp-header": name, **keywords}


def resources(*uris):
    return {"resources": [{"name": "r", "uri": uri} for uri in uris]}


def templates(*uris):
    return {"resourceTemplates": [{"name": "r", "uriTemplate": uri} for uri in uris]}


def prompt(*declared):
    return {"prompts": [{"name": "p", "arguments": list(declared)}]}


# For each rule: a contract that breaks it and no other, and its nearest correct twin.
PAIRS = {
    "hidden-characters": [
        (with_fields(description="Finds.\U000e0041"), with_fields(description="Finds \xe9."))
    ],
    "output-schema-unusable": [
        (with_output(schema), with_output(twin))
        for schema, twin in [
            ({"pattern": r"^\p{L}$"}, {"pattern": "^[a-z]$"}),
            ({"pattern": "(?i)a"}, {"pattern": "[Aa]"}),
            ({"pattern": r"a\-b"}, {"pattern": r"a[\-]b"}),
            ({"nullable": True}, {"type": "string", "nullable": True}),
            ({"$ref": "https://example.invalid/a.json"}, TEXT),
        ]
    ],
    "definition-invalid": [
        ({"tools": [{"name": "find", "description": "Finds."}]}, with_fields()),
        (with_fields(inputSchema=None), with_fields()),
        (with_fields(name=7), with_fields(name="7")),
        (with_fields(title=None), with_fields(title="Find")),
        (with_fields(annotations={"readOnlyHint": "yes"}), with_fields(annotations={"readOnlyHint": True})),
        (prompt({"required": True}), prompt({"name": "a", "required": True})),
        ({"resources": [{"uri": "memo://a"}]}, resources("memo://a")),
    ],
    "name-duplicate": [
        ({"tools": [tool(), tool(), tool()]}, {"tools": [tool(), tool("Find")]}),
        ({"prompts": [{"name": "p"}] * 2}, {"prompts": [{"name": "find"}], "tools": [tool()]}),
        (prompt({"name": "a"}, {"name": "a"}), prompt({"name": "a"}, {"name": "b"})),
    ],
    "uri-duplicate": [(resources("memo://a", "memo://a"), resources("memo://a", "memo://b"))],
    "uri-invalid": [
        (resources("notes/a.txt"), resources("file:///notes/é.txt")),
        (resources("file:///my notes"), resources("file:///my%20notes")),
        (templates("memo://{id"), templates("memo://{id}/{+path}{?a,b}")),
    ],
    "tool-name-invalid": [
        (with_fields(name="find things"), with_fields(name="find-things_2")),
        (with_fields(name="find\n"), with_fields()),
        (with_fields(name=""), with_fields(name="f")),
        (with_fields(name="f" * 129), with_fields()),
    ],
    "description-missing": [
        ({"tools": [{"name": "find", "inputSchema": arguments()}]}, with_argument(TEXT)),
        (with_fields(description=" \n"), with_fields()),
    ],
    "icon-unsafe": [(with_fields(icons=[{"src": "file:///a.png"}]), with_fields(icons=[{"src": "data:,"}]))],
    "meta-key-invalid": [
        (with_fields(_meta={"a b": 1}), with_fields(_meta={"com.example/a.b": 1, "ui": {}}))
    ],
    "schema-not-object": [
        (with_fields(inputSchema={"$schema": DRAFT_07}), with_fields(inputSchema={"type": "object"})),
        (with_input(type="string"), with_input(additionalProperties=False)),
        (with_input(type="dict"), with_input()),
    ],
    "schema-invalid": [
        (
            with_argument({"minimum": 0, "exclusiveMinimum": True}),
            with_argument({"exclusiveMinimum": 0}),
        ),
        (with_argument({"type": "str"}), with_argument(TEXT)),
        (with_argument("string"), with_argument({"const": {"type": "str"}})),
        (with_argument({**TEXT, "required": True}), with_argument(TEXT, required=["q"])),
        (with_argument({"items": [TEXT]}), with_argument(arguments(a={"prefixItems": [TEXT]}))),
        (with_argument({"pattern": "(a"}), with_argument({"pattern": r"^\p{L}(?<rest>a+)+$"})),
        (
            with_input(**{"$schema": DRAFT_07, "$defs": {"A": {"type": 1}}}),
            with_input(**{"$schema": DRAFT_07}),
        ),
        (
            with_argument({"$ref": "#/components/A"}, components={"A": {"minLength": -1}}),
            with_argument({"$ref": "#/components/A"}, components={"A": TEXT}),
        ),
        (with_fields(outputSchema=arguments(a={"enum": "b"})), with_fields(outputSchema=arguments(a=TEXT))),
    ],
    "schema-modern-only": [
        (
            with_fields(outputSchema={"type": "array"}),
            with_fields(outputSchema=arguments(a={"type": "array"})),
        ),
        (with_argument(True), with_argument({})),
    ],
    "dialect-unsupported": [
        (with_input(**{"$schema": DRAFT_04}), with_input(**{"$schema": DRAFT_07})),
        (
            with_input(**{"$schema": "https://example.com/mine"}),
            with_input(**{"$schema": "https://json-schema.org/draft-07/schema"}),
        ),
    ],
    "ref-unresolved": [
        (ref("#/$defs/B", A=TEXT), ref("#/$defs/A", A=TEXT)),
        (ref("#/$defs/a/b", **{"a/b": TEXT}), ref("#/$defs/a~1b%20c", **{"a/b c": TEXT})),
        (ref("#/$defs/A/anyOf/1", A={"anyOf": [TEXT]}), ref("#/$defs/A/anyOf/0", A={"anyOf": [TEXT]})),
        (ref("#/$defs/A/type", A=TEXT), ref("#/$defs/A", A=True)),
        (ref("#b", A={"$anchor": "a"}), ref("#a", A={"$anchor": "a"})),
        (ref("b.json", A={"$id": "a.json"}), ref("a.json", A={"$id": "a.json"})),
        (ref("#/$defs/A", A={"allOf": [{"$ref": "#/$defs/A"}]}), ref("#")),
    ],
    "ref-remote": [
        (ref("https://example.com/a"), ref("https://example.com/a", A={"$id": "https://example.com/a"})),
    ],
    "pattern-unportable": [(with_argument({"pattern": "(?P<a>b)"}), with_argument({"pattern": "(?<a>b)"}))],
    "schema-unsatisfiable": [
        (with_argument({"minimum": 2, "maximum": 1}), with_argument({"minimum": 1, "maximum": 1})),
        (
            with_argument({**INTEGER, "exclusiveMinimum": 1, "exclusiveMaximum": 2}),
            with_argument({"type": "number", "exclusiveMinimum": 1, "exclusiveMaximum": 2}),
        ),
        (
            with_argument({"minLength": 2, "maxLength": 1}),
            with_argument({"not": {"minLength": 2, "maxLength": 1}}),
        ),
        (with_argument({"enum": []}), with_argument({"enum": [None]})),
        (with_argument({**INTEGER, "enum": ["1"]}), with_argument({**INTEGER, "enum": [1.0]})),
        (with_argument({**INTEGER, "const": True}), with_argument({**INTEGER, "const": 1})),
        (with_argument({"allOf": [TEXT, INTEGER]}), with_argument({"allOf": [{"type": "number"}, INTEGER]})),
        (
            with_input(required=["q"], additionalProperties=False),
            with_input(required=["q"], additionalProperties=False, patternProperties={"^q": TEXT}),
        ),
        (ref("#/$defs/A", A={"minLength": 2, "maxLength": 1}), ref("#/$defs/A", A={"minLength": 1})),
        *(
            (with_argument(schema, required=["q"]), with_argument(schema))
            for schema in (
                {"not": {}},
                {"oneOf": [TEXT, TEXT]},
                {"$ref": "#"},
                {**TEXT, "pattern": "^[a-f]{8}$", "maxLength": 7},
                {**INTEGER, "multipleOf": 10, "minimum": 1, "maximum": 9},
                {"type": "array", "items": {"enum": ["a"]}, "minItems": 2, "uniqueItems": True},
            )
        ),
        (with_argument(TEXT, required=["q"], maxProperties=0), with_argument(TEXT, maxProperties=0)),
        (
            with_argument({"$ref": "#/definitions/A", **INTEGER}, definitions={"A": TEXT}),
            with_argument(
                {"$ref": "#/definitions/A", **INTEGER}, definitions={"A": TEXT}, **{"$schema": DRAFT_07}
            ),
        ),
    ],
    "schema-refuses-own-value": [
        (with_argument({**INTEGER, "default": "10"}), with_argument({**INTEGER, "default": None})),
        (with_argument({"minimum": 1, "default": 0}), with_argument({"minimum": 0, "default": 0})),
        (with_argument({"enum": ["a"], "default": "b"}), with_argument({"enum": ["a"], "default": "a"})),
        (with_argument({**TEXT, "enum": ["a", 1]}), with_argument({"enum": ["a", 1]})),
    ],
    "required-undeclared": [
        (with_argument(TEXT, required=["query"]), with_argument(TEXT, required=["q"])),
        (
            with_argument({"type": "object", "required": ["a"]}),
            with_argument({**arguments(a=TEXT), "anyOf": [{"type": "object", "required": ["a"]}]}),
        ),
    ],
    "header-annotation-invalid": [
        (with_argument(header("My Region")), with_argument(header("My-Region"))),
        (with_argument(header("")), with_argument(arguments(a=header("A")))),
        (with_argument(header("A", type="number")), with_argument(header("A", type="integer"))),
        (
            with_argument({"anyOf": [header("A")]}),
            with_argument({**arguments(), "default": {"x-mcp-header": ""}}),
        ),
        ({"tools": [tool(a=header("A"), b=header("a"))]}, {"tools": [tool(a=header("A"), b=header("B"))]}),
    ],
    "host-tool-name-dot": [(with_fields(name="memory.find"), with_fields(name="memory_find"))],
    "host-tool-name-long": [(with_fields(name="f" * 59), with_fields(name="f" * 58))],
    "host-tool-name-over-limit": [(with_fields(name="f" * 65), with_fields(name="f" * 58))],
    "host-argument-untyped": [
        (with_argument({"properties": {"a": TEXT}}), with_argument(arguments(a={"properties": {}}))),
        (with_argument({"items": TEXT}), with_argument({"type": ["array", "null"], "items": TEXT})),
        (with_argument({"default": {}}), with_argument({"default": "a"})),
        (with_argument({"examples": [[1]]}), with_argument({"examples": [[1]], "enum": [[1]]})),
        (with_argument({"description": "A JSON object"}), with_argument({"description": "A JSON string"})),
        (with_argument({"description": 'As in {"a": 1}'}), with_argument({"description": "Any value"})),
        ({"tools": [tool(requestBody={})]}, {"tools": [tool(somebody={})]}),
        (
            {"tools": [tool(data={"anyOf": [{}, {"type": "null"}]})]},
            {"tools": [tool(data={"anyOf": [arguments(), {"type": "null"}]})]},
        ),
        (ref("#/$defs/A", A={"properties": {"a": TEXT}}), ref("#/$defs/A", A=arguments(a=TEXT))),
    ],
    "host-argument-name": [
        ({"tools": [tool(**{"ids[]": TEXT})]}, with_argument(arguments(**{"ids[]": TEXT}))),
        ({"tools": [tool(**{"a" * 65: TEXT})]}, {"tools": [tool(**{"a.b": TEXT})]}),
    ],
    "host-root-combinator": [
        (with_input(anyOf=[{"required": ["a"]}]), with_argument({"anyOf": [TEXT, INTEGER]})),
        (with_input(**{"not": {"required": ["a"]}}), {"tools": [tool(anyOf=TEXT)]}),
    ],
    "host-array-without-items": [
        (with_argument({"type": "array"}), with_argument({"type": "array", "items": {}})),
        (
            with_argument({"anyOf": [{"type": "array", "prefixItems": [TEXT]}]}),
            with_argument({**arguments(), "default": {"type": "array"}}),
        ),
    ],
    "host-old-dialect": [
        (
            with_argument({"type": "array", "items": [TEXT]}, **{"$schema": DRAFT_07}),
            with_argument({"type": "array", "items": TEXT}, **{"$schema": DRAFT_07}),
        ),
    ],
    "host-pattern-lookaround": [
        (with_argument({"pattern": "^(?!a)"}), with_argument({"pattern": r"\(?![(?=]"}))
    ],
    "host-enum-empty-string": [(with_argument({"enum": ["a", ""]}), with_argument({"enum": ["a", 0]}))],
    "host-properties-on-non-object": [
        (
            with_argument({"type": "array", "items": {}, "required": ["a"]}),
            with_argument({**arguments(a=TEXT), "type": ["object", "null"]}),
        ),
    ],
}


def linted(lists):
    return lint(contract_from_lists(lists))


@pytest.mark.parametrize(
    ("rule", "faulty", "correct"), [(rule, *pair) for rule, pairs in PAIRS.items() for pair in pairs]
)
def test_a_fault_gives_one_finding_and_its_twin_none(rule, faulty, correct):
    assert [finding.rule for finding in linted(faulty)] == [rule]
    assert linted(correct) == []


def test_every_rule_has_a_pair_and_a_source():
    rules = rules_by_group()["lint"]
    assert {rule.id for rule in rules} == {*PAIRS, "tool-list-too-large"}  # See test_tokens.py.
    assert all(rule.source.startswith("https://") for rule in rules)


def test_a_host_rule_names_the_host_and_is_an_error_if_the_whole_request_fails():
    one_tool_suffers = ("host-tool-name-long", "host-argument-untyped")
    for rule in rules_by_group()["lint"]:
        assert bool(rule.clients) == rule.id.startswith("host-")
        if rule.clients:
            [finding] = linted(PAIRS[rule.id][0][0])
            assert finding.level == ("warning" if rule.id in one_tool_suffers else "error")
            assert rule.clients[0] in finding.message


def test_a_modern_shape_is_an_error_only_in_the_legacy_era():
    findings = linted(with_fields(outputSchema={"type": "array"}))
    assert [(each.era, each.level) for each in in_era(findings, "legacy")] == [("legacy", "error")]
    assert list(in_era(findings, "modern")) == []


def test_an_ordinary_server_of_the_python_sdk_gets_no_finding():
    import anyio
    from mcp import Client
    from mcp.server import MCPServer
    from pydantic import BaseModel, Field

    class Colour(Enum):
        RED = "red"

    class Node(BaseModel):
        children: list["Node"] = []
        colour: Colour = Colour.RED

    server = MCPServer("ordinary")

    @server.tool()
    def search(
        tree: Node,
        anything: Any,
        rows: list,
        since: date | None = None,
        order: Literal[1, -1] = 1,
        limit: Annotated[int, Field(ge=1, le=50)] = 10,
        labels: dict[str, str] | None = None,
    ) -> list[Node]:
        """Searches."""

    @server.prompt()
    def greet(name: str) -> str: ...

    @server.resource("notes://{folder}/{+path}")
    def note(folder: str, path: str) -> str: ...

    async def listed():
        async with Client(server) as client:
            pages = (
                await client.list_tools(),
                await client.list_prompts(),
                await client.list_resource_templates(),
            )
        return {k: v for page in pages for k, v in page.model_dump(by_alias=True, exclude_none=True).items()}

    contract = contract_from_lists(anyio.run(listed))
    assert all((contract.tools, contract.prompts, contract.resource_templates))
    assert lint(contract) == []


def test_a_finding_names_the_tool_the_path_and_the_line(lockstep):
    rows = {"type": "array", "items": arguments(size={"exclusiveMinimum": True})}
    path = write("c.json", {"result": {"tools": [tool("first"), tool(rows=rows)]}})
    outcome = lockstep("lint", path, "--format", "json")
    [finding] = outcome.findings
    assert outcome.code == 1
    assert (finding["tool"], finding["side"], finding["path"]) == ("find", "input", "rows[].size")
    assert "exclusiveMinimum" in Path(finding["file"]).read_text().splitlines()[finding["line"] - 1]


def test_the_repos_contract_is_the_default_and_its_levels_apply(lockstep):
    write("contract/tools.contract.json", with_fields(name="a.b"))
    assert lockstep("lint").code == 1
    write_config(rules={"host-tool-name-dot": {"level": "warning", "reason": "Our users run Codex."}})
    assert lockstep("lint").code == 0


def test_the_short_form_is_not_asked_for_what_it_cannot_hold(lockstep):
    write("c.json", {"tools": [{"name": "find", "properties": {"tags": {"types": ["array"]}}}]})
    assert lockstep("lint", "c.json", "--format", "json").findings == []


def test_a_reference_bomb_and_a_catastrophic_pattern_are_never_run():
    definitions = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 4} for n in range(300)}
    definitions["d300"] = {"pattern": "^(a+)+$", "default": "a" * 80 + "!"}
    assert linted(ref("#/$defs/d0", **definitions)) == []


def test_many_references_to_a_large_schema_do_not_multiply_its_cost():
    properties = {f"p{n}": {"$ref": "#/$defs/A"} for n in range(5000)}
    assert linted(with_input(properties=properties, **{"$defs": {"A": {"const": [*range(100_000)]}}})) == []


def test_half_a_surrogate_pair_does_not_hide_a_fault():
    findings = linted(with_argument({"description": "\ud83d", "enum": ["\ud83d"], "minLength": "1"}))
    assert [finding.rule for finding in findings] == ["schema-invalid"]


KEYWORDS = st.sampled_from(
    sorted(
        {"$ref", "$id", "id", "$anchor", "$defs", "definitions", "type", "enum", "const", "default", "q"}
        | {"properties", "patternProperties", "required", "additionalProperties", "dependencies"}
        | {"items", "prefixItems", "allOf", "anyOf", "not", "if", "pattern", "x-mcp-header"}
        | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength"}
    )
)
ATOMS = st.sampled_from(
    [None, True, False, 0, 1.5, 10**400, "", "#", "#/properties/q", "object", "array", "(", "//[", "\ud83d"]
)
JUNK = st.recursive(
    ATOMS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYWORDS, inner, max_size=4)
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.dictionaries(KEYWORDS, JUNK, max_size=3),
    st.sampled_from([{}, {"$schema": DRAFT_04}, {"$schema": DRAFT_07}]),
)
def test_junk_never_crashes_lint_and_what_the_reference_library_refuses_is_an_error(schema, stamp):
    import jsonschema

    lists = with_argument(schema, **stamp)
    document = lists["tools"][0]["inputSchema"]
    reference = jsonschema.validators.validator_for(document, jsonschema.Draft202012Validator)
    findings = linted(lists)
    if not reference(reference.META_SCHEMA).is_valid(document):
        assert "error" in {finding.level for finding in findings}


def test_a_valid_contract_is_linted_without_the_slow_library():
    path = write("c.json", with_argument({**TEXT, "pattern": "^a", "default": "a"})).absolute()
    command = [sys.executable, "-X", "importtime", "-m", "mcp_lockstep", "lint", path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=True, timeout=60)
    assert b"jsonschema_rs" in done.stderr.split()
    assert b"jsonschema" not in done.stderr.split()
