"""The fake upstream, as an ordinary HTTP client finds it."""

import contextlib
import http.client
import json

import pytest

from mcp_lockstep.cases.case import ScriptedReply
from mcp_lockstep.launch.fakes.answers import FieldsInCode, Variant, varied_reply
from mcp_lockstep.launch.fakes.upstream import fake_upstream


@pytest.fixture
def upstream():
    with fake_upstream("X-Key") as upstream:
        yield upstream


def ask(upstream, method="POST", path="/", body=None, **headers):
    address = upstream.url.removeprefix("http://")
    with contextlib.closing(http.client.HTTPConnection(address, timeout=30)) as connection:
        connection.request(method, path, body, {name.replace("_", "-"): v for name, v in headers.items()})
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_responses_are_used_in_order_and_the_last_repeats(upstream):
    assert ask(upstream) == (200, "{}")
    upstream.script([ScriptedReply(429, "later"), ScriptedReply(201, [1])])
    assert [ask(upstream) for _ in range(3)] == [(429, "later"), (201, "[1]"), (201, "[1]")]


def test_a_response_can_be_for_some_requests_only(upstream):
    upstream.script(
        [ScriptedReply(503, when={"path": {"regex": "^/b"}}), ScriptedReply(204, when={"method": "PUT"})]
    )
    asked = [("PUT", "/a"), ("GET", "/b/1"), ("GET", "/a"), ("GET", "/b/2")]
    assert [ask(upstream, *each)[0] for each in asked] == [204, 503, 200, 503]


def test_a_chunked_request_is_recorded_whole(upstream):
    ask(upstream, "PATCH", "/a?q=%C3%A9", iter([b'{"a":', b" 1}"]), X_Key="k")
    [request] = [each.request for each in upstream.exchanges]
    assert (request["method"], request["path"], request["query"]) == ("PATCH", "/a", {"q": "é"})
    assert (request["body"], request["headers"]["x-key"]) == ({"a": 1}, "k")


def test_only_writes_that_succeed_are_effects_and_one_key_is_one_effect(upstream):
    upstream.script([ScriptedReply(500), ScriptedReply()])
    for method, headers in [("POST", {}), ("GET", {}), *2 * [("POST", {"X_Key": "k"}), ("DELETE", {})]]:
        ask(upstream, method, **headers)
    assert upstream.effects == 3


@pytest.mark.parametrize("body", [{}, {"a": 1}, 12, "", "text"])
def test_a_malformed_reply_is_whole_but_never_json(upstream, body):
    upstream.script([ScriptedReply(body=body, fault="malformed")])
    with pytest.raises(json.JSONDecodeError):
        json.loads(ask(upstream)[1])


@pytest.mark.parametrize(
    ("fault", "error"),
    [("close", http.client.IncompleteRead), ("lose-reply", http.client.RemoteDisconnected)],
)
def test_a_broken_reply_still_has_its_effect(upstream, fault, error):
    upstream.script([ScriptedReply(fault=fault)])
    with pytest.raises(error):
        ask(upstream)
    assert upstream.effects == 1


def test_a_reply_can_link_back_to_the_fake(upstream):
    upstream.script([ScriptedReply(body={"next": "{upstream}/2 {x}"}, headers={"Link": "<{upstream}/2>"})])
    assert json.loads(ask(upstream, "GET")[1]) == {"next": f"{upstream.url}/2 {{x}}"}
    assert upstream.exchanges[0].response.headers == {"Link": f"<{upstream.url}/2>"}


def test_a_recorded_answer_keeps_its_types_and_lacks_only_what_the_code_can_do_without():
    item = {
        "id": 7,
        "title": "A task",
        "due": "2020-01-02 10:30",
        "state": "open",
        "note": "x",
        "at": [1.5, 2.5],
    }
    code = FieldsInCode.of('item.get("note") if item["state"] == "done" else item["title"]', 'item.get("id")')
    replies = [varied_reply(ScriptedReply(body=[item]), Variant(str(seed), code)) for seed in range(300)]
    assert {reply.status for reply in replies} == {200, 400, 401, 403, 404}
    lists = [reply.body for reply in replies if reply.status == 200]
    assert set(map(len, lists)) == {0, 1, 2, 12}
    items = [own for listed in lists for own in listed]
    assert all(type(value) is type(item[name]) for own in items for name, value in own.items())
    assert {name for own in items for name in item.keys() - own.keys()} == {"note"}
    assert {(own["due"], len(own["at"])) for own in items} == {(item["due"], 2)}
    assert {own["state"] for own in items} == {"open", "done", "other"}
    assert {"", "A task"} < {own["title"] for own in items}
    assert varied_reply(ScriptedReply(body=[item]), Variant("", code)).body == [item]


def test_a_reply_of_another_case_varies_only_by_the_call_and_ends_its_pages(upstream, tmp_path):
    upstream.cases = tmp_path / "cases.yml"
    upstream.cases.write_text("{tool: a, upstream: {when: {method: GET, path: /a/1}, body: {all: [1]}}}")

    def answers():
        upstream.reset()
        return [upstream.vary(Variant("a call")) or ask(upstream, "GET", "/a/2") for _ in range(30)]

    varied = answers()
    assert set(varied) > {(200, '{"all": [1]}'), (200, '{"all": []}')}
    assert answers() == varied
    upstream.reset()
    upstream.begin_call()
    assert [ask(upstream, "GET", f"/a/2?page={page}")[1] for page in range(4)][2:] == ['{"all": [1]}', "{}"]
