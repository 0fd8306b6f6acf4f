"""The HTTP transport itself."""

import threading
from itertools import pairwise

import pytest
from checks.wire.http.correct import Handler
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_lockstep.client.http.exchange import Event, encoded, events, mirrors, modern_headers
from mcp_lockstep.client.http.http_client import connect_to
from mcp_lockstep.config.servers import Server
from mcp_lockstep.launch.endpoint import Endpoint

pytestmark = pytest.mark.usefixtures("folder")

STREAM = (
    b"\xef\xbb\xbfid: 7\r\nretry: 50\r\ndata:\r\n\r\n: comment\n\n"
    b"data: a\rdata:b\r\revent: other\nunknown: x\ndata:  c\n\ndata: never ended\n"
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.sets(st.integers(1, len(STREAM) - 1)))
def test_events_are_the_same_however_the_stream_is_cut(cuts):
    edges = [0, *sorted(cuts), len(STREAM)]

    found = list(events(STREAM[start:end] for start, end in pairwise(edges)))

    assert found == [Event(id=b"7", retry_ms=50), Event(b"a\nb"), Event(b" c", b"other")]


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ("us-west1", "us-west1"),
        ("é", "=?base64?w6k=?="),
        (" a", "=?base64?IGE=?="),
        ("a\nb", "=?base64?YQpi?="),
        ("=?base64?a?=", "=?base64?PT9iYXNlNjQ/YT89?="),
    ],
)
def test_a_value_that_a_header_would_alter_is_encoded(text, header):
    assert encoded(text) == header


def test_arguments_are_mirrored_by_type_and_path():
    def marked(*names):
        return {name: {"x-mcp-header": name.upper()} for name in names}

    schema = {"properties": {**marked("n", "b", "null", "absent"), "in": {"properties": marked("s")}}}
    arguments = {"n": 42.0, "b": False, "null": None, "in": {"s": "x"}}
    message = {"method": "tools/call", "params": {"name": "t", "arguments": arguments}}

    assert modern_headers(message, "2026-07-28", {"t": mirrors({"inputSchema": schema})}) == {
        "MCP-Protocol-Version": "2026-07-28",
        "Mcp-Method": "tools/call",
        "Mcp-Name": "t",
        "Mcp-Param-N": "42",
        "Mcp-Param-B": "false",
        "Mcp-Param-S": "x",
    }


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_a_call_is_overtaken_and_then_cancelled_by_the_mechanism_of_its_era(serve, era):
    hung_up = threading.Event()

    class Slow(Handler):
        def answer(self, messages, headers):
            if self.message["method"] != "tools/call":
                return super().answer(messages, headers)
            self.linger()
            return hung_up.set()

    server = serve(Slow)
    with connect_to(Server("planted"), era, Endpoint(server.url), timeout=30) as client:
        call = client.send(client.message("tools/call", {"name": "echo", "arguments": {}}))
        assert client.request("prompts/list").result
        client.cancel(call)
        client.request("prompts/list")

        notified = [each.message["method"] for each in server.requests].count("notifications/cancelled")
        assert (notified, hung_up.wait(30 * (era == "modern"))) == (
            (0, True) if era == "modern" else (1, False)
        )


@pytest.mark.parametrize(
    ("start", "silence"),
    [
        (b"", "closed the connection without an answer"),
        (b"SSH-2.0\r\n", "did not answer in HTTP"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{", "in the middle of its answer"),
        (
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n",
            "ended its stream without a response",
        ),
        (b"HTTP/1.1 202 Accepted\r\n\r\n", "HTTP 202 and no JSON-RPC response"),
        (b"HTTP/1.1 302 Found\r\nLocation: /mcp/\r\n\r\n", "turns a POST into a GET"),
        (b"HTTP/1.1 307 Again\r\nLocation: /mcp\r\n\r\n", "redirects more than 4 times"),
    ],
)
def test_a_broken_answer_fails_its_own_request_and_no_other(serve, start, silence):
    class Breaks(Handler):
        def answer(self, messages, headers):
            if self.message["method"] != "ping":
                return super().answer(messages, headers)
            return self.wfile.write(start)

    with connect_to(Server("planted"), "legacy", Endpoint(serve(Breaks).url), timeout=30) as client:
        assert silence in client.request("ping").silence
        assert client.request("prompts/list").result
