import sys

import pytest
from driver.library import cases, contract, journal, library, play, rules

from mcp_lockstep.checks.case_coverage import coverage
from mcp_lockstep.errors import ServerError

ADD = "- {tool: add_book, arguments: {title: Emma}, expect: {text: The shelf holds 1.}}\n"
MISSING = "- {tool: get_book, arguments: {title: Emma}, expect: {isError: true}}\n"
FAILING = "- {name: last, tool: get_cover, expect: {text: A map.}}\n"


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_tools_prompts_and_resources_pass_on_a_correct_server(era):
    text = """
    - files: {shelf.txt: Emma}
      steps:
        - {tool: find_books, arguments: {query: Em}, capture: {title: "structuredContent.titles[0]"}}
        - {prompt: review, arguments: {title: "{title}"}, expect: {text: Review Emma.}}
        - {resource: "books://shelf", expect: {text: Emma}}
    - {tool: find_books, expect: {isError: true}}
    - {tool: burn_books, expect: {error: {code: -32602}}}
    """
    assert play(library(), text, era) == []


def test_a_failure_names_its_case_step_and_difference():
    [finding] = play(library(), ADD + FAILING)
    assert (finding.case, finding.file, finding.line, finding.tool) == ("last", "cases.yml", 2, "get_cover")
    assert (finding.server, finding.era) == ("library", "modern")
    assert finding.message == 'text: expected "A map.", got "A cover."'


@pytest.mark.parametrize(
    "step",
    [
        "{tool: get_book, arguments: {title: Emma}}",
        "{tool: get_book, arguments: {title: Emma}, expect: {error: {}}}",
        "{tool: get_cover, expect: {isError: true}}",
        "{prompt: review, expect: {isError: true}}",
    ],
)
def test_no_outcome_passes_for_another(step):
    assert rules(play(library(), step)) == ["case-failed"]


def test_memory_and_files_of_one_case_do_not_reach_the_next():
    seeded = "- {files: {shelf.txt: Emma}, tool: get_book, arguments: {title: Emma}}\n"
    assert play(library(), ADD + ADD + seeded + MISSING) == []


def test_a_server_that_is_not_restarted_starts_once_and_still_loses_its_files(tmp_path):
    seeded = "- {files: {shelf.txt: Emma}, tool: get_book, arguments: {title: Emma}}\n"
    server = library(restart=False, env={"JOURNAL": str(tmp_path / "journal")}, sandbox=None)
    assert play(server, (seeded + MISSING) * 100) == []
    assert [("started" in event) for event in journal(tmp_path / "journal")] == [True] + [False] * 200


def test_the_reset_command_runs_before_each_case(tmp_path):
    reset = (sys.executable, "-S", "-c", "open('resets', 'a').write('x')")
    assert play(library(reset=reset, cwd=tmp_path), MISSING * 2) == []
    assert (tmp_path / "resets").read_text() == "xx"


@pytest.mark.parametrize("restart", [True, False])
def test_the_cases_after_a_crash_still_run_and_one_cause_is_one_finding(restart):
    crash, later = play(library("dies", restart=restart), MISSING + MISSING + ADD + FAILING)
    assert (crash.rule, crash.tool, later.case) == ("call-crashed", "get_book", "last")
    assert "the shelf fell over" in crash.evidence


def test_the_cases_after_a_hang_still_run():
    findings = play(library("hangs", restart=False), MISSING + ADD + FAILING, timeout=3)
    assert rules(findings) == ["call-unanswered", "case-failed"]


def test_a_case_whose_files_stop_the_server_fails_alone():
    broken = "- {files: {shelf.txt/oops: x}, tool: get_cover}\n"
    first, later = play(library("reads-at-start"), broken + ADD + FAILING)
    assert (first.message, later.case) == ("the server did not start", "last")


def test_a_server_that_no_longer_starts_ends_the_run():
    with pytest.raises(ServerError):
        play(library("reads-at-start", env={"SHELF": "{scratch}"}), ADD * 5)


def test_a_misspelt_tool_fails_even_where_a_refusal_is_expected():
    [finding] = play(library(), "{tool: get_bok, expect: {isError: true}}")
    assert finding.rule == "case-unmatched"
    assert "get_book" in finding.message


def test_a_case_for_another_era_or_server_is_not_played():
    assert play(library(), "{tool: get_book, eras: [legacy]}") == []
    assert play(library(), "{tool: newer}", tools={"newer": ("other",)}) == []


def test_a_refused_step_says_that_its_arguments_break_the_schema():
    [finding] = play(library(), "{tool: get_book, arguments: {name: Emma}}")
    assert "'title' is a required property" in finding.evidence


def test_a_fault_of_a_tool_is_one_finding_however_many_cases_meet_it():
    text = "- {tool: find_books, arguments: {query: a}}\n- {tool: find_books, arguments: {query: b}}"
    [finding] = play(library("wrong-structure"), text)
    assert (finding.rule, finding.path, finding.side) == ("output-schema-violated", "titles", "output")


def test_structured_content_of_an_error_is_held_to_the_schema_too():
    text = "{tool: find_books, arguments: {query: a}, expect: {isError: true}}"
    assert rules(play(library("error-off-schema"), text)) == ["output-schema-violated"]


def test_a_credential_that_the_case_itself_brought_is_no_leak():
    token = "ghp" + "_" + "z9Y8x7" * 6
    text = f"""
    - {{tool: get_book, arguments: {{title: {token}}}, expect: {{isError: true}}}}
    - {{files: {{shelf.txt: {token}}}, resource: "books://shelf"}}
    """
    assert play(library(), text) == []


def test_coverage_names_tools_without_a_case_and_without_a_failing_one():
    text = MISSING + "- {setup: [{tool: add_book}], tool: get_cover}\n- {tool: find_books, servers: [other]}"
    gaps = coverage(contract(library()), cases(text), "library")
    assert gaps.as_json() == {
        "without_case": ["add_book", "find_books"],
        "without_failure_case": ["get_cover"],
    }
    assert gaps.notes == ("No case expects a failure of get_cover.",)
