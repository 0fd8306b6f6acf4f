"""The fake upstream and the services serve the cases under pytest, node:test and the Inspector alike."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from mcp_lockstep.config.servers import Server
from mcp_lockstep.launch.sandbox.policy import containment_of

each_suite = pytest.mark.parametrize("suite", ["python", "typescript", "inspector"])
PASSING = {
    "name": "scripted",
    "tool": "echo",
    "arguments": {"fetch": "/pets?page=1"},
    "upstream": {"body": "more at {upstream}/2"},
    "expect": {"text": "more at {upstream}/2"},
    "observe": {"requests": [{"path": "/pets", "query": {"page": "1"}}]},
}
FAILING = {**PASSING, "name": "another request", "observe": {"requests": [{"path": "/toys"}]}}
UNSCRIPTED = {"name": "no script", "tool": "echo", "arguments": {"fetch": "/other"}, "expect": {"text": "{}"}}


@pytest.fixture
def real_service(monkeypatch):
    """The paths that were asked of a stand-in for the real service, at $API_URL."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(500)

    with HTTPServer(("127.0.0.1", 0), Handler) as service:
        threading.Thread(target=service.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv("API_URL", f"http://127.0.0.1:{service.server_port}")
        yield asked
        service.shutdown()


def run_cases(repo, suite, *cases):
    repo.cases = json.dumps([{**case, "tags": ["smoke", "recorded"]} for case in cases])
    return repo.run(suite, *(["-k", "test_smoke or test_case"] if suite != "typescript" else []))


@each_suite
def test_an_https_host_reaches_the_fake_with_no_setting(repo, suite):
    if not containment_of(Server("any", (sys.executable,))).walls:
        pytest.skip("this machine has no sandbox")
    repo.server["env"] = {"API_URL": "https://api.example.test"}
    repo.env["API_URL"] = "https://api.example.test"
    repo.by_the_gate = True
    run = run_cases(repo, suite, PASSING, *([FAILING] if suite == "python" else []))
    assert run.failure("scripted") is None
    assert "skipped" not in run.printed.replace("skipped 0", "")
    if suite == "python":
        assert 'observe.requests[0].path: expected "/toys", got "/pets"' in run.failure("another request")


@each_suite
def test_with_no_sandbox_a_variable_leads_every_case_to_the_fake(repo, suite, real_service):
    repo.server |= {"upstream": {"env": {"API_URL": "{upstream}"}}, "sandbox": False}
    repo.server["env"] |= {"API_URL": "${API_URL}"}
    run = run_cases(repo, suite, PASSING, UNSCRIPTED)
    assert (run.failure("scripted"), run.failure("no script"), real_service) == (None, None, [])


def test_a_case_takes_its_variable_from_the_upstreams_settings(repo):
    repo.server |= {"upstream": {"env": {"API_URL": "{upstream}", "API_KEY": "made-up"}}, "sandbox": False}
    run = run_cases(repo, "typescript", {**PASSING, "variables": ["API_KEY"]})
    assert run.failure("scripted") is None


@each_suite
def test_a_case_is_skipped_where_nothing_leads_to_the_fake(repo, suite, real_service):
    repo.server |= {"sandbox": False}
    repo.server["env"] |= {"API_URL": "${API_URL}"}
    run = run_cases(repo, suite, PASSING)
    assert "would reach the real service" in run.printed
    assert (run.failed, real_service) == (False, [])


COUNTER = """
import itertools, sys
from wsgiref.simple_server import make_server
counts = itertools.count(1)
def answer(request, start):
    start("200 OK", [])
    return [str(next(counts)).encode()]
make_server("127.0.0.1", int(sys.argv[1]), answer).serve_forever()
"""


@pytest.mark.parametrize(
    ("suite", "by_the_gate"), [("python", True), ("python", False), ("typescript", True), ("inspector", True)]
)
def test_each_case_gets_a_service_with_fresh_data(repo, suite, by_the_gate):
    repo.config["services"] = {"counter": {"command": [sys.executable, "-c", COUNTER, "{port}"]}}
    repo.server |= {
        "env": {"API_URL": "{services.counter.url}"},
        "upstream": {"env": {"OTHER": "{upstream}"}},
    }
    repo.by_the_gate = by_the_gate
    steps = [{"tool": "echo", "arguments": {"fetch": "/"}, "expect": {"text": count}} for count in "12"]
    run = run_cases(repo, suite, {"name": "twice", "steps": steps}, {"name": "afresh", **steps[0]})
    assert (run.failure("twice"), run.failure("afresh")) == (None, None)
