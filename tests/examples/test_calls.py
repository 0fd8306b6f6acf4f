"""Cancelling and draining, by each era's and transport's own means."""

import json
from contextlib import contextmanager

import pytest
from examples.running import ARCHIVE, SAVE, TIMEOUT, events, eventually, running, text

from mcp_lockstep.cases.case import ScriptedReply
from mcp_lockstep.client.http.exchange import HttpExchange
from mcp_lockstep.driver.connections import connect
from mcp_lockstep.launch.fakes import using_upstream
from mcp_lockstep.launch.fakes.upstream import fake_upstream


def start_archiving(client, upstream):
    client.request("tools/call", SAVE)
    call = client.send(client.message("tools/call", ARCHIVE))
    eventually(lambda: upstream.exchanges)
    return call


@contextmanager
def on_stdio(server, era, scratch):
    with fake_upstream() as upstream:
        wired = using_upstream(server, upstream.url)
        with connect(wired, era, scratch=scratch, timeout=TIMEOUT) as client:
            yield client, upstream, client.transport.process


@contextmanager
def on_http(server, era, scratch):
    with running(server, scratch) as example, example.connect(era) as client:
        # A stream that never ends by itself must not hold up the exit.
        stream = notification_stream(client)
        assert stream.open(TIMEOUT).status == 200
        yield client, example.upstream, example.endpoint.process
        stream.release()


def notification_stream(client):
    listen = client.message("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    if client.era == "legacy":
        client.transport.flush()
        headers = {**client.endpoint.headers, **client.transport.headers(), "Accept": "text/event-stream"}
        return HttpExchange("GET", client.endpoint.url, headers, None)
    headers = {**client.endpoint.headers, **client.transport.headers(listen)}
    return HttpExchange("POST", client.endpoint.url, headers, json.dumps(listen).encode())


@pytest.mark.parametrize("transport", [on_stdio, on_http])
def test_a_cancel_releases_the_upstream_and_sigterm_lets_the_next_call_finish(
    server, era, transport, tmp_path
):
    with transport(server, era, tmp_path) as (client, upstream, process):
        upstream.script([ScriptedReply(fault="stall")])
        client.cancel(start_archiving(client, upstream))
        eventually(lambda: upstream.exchanges[0].released and "cancelled" in process.log())

        upstream.reset()
        upstream.held = True
        call = start_archiving(client, upstream)
        process.terminate()
        eventually(lambda: "draining" in process.log())
        upstream.held = False
        assert text(client.wait(call)) == "Archived: https://example.com"
        assert process.wait(TIMEOUT)
        assert process.exit_code == 0
        assert [each["outcome"] for each in events(process.log()) if "outcome" in each] == ["cancelled"]


def test_only_the_caller_can_cancel_a_call(example):
    with example.connect("legacy") as alice, example.connect("legacy") as her_other_host:
        example.upstream.held = True
        call = start_archiving(alice, example.upstream)
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": call.id}}
        assert alice.post(cancel, example.header("bob")).status == 404
        assert her_other_host.post(cancel).status == 202
        example.upstream.held = False
        assert text(alice.wait(call)) == "Archived: https://example.com"


def test_a_cancelled_call_gives_up_its_connection(example):
    with example.connect("legacy") as client:
        example.upstream.held = True
        call = start_archiving(client, example.upstream)
        client.notify("notifications/cancelled", {"requestId": call.id})
        assert client.until(lambda: call.reply is not None, TIMEOUT)
        assert call.reply.result is None


def test_in_the_legacy_era_a_dropped_connection_is_no_cancel_but_ending_the_session_is(example):
    with example.connect("legacy") as client:
        example.upstream.held = True
        call = start_archiving(client, example.upstream)
        assert client.transport.abandon(call.id)
        assert client.request("ping").result == {}
        assert not client.until(lambda: example.upstream.exchanges[0].released, 0.2)
    # The fake would hold it for ever, and the server's own deadline would be logged as a timeout.
    eventually(lambda: example.upstream.exchanges[0].released)
    assert "timeout" not in example.endpoint.process.log()


def test_progress_does_not_extend_the_deadline(server, tmp_path):
    with running(server, tmp_path, ARCHIVE_TIMEOUT_MS="1500") as example, example.connect("modern") as client:
        example.upstream.script([ScriptedReply(fault="drip")])
        client.request("tools/call", SAVE)
        reply = client.request("tools/call", {**ARCHIVE, "_meta": {"progressToken": "mine"}})
        assert text(reply) == "The archive service did not answer in time."
        assert {each["method"] for each in client.notifications} == {"notifications/progress"}
        eventually(lambda: '"outcome":"timeout"' in example.endpoint.process.log())


@pytest.mark.parametrize(
    ("script", "words", "requests"),
    [
        ([ScriptedReply(status=429)], "is busy", 1),
        ([ScriptedReply(status=503)], "is unavailable", 1),
        ([ScriptedReply(status=307, headers={"location": "/elsewhere"})], "refused the request", 1),
        ([ScriptedReply(fault="malformed")], "sent a reply that could not be read", 1),
        ([ScriptedReply(body=[])], "sent a reply that could not be read", 1),
        ([ScriptedReply(body={"page": "x" * 2_000_000})], "sent a reply that could not be read", 1),
        ([ScriptedReply(fault="close")], "could not be reached", 2),
        ([ScriptedReply(fault="lose-reply")], "could not be reached", 2),
    ],
)
def test_both_servers_have_the_same_words_for_a_failed_upstream(example, script, words, requests):
    with example.connect("modern") as client:
        example.upstream.script(script)
        client.request("tools/call", SAVE)
        assert text(client.request("tools/call", ARCHIVE)) == f"The archive service {words}."
        assert len(example.upstream.exchanges) == requests
