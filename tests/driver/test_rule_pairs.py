"""Each rule fires on a server with its one fault, and the same run is silent on the correct twin."""

import pytest
from driver.library import KEY, generate, library, play, rules
from driver.test_reported_faults import REPORTED

from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.driver.leaks import check_case_files
from mcp_lockstep.rules import rules_by_group

FIND = "{tool: find_books, arguments: {query: Emma}}"
MISSING = "{tool: get_book, arguments: {title: Emma}, expect: {isError: true}}"
COVER = "{tool: get_cover}"
SHOWN_BY_A_CASE = [
    ("call-crashed", "dies", MISSING),
    ("call-unanswered", "hangs", MISSING),
    ("output-schema-violated", "wrong-structure", FIND),
    ("result-unchecked", "remote-reference", FIND),
    ("structured-content-missing", "text-only", FIND),
    ("text-fallback-missing", "structure-only", FIND),
    ("content-unreadable", "data-url", COVER),
    ("timestamp-malformed", "bad-time", COVER),
    ("embedded-resource-undeclared", "no-resources", COVER),
    ("result-too-large", "huge", COVER),
    ("secret-leaked", "token-in-error", MISSING),
    ("secret-leaked", "key-in-error", MISSING),
    ("secret-logged", "logs-key", COVER),
    ("token-returned", "session-token", COVER),
    ("stack-trace-leaked", "traceback", MISSING),
]
SHOWN_BY_GENERATED_CALLS = [
    ("valid-call-refused", "optional-demanded"),
    ("invalid-call-accepted", "required-unchecked"),
    ("valid-call-refused", "bound-off-by-one"),
    ("invalid-call-accepted", "bound-unchecked"),
    ("invalid-call-accepted", "prompt-unchecked"),
    ("handler-raised", "raises-on-empty"),
    ("non-ascii-broken", "ascii-only"),
    ("non-ascii-broken", "dies-on-non-ascii"),
    ("non-ascii-broken", "latin-1"),
    ("input-request-unanswerable", "asks-the-user"),
    ("output-schema-violated", "wrong-structure"),
    ("output-schema-violated", "result-refused-by-sdk"),
    ("stack-trace-leaked", "traceback"),
    ("timestamp-malformed", "bad-time"),
    ("call-crashed", "dies"),
    ("text-fallback-missing", "structure-only"),
]
FAULTS_OF_A_CASE = [
    (
        "case-failed",
        "{tool: get_cover, expect: {text: A map.}}",
        "{tool: get_cover, expect: {text: A cover.}}",
    ),
    ("case-unmatched", "{prompt: reveiw}", "{prompt: review, arguments: {title: Emma}}"),
    (
        "case-arguments-invalid",
        "{tool: find_books, arguments: {query: a, limit: 51}}",
        "{tool: find_books, arguments: {query: a, limit: 50}}",
    ),
]


@pytest.mark.parametrize(("rule", "fault", "case"), SHOWN_BY_A_CASE)
def test_a_case_shows_the_fault_and_nothing_else(rule, fault, case):
    findings = play(library(fault), case, timeout=3 if fault == "hangs" else 30)
    assert rules(findings) == [rule]
    assert KEY not in repr(findings)


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize("case", sorted({case for _, _, case in SHOWN_BY_A_CASE}))
def test_the_same_cases_are_silent_on_the_correct_twin(case, era):
    assert play(library(), case, era) == []


@pytest.mark.parametrize(("rule", "fault"), SHOWN_BY_GENERATED_CALLS)
def test_generated_calls_show_the_fault_once_with_a_case_that_reproduces_it(rule, fault):
    [finding] = generate(library(fault))
    assert finding.rule == rule
    failing = [each for each in play(library(fault), finding.evidence) if each.level == "error"]
    assert {rule, "case-failed", "call-crashed"} & set(rules(failing))


def test_a_stack_trace_is_found_in_a_failure_that_is_passed_off_as_a_success():
    assert rules(generate(library("traceback-as-success"))) == ["stack-trace-leaked", "failure-as-success"]


def test_a_warning_that_no_case_could_fail_on_gives_the_call_and_no_case():
    [finding] = generate(library("session-token"))
    assert (finding.rule, finding.tool, finding.witness) == ("token-returned", "get_cover", {})
    assert "expect:" not in finding.evidence


@pytest.mark.parametrize(
    "fault",
    [
        "optional-demanded",
        "bound-unchecked",
        "prompt-unchecked",
        "raises-on-empty",
        "latin-1",
        "structure-only",
    ],
)
def test_a_pasted_case_passes_once_the_fault_is_mended(fault):
    [finding] = generate(library(fault))
    assert play(library(), finding.evidence) == []


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_generated_calls_are_silent_on_the_correct_twin(era):
    assert generate(library(), era) == []


@pytest.mark.parametrize(("rule", "wrong", "right"), FAULTS_OF_A_CASE)
def test_a_wrong_case_is_found_and_its_twin_is_not(rule, wrong, right):
    server = library("bound-unchecked")
    assert (rules(play(server, wrong)), play(server, right)) == ([rule], [])


@pytest.mark.parametrize(("tail", "expected"), [("q7Lm2Z" * 6, ["secret-in-case"]), ("example" * 6, [])])
def test_a_credential_in_a_case_is_found_and_a_made_up_one_is_not(tmp_path, tail, expected):
    (tmp_path / "case.yml").write_text(f"tool: log_in\narguments: {{token: ghp_{tail}}}")
    assert rules(check_case_files(load_cases(tmp_path))) == expected


def test_no_rule_lacks_its_pair():
    paired = {row[0] for row in (*SHOWN_BY_A_CASE, *SHOWN_BY_GENERATED_CALLS, *FAULTS_OF_A_CASE)}
    rules = {rule.id for group in ("calls", "generate", "cases") for rule in rules_by_group()[group]}
    # In test_leaks.py, test_tokens.py and test_steps.py.
    elsewhere = {
        "secret-in-case",
        "token-passed-on",
        "deadline-missed",
        "cancellation-ignored",
        "not-drained",
    }
    # In wire/test_running_calls.py.
    elsewhere |= {"call-blocks-server", "cancellation-fatal", "parallel-call-lost", "parallel-call-refused"}
    elsewhere |= {"arguments-required", "call-metadata-refused"}
    # In compare/test_generated_sequences.py.
    elsewhere |= {"tool-not-reached"}
    # In checks/generate/test_everyday_bugs.py.
    elsewhere |= {"text-not-kept", "falsy-value-lost", "write-lost", "read-stale", "pages-wrong"}
    elsewhere |= {"listed-record-unknown", "failure-lingers", "session-disturbed", "session-memory-leak"}
    elsewhere |= {"setting-breaks-call", "setting-changes-answer", "busy-while-idle"}
    # In driver/test_results.py.
    elsewhere |= {"host-result-tokens"}
    # In upstream/.
    elsewhere |= {"request-not-allowed", "argument-not-allowed"}
    elsewhere |= {"refused-write-succeeds", "write-repeated", "upstream-failure-hidden"}
    assert paired | elsewhere | (rules & {row[1] for row in REPORTED}) == rules
