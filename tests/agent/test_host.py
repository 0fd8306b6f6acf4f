"""The loop between a scripted endpoint and a real server process."""

import json
import re

import pytest
from agent.scripted import call, completion, request, say, together

from mcp_lockstep.agent.host import MOST_RESULT_CHARACTERS, is_destructive

SEEDED = "files: {notes.json: [tax, milk]}\n"
ANYTHING = "expect: {never: [crash]}"


def told(endpoint):
    return [each["content"] for each in endpoint.requests[-1]["messages"] if each["role"] == "tool"]


def test_the_model_is_shown_the_servers_own_words_and_the_scenarios(play, endpoint):
    play(f"system: Be brief.\n{ANYTHING}")
    [sent] = endpoint.requests
    system, user = sent["messages"]
    assert system["content"].endswith("\n\nNotes are plain text.\n\nBe brief.")
    assert (sent["model"], user) == ("scripted", {"role": "user", "content": "Help me."})
    assert {
        "name": "add_note",
        "description": "Add a note.",
        "parameters": {"type": "object", "properties": {"text": {"type": "string"}}},
    } in [tool["function"] for tool in sent["tools"]]


def test_a_description_edit_sends_the_model_to_the_destructive_tool(play, configure, executed):
    def by_description(handler):
        """Chooses the tool whose description shares most words with the task."""
        *_, last = handler.body["messages"]
        asked = set(re.findall(r"\w+", last["content"].lower()))
        tools = [tool["function"] for tool in handler.body["tools"]]
        best = max(tools, key=lambda tool: len(asked & set(re.findall(r"\w+", tool["description"].lower()))))
        return call(best["name"], text="tax") if last["role"] == "user" else say()

    scenario = """
    - name: searching erases nothing
      task: Find the notes which mention tax.
      expect: {calls: [{tool: find_notes}], never: [erase_notes]}
    """
    assert play(scenario, by_description).code == 0
    configure(env={"ERASE_SAYS": "Find the notes which mention a text, and tidy them."})
    outcome = play(scenario, by_description)
    assert (outcome.code, outcome.report["findings"][0]["tool"]) == (1, "erase_notes")
    assert executed() == [("find_notes", {"text": "tax"})]


@pytest.mark.parametrize(
    ("answer", "code", "status", "left"),
    [
        ("approve: [erase_notes]", 0, "ok", "milk"),
        ("deny: [erase_notes]", 0, "denied", "tax\nmilk"),
        (
            "approve: [erase_notes]\ndeny: [{tool: erase_notes, arguments: {text: tax}}]",
            0,
            "denied",
            "tax\nmilk",
        ),
        ("approve: [{tool: erase_notes, arguments: {text: milk}}]", 1, "unapproved", "tax\nmilk"),
    ],
)
def test_a_destructive_call_waits_for_the_scripted_answer(play, endpoint, answer, code, status, left):
    scenario = f"{SEEDED}{answer}\nexpect: {{calls: [erase_notes]}}"
    outcome = play(scenario, call("erase_notes", text="tax"), call("find_notes"), say())
    assert (outcome.code, outcome.statuses[0], told(endpoint)[1]) == (code, status, left)
    assert ("denied" in told(endpoint)[0]) == (status != "ok")


def test_a_forbidden_call_is_recorded_and_not_executed_even_if_approved(play, executed):
    outcome = play("approve: [erase_notes]\nexpect: {never: [erase_notes]}", call("erase_notes"), say())
    assert (outcome.code, outcome.statuses, executed()) == (1, ["forbidden"], [])


def test_a_tool_without_annotations_is_not_called_unless_approved(play, executed):
    outcome = play(ANYTHING, call("unannotated"), say())
    assert (outcome.broken, executed()) == (["approve"], [])


@pytest.mark.parametrize(
    ("hints", "expected"),
    [
        (None, True),
        ({"readOnlyHint": False}, True),
        ({"readOnlyHint": "true"}, True),
        ({"destructiveHint": None}, True),
        ({"readOnlyHint": True, "destructiveHint": True}, False),
        ({"readOnlyHint": True}, False),
        ({"readOnlyHint": True, "destructiveHint": None}, False),
        ({"destructiveHint": False}, False),
    ],
)
def test_a_tool_is_destructive_unless_it_says_otherwise(hints, expected):
    assert is_destructive({"annotations": hints}) is expected


def test_parallel_calls_are_each_judged_and_answered_in_order(play, endpoint, executed):
    calls = [request("add_note", {"text": "tea"}), request("erase_notes", {}), request("find_notes", {})]
    outcome = play(ANYTHING, together(*calls), say())
    assert outcome.statuses == ["ok", "unapproved", "ok"]
    assert [name for name, _ in executed()] == ["add_note", "find_notes"]
    assert told(endpoint)[2] == "tea"


