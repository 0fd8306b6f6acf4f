import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mcp_lockstep.client.observer import Observer
from mcp_lockstep.client.reply import Request
from mcp_lockstep.client.shapes import NOTIFICATION_PARAMS
from mcp_lockstep.config.servers import Server
from mcp_lockstep.driver.connections import connect
from mcp_lockstep.errors import ServerError

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def server(planted, folder):
    return lambda name, *words, **settings: Server(
        "planted", (*planted(name, str(folder)), *words), **settings
    )


@pytest.mark.parametrize(("era", "revision"), [("legacy", "2025-11-25"), ("modern", "2026-07-28")])
def test_a_reply_tells_a_result_from_an_error(server, era, revision):
    with connect(server("Correct"), era, timeout=30) as client:
        good = client.request("tools/call", {"name": "echo", "arguments": {"text": "é😀"}})
        bad = client.request("tools/call", {"name": "missing"})

    assert (client.revision, "tools" in client.capabilities) == (revision, True)
    assert (good.result["content"][0]["text"], good.error, good.silence) == ("é😀", None, None)
    assert (bad.result, bad.code, bad.silence) == (None, -32602, None)
    assert client.findings == []


def test_a_reply_tells_a_timeout_from_an_exit(server, survivors):
    with connect(server("HangsOnList"), "legacy", timeout=30, grace=0) as client:
        hung = client.request("tools/list", timeout=0.2)
    with connect(server("DiesWhileAChildHoldsThePipe"), "legacy", timeout=30) as client:
        died = client.request("tools/list")

    assert (hung.silence, hung.closed) == ("gave no answer within 0.2 s", False)
    assert (died.silence, died.closed) == ("exited with code 7", True)
    assert not survivors()


def test_requests_can_be_awaited_in_any_order_or_cancelled(server):
    with connect(server("Correct"), "legacy", timeout=30) as client:
        calls = [{"name": "echo", "arguments": {"text": text}} for text in "abc"]
        first, second, third = (client.send(client.message("tools/call", call)) for call in calls)
        client.cancel(second)
        texts = [client.wait(request).result["content"][0]["text"] for request in (third, first)]

    assert texts == ["c", "a"]
    assert [each["method"] for each in client.notifications] == ["notifications/message"] * 3
    assert client.findings == []


def test_the_server_gets_its_settings_and_a_scratch_folder_but_no_secret(server, monkeypatch):
    monkeypatch.setenv("UNRELATED_SECRET", "not for servers")
    monkeypatch.setenv("NAMED", "passed on")
    env = {"FILE": "{scratch}/data.json", "COPY": "${NAMED}"}

    with connect(server("TellsItsSurroundings", "{scratch}", env=env), "modern", timeout=30) as client:
        told = client.request("tools/call", {"name": "echo"}).result["structuredContent"]
        scratch = Path(told["argv"][-1])
        assert scratch.is_dir()

    assert " " in scratch.name
    assert (told["env"]["FILE"], told["env"]["COPY"]) == (f"{scratch}/data.json", "passed on")
    assert not {"UNRELATED_SECRET", "NAMED"} & told["env"].keys()
    assert not scratch.exists()


def test_the_program_is_found_on_the_path_of_the_server(planted, folder):
    python, *words = planted("Correct")
    (folder / "bin").mkdir()
    (folder / "bin" / "only-here").write_text(f'#!/bin/sh\nexec "{python}" "$@"\n')
    (folder / "bin" / "only-here").chmod(0o755)

    with connect(Server("a", ("only-here", *words), env={"PATH": "bin"}), "legacy", timeout=30) as client:
        assert client.request("ping").result == {}
    with pytest.raises(ServerError, match="cannot start 'only-here': no such program on PATH"):
        connect(Server("a", ("only-here", *words)), "legacy", timeout=30).__enter__()


def test_an_exception_in_the_block_stops_the_server(server, survivors):
    with pytest.raises(ZeroDivisionError), connect(server("LeavesADaemon"), "legacy", timeout=30):
        _ = len(survivors()) / 0

    assert not survivors()


@pytest.mark.parametrize(
    "line",
    [
        b'{"id": 1, "result": {}}',
        b'{"jsonrpc": "2.0", "id": 1}',
        b'{"jsonrpc": "2.0", "id": 1, "result": []}',
        b'{"jsonrpc": "2.0", "id": 1, "result": {}, "took": 3}',
        b'{"jsonrpc": "2.0", "id": 1, "result": {"a": 1, "a": 2}}',
        b'{"jsonrpc": "2.0", "id": 1, "error": "failed"}',
        b'{"jsonrpc": "2.0", "id": 1, "error": {"code": "E1", "message": "failed"}}',
        b'{"jsonrpc": "2.0", "id": 1, "result": {"a": %s}}' % (b"[" * 200 + b"]" * 200),
    ],
)
def test_a_bad_envelope_is_reported_and_still_answers_its_request(line):
    observer = Observer("a", "legacy", "stdio")
    request = observer.ledger.open[1] = Request(1, "ping")

    observer.judge(line)

    assert [finding.rule for finding in observer.findings.values()] == ["invalid-jsonrpc"]
    assert request.reply.silence is None


KEYS = (
    "jsonrpc id method params result error code _meta tools name content type capabilities extensions "
    "level data protocolVersion resultType progressToken progress requestId notifications"
)
WORDS = ("2.0", "text", "info", "complete", *NOTIFICATION_PARAMS, "notifications/tools/list_changed")
VALUES = st.recursive(
    st.sampled_from((None, True, 1, 1.5, *WORDS)),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
    max_leaves=8,
)
MESSAGES = st.fixed_dictionaries(
    {"jsonrpc": st.just("2.0")},
    optional={"id": st.just(1) | VALUES, **dict.fromkeys(("method", "params", "result", "error"), VALUES)},
)


@settings(
    max_examples=300, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    st.sampled_from(["legacy", "modern"]),
    st.sampled_from(["initialize", "server/discover", "tools/list", "tools/call", "subscriptions/listen"]),
    MESSAGES.map(lambda message: json.dumps(message).encode()) | st.binary(max_size=20),
)
def test_any_line_is_delivered_or_reported(era, method, line):
    observer = Observer("a", era, "stdio")
    request = observer.ledger.open[1] = Request(1, method)

    own = observer.judge(line)

    assert own or request.reply or observer.findings
