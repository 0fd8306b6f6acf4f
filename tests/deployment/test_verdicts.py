"""Expected failures and reports, on results that need no harness."""

import re

import pytest
from deployment.sessions import write_config

from mcp_lockstep.config import load_config
from mcp_lockstep.deployment.conformance import conformance, refuse_unused_entries, with_expectations
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.findings import Status, Suite, SuiteResult

REQUIRED = {"legacy": ["ping", "tools-list"], "modern": ["caching", "tools-list"]}
RESULTS = [
    SuiteResult("ttl", Status.FAILED, "negative", part_of="caching"),
    SuiteResult("scope", Status.FAILED, "missing", part_of="caching"),
    SuiteResult("hints", Status.NOT_APPLICABLE, part_of="caching"),
    SuiteResult("order", Status.WARNING, "shuffled", part_of="tools-list"),
]


@pytest.fixture
def expecting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def config(entry):
        (tmp_path / "lockstep.yml").write_text(
            "servers: {a: {command: [a], http: {}}, b: {command: [b], http: {}}, local: {command: [c]}}\n"
            f"conformance:\n  expected_failures:\n    - {{{entry}, reason: A fault of the SDK.}}\n"
        )
        return load_config(tmp_path / "lockstep.yml")

    return config


@pytest.mark.parametrize(
    ("entry", "excused", "stale"),
    [
        ("scenario: caching", ["ttl", "scope"], False),
        ("scenario: caching, check: ttl, server: a, era: modern", ["ttl"], False),
        ("scenario: tools-list, check: order", ["order"], False),
        ("scenario: caching, server: b", [], False),
        ("scenario: tools-list, era: legacy", [], False),
        ("scenario: ping", [], False),
        ("scenario: tools-list", [], True),
        ("scenario: caching, check: hints", [], True),
        ("scenario: caching, check: misspelt", [], True),
    ],
)
def test_an_entry_excuses_only_what_it_names_and_must_excuse_something(expecting, entry, excused, stale):
    config = expecting(entry)
    refuse_unused_entries(config, REQUIRED)
    results = list(with_expectations(RESULTS, config, "a", "modern", REQUIRED))
    assert [result.name for result in results if result.status is Status.EXPECTED] == excused
    added = [(result.status, result.detail.split()[0]) for result in results[len(RESULTS) :]]
    assert added == [(Status.FAILED, "lockstep.yml:4:")] * stale


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("scenario: cashing", "'caching'"),
        ("scenario: ping, era: modern", "never run"),
        ("scenario: ping, server: local", "never run"),
    ],
)
def test_an_entry_that_no_run_would_judge_is_refused_with_its_line(expecting, entry, cause):
    with pytest.raises(InputError, match=rf"^lockstep\.yml:4: .*{cause}"):
        refuse_unused_entries(expecting(entry), REQUIRED)


def test_only_a_pass_is_reported_as_one(session, tmp_path):
    write_config(tmp_path)
    results = [SuiteResult(status.name, status, "why") for status in Status if status is not Status.FAILED]
    run = session(lambda config: [Suite.of("a", results)])
    assert run.code == 0
    assert "a: 1 passed, 0 failed, 1 not applicable, 1 expected failure, 1 warning" in run.output
    assert run.named("passed") == ["PASSED"]
    assert '<testsuites tests="4" failures="0" skipped="3">' in run.junit
    assert re.search("^warning ", run.output, re.MULTILINE)  # What marks the cell in test.sh's grid.


def test_an_error_keeps_earlier_results_and_its_text_stays_text(session, tmp_path):
    write_config(tmp_path)

    def results():
        yield SuiteResult("first", Status.PASSED)
        raise ServerError("<b>\x1b[2J\x00\n::error::forged")

    run = session(lambda config: [Suite.of("a", results())])
    assert (run.code, run.verdicts()) == (1, {"first": "passed", "run": "failed"})
    assert run.detail("run").startswith("<b>\\u001b[2J\\u0000")
    assert not re.search("\x1b|::error", run.output)


def test_a_repo_without_an_http_server_is_told_so(session, tmp_path):
    write_config(tmp_path, servers={"local": {"command": ["server"]}})
    run = session(conformance)
    assert run.code == 2
    assert "no server has `http`" in run.output