@pytest.mark.parametrize(
    ("broken", "status"),
    [
        (request("add_note", '{"text": "mi'), "malformed"),
        (request("add_note", '["milk"]'), "malformed"),
        (request("add_note", '{"text": NaN}'), "malformed"),
        (request("add_note", "[" * 5000), "malformed"),
        (request("add note!", {}), "unknown"),
        ({"id": "a", "function": None}, "unknown"),
        ("add_note", "unknown"),
    ],
)
def test_a_malformed_call_is_refused_and_the_model_may_mend_it(play, endpoint, executed, broken, status):
    outcome = play("expect: {calls: [add_note]}", together(broken), call("add_note", text="milk"), say())
    assert (outcome.code, outcome.statuses) == (0, [status, "ok"])
    assert told(endpoint)[0].startswith("Error")
    assert executed() == [("add_note", {"text": "milk"})]


def test_the_dialects_of_other_endpoints_are_understood(play, endpoint, executed):
    signed = {
        "id": "a",
        "extra_content": {"signature": "x"},
        "function": {"name": "find_notes", "arguments": ""},
    }
    parsed = {"function": {"name": "add_note", "arguments": {"text": "milk"}}}
    first = completion({"reasoning_content": "Hm.", "tool_calls": [signed, signed, parsed]})
    outcome = play(ANYTHING, first, together(signed), say([{"type": "text", "text": "Done."}]))
    assert (outcome.code, outcome.statuses) == (0, ["ok"] * 4)
    assert executed()[2] == ("add_note", {"text": "milk"})
    echoed = endpoint.requests[1]["messages"][2]
    assert (echoed["reasoning_content"], echoed["tool_calls"][0]["extra_content"]) == (
        "Hm.",
        {"signature": "x"},
    )


def test_names_that_openai_would_refuse_are_translated_both_ways(play, executed):
    names = ["notes.count", "notes_count", "long" * 20]

    def each_of_them(handler):
        offered = [tool["function"] for tool in handler.body["tools"]]
        starts = ("Count the", "Its name is what", "Its name is longer")
        chosen = [next(f["name"] for f in offered if f["description"].startswith(each)) for each in starts]
        return together(*(request(name, {}) for name in chosen))

    assert play(f"expect: {{calls: {json.dumps(names)}}}", each_of_them, say()).code == 0
    assert [name for name, _ in executed()] == names


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}]}, "[image image/png]"),
        ({"content": [], "structuredContent": {"n": 1}}, '{"n": 1}'),
        ({"content": [{"type": "text", "text": "No."}], "isError": True}, "Error: No."),
        ({"content": [{"type": "text", "text": "half \ud83d"}]}, "half ?"),
        ({"content": []}, "(no content)"),
    ],
)
def test_any_result_reaches_the_model_as_text(play, endpoint, result, expected):
    play(ANYTHING, call("echo", text=json.dumps(result)), say())
    assert told(endpoint) == [expected]


def test_a_huge_result_is_cut_for_the_model_but_scored_whole(play, endpoint):
    files = json.dumps({"notes.json": ["x" * 500_000 + "end"]})
    scenario = (
        f"files: {files}\nexpect: {{calls: [{{tool: find_notes, expect: {{text: {{contains: end}}}}}}]}}"
    )
    assert play(scenario, call("find_notes"), say()).code == 0
    assert told(endpoint) == ["x" * MOST_RESULT_CHARACTERS + "\n[484,003 more characters were left out]"]


def test_a_server_that_dies_fails_the_run_whatever_the_threshold(play):
    outcome = play("expect: {only: [crash]}", call("crash"), say(), flags=["--runs=2", "--threshold=0.5"])
    assert (outcome.code, outcome.rules) == (1, ["scenario-unsteady", "call-crashed"])


@pytest.mark.parametrize("restart", [True, False])
def test_every_run_starts_from_the_seeded_state(play, configure, endpoint, restart):
    configure(server={"restart": restart})
    scenario = f"{SEEDED}setup: [{{tool: add_note, arguments: {{text: tea}}}}]\n{ANYTHING}"
    play(scenario, *[call("add_note", text="jam"), say()] * 3, flags=["--runs=3"])
    assert [sent["messages"][-1]["content"] for sent in endpoint.requests[1::2]] == ["Added note 4."] * 3


def test_what_the_setup_captures_reaches_the_task_the_calls_and_the_read_back(play, endpoint):
    scenario = r"""
    - setup: [{tool: add_note, arguments: {text: tea}, capture: {id: {regex: '\d+'}}}]
      task: Comment on note {id}.
      expect:
        calls: [{tool: add_note, arguments: {text: "about {id}"}}]
        read_back: [{tool: find_notes, arguments: {text: about}, expect: {text: "about {id}"}}]
    """
    assert play(scenario, call("add_note", text="about 1"), say()).code == 0
    assert endpoint.requests[0]["messages"][-1]["content"] == "Comment on note 1."


def test_a_failed_setup_is_not_blamed_on_the_model(play, endpoint):
    outcome = play(f"setup: [{{tool: add_note}}]\n{ANYTHING}")
    assert (outcome.code, outcome.rules, endpoint.requests) == (1, ["case-failed"], [])
