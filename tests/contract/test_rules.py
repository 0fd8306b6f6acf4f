"""Each rule about changes, beside a twin that is spelled differently and means the same."""

import pytest
from contract.contracts import INTEGER, NUMBER, STRING, closed, compare, record, tool

from mcp_lockstep.rules import rules_by_group


def tools(*entries):
    return {"tools": list(entries)}


def taking(schema):
    return tools(tool(inputSchema=schema))


def giving(schema):
    return tools(tool(outputSchema=schema))


def respelled(contract):
    """With a dialect stamp on each schema, a protocol default spelled out and every list reversed."""
    twin = {}
    for kind, entries in contract.items():
        twin[kind] = [
            {"annotations": {"openWorldHint": True} if kind == "tools" else {}} | e for e in entries[::-1]
        ]
        for entry in twin[kind]:
            for side in entry.keys() & {"inputSchema", "outputSchema"}:
                entry[side] = {
                    "allOf": [entry[side]],
                    "$schema": "https://json-schema.org/draft/2020-12/schema",
                }
    return twin


PROMPTS = {"prompts": [{"name": "p"}]}
RESOURCES = {"resources": [{"name": "r", "uri": "note://r"}]}

PAIRS = {
    "tool-removed": (tools(tool("a"), tool("b")), tools(tool("a"))),
    "tool-added": (tools(tool("a")), tools(tool("a"), tool("b"))),
    "argument-removed": (taking(record(a=STRING)), taking(record())),
    "argument-added": (taking(closed()), taking(closed(a=STRING))),
    "input-narrowed": (taking(record(a=STRING)), taking(record("b", a=STRING, b=STRING))),
    "input-widened": (taking(record("a", a=STRING)), taking(record(a=STRING))),
    "undeclared-arguments-refused": (taking(record()), taking(closed())),
    "output-schema-removed": (giving(record()), tools(tool())),
    "output-schema-added": (tools(tool()), giving(record())),
    "output-field-removed": (giving(closed("a", a=STRING, b=STRING)), giving(closed(b=STRING))),
    "output-field-added": (giving(closed(a=STRING)), giving(closed("b", a=STRING, b=STRING))),
    "output-widened": (giving(record(a=INTEGER)), giving(record(a=NUMBER))),
    "output-narrowed": (giving(record(a=STRING)), giving(record("a", a=STRING))),
    "description-changed": (taking(record(a=STRING)), taking(record(a=STRING | {"description": "A."}))),
    "title-changed": (tools(tool(title="Look")), tools(tool(title="Delete"))),
    "default-changed": (taking(record(a={"default": 0})), taking(record(a={"default": False}))),
    "format-changed": (taking(record(a=STRING)), taking(record(a=STRING | {"format": "uri"}))),
    "annotation-changed": (tools(tool()), tools(tool(annotations={"destructiveHint": False}))),
    "comparison-undecided": (taking(record(a={"$ref": "one.json"})), taking(record(a={"$ref": "two.json"}))),
    "task-support-narrowed": (tools(tool()), tools(tool(execution={"taskSupport": "required"}))),
    "prompt-removed": (PROMPTS, {}),
    "prompt-added": ({}, PROMPTS),
    "resource-removed": (RESOURCES, {}),
    "resource-added": ({}, RESOURCES),
}


@pytest.mark.parametrize("rule", PAIRS)
def test_the_rule_fires_alone(rule):
    assert [finding.rule for finding in compare(*PAIRS[rule])] == [rule]


@pytest.mark.parametrize("rule", PAIRS)
def test_its_twin_gets_no_finding(rule):
    for contract in PAIRS[rule]:
        assert compare(contract, respelled(contract)) == []


def test_every_rule_has_its_pair():
    # Only a file can be in the short form, so test_contract_files.py has that rule.
    # In checks/contract/test_whole_offer.py.
    of_the_offer = {
        "capability-lost",
        "capability-added",
        "instructions-changed",
        "tool-hidden",
        "tool-revealed",
    }
    assert PAIRS.keys() | {"no-longer-pinned"} | of_the_offer == {
        rule.id for rule in rules_by_group()["contract"]
    }
