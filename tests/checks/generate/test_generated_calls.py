import json

import jsonschema
import pytest
from driver.library import contract, generate, journal, library, play, rules

from mcp_lockstep.checks.generate.generated_calls import plan
from mcp_lockstep.config import Config, Generate
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.driver.error_text import ReportedFailure
from mcp_lockstep.search.trials import MOST_TRIALS, is_harmless, trials_for

TEXT = {"type": "string"}


def schema(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def called(tmp_path, *faults, **config):
    generate(library(*faults, env={"JOURNAL": str(tmp_path / "journal")}, sandbox=None), **config)
    return {event["tool"] for event in journal(tmp_path / "journal") if "tool" in event}


def test_without_a_sandbox_only_read_only_tools_are_called(tmp_path):
    assert called(tmp_path) == {"find_books", "get_book", "get_cover"}


def test_a_tool_allowed_by_name_is_called_too(tmp_path):
    assert called(tmp_path, "nothing-read-only", generate=Generate(allow=("add_book",))) == {"add_book"}


def test_the_plan_says_which_tools_are_left_out_and_why():
    safe = {"annotations": {"readOnlyHint": True}, "inputSchema": schema()}
    tools = (
        {**safe, "name": "look"},
        {**safe, "name": "write", "annotations": {"readOnlyHint": "true"}},
        {**safe, "name": "slow", "execution": {"taskSupport": "required"}},
        {**safe, "name": "fetch", "inputSchema": schema(url={"enum": ["https://github.com/"]})},
        {**safe, "name": "broken", "inputSchema": {"$ref": "#/nowhere"}},
    )
    planned = plan(Contract(tools), Config(generate=Generate(allow=("wriet",))), library(sandbox=None))
    assert list(planned.trials) == ["look"]
    for tool, word in {
        "write": "readOnlyHint",
        "slow": "task",
        "fetch": "harmless",
        "wriet": "'write'",
    }.items():
        assert word in planned.as_json()["left_out"][tool]
        assert any(tool in note and word in note for note in planned.notes)
    assert "broken" in planned.left_out


def test_each_handler_that_checks_nothing_is_one_finding():
    finding, of_writer = generate(library("nothing-checked"))
    assert of_writer.tool == "add_book"
    assert (finding.rule, finding.tool, finding.witness) == ("invalid-call-accepted", "find_books", {})
    assert "calls show this" in finding.message


def test_an_honest_refusal_under_the_code_for_internal_errors_is_no_finding():
    assert generate(library("throws-not-found")) == []


def test_a_pasted_case_expects_the_kind_of_refusal_that_the_tool_gives():
    [finding] = generate(library("refuses-by-protocol-error", "bound-unchecked"))
    assert play(library("refuses-by-protocol-error"), finding.evidence) == []


def test_a_failure_that_the_calls_before_it_caused_is_not_blamed_on_the_arguments():
    assert generate(library("second-add-raises"), generate=Generate(allow=("add_book",))) == []


def test_a_tool_that_hangs_is_called_once_and_the_next_still_runs(tmp_path):
    server = library("hangs", "bad-time", env={"JOURNAL": str(tmp_path / "journal")}, sandbox=None)
    assert rules(generate(server, timeout=3)) == ["call-unanswered", "timestamp-malformed"]
    assert sum(event.get("tool") == "get_book" for event in journal(tmp_path / "journal")) == 1


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("Invalid timezone: 'No time zone found with key lockstep'", -32602),
        ("Invalid time format. Expected HH:MM [24-hour format]", -32602),
        ("Access denied - path outside allowed directories: /x not in /y", None),
        ("ENOENT: no such file or directory, open 'x'", -32603),
        ("TypeError: fetch failed", -32603),
        ("fatal: not a git repository", -32603),
        ("Error executing tool get: Unknown city", None),
        ("Missing required environment variable: API_URL", None),
        ("An API key is required", -32602),
        ("Entity with name lockstep not found", -32603),
    ],
)
def test_a_refusal_for_reasons_of_the_domain_is_honest(text, code):
    failure = ReportedFailure(text, code)
    assert (failure.is_internal, failure.blames_the_shape(["limit"])) == (False, False)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("Cannot read properties of undefined (reading 'filter')", -32603),
        ("Internal error", -32000),
        ("'title'", -32603),
        ("Error executing tool get", None),
        ("'NoneType' object has no attribute 'lower'", None),
        ("java.lang.NullPointerException", None),
    ],
)
def test_what_languages_say_of_a_bug_is_an_internal_error(text, code):
    assert ReportedFailure(text, code).is_internal


