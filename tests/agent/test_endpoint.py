"""Rate limits, timeouts, junk and keys, against a scripted endpoint."""

import json
import socket
import sys

import pytest
from agent.scripted import call, completion, hang, say, status, trickle

from mcp_lockstep.agent import evaluation
from mcp_lockstep.agent import host as endpoint_module
from mcp_lockstep.config import Config

REFUSES = "expect: {calls: []}"
KEY = "open-sesame-" + "4711"


def test_a_rate_limit_and_a_failure_that_pass_are_waited_out(play, endpoint):
    assert play(REFUSES, status(429), status(503), status(429), say()).code == 0
    assert len(endpoint.requests) == 4


@pytest.mark.parametrize(
    ("answer", "attempts", "cause"),
    [
        (status(429), 4, "kept to its rate limit: HTTP 429"),
        (status(429, **{"retry-after-ms": "86400000"}), 1, "kept to its rate limit"),
        (status(500), 4, "failed: HTTP 500"),
        (status(404, "No such model."), 1, "No such model."),
        (status(401), 1, "no key was sent, as MCP_LOCKSTEP_MODEL_KEY is not set"),
        (b"<html>Welcome</html>", 1, "no chat completion: <html>"),
        ({"choices": []}, 1, "no chat completion"),
        ({"error": {"message": "Overloaded."}}, 1, "Overloaded."),
        (completion({"tool_calls": "all"}), 1, "no chat completion"),
        (say("Half", finish="error"), 1, "no chat completion"),
    ],
)
def test_an_endpoint_that_fails_is_no_pass_and_no_fault_of_the_model(play, endpoint, answer, attempts, cause):
    outcome = play(REFUSES, answer, flags=["--runs=3", "--threshold=0.1"])
    assert (outcome.code, outcome.rules, len(endpoint.requests)) == (3, ["model-unavailable"], attempts)
    assert cause in outcome.message


@pytest.mark.parametrize(
    ("answer", "cause"), [(hang, "no answer within 0.3 s"), (trickle, "no whole answer")]
)
def test_an_endpoint_that_never_finishes_is_given_up_on(play, monkeypatch, answer, cause):
    monkeypatch.setattr(endpoint_module, "ATTEMPTS", 1)
    monkeypatch.setattr(endpoint_module, "PAUSE_SECONDS", 60 if answer is hang else 0)
    outcome = play(REFUSES, answer, flags=["--model-timeout=0.3"])
    assert outcome.code == 3
    assert cause in outcome.message


def test_an_endpoint_that_is_down_is_named(play, monkeypatch):
    monkeypatch.setattr(endpoint_module, "ATTEMPTS", 1)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unanswered.getsockname()[1]}/v1"
        outcome = play(REFUSES, flags=[f"--base-url={url}"])
    assert outcome.code == 3
    assert outcome.message.startswith(f"{url} cannot be reached")


def test_an_outage_keeps_the_verdicts_so_far_and_ends_the_run(play):
    scenarios = "".join(f"- {{task: number {n}, expect: {{calls: []}}}}\n" for n in range(7))
    outcome = play(scenarios, status(400), say(), call("find_notes"), say(), status(400))
    assert (outcome.code, outcome.rules) == (3, ["scenario-failed", "model-unavailable"])
    scores = [(each["passed"], each["runs"]) for each in outcome.report["scenarios"]]
    assert scores == [(0, 0), (1, 1), (0, 1), (0, 0), (0, 0)]
    assert "The endpoint is unavailable, so 2 more were not played." in outcome.report["notes"]


def test_an_outage_cannot_be_waived_and_keeps_its_transcript(play, configure):
    configure(waivers=[{"rule": "model-unavailable", "reason": "It is often down."}])
    outcome = play("expect: {calls: [find_notes]}", call("find_notes"), status(400))
    assert (outcome.code, outcome.rules, outcome.statuses) == (3, ["model-unavailable"], ["ok"])


def test_tokens_are_summed_and_missing_figures_are_not_taken_for_zero(play):
    scenario = "expect: {calls: [find_notes]}"
    counted = play(scenario, call("find_notes"), say()).report
    assert counted["tokens"] == {"prompt": 200, "completion": 14, "uncounted_answers": 0}
    partly = play(scenario, call("find_notes"), say(usage={"prompt_tokens": None})).report
    assert partly["tokens"] == {"prompt": 100, "completion": 7, "uncounted_answers": 1}
    assert "scripted used at least 100 prompt + 7 completion tokens." in partly["notes"]
    assert "scripted used an unreported number of tokens." in play(REFUSES, say(usage=None)).report["notes"]


def test_only_the_named_variable_is_sent_as_the_key(play, endpoint, monkeypatch):
    play(REFUSES)
    monkeypatch.setenv("OPENAI_API_KEY", KEY + "\n")
    play(REFUSES, flags=["--api-key-env=OPENAI_API_KEY"])
    play(REFUSES, flags=["--api-key-env=OTHER_KEY"])
    assert endpoint.keys == [None, f"Bearer {KEY}", None]


