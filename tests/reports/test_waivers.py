from dataclasses import replace
from pathlib import Path

import pytest
from checks.contract.builders import write_config

from mcp_lockstep.config import Config, load_config
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import Finding
from mcp_lockstep.reports.policy import RunScope, apply_policy

pytestmark = pytest.mark.usefixtures("in_tmp_path")

RULE = "schema-invalid"
FOUND = Finding(RULE, "error", "bad", server="one", era="legacy", transport="stdio", tool="find", path="q")
EVERYTHING = RunScope({"lint"}, {"one", "two"}, {"legacy", "modern"}, {"stdio", "http"})


def configured(**keys):
    servers = {name: {"command": ["unused"]} for name in ("one", "two")}
    return load_config(write_config(servers=servers, eras=["legacy", "modern"], **keys))


def waiving(**keys):
    return configured(waivers=[{"rule": RULE, "reason": "The SDK does this.", **keys}])


def test_without_a_policy_findings_stand_and_the_catalogue_is_not_loaded(monkeypatch):
    monkeypatch.delattr("mcp_lockstep.reports.policy.rule_modules")
    assert apply_policy([FOUND], Config(), EVERYTHING) == ((FOUND,), ())


def test_another_level_applies_and_is_noted():
    config = configured(rules={RULE: {"level": "warning", "reason": "Being mended."}})
    findings, [note] = apply_policy([FOUND], config, EVERYTHING)
    assert findings == (replace(FOUND, level="warning"),)
    assert "Being mended." in note


def test_waived_findings_are_counted_with_their_reason():
    other = replace(FOUND, tool="save")
    findings, [note] = apply_policy(
        [FOUND, replace(FOUND, era="modern"), other], waiving(tool="find"), EVERYTHING
    )
    assert findings == (other,)
    assert note.startswith("Waived 2 findings of schema-invalid")
    assert note.endswith("The SDK does this.")


@pytest.mark.parametrize(
    "keys", [{"server": "two"}, {"era": "modern"}, {"transport": "http"}, {"tool": "f"}, {"path": "r"}]
)
def test_a_waiver_that_matches_nothing_fails_on_its_line(keys):
    config = waiving(**keys)
    (standing, stale), _ = apply_policy([FOUND], config, EVERYTHING)
    assert standing == FOUND
    assert (stale.rule, stale.level, stale.file, stale.line) == (
        "waiver-stale",
        "error",
        "lockstep.yml",
        config.waivers[0].line,
    )


@pytest.mark.parametrize(
    ("keys", "ran"),
    [
        ({}, {"groups": {"wire"}}),
        ({}, {"servers": {"one"}}),
        ({"server": "two"}, {"servers": {"one"}}),
        ({"era": "modern"}, {"eras": {"legacy"}}),
        ({"transport": "http"}, {"transports": {"stdio"}}),
    ],
)
def test_a_waiver_is_not_stale_in_a_run_that_could_not_have_matched_it(keys, ran):
    assert apply_policy([], waiving(**keys), replace(EVERYTHING, **ran)) == ((), ())


def test_a_waiver_for_any_era_is_judged_in_each_and_told_how_to_narrow():
    [stale], _ = apply_policy([], waiving(), replace(EVERYTHING, eras={"legacy"}))
    assert "`era: modern`" in stale.message


def test_two_waivers_of_one_finding_are_both_in_use():
    config = configured(
        waivers=[{"rule": RULE, "reason": "a"}, {"rule": RULE, "reason": "b", "tool": "find"}]
    )
    assert apply_policy([FOUND], config, EVERYTHING)[0] == ()


@pytest.mark.parametrize(
    "entry",
    [
        "rules:\n  schema-invalld: {level: error, reason: x}",
        "waivers:\n  - {rule: schema-invalld, reason: x}",
    ],
)
def test_an_unknown_rule_is_named_with_its_line_and_a_suggestion(entry):
    Path("lockstep.yml").write_text(f"servers: {{one: {{command: [x]}}}}\n{entry}\n")
    with pytest.raises(
        InputError, match=r"lockstep.yml:3: .*'schema-invalld'; did you mean 'schema-invalid'\?"
    ):
        apply_policy([], load_config(Path("lockstep.yml")))
