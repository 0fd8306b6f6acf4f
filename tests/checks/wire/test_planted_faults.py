"""Each fault gives its one finding, and the servers that differ from it only in being right give none."""

import pytest
from checks.wire.planted import FAULTS, RIGHT

from mcp_lockstep.rules import all_rules, rules_by_group

pytestmark = pytest.mark.usefixtures("folder")

LINGERING = ("ignores-stdin-close", "ignores-sigterm", "orphaned-process")


@pytest.fixture
def check(folder, lockstep):
    # A case, so that what a handler writes is judged too.
    (folder / "case.yml").write_text("{tool: echo, arguments: {text: hello}, expect: {isError: false}}")
    return lambda: lockstep("check", "--cases", "case.yml", "--format", "json")


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_gives_one_finding(name, configure, check, survivors):
    rule, declared = FAULTS[name]
    limits = {"shutdown_seconds": 2 if rule in LINGERING else 20}
    configure(name, limits=limits, **({"eras": declared} if declared else {}))

    run = check()

    # A question that the case does not expect also fails the case.
    assert run.rules == [*["case-failed"] * (name == "SamplesUnasked"), rule], run.out
    assert run.code == (all_rules()[rule].level == "error")
    assert run.report["findings"][0]["server"] == "planted"
    assert run.report["findings"][0]["era"]
    assert not survivors()


@pytest.mark.parametrize("name", RIGHT)
def test_a_correct_server_gives_none(name, configure, check):
    configure(name, limits={"shutdown_seconds": 20})

    run = check()

    assert (run.code, run.report["findings"]) == (0, [])
    assert not [note for note in run.report["notes"] if "probe" in note]


def test_every_rule_has_a_planted_fault():
    in_test_hosts = {"slow-start", "list-late", "writes-working-directory"}
    assert {rule for rule, _ in FAULTS.values()} | in_test_hosts == {
        rule.id for group in ("wire", "messages") for rule in rules_by_group()[group]
    }
