"""Each fault gives its one finding, and the servers that differ from it only in being right give none."""

import sys

import pytest
from checks.wire.http.planted import FAULTS, RIGHT, SERVERS, STARTED

from mcp_lockstep.rules import all_rules, rules_by_group

pytestmark = pytest.mark.usefixtures("folder")

LINGERING = ("http-connection-leak", "ignores-sigterm")


@pytest.fixture
def check(folder, lockstep):
    # A case, so that a call's stream is judged too.
    (folder / "case.yml").write_text("{tool: route, arguments: {text: ' é'}, expect: {text: ' é'}}")
    return lambda *more: lockstep("check", "--heavy", "--format", "json", *more)


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_gives_one_finding(name, declare, serve, http_command, planted, check, survivors):
    rule, more = FAULTS[name], ["--generate"] if "Param" in name else []
    if rule == "http-binding" and sys.platform != "linux":
        pytest.skip("only Linux can hold a socket on every address to loopback")
    server = (
        {"http": {"command": http_command(name)}} if name in STARTED else {"url": serve(SERVERS[name]).url}
    )
    if rule == "transports-disagree":
        server["command"] = planted("Correct")
    declare(server, shutdown_seconds=1 if rule in LINGERING else 20)

    run = check(*more)

    assert set(run.rules) == {rule}, run.out
    eras = [finding["era"] for finding in run.report["findings"]]
    assert len(eras) == len(set(eras))
    assert run.code == (all_rules()[rule].level == "error")
    assert not survivors()


@pytest.mark.parametrize("name", RIGHT)
def test_a_correct_server_gives_none(name, declare, serve, check):
    declare({"url": serve(RIGHT[name]).url})

    run = check("--cases", "case.yml", *(["--generate"] if name == "Handler" else []))

    assert (run.code, run.report["findings"]) == (0, [])
    assert not [note for note in run.report["notes"] if "probe" in note]


def test_a_correct_server_that_the_gate_starts_gives_none(declare, http_command, planted, check, survivors):
    declare({"command": planted("Correct"), "http": {"command": http_command("SameAsStdio")}})

    run = check()

    assert (run.code, run.report["findings"]) == (0, [])
    assert [(each["transport"], each["era"]) for each in run.report["tested"]] == [
        (transport, era) for transport in ("stdio", "http") for era in ("legacy", "modern")
    ]
    assert not survivors()


def test_every_rule_has_a_planted_fault():
    assert set(FAULTS.values()) >= {rule.id for rule in rules_by_group()["http"]}
