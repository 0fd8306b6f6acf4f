"""Each fault around a running call gives its one finding, and its correct twin gives none."""

import pytest
from outcomes import variant

from mcp_lockstep.checks.generate import sequence_calls

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def generate(lockstep, planted, monkeypatch):
    # These tools are slow on purpose, and no fault here needs a sequence of calls.
    monkeypatch.setattr(sequence_calls, "CALLS_FOR_EACH_TOOL", 1)
    return lambda name, era, *options: lockstep(
        "check", "--only", "generate", "--era", era, "--format", "json", *options, "--", *planted(name)
    )


@pytest.mark.parametrize(
    ("name", "era", "rule", "level"),
    [
        ("DiesWhenCancelled", "legacy", "cancellation-fatal", "error"),
        ("DiesWhenACancelledCallReturns", "modern", "cancellation-fatal", "error"),
        variant("DiesOnALateCancellation", "legacy", "cancellation-fatal", "error"),
        ("Blocks", "legacy", "call-blocks-server", "warning"),
        variant("Blocks", "modern", "call-blocks-server", "warning"),
        ("DiesOfParallelCalls", "legacy", "parallel-call-lost", "error"),
        ("MixesUpParallelCalls", "modern", "parallel-call-lost", "error"),
        ("RefusesParallelCalls", "legacy", "parallel-call-refused", "warning"),
        ("NeedsArguments", "legacy", "arguments-required", "warning"),
        ("NeedsNumericTokens", "modern", "call-metadata-refused", "error"),
    ],
)
def test_a_planted_fault_gives_one_finding(name, era, rule, level, generate):
    run = generate(name, era)

    found = [(each["rule"], each["level"], each["witness"]) for each in run.report["findings"]]
    assert found == [(rule, level, {})], run.out


@pytest.mark.parametrize(
    ("name", "era"), [("Threaded", "modern"), ("Quick", "legacy"), ("SlowAtEverything", "legacy")]
)
def test_a_correct_server_gives_none(name, era, generate):
    run = generate(name, era)

    assert (run.code, run.report["findings"]) == (0, [])


def test_a_resource_that_blocks_is_named(generate):
    (finding,) = generate("BlocksOnAResource", "legacy").report["findings"]

    assert (finding["rule"], finding["resource"]) == ("call-blocks-server", "note://1")


def test_a_ping_that_is_lost_during_a_call_is_an_error(generate):
    assert generate("LosesWhatArrivesDuringACall", "legacy", "--timeout", "3").rules == ["parallel-call-lost"]


def test_a_tool_that_writes_is_cancelled_only_once_it_is_allowed(generate):
    assert "no tool was called" in generate("WritesAndDiesWhenCancelled", "legacy", "--no-sandbox").err
    allowed = generate("WritesAndDiesWhenCancelled", "legacy", "--no-sandbox", "--allow", "left")
    assert allowed.rules == ["cancellation-fatal"]
