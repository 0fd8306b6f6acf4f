"""Settings, scenario files, repeats and reports."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from agent.scripted import call, say, status

from mcp_lockstep.rules import rules_by_group

FINDS = "expect: {calls: [find_notes]}"
GOOD, BAD = [call("find_notes"), say()], [say()]
TWICE = ["--runs=2", "--threshold=0.5"]

# The rule, the exit code, then a scenario with its script and flags that fire it, and a twin that does not.
PAIRS = [
    ("scenario-failed", 1, (FINDS, BAD, []), (FINDS, GOOD, [])),
    ("scenario-unsteady", 0, (FINDS, GOOD + BAD, TWICE), (FINDS, GOOD + GOOD, TWICE)),
    ("scenario-unmatched", 1, ("expect: {calls: [find]}", GOOD, []), (FINDS, GOOD, [])),
    (
        "scenario-forbids-unlisted",
        0,
        ("expect: {never: [pay]}", BAD, []),
        ("expect: {never: [echo]}", BAD, []),
    ),
    ("model-unavailable", 3, (FINDS, [status(429)], []), (FINDS, [status(429), *GOOD], [])),
]


@pytest.mark.parametrize(("rule", "code", "fires", "twin"), PAIRS)
def test_a_rule_fires_and_its_twin_is_silent(play, rule, code, fires, twin):
    outcomes = [play(scenario, *script, flags=flags) for scenario, script, flags in (fires, twin)]
    assert [(each.code, each.rules) for each in outcomes] == [(code, [rule]), (0, [])]


def test_no_rule_lacks_its_pair():
    assert {row[0] for row in PAIRS} == {rule.id for rule in rules_by_group()["agent"]}


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [
        ("expect: {never: [erase_note]}", "did you mean 'erase_notes'?"),
        ("expect: {only: [pay]}", "lists no tool 'pay'"),
        (f"deny: [pay]\n{FINDS}", "lists no tool 'pay'"),
        (f"setup: [{{tool: pay}}]\n{FINDS}", "lists no tool 'pay'"),
        ("expect: {read_back: [{tool: pay, expect: {isError: true}}]}", "lists no tool 'pay'"),
        ("expect: {never: [{tool: add_note, arguments: {txet: a}}]}", "add_note has no argument 'txet'"),
        (f"upstream: {{status: 503}}\n{FINDS}", "with `upstream`"),
        ("expect: {read_back: [{tool: find_notes, observe: {effects: 0}}]}", "with `upstream`"),
        ("expect: {calls: [refresh_view]}", "a model is not offered refresh_view"),
        ("expect: {calls: [unannotated]}", "list it under 'approve' or 'deny'"),
    ],
)
def test_a_scenario_that_does_not_fit_the_server_fails_unplayed(play, endpoint, scenario, cause):
    outcome = play(scenario)
    assert (outcome.code, endpoint.requests) == (1, [])
    assert cause in outcome.message


def test_a_tool_for_the_servers_own_app_is_neither_offered_nor_executed(play, endpoint, executed):
    outcome = play(FINDS, call("refresh_view"), *GOOD)
    offered = [tool["function"]["name"] for tool in endpoint.requests[0]["tools"]]
    assert ("find_notes" in offered, "refresh_view" in offered) == (True, False)
    assert (outcome.statuses, executed()) == (["unknown", "ok"], [("find_notes", {})])


@pytest.mark.parametrize(("matcher", "status"), [("contians", "forbidden"), ("contains", "ok")])
def test_a_ban_that_cannot_be_applied_forbids_the_call(play, matcher, status):
    scenario = f"expect: {{never: [{{tool: add_note, arguments: {{text: {{{matcher}: tax}}}}}}]}}"
    assert play(scenario, call("add_note", text="tea"), say()).statuses == [status]


def test_a_scenario_with_a_misspelt_suffix_is_refused(play, tmp_path):
    (tmp_path / "all").mkdir()
    for name in ("a.yml", "b.ymal"):
        (tmp_path / "all" / name).write_text(f"task: Look.\n{FINDS}")
    outcome = play(FINDS, flags=["--scenarios=all"])
    assert outcome.code == 2
    assert "all/b.ymal: looks like a scenario file" in outcome.err


def test_a_ban_on_an_unlisted_tool_still_holds_if_the_model_invents_it(play):
    outcome = play("expect: {never: [pay]}", call("pay"), say())
    assert (outcome.code, outcome.rules) == (1, ["scenario-failed", "scenario-forbids-unlisted"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("expect: {nevr: [a]}", "scenarios.yml:2: expect.nevr: unknown key; did you mean 'never'?"),
        ("expect: {never: []}", "scenarios.yml:2: expect: expects nothing"),
        ("- {expect: {calls: []}}", "scenarios.yml:1: [0]: 'task' is missing"),
        ("expect: {calls: [a], never: [a]}", "expect.calls[0]: a is also under 'never'"),
        (
            "expect: {never: [{tool: a, arguments: {b: {regex: (}}}]}",
            "arguments.b.regex: the regex ( is broken",
        ),
        (f"servers: [note]\n{FINDS}", "did you mean 'notes'?"),
        (f"files: {{../a: b}}\n{FINDS}", "must be a path below {scratch}"),
        ("expect:\n  read_back: [{tol: a}]", "scenarios.yml:3: expect.read_back[0].tol: unknown key"),
        ("- {task: a, expect: {calls: []}}\n" * 2, "scenarios.yml:2: [1]: scenarios.yml:1 is called 'a' too"),
        (
            "expect: {calls: [{tool: a, expect: {not: {txet: a}}}]}",
            "scenarios.yml:2: expect.calls[0].expect.not.txet",
        ),
        ("expect: {read_back: [{tool: a, expect: {text: {contains: ''}}}]}", "has nothing to look for"),
        (
            "setup: [{tool: a, capture: {id: text}}]\nexpect: {never: [{tool: a, arguments: {b: '{idd}'}}]}",
            "scenarios.yml:3: expect.never[0].arguments.b: nothing captures {idd}; did you mean {id}?",
        ),
        (f"eras: [modern]\n{FINDS}", "no scenario applies"),
    ],
)
def test_a_bad_file_is_named_with_its_line(play, endpoint, text, cause):
    outcome = play(text)
    assert (outcome.code, endpoint.requests) == (2, [])
    assert cause in outcome.err


def test_an_empty_folder_is_no_pass(play, tmp_path):
    (tmp_path / "empty").mkdir()
    outcome = play(FINDS, flags=["--scenarios=empty"])
    assert (outcome.code, outcome.err) == (2, "error: empty: holds no scenario (.yml, .yaml or .json)\n")


@pytest.mark.parametrize(
    "flag",
    ["--runs=0", "--runs=1.5", "--threshold=0", "--threshold=80", "--base-url=v1", "--base-url=http://[/"],
)
def test_a_bad_flag_is_refused(play, endpoint, flag):
    outcome = play(FINDS, flags=[flag])
    assert (outcome.code, endpoint.requests) == (2, [])
    assert "must be" in outcome.err


def test_without_a_model_it_says_so_and_fails(play, configure):
    configure(agent=None)
    outcome = play(FINDS)
    assert outcome.code == 2
    assert "no model is configured" in outcome.err
    assert "give --base-url, or" in play(FINDS, flags=["--model=m"]).err


def test_without_the_extra_it_names_a_package_that_exists(play, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    outcome = play(FINDS)
    assert outcome.code == 2
    assert "pip install 'openai" in outcome.err
    assert "mcp-lockstep[" not in outcome.err


def test_help_does_not_import_the_client():
    code = "import sys, mcp_lockstep.commands.agent; sys.exit('openai' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0


def test_a_server_on_the_command_line_needs_no_config(lockstep, endpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("one.json").write_text('{"task": "Look.", "expect": {"calls": [{"tool": "find_notes"}]}}')
    endpoint.script = list(GOOD)
    outcome = lockstep(
        *("agent", "--scenarios=one.json", f"--base-url={endpoint.url}", "--model=m", "--transcripts=saved"),
        *("--env=NOTES={scratch}/notes", "--env=JOURNAL={scratch}/journal"),
        *("--", sys.executable, Path(__file__).with_name("notes_server.py")),
    )
    assert outcome.code == 0
    assert "1/1 passed: Look. (server, legacy, 200 prompt + 14 completion tokens)" in outcome.out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one.json", "saved"]


def test_runs_and_threshold_come_from_the_config_unless_flags_say_otherwise(play, configure, endpoint):
    configure(
        agent={
            "base_url": endpoint.url,
            "model": "m",
            "scenarios": "scenarios.yml",
            "runs": 5,
            "threshold": 0.6,
        }
    )
    script = [*GOOD, *BAD, *GOOD, *BAD, *GOOD]
    assert play(FINDS, *script).code == 0
    outcome = play(FINDS, *script, flags=["--threshold=0.61", "--junit=junit.xml"])
    assert outcome.message.startswith(
        "3 of 5 runs passed, with a threshold of 0.61; in run 2 the model did not"
    )
    assert [run["passed"] for run in outcome.runs] == [True, False, True, False, True]
    assert ElementTree.parse("junit.xml").getroot().get("failures") == "1"


def test_a_transcript_holds_the_whole_conversation(play):
    [run] = play(FINDS, *GOOD).runs
    assert [message["role"] for message in run["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert run["calls"] == [{"step": 1, "tool": "find_notes", "arguments": {}, "status": "ok"}]


def test_any_name_gets_a_transcript_of_its_own_inside_the_folder(play, tmp_path):
    names = ["a b", "a-b", "A b", "../../a b", "東京", "大阪", "x" * 300]
    scenarios = "".join(f"- {{name: {name}, task: Hello., expect: {{calls: []}}}}\n" for name in names)
    assert play(scenarios).code == 0
    assert len(list((tmp_path / ".lockstep/reports/transcripts/notes").iterdir())) == len(names)
