"""A gateway that answers 429, in front of a correct server."""

import json
from email.utils import formatdate

import pytest
from checks.wire.http.correct import Handler, Stop

from mcp_lockstep.client.http import exchange

CASE = "{tool: echo, arguments: {text: hi}, within: 1, expect: {text: hi}}"


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(exchange, "_BACKOFF_SECONDS", (0.01, 0.01))


def limited(method, times, retry_after):
    refusals = []

    class Limited(Handler):
        def guard(self):
            super().guard()
            if json.loads(self.body or "{}").get("method") == method and len(refusals) < times:
                refusals.append(method)
                raise Stop(429, **({"Retry-After": retry_after} if retry_after else {}))

    return Limited, refusals


@pytest.fixture
def check(folder, lockstep, serve):
    def run(handler, case=CASE):
        (folder / "case.yml").write_text(case)
        url = serve(handler).url
        return lockstep("check", "--only=cases", "--cases=case.yml", "--era=legacy", "--url", url)

    return run


@pytest.mark.parametrize("method", ["initialize", "notifications/initialized", "tools/list", "tools/call"])
@pytest.mark.parametrize("retry_after", [None, "0", "soon", formatdate(0, usegmt=True)])
def test_a_request_is_sent_again(check, method, retry_after):
    handler, refusals = limited(method, 2, retry_after)
    run = check(handler, CASE.replace("within: 1, ", ""))
    assert (run.code, len(refusals)) == (0, 2), run.out


def test_the_wait_does_not_count_against_a_deadline(check):
    handler, refusals = limited("tools/call", 1, "3")
    assert (check(handler, CASE.replace("within: 1", "within: 2.5")).code, len(refusals)) == (0, 1)


@pytest.mark.parametrize(("retry_after", "attempts"), [("0", 3), ("3600", 1)])
def test_a_limit_that_does_not_lift_is_no_verdict_on_the_call(check, retry_after, attempts):
    handler, refusals = limited("tools/call", 100, retry_after)
    run = check(handler)
    assert (run.code, len(refusals)) == (3, attempts)
    assert f"HTTP 429 and no JSON-RPC response (Retry-After: {retry_after}); its rate limit" in run.err
