"""Servers that the gate starts on HTTP, beside stdio."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import mcp_lockstep
from mcp_lockstep.config.servers import Http, Server
from mcp_lockstep.launch import endpoint as launching
from mcp_lockstep.launch.endpoint import launch

pytestmark = pytest.mark.usefixtures("folder")


def python(code):
    return [sys.executable, "-S", "-c", code]


@pytest.fixture
def both(planted, http_command):
    return lambda stdio, http: {"command": planted(stdio), "http": {"command": http_command(http)}}


@pytest.fixture
def check(lockstep):
    return lambda *words: lockstep("check", "--format", "json", "--era", "legacy", *words)


def test_a_server_that_exits_is_reported_with_its_stderr(declare, lockstep):
    declare({"http": {"command": python("raise SystemExit('no database')")}})

    run = lockstep("check")

    assert run.code == 3
    assert "exited with code 1 before it listened" in run.err
    assert run.err.rstrip().endswith("no database")


def test_a_server_on_a_port_of_its_own_is_told_of_the_placeholder(declare, lockstep, survivors, folder):
    code = "import socket, time; s = socket.create_server(('127.0.0.1', 0)); time.sleep(60)"
    declare({"http": {"command": [*python(code), str(folder)]}})

    run = lockstep("check", "--timeout", "3")

    assert run.code == 3
    assert "pass it {port}" in run.err
    assert not survivors()


def test_a_port_that_was_taken_meanwhile_is_given_up_for_another(http_command, folder):
    first_fails = (
        "import os, sys\n"
        "if not os.path.exists('tried'): open('tried', 'w'); sys.exit('listen EADDRINUSE')\n"
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    server = Server("planted", http=Http((*python(first_fails), *http_command("Handler"))))

    with launch(server, folder, timeout=30) as endpoint:
        assert (folder / "tried").exists()
        assert endpoint.process.exit_code is None
    assert endpoint.process.exit_code is not None


def test_areserved_port_is_not_given_out_again():
    with ExitStack() as stack:
        ports = [stack.enter_context(launching.reserved_port()) for _ in range(400)]

    # Drawn freely from the same range, some of so many would be equal.
    assert len(set(ports)) == len(ports)


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_transport_narrows_a_run(declare, both, check, transport):
    declare(both("Correct", "Handler"))

    run = check("--only", "lint", "--transport", transport)

    assert [each["transport"] for each in run.report["tested"]] == [transport]


def test_drift_on_both_transports_is_one_finding_and_on_http_alone_says_so(
    declare, both, check, lockstep, folder
):
    declare(both("Correct", "Handler"))
    (folder / "c.json").write_text(lockstep("snapshot").out.replace("Repeats", "Says", 1))

    run = check("--only", "lint", "--contract", "c.json")

    assert [(each["tool"], each.get("transport")) for each in run.report["findings"]] == [
        ("echo", None),
        ("route", "http"),
    ]


@pytest.mark.parametrize(
    ("waived_on", "more", "rules"),
    [
        ({"transport": "http"}, (), []),
        ({"transport": "stdio"}, (), ["http-host", "waiver-stale"]),
        ({"transport": "stdio"}, ("--transport", "http"), ["http-host"]),
    ],
)
def test_a_waiver_holds_for_its_transport(declare, both, check, waived_on, more, rules):
    declare(both("Correct", "TakesAnyHost"), waivers=[{"rule": "http-host", "reason": "Known.", **waived_on}])

    assert check("--only", "wire", *more).rules == rules


def test_a_waiver_for_any_transport_is_not_stale_in_a_run_of_one(declare, both, check):
    declare(both("Correct", "IgnoresSigterm"), waivers=[{"rule": "ignores-sigterm", "reason": "Known."}])

    assert check("--only", "wire", "--transport", "stdio").rules == []


@pytest.mark.parametrize(
    ("words", "failed"),
    [((), ["quick", "slow"]), (("--tag", "slow"), ["slow"]), (("--skip-tag", "slow"), ["quick"])],
)
def test_tags_choose_the_cases_that_each_transport_plays(declare, both, check, folder, words, failed):
    declare({**both("Correct", "SameAsStdio"), "restart": False})
    wrong = "tool: echo, arguments: {text: a}, expect: {text: b}"
    (folder / "cases.yml").write_text(f"[{{name: quick, {wrong}}}, {{name: slow, tags: [slow], {wrong}}}]")

    run = check("--only", "cases", "--cases", "cases.yml", *words)

    assert [(each["transport"], each["case"]) for each in run.report["findings"]] == [
        (transport, case) for transport in ("stdio", "http") for case in failed
    ]


def test_init_adopts_a_command_that_serves_http(lockstep, http_command, check, survivors):
    assert lockstep("init", "--transport", "http", "--", *http_command("Handler")).code == 0

    run = check("--only", "contract,cases")

    assert (run.code, [each["transport"] for each in run.report["tested"]]) == (0, ["http"])
    assert run.report["cases"]["server"] > 0
    assert not survivors()


def test_a_plain_server_of_the_python_sdk_gets_no_error(lockstep):
    code = (
        "import sys; from mcp.server.mcpserver import MCPServer\n"
        "MCPServer('plain').run('streamable-http', port=int(sys.argv[1]))"
    )

    run = lockstep(
        "check", "--format", "json", "--transport", "http", "--", sys.executable, "-c", code, "{port}"
    )

    assert run.report["eras"] == ["legacy", "modern"]
    # The SDK answers an unknown tool with a tool error, on any transport.
    assert (run.code, set(run.rules) - {"unknown-tool"}) == (0, set())


def test_an_interrupted_run_leaves_no_server(http_command, folder, survivors):
    command = ["check", "--no-sandbox", "--transport", "http", "--", *http_command("NeverAnswers")]
    env = {**os.environ, "PYTHONPATH": str(Path(mcp_lockstep.__file__).parents[1])}
    with subprocess.Popen([sys.executable, "-m", "mcp_lockstep", *command], env=env) as gate:
        # The gate's own timeout ends this wait, should the request never arrive.
        while not (folder / "asked").exists() and gate.poll() is None:
            time.sleep(0.02)
        gate.terminate()

        assert gate.wait(30) == 128 + signal.SIGTERM
    assert not survivors()
