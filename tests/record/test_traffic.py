import json

import pytest

from mcp_lockstep.cases.outcomes import NoAnswer, Result
from mcp_lockstep.record.tap import Chunk
from mcp_lockstep.record.traffic import Traffic

MODERN = {"_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}}
QUESTION = {"method": "elicitation/create", "params": {"message": "Sure?"}}
YES, DONE = {"action": "accept"}, {"content": []}


def request(key, method="tools/call", **params):
    return "host", {"id": key, "method": method, "params": {"name": "a", **params}}


def reply(key, **result):
    return "server", {"id": key, "result": result}


def calls(*messages):
    """Each message arrives a few bytes at a time."""
    traffic, found = Traffic(), []
    for sender, message in messages:
        line = json.dumps(message).encode() + b"\r\n"
        for start in range(0, len(line), 7):
            found += traffic.take(Chunk(sender, 0, line[start : start + 7]))
    return [*found, *traffic.unanswered()]


@pytest.mark.parametrize(
    "messages",
    [
        [request(1), ("server", {"id": 1, **QUESTION}), ("host", {"id": 1, "result": YES}), reply(1, **DONE)],
        [
            request(1, **MODERN),
            reply(1, resultType="input_required", requestState="a"),
            request(2, requestState="a", **MODERN),
            reply(2, resultType="input_required", inputRequests={"q": QUESTION}),
            request(3, inputResponses={"q": YES}, **MODERN),
            reply(3, **DONE),
        ],
        [
            request(1, task={}),
            reply(1, task={"taskId": "t"}),
            request(2, "tasks/get", taskId="t"),
            reply(2, taskId="t", status="input_required"),
            request(3, "tasks/result", taskId="t"),
            ("server", {"id": 0, **QUESTION}),
            ("host", {"id": 0, "result": YES}),
            reply(3, **DONE),
        ],
        [
            request(1, **MODERN),
            reply(1, resultType="task", taskId="t"),
            request(2, "tasks/get", taskId="t"),
            reply(2, status="input_required", inputRequests={"q": QUESTION}),
            request(3, "tasks/update", taskId="t", inputResponses={"q": YES}),
            reply(3),
            request(4, "tasks/get", taskId="t"),
            reply(4, status="completed", result=DONE),
        ],
    ],
    ids=["legacy", "rounds", "legacy task", "modern task"],
)
def test_a_conversation_is_one_call_with_its_question(messages):
    [call] = calls(*messages)
    assert call.outcome == Result(DONE)
    assert [(ask.kind, ask.expect, ask.answer) for ask in call.asks] == [
        ("elicitation", QUESTION["params"], YES)
    ]


def test_calls_stand_in_the_order_of_their_answers():
    cancel = request(None, "notifications/cancelled", requestId=2)
    batch = "server", [reply("1", n=1)[1], reply(1, n=2)[1], 5]
    found = calls(request(1), request("1"), request(2), request(3), cancel, batch, reply(2))
    assert [each.outcome for each in found] == [
        NoAnswer("the host cancelled it"),
        Result({"n": 1}),
        Result({"n": 2}),
        NoAnswer("it got no answer"),
    ]


@pytest.mark.parametrize("roots", [[], [{"uri": "file:///play"}]])
def test_roots_that_were_given_between_calls_go_to_the_next(roots):
    asked = ("server", {"id": 0, "method": "roots/list"}), ("host", {"id": 0, "result": {"roots": roots}})
    first, second = calls(*asked, request(1), reply(1), *asked, request(2), reply(2))
    assert [ask.answer["roots"] for ask in first.asks] == [roots] * len(roots)
    assert not second.asks


def test_only_an_update_that_a_call_caused_is_kept():
    def updated(uri):
        return "server", {"method": "notifications/resources/updated", "params": {"uri": uri}}

    subscription = request(1, "resources/subscribe", name=None, uri="a"), reply(1)
    by_itself = updated("a"), request(2), updated("b"), reply(2)
    found = calls(*subscription, *by_itself, request(3), updated("a"), reply(3))
    assert [each.updated for each in found] == [[], [], ["a"]]
