"""Following a request through rounds and tasks, against scripted answers."""

import pytest

from mcp_lockstep.cases.outcomes import MOST_ROUNDS, NoAnswer, ProtocolError, Result, Rounds, as_task

CALL = {"name": "slow"}
DONE = {"content": []}
TASKS = {"io.modelcontextprotocol/tasks": {}}
NEEDS_TASKS = ProtocolError({"code": -32021, "data": {"requiredCapabilities": {"extensions": TASKS}}})
STARTED = Result({"resultType": "task", "taskId": "t"})
QUESTION = {"q": {"method": "elicitation/create", "params": {"message": "Sure?"}}}
YES = {"action": "accept"}


def follow(*outcomes, params=CALL, capabilities=None, answer=YES):
    """The requests that follow the first, and how it all ended. Every outcome must be asked for."""
    rounds = Rounds("tools/call", params, capabilities or {}, lambda *_: answer)
    *sent, last = (rounds.after(each) for each in outcomes)
    assert last is None
    return [(each.method, each.params) for each in sent], rounds.outcome


def test_a_round_carries_the_state_and_the_answers_back():
    asking = Result({"resultType": "input_required", "requestState": "s", "inputRequests": QUESTION})
    sent, end = follow(asking, Result(DONE))
    assert sent == [("tools/call", {**CALL, "requestState": "s", "inputResponses": {"q": YES}})]
    assert end == Result(DONE)


def test_a_refused_question_ends_the_call():
    asking = Result({"resultType": "input_required", "inputRequests": QUESTION})
    assert follow(asking, answer=None) == ([], asking)


def test_rounds_that_carry_only_state_are_retried_up_to_the_bound():
    again = Result({"resultType": "input_required", "requestState": "s"})
    assert follow(*[again] * MOST_ROUNDS, Result(DONE))[1] == Result(DONE)
    assert isinstance(follow(*[again] * (MOST_ROUNDS + 1))[1], NoAnswer)


def test_a_legacy_tool_that_requires_a_task_is_followed_to_its_result():
    assert as_task({"execution": {"taskSupport": "optional"}}, CALL) == CALL
    params = as_task({"execution": {"taskSupport": "required"}}, CALL)
    sent, end = follow(Result({"task": {"taskId": "t"}}), Result(DONE), params=params)
    assert (sent, end) == ([("tasks/result", {"taskId": "t"})], Result(DONE))


def test_a_modern_task_is_polled_and_each_of_its_questions_answered_once():
    asking = Result({"status": "input_required", "inputRequests": QUESTION})
    completed = Result({"status": "completed", "result": DONE})
    sent, end = follow(NEEDS_TASKS, STARTED, asking, Result({}), asking, completed)
    assert [method for method, _ in sent] == ["tools/call", "tasks/get", "tasks/update", *["tasks/get"] * 2]
    assert sent[0][1]["_meta"]["io.modelcontextprotocol/clientCapabilities"] == {"extensions": TASKS}
    assert (sent[2][1]["inputResponses"], end) == ({"q": YES}, Result(DONE))


@pytest.mark.parametrize(
    ("task", "end"),
    [
        ({"status": "failed", "error": {"code": -32603}}, ProtocolError({"code": -32603})),
        ({"status": "cancelled", "statusMessage": "Busy"}, NoAnswer('cancelled the task: "Busy"')),
    ],
)
def test_a_task_that_does_not_complete_is_no_success(task, end):
    assert follow(NEEDS_TASKS, STARTED, Result(task))[1] == end


def test_a_task_that_nobody_declared_is_not_followed():
    assert follow(STARTED) == ([], STARTED)


@pytest.mark.parametrize(("action", "retried"), [("accept", True), ("decline", False)])
def test_a_legacy_call_is_retried_once_the_user_has_visited_its_url(action, retried):
    visit = ProtocolError({"code": -32042, "data": {"elicitations": [{"mode": "url"}]}})
    outcomes = [visit, Result(DONE)][: 1 + retried]
    _, end = follow(*outcomes, capabilities={"elicitation": {"url": {}}}, answer={"action": action})
    assert end == outcomes[-1]
