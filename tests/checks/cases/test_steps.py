"""Each assertion of a failure case passes on a correct server, and fails on one with the fault it is for."""

import sys

import pytest
from checks.wire.auth.parcels import CELLS, play, repo, rules

from mcp_lockstep.checks.cases import check_cases
from mcp_lockstep.rules import rule_modules, rules_by_group

SHIP = "tool: ship_parcel, arguments: {key: k1}"
FAILS = "expect: {isError: true}"
HURRIED = "env: {DEADLINE: '0.3'}"
# A faulty server never ends these waits, so only the correct one needs a generous limit.
CANCEL = f"{{{SHIP}, interrupt: cancel, within: LIMIT, observe: {{log: {{contains: cancelled}}}}}}"
STALL = f"{{{SHIP}, {HURRIED}, upstream: {{fault: stall}}, within: LIMIT, {FAILS}, observe: {{open: 0}}}}"
DRIP = f"{{{SHIP}, {HURRIED}, upstream: {{fault: drip}}, within: LIMIT, {FAILS}}}"
HANG = f"{{{SHIP}, {HURRIED}, upstream: {{fault: hang}}, {FAILS}, observe: {{log: {{contains: timeout}}}}}}"
REPLAY = (
    f"{{{SHIP}, upstream: [{{fault: lose-reply}}, {{}}], observe: {{requests: {{length: 2}}, effects: 1}}}}"
)
MALFORMED = f"{{{SHIP}, upstream: {{fault: malformed}}, {FAILS}}}"
CLOSE = f"{{{SHIP}, upstream: {{fault: close}}, {FAILS}, observe: {{effects: 1}}}}"
OUTAGE = (
    f"{{{SHIP}, upstream: {{status: 503}}, {FAILS}, observe: {{effects: 0, log: {{contains: carrier}}}}}}"
)
SIGTERM = f"{{steps: [{{{SHIP}, interrupt: sigterm}}, {{tool: list_parcels, observe: {{effects: 1}}}}]}}"
PLANTED = [
    ("no-deadline", STALL, "deadline-missed", "no answer within 2 s"),
    ("deadline-per-read", DRIP.replace("'0.3'", "'1.5'"), "deadline-missed", "no answer within 2 s"),
    ("vague-log", HANG, "case-failed", 'observe.log: expected to contain "timeout"'),
    ("vague-log", CANCEL, "case-failed", 'observe.log: expected to contain "cancelled"'),
    ("new-key-on-retry", REPLAY, "case-failed", "observe.effects: expected 1, got 2"),
    ("new-key-on-retry", CLOSE, "case-failed", "observe.effects: expected 1, got 2"),
    ("trusts-carrier", MALFORMED, "case-failed", "expected a tool error, got success"),
    ("trusts-carrier", OUTAGE, "case-failed", "expected a tool error, got success"),
    ("dies-on-cancel", CANCEL, "call-crashed", "after the cancellation the server exited with code 1"),
    ("drops-calls", SIGTERM, "not-drained", "with a call in flight, the server exited with code 0"),
    ("dirty-exit", SIGTERM, "not-drained", "answered its call, but exited with code 3"),
]
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("mcp_lockstep.checks.cases.SETTLE_SECONDS", 0.1)


@pytest.mark.parametrize(("era", "transport"), CELLS)
def test_a_correct_server_passes_every_case(tmp_path, era, transport):
    text = f"[{', '.join([REPLAY, MALFORMED, CLOSE, OUTAGE, CANCEL, SIGTERM, STALL, DRIP, HANG])}]"
    assert play(repo(tmp_path), text.replace("LIMIT", "30"), era, transport) == []


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize(("fault", "case", "rule", "words"), PLANTED, ids=[each[0] for each in PLANTED])
def test_one_fault_gives_one_finding(tmp_path, fault, case, rule, words):
    limit = "2" if rule == "deadline-missed" else "30"
    [finding] = play(repo(tmp_path, fault), case.replace("LIMIT", limit), transport="stdio")
    assert (finding.rule, finding.tool, finding.line) == (rule, "ship_parcel", 1)
    assert words in finding.message


@pytest.mark.parametrize(("era", "transport"), CELLS)
def test_an_ignored_cancellation_is_found(tmp_path, era, transport):
    found = play(repo(tmp_path, "ignores-cancel"), CANCEL.replace("LIMIT", "2"), era, transport)
    assert [(each.rule, each.era, each.transport) for each in found] == [
        ("cancellation-ignored", era, transport)
    ]


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_server_that_dies_of_sigterm_is_found(tmp_path, transport):
    assert rules(play(repo(tmp_path, "no-handler"), SIGTERM, transport=transport)) == ["not-drained"]


def test_a_server_that_outstays_its_budget_is_found(tmp_path):
    [finding] = play(repo(tmp_path, "stays", limits={"shutdown_seconds": 0.2}), SIGTERM)
    assert (finding.rule, finding.message[-22:]) == ("not-drained", "still runs 0.2 s later")


def test_a_call_that_never_reaches_the_upstream_is_not_taken_for_cancelled(tmp_path):
    [finding] = play(repo(tmp_path), "{tool: list_parcels, interrupt: cancel, within: 30}")
    assert "no upstream request was open to interrupt: the server answered with a result" in finding.message


@pytest.mark.usefixtures("impatient")
def test_the_log_of_an_earlier_step_does_not_count(tmp_path, monkeypatch):
    monkeypatch.setattr("mcp_lockstep.checks.cases.SETTLE_SECONDS", 1)
    later = "{tool: list_parcels, observe: {log: {contains: carrier}}}"
    [finding] = play(repo(tmp_path), f"steps: [{OUTAGE}, {later}]", transport="stdio")
    assert finding.tool == "list_parcels"


def test_a_script_and_an_environment_end_with_their_case(tmp_path):
    slower = f"{{{SHIP}, upstream: {{delay: 0.5}}, observe: {{requests: {{length: 1}}}}}}"
    assert play(repo(tmp_path), f"[{HANG}, {{{SHIP}}}, {slower}]", transport="stdio") == []


def test_captured_values_reach_the_script_and_what_is_observed(tmp_path):
    text = """
    steps:
      - {tool: add_parcel, arguments: {label: a}, capture: {word: {regex: '\\w+'}}}
      - tool: ship_parcel
        arguments: {key: "{word}"}
        upstream: {body: {id: "{word}"}}
        expect: {text: Shipped as Added.}
        observe: {requests: [{path: /shipments, body: {parcels: 1}, headers: {idempotency-key: "{word}"}}]}
    """
    assert play(repo(tmp_path), text, transport="stdio") == []


@pytest.mark.parametrize(
    ("fault", "delay", "limit", "found"),
    [("one-at-a-time", 2, 0.5, ["deadline-missed"]), ("none", 0.5, 30, [])],
)
def test_steps_together_overlap_and_each_keeps_its_own_deadline(tmp_path, fault, delay, limit, found):
    slow, quick = f"{{{SHIP}, upstream: {{delay: {delay}}}}}", f"{{tool: list_parcels, within: {limit}}}"
    text = f"steps: [together: [{slow}, {quick}]]"
    assert rules(play(repo(tmp_path, fault), text, transport="stdio")) == found


def test_every_rule_has_a_planted_fault():
    tested = {rule for _, _, rule, _ in PLANTED} | {"cancellation-ignored"}
    tested |= {"case-unmatched", "case-arguments-invalid"}  # In driver/test_rule_pairs.py.
    assert {
        rule.id for rule in rules_by_group()["cases"] if rule_modules()[rule.id] == check_cases.__module__
    } <= tested
