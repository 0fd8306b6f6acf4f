from dataclasses import replace

import pytest
from checks.contract.builders import TEXT, arguments, at_least, tool

from mcp_lockstep.checks.contract.drift import (
    DRIFT_LEVELS,
    advice,
    check_contract,
    disagreements,
    lint_servers,
    merged,
)
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import contract_from_document, contract_from_lists
from mcp_lockstep.documents import parse
from mcp_lockstep.rules import group_of, rules_by_group

pytestmark = pytest.mark.usefixtures("in_tmp_path")

CONFIG = Config(servers={name: Server(name) for name in ("py", "ts", "go")})
SCOPED = replace(CONFIG, tools={"beta": ("ts", "go")})


def contract(*tools):
    return contract_from_lists({"tools": tools})


def served(**servers):
    return {(name, era): contract(*tools) for name, tools in servers.items() for era in ("legacy", "modern")}


def summary(findings):
    return [(finding.rule, finding.server, finding.tool) for finding in findings]


def test_servers_that_equal_the_contract_by_meaning_pass():
    respelt = tool(q={"$ref": "#/$defs/Q"})
    respelt["inputSchema"]["$defs"] = {"Q": TEXT}
    snapshots = served(py=[tool(q=TEXT)], ts=[respelt])
    assert check_contract(snapshots, contract(tool(q=TEXT)), CONFIG) == disagreements(snapshots, CONFIG) == []
    assert advice([]) == ()


def test_even_a_compatible_change_is_drift_and_fails():
    findings = check_contract(served(py=[tool(), tool("more")]), contract(tool()), CONFIG)
    assert [(each.level, each.era) for each in findings] == [
        ("compatible", "legacy"),
        ("compatible", "modern"),
    ]
    assert findings[0].level in DRIFT_LEVELS
    assert group_of(findings[0]) == "contract"
    assert advice(findings)[0].endswith("run: mcp-lockstep approve")
    drifted = [each.server for each in findings]
    assert "make it in steady too" in advice(findings, servers=[*drifted, "steady"])[0]


def test_drift_names_its_server_and_is_not_reported_again_as_disagreement(monkeypatch):
    monkeypatch.setenv("MCP_LOCKSTEP_COMMAND", "bash test.sh mcp-lockstep")
    findings = check_contract(served(py=[at_least(1)], ts=[at_least(2)]), contract(at_least(1)), CONFIG)
    assert {(each.level, each.server) for each in findings} == {("breaking", "ts")}
    [note] = advice(findings, ["--", "my server"])
    assert note.endswith(
        """bash test.sh mcp-lockstep approve --reason "why clients must adapt" -- 'my server'"""
    )


def test_true_is_not_taken_for_one():
    snapshots = served(py=[tool(q={"const": 1})], ts=[tool(q={"const": True})])
    assert {each.server for each in check_contract(snapshots, snapshots["py", "legacy"], CONFIG)} == {"ts"}


def test_servers_must_agree_on_what_a_short_contract_leaves_open():
    short = contract_from_document(
        parse(b'[{"name": "find", "properties": {"q": {"types": ["string"]}}}]', "c")
    )
    assert check_contract(served(py=[at_least(1)], ts=[at_least(1)]), short, CONFIG) == []
    findings = check_contract(served(py=[at_least(1)], ts=[at_least(2)]), short, CONFIG)
    assert summary(findings) == [("servers-disagree", "ts", "find")]


ALIKE = served(py=[tool()], ts=[tool(), at_least(1, "beta")], go=[tool(), at_least(1, "beta")])
DISAGREEING = {
    "eras-disagree": (ALIKE | {("py", "modern"): contract(tool(q=TEXT))}, "py", "find"),
    "servers-disagree": (ALIKE | served(go=[tool(), at_least(2, "beta")]), "go", "beta"),
    "tool-out-of-scope": (ALIKE | served(py=[tool(), tool("beta")]), "py", "beta"),
}


@pytest.mark.parametrize("rule", DISAGREEING)
def test_one_disagreement_has_one_rule_and_its_twin_none(rule):
    snapshots, server, name = DISAGREEING[rule]
    assert set(summary(disagreements(snapshots, SCOPED))) == {(rule, server, name)}
    assert disagreements(ALIKE, SCOPED) == []


def test_every_rule_of_this_area_has_its_pair():
    elsewhere = {"transports-disagree"}  # In wire/http/test_started.py.
    assert set(DISAGREEING) == {rule.id for rule in rules_by_group()["agreement"]} - elsewhere


def test_a_scoped_tool_is_merged_and_expected_only_of_its_servers():
    whole = merged(ALIKE, SCOPED)
    assert list(whole.by_key()) == ["find", "beta"]
    assert check_contract(ALIKE, whole, SCOPED) == []
    assert {each.server for each in check_contract(ALIKE, whole, CONFIG)} == {"py"}


@pytest.mark.parametrize(
    ("kind", "key", "entry"),
    [
        ("prompts", "prompts", {"name": "tidy"}),
        ("resources", "resources", {"uri": "notes://all", "name": "all"}),
        ("resourceTemplates", "resources", {"uriTemplate": "notes://{id}", "name": "note"}),
    ],
)
def test_a_prompt_or_resource_is_scoped_as_a_tool_is(kind, key, entry):
    config = replace(CONFIG, **{key: {next(iter(entry.values())): ("ts", "go")}})

    def offering(**entries):
        lists = {name: {"tools": [tool()], kind: entries.get(name, [])} for name in config.servers}
        return {(name, "modern"): contract_from_lists(each) for name, each in lists.items()}

    def found(snapshots, config=config):
        return {(each.rule, each.server) for each in disagreements(snapshots, config)}

    alike = offering(ts=[entry], go=[entry])
    assert merged(alike, config).lists()[kind] == (entry,)
    assert check_contract(alike, merged(alike, config), config) == []
    assert found(alike) == set() != found(alike, CONFIG)
    assert found(offering(py=[entry], ts=[entry], go=[entry])) == {("tool-out-of-scope", "py")}
    assert found(offering(ts=[entry], go=[entry | {"title": "Other"}])) == {("servers-disagree", "go")}


def test_an_sdks_wrapper_around_a_legacy_result_is_no_disagreement():
    def snapshots(inner):
        wrapper = arguments(result=inner) | {"required": ["result"]}
        schemas = {"legacy": wrapper, "modern": {"type": "array", "items": TEXT}}
        return {("ts", era): contract(tool() | {"outputSchema": schema}) for era, schema in schemas.items()}

    alike = snapshots({"type": "array", "items": TEXT})
    assert disagreements(alike, CONFIG) == check_contract(alike, merged(alike, CONFIG), CONFIG) == []
    assert lint_servers(alike) == []
    assert summary(disagreements(snapshots(TEXT), CONFIG))[0] == ("eras-disagree", "ts", "find")


def test_task_support_is_kept_although_only_the_legacy_era_can_state_it():
    tasked = contract(tool() | {"execution": {"taskSupport": "optional"}})
    snapshots = {("ts", "legacy"): tasked, ("ts", "modern"): contract(tool())}
    assert merged(snapshots, CONFIG) == tasked
    assert disagreements(snapshots, CONFIG) == check_contract(snapshots, tasked, CONFIG) == []
    assert [each.era for each in check_contract(served(ts=[tool()]), tasked, CONFIG)] == ["legacy"]


def test_lint_names_each_server_and_era_that_has_the_fault():
    findings = lint_servers(served(py=[tool()], ts=[tool(), tool()]))
    assert [(each.server, each.era) for each in findings] == [("ts", "legacy"), ("ts", "modern")]