def test_the_same_seed_gives_the_same_calls_and_another_gives_others():
    def calls(seed):
        return plan(contract(library()), Config(generate=Generate(seed=seed)), library()).trials

    assert calls(1) == calls(1) != calls(2)


def test_each_call_is_as_valid_or_invalid_as_it_claims():
    wide = schema(
        name={**TEXT, "minLength": 2, "maxLength": 4},
        tags={"type": "array", "items": TEXT, "maxItems": 3, "uniqueItems": True},
        place=schema(lat={"type": "number", "exclusiveMinimum": -90, "maximum": 90}),
        day={**TEXT, "format": "date"},
    )
    trials = trials_for(wide, "0", read_only=True)
    assert {each.kind for each in trials} >= {"minimal", "boundary", "empty", "non-ascii", "invalid"}
    validator = jsonschema.Draft202012Validator(wide)
    assert all(validator.is_valid(each.arguments) == (each.kind != "invalid") for each in trials)
    assert jsonschema.FormatChecker().conforms(trials[0].arguments["day"], "date")


def test_a_wide_schema_gets_a_bounded_number_of_calls():
    wide = schema(**{f"n{index}": {"type": "integer", "minimum": 1, "maximum": 9} for index in range(30)})
    trials = trials_for(wide, "0", read_only=True)
    assert (len(trials), trials[0].kind) == (MOST_TRIALS, "minimal")


def test_addresses_are_reserved_whatever_the_schema_suggests():
    real = {**TEXT, "default": "https://github.com/", "examples": ["https://github.com/"]}
    wide = schema(url=real, hostName=TEXT, ip_address=TEXT, page={**real, "format": "uri"})
    trials = trials_for(wide, "0", read_only=True)
    assert "github" not in json.dumps([each.arguments for each in trials])
    first = trials[0].arguments
    assert first["url"].startswith("https://example.invalid/")
    assert first["hostName"].endswith(".example.invalid")
    assert first["ip_address"] == "192.0.2.1"


@pytest.mark.parametrize(
    "arguments",
    [
        {"target": "https://github.com/"},
        {"target": "https://example.invalid@10.0.0.1/"},
        {"targets": ["127.0.0.1"]},
        {"to": "ann@github.com"},
        {"host": ""},
        {"host": "a"},
        {"host": 1},
        {"port": 1},
        {"pid": 1},
        {"server": "xxx"},
        {"path": "/"},
        {"path": "../x"},
        {"durationSeconds": 60},
        {"delay_ms": 60_000},
        {"count": 2**53 - 1},
    ],
)
def test_a_value_that_could_do_harm_is_never_sent(arguments):
    assert not is_harmless(arguments)


@pytest.mark.parametrize("name", ["url", "target"])
def test_a_pattern_that_asks_for_a_url_gets_a_reserved_one(name):
    [first, *_] = trials_for(schema(**{name: {**TEXT, "pattern": "^https?://\\S+$"}}), "0", read_only=True)
    assert first.arguments[name].startswith("https://example.invalid/")


def test_no_violation_is_one_that_sdks_turn_into_a_valid_value():
    lenient = schema(
        day={**TEXT, "format": "date"}, tags={"type": "array", "items": TEXT, "uniqueItems": True}
    )
    invalid = [each for each in trials_for(lenient, "0", read_only=True) if each.kind == "invalid"]
    assert {type(each.arguments["day"]) for each in invalid if "day" in each.arguments} == {str, dict}
    assert "uniqueItems" not in {each.keyword for each in invalid}


def test_a_tool_that_writes_gets_no_empty_name():
    assert {"prefix": ""} not in [
        each.arguments for each in trials_for(schema(prefix=TEXT), "0", read_only=False)
    ]
