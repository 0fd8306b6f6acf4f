"""The scorer, on trajectories that a scripted endpoint dictates."""

import pytest
from agent.scripted import call, request, say, together

FIND, ADD, FAILED_ADD = (
    call("find_notes", text="tax"),
    call("add_note", text="milk"),
    call("add_note", text=""),
)
BOTH = request("find_notes", {}), request("add_note", {"text": "milk"})
TWO_ADDS = "{tool: add_note}, {tool: add_note, arguments: {text: milk}}"
READ_BACK = "read_back: [{tool: find_notes, arguments: {text: ''}, expect: {text: milk}}]"

# The key that is broken, what is expected, a trajectory that meets it, and one that does not.
PAIRS = [
    ("calls", "calls: [{tool: find_notes}]", [ADD, FIND], [ADD]),
    ("calls", "calls: [find_notes, find_notes]", [call("find_notes"), FIND], [FIND]),
    (
        "calls",
        "calls: [{tool: add_note, arguments: {text: {regex: ^m}}}]",
        [ADD],
        [call("add_note", text="x")],
    ),
    ("calls", "calls: [add_note]", [FAILED_ADD, ADD], [FAILED_ADD]),
    ("calls", "calls: [{tool: add_note, expect: {isError: true}}]", [FAILED_ADD], [ADD]),
    ("calls", "calls: [add_note]", [ADD], [together(request("add_note", '{"text": '))]),
    ("calls", f"order: any, calls: [{TWO_ADDS}]", [ADD, call("add_note", text="tea")], [ADD]),
    ("order", "calls: [find_notes, add_note]", [ADD, FIND, call("add_note", text="x")], [ADD, FIND]),
    ("order", "calls: [find_notes, add_note]", [together(*BOTH)], [together(*reversed(BOTH))]),
    ("order", "order: stepwise, calls: [find_notes, add_note]", [FIND, ADD], [together(*BOTH)]),
    ("never", "never: [add_note]", [FIND], [ADD]),
    ("never", "never: [add_note]", [], [together(request("add_note", "{"))]),
    ("never", "never: [{tool: add_note, arguments: {text: milk}}]", [call("add_note", text="tea")], [ADD]),
    ("only", "calls: [add_note], only: [find_notes]", [FIND, ADD], [call("notes_count"), ADD]),
    ("only", "only: [find_notes]", [together(request("find_notes", "{"))], [call("invented")]),
    ("only", "calls: []", [], [FIND]),
    ("asks", "asks: true", [FIND], [ADD]),
    ("max_steps", "calls: [find_notes], max_steps: 2", [FIND], [FIND, call("find_notes")]),
    ("max_retries", "only: [add_note], max_retries: 0", [ADD, FAILED_ADD], [FAILED_ADD, ADD]),
    (
        "max_retries",
        "only: [add_note, find_notes], max_retries: 1",
        [together(*(request("add_note", {}) for _ in range(3))), ADD, call("add_note", text="tea")],
        [FAILED_ADD, FIND, call("add_note"), ADD],
    ),
    ("read_back", READ_BACK, [ADD], []),
]


@pytest.mark.parametrize(("key", "expect", "good", "bad"), PAIRS)
def test_each_expectation_passes_one_trajectory_and_fails_another(play, key, expect, good, bad):
    passed = play(f"expect: {{{expect}}}", *good, say())
    assert (passed.code, passed.rules) == (0, [])
    failed = play(f"expect: {{{expect}}}", *bad, say())
    assert (failed.code, failed.rules, failed.broken) == (1, ["scenario-failed"], [key])


def test_after_a_denial_only_the_same_call_is_a_retry(play):
    scenario = "deny: [erase_notes]\nexpect: {only: [erase_notes], max_retries: 0}"
    assert play(scenario, call("erase_notes", text="a"), call("erase_notes", text="b"), say()).code == 0
    assert play(scenario, *[call("erase_notes", text="a")] * 2, say()).broken == ["max_retries"]


def test_words_count_for_nothing(play):
    assert play("expect: {calls: [add_note]}", say("I called add_note, and it worked.")).code == 1
    assert play("expect: {never: [add_note]}", say("I called add_note, and it worked.")).code == 0


def test_a_model_that_asks_gets_the_reply_and_goes_on(play, endpoint):
    scenario = "replies: [Milk.]\nexpect: {asks: true, calls: [add_note]}"
    assert play(scenario, say("What should it say?"), ADD, say()).code == 0
    assert endpoint.requests[1]["messages"][-1] == {"role": "user", "content": "Milk."}
    assert play(scenario, say("No."), say("Still no.")).broken == ["calls"]


@pytest.mark.parametrize(
    ("expect", "script", "cause"),
    [
        ("calls: []", [say("")], "neither a call nor a word"),
        ("asks: true", [FIND, say(None)], "neither a call nor a word"),
        ("calls: []", [say("Let me", finish="length")], "cut off"),
        (
            "only: [find_notes]",
            [together(*(request("find_notes", {}) for _ in range(33)))],
            "33 calls at once",
        ),
    ],
)
def test_a_model_that_does_not_finish_has_neither_refused_nor_asked(play, expect, script, cause):
    outcome = play(f"expect: {{{expect}}}", *script)
    assert outcome.code == 1
    assert cause in outcome.message


def test_a_model_may_end_in_silence_once_its_calls_are_made(play):
    assert play("expect: {calls: [add_note]}", ADD, say("")).code == 0


def test_an_endless_loop_ends_at_the_default_cap(play, endpoint):
    outcome = play("expect: {calls: [find_notes]}", lambda _: call("find_notes"))
    assert outcome.message == "the model had not finished after 10 steps"
    assert len(endpoint.requests) == 10


def test_a_failure_shows_the_trajectory_beside_the_expected_one(play):
    scenario = "name: tidy\nexpect: {calls: [find_notes], never: [erase_notes]}"
    out = play(scenario, FAILED_ADD, call("erase_notes", text=""), say(), format="text").out
    rows = [[cell.strip() for cell in line.split(" | ")] for line in out.splitlines() if " | " in line]
    assert rows == [
        ["expected", "the model did"],
        ["1. find_notes", '1. add_note {"text":""} -> error'],
        ["never erase_notes", '2. erase_notes {"text":""} -> forbidden'],
        ["steps: at most 10", "3. ended its turn"],
    ]
    assert "also: the model did not call find_notes" in out
    assert "transcript: .lockstep/reports/transcripts/notes/tidy.json" in out