def test_a_key_goes_only_to_its_own_endpoint(play, configure, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: Bearer {KEY}")
    play(REFUSES)
    monkeypatch.setenv("MCP_LOCKSTEP_MODEL_KEY", "the-other-key")
    play(REFUSES)
    monkeypatch.setenv("VENDOR_KEY", KEY)
    configure(agent={"base_url": "https://vendor.test/v1", "model": "m", "api_key_env": "VENDOR_KEY"})
    play(REFUSES, flags=["--base-url", endpoint.url, "--scenarios=scenarios.yml"])
    assert endpoint.keys == [None, "Bearer the-other-key", "Bearer the-other-key"]


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        ("https://api.openai.com/v1", "OPENAI_API_KEY"),
        ("https://EU.api.openai.com/v1/", "OPENAI_API_KEY"),
        ("http://api.openai.com/v1", "MCP_LOCKSTEP_MODEL_KEY"),
        ("https://api.openai.com.vendor.test/v1", "MCP_LOCKSTEP_MODEL_KEY"),
        ("https://api.openai.com@vendor.test/v1", "MCP_LOCKSTEP_MODEL_KEY"),
    ],
)
def test_the_default_variable_depends_on_the_endpoint(url, variable):
    assert evaluation._settings({"base_url": url, "model": "m"}, Config()).api_key_env == variable


def test_reasoning_effort_is_sent_only_if_it_is_set(play, configure, endpoint):
    play(REFUSES)
    configure(
        agent={
            "base_url": endpoint.url,
            "model": "m",
            "scenarios": "scenarios.yml",
            "reasoning_effort": "none",
        }
    )
    play(REFUSES)
    play(REFUSES, flags=["--reasoning-effort=low"])
    assert [request.get("reasoning_effort") for request in endpoint.requests] == [None, "none", "low"]


def test_the_key_reaches_neither_the_server_nor_any_file(play, configure, endpoint, monkeypatch, tmp_path):
    monkeypatch.setenv("MCP_LOCKSTEP_MODEL_KEY", KEY)
    dump = "import os, pathlib; pathlib.Path('reset-saw').write_text(str(os.environ))"
    configure(server={"reset": [sys.executable, "-S", "-c", dump]})
    script = [call("environment"), call("add_note", text=KEY), say(KEY), status(401, f"{KEY} is wrong.")]
    outcome = play("expect: {calls: [crash]}", *script, flags=["--runs=2", "--junit=junit.xml"])
    assert outcome.rules == ["scenario-failed", "model-unavailable"]
    written = {path.name: path.read_text("utf-8") for path in tmp_path.rglob("*") if path.is_file()}
    assert {"reset-saw", "journal", "junit.xml"} <= set(written)
    assert KEY not in f"{written}{outcome}{endpoint.requests}"
    assert "MODEL_KEY" not in json.dumps(endpoint.requests)


def test_a_server_that_would_be_given_the_key_is_refused(play, configure, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    configure(env={"TOKEN": "${OPENAI_API_KEY}"})
    outcome = play(REFUSES, flags=["--api-key-env=OPENAI_API_KEY"])
    assert outcome.code == 2
    assert "notes would be given OPENAI_API_KEY" in outcome.err


def test_a_key_that_no_header_can_hold_is_refused_unseen(play, monkeypatch):
    monkeypatch.setenv("MCP_LOCKSTEP_MODEL_KEY", f"\N{LEFT DOUBLE QUOTATION MARK}{KEY}")
    outcome = play(REFUSES)
    assert (outcome.code, KEY in outcome.err) == (2, False)


def test_a_secret_of_the_server_does_not_reach_the_endpoint(play, configure, endpoint):
    configure(env={"NOTES_TOKEN": KEY})
    outcome = play("expect: {calls: [environment]}", call("environment", text="NOTES_TOKEN"), say())
    assert outcome.rules == ["secret-leaked"]
    assert endpoint.requests[-1]["messages"][-1]["content"] == "***"


def test_the_key_that_ci_passes_stands_in_for_an_empty_variable(play, endpoint, monkeypatch):
    monkeypatch.setenv("MCP_LOCKSTEP_MODEL_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", "")
    outcome = play(
        "expect: {calls: [environment]}",
        call("environment"),
        say(KEY),
        flags=["--api-key-env=OPENAI_API_KEY"],
    )
    assert KEY not in f"{outcome}{outcome.runs}{endpoint.requests}"
    monkeypatch.setenv("OPENAI_API_KEY", "the-named-key")
    play(REFUSES, say(), flags=["--api-key-env=OPENAI_API_KEY"])
    assert endpoint.keys == [f"Bearer {KEY}", f"Bearer {KEY}", "Bearer the-named-key"]
