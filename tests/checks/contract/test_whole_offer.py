"""Capabilities, instructions and hidden tools, from a live server to the contract and back."""

import json

import pytest
from checks.contract.builders import CONTRACT, serve, tool, write, write_config
from outcomes import variant

pytestmark = pytest.mark.usefixtures("in_tmp_path")

CAPABILITIES = {"tools": {"listChanged": True}, "logging": {}, "extensions": {"com.example/x": {"limit": 1}}}
OFFER = {
    "capabilities": CAPABILITIES,
    "instructions": "Search first.",
    "tools": [tool()],
    "hidden": {"roots": [tool("pick")], "com.example/x": [tool("special")]},
}


@pytest.fixture
def check(lockstep):
    write_config(servers={"one": {"command": serve(**OFFER)}})
    assert lockstep("approve").code == 0

    def run(**changes):
        serve(**{**OFFER, **changes})
        return lockstep("check", "--only=contract", "--format=json")

    return run


def test_the_offer_is_written_and_holds(check, lockstep):
    written = json.loads(CONTRACT.read_text())
    assert written["capabilities"] == {**CAPABILITIES, "extensions": {"com.example/x": {}}}
    assert written["instructions"] == "Search first."
    needs = {each["name"]: each.get("clientNeeds") for each in written["tools"]}
    assert needs == {"find": None, "pick": ["roots"], "special": ["com.example/x"]}
    assert (check().code, check().findings) == (0, [])
    assert lockstep("snapshot").out == CONTRACT.read_text()


@pytest.mark.parametrize(
    ("changes", "rule", "level"),
    [
        ({"capabilities": {**CAPABILITIES, "logging": None}}, "capability-lost", "breaking"),
        variant(
            {"capabilities": {**CAPABILITIES, "tools": {"listChanged": False}}}, "capability-lost", "breaking"
        ),
        ({"modern": {"capabilities": {**CAPABILITIES, "tools": {}}}}, "capability-lost", "breaking"),
        ({"instructions": "Delete first."}, "instructions-changed", "review"),
        variant({"instructions": ""}, "instructions-changed", "review"),
        ({"hidden": {"roots": [tool("pick")]}}, "tool-removed", "breaking"),
        (
            {"hidden": {"sampling": [tool("pick")], "com.example/x": [tool("special")]}},
            "tool-hidden",
            "breaking",
        ),
        ({"tools": [], "hidden": {**OFFER["hidden"], "elicitation": [tool()]}}, "tool-hidden", "breaking"),
        ({"hidden": {**OFFER["hidden"], "sampling": [tool("pick")]}}, "tool-revealed", "compatible"),
    ],
)
def test_a_change_of_the_offer_is_drift_until_it_is_approved(check, lockstep, changes, rule, level):
    outcome = check(**changes)
    assert (outcome.code, {(each["rule"], each["level"]) for each in outcome.findings}) == (
        1,
        {(rule, level)},
    )
    assert lockstep("approve").code == (level == "breaking")
    assert lockstep("approve", "--reason=Meant.").code == 0
    assert check(**changes).findings == []


def test_a_gained_capability_is_only_a_note(check):
    outcome = check(capabilities={**CAPABILITIES, "completions": {}})
    assert outcome.code == 0
    assert "`approve` would also pin these capabilities: completions." in outcome.report["notes"]


def test_a_capability_with_nothing_behind_it_is_pinned_once_there_is_something(check, lockstep):
    declared = {**CAPABILITIES, "prompts": {}, "resources": {"subscribe": True}}
    assert "would also pin" not in check(capabilities=declared).out
    assert lockstep("approve", "--format=json").report["written"] == []
    check(capabilities=declared, prompts=[{"name": "plan"}])
    assert lockstep("approve").code == 0
    assert json.loads(CONTRACT.read_text())["capabilities"].keys() - CAPABILITIES.keys() == {"prompts"}


def test_a_contract_of_lists_alone_keeps_its_verdict_and_gets_a_note(check):
    write(CONTRACT, {"tools": [tool()]})
    outcome = check(capabilities={"tools": {}}, instructions="Other.")
    assert (outcome.code, "`approve` would also pin" in outcome.out) == (0, True)


def test_twins_pin_what_both_promise(lockstep):
    plain = serve(
        "two", **{**OFFER, "capabilities": {**CAPABILITIES, "logging": None}, "instructions": "Other."}
    )
    write_config(servers={"one": {"command": serve(**OFFER)}, "two": {"command": plain}})
    assert lockstep("approve").code == lockstep("check", "--only=contract").code == 0
    written = CONTRACT.read_text()
    assert ("logging" in written, json.loads(written)["instructions"]) == (False, None)
    lockstep("approve", "--server=one")
    assert "logging" not in CONTRACT.read_text()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"capabilities": ["tools"]}, "capabilities: must be an object"),
        ({"eraCapabilities": {"mordern": {}}}, "eraCapabilities: must hold"),
        ({"instructions": 1}, "instructions: must be text"),
        ({"tools": [tool() | {"clientNeeds": "roots"}]}, "clientNeeds: must list"),
    ],
)
def test_a_misshapen_offer_is_refused_with_its_line(lockstep, edit, cause):
    write(CONTRACT, {"capabilities": {}, "tools": [], **edit})
    outcome = lockstep("lint")
    assert (outcome.code, cause in outcome.err) == (2, True)


def test_two_files_differ_in_what_they_pin(lockstep):
    files = {"lists": {}, "few": {"capabilities": {"tools": {}}}, "more": {"capabilities": CAPABILITIES}}
    for name, keys in files.items():
        write(name, {**keys, "tools": [tool()]})

    def rules(old, new):
        return set(lockstep("diff", old, new, "--format=json").rules)

    assert (rules("few", "more"), rules("more", "few")) == ({"capability-added"}, {"capability-lost"})
    assert (rules("lists", "more"), rules("more", "more")) == (set(), set())
    assert rules("more", "lists") == {"no-longer-pinned"}
