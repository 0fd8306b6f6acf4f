"""The metrics of both examples, read after real calls."""

import urllib.request
from dataclasses import replace

import pytest
from examples.running import ARCHIVE, SAVE, SEARCH, TIMEOUT, URL, eventually, running
from prometheus_client.parser import text_string_to_metric_families

from mcp_lockstep.cases.case import ScriptedReply
from mcp_lockstep.client.http.exchange import fetch
from mcp_lockstep.launch.endpoint import Endpoint, listeners, reserved_port

CALLS = "mcp_server_operation_duration_seconds_count"


def scrape(port):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return direct.open(f"http://127.0.0.1:{port}/metrics", timeout=TIMEOUT).read().decode()


def values(text, name, *labels):
    samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
    return {tuple(map(each.labels.get, labels)): each.value for each in samples if each.name == name}


def test_calls_are_counted_by_tool_and_error_and_a_caller_adds_no_label(server, tmp_path):
    with (
        reserved_port() as port,
        running(replace(server, sandbox=None), tmp_path, METRICS_PORT=str(port)) as example,
    ):
        for count, era in enumerate(("legacy", "modern"), 1):
            with example.connect(era) as client:
                for call in (SAVE, SEARCH, {**SEARCH, "arguments": {"made_up": 1}}):
                    client.request("tools/call", call)
                for number in range(10):
                    client.request("tools/call", {"name": f"made_up_{number}"})
                    client.request(f"made_up/{number}")
                example.upstream.reset()
                example.upstream.script([ScriptedReply(fault="lose-reply"), ScriptedReply()])
                client.request("tools/call", ARCHIVE)
                example.upstream.reset()
                example.upstream.script([ScriptedReply(fault="hang")])
                waiting = client.send(client.message("tools/call", ARCHIVE))
                eventually(lambda: example.upstream.exchanges)
                client.cancel(waiting)
                eventually(lambda n=count: values(scrape(port), "mcp_server_cancellations_total") == {(): n})
        text = scrape(port)
        public = Endpoint(example.endpoint.url.replace("/mcp", "/metrics"), example.header())
        assert fetch(public, "GET", timeout=TIMEOUT).status == 404
    assert values(text, CALLS, "gen_ai_tool_name", "error_type") == {
        ("save_bookmark", ""): 2,
        ("search_bookmarks", ""): 2,
        ("search_bookmarks", "tool_error"): 2,
        ("", "-32602"): 20,
        ("archive_bookmark", ""): 2,
        ("archive_bookmark", "cancelled"): 2,
    }
    assert values(text, "mcp_server_upstream_retries_total") == {(): 2}
    assert 200 < values(text, "mcp_server_result_size_bytes_sum", "gen_ai_tool_name")["save_bookmark",] < 1000
    assert [each for each in ("made_up", URL, "alice", "eyJ") if each in text] == []


@pytest.mark.usefixtures("server")
def test_without_the_setting_the_server_has_one_port(example):
    assert len(listeners(example.endpoint.process)) == 1
