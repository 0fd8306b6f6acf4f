"""The real harness on real servers. Each scenario starts Node anew, so there are few runs."""

import json
import shutil
import sys

import pytest
from deployment.sessions import called_tools, write_config
from repos import ROOT

from mcp_lockstep.config import load_config
from mcp_lockstep.deployment import conformance as module
from mcp_lockstep.deployment.conformance import (
    FOLDER,
    PACKAGE,
    SCENARIOS,
    Harness,
    conformance,
    required_scenarios,
)
from mcp_lockstep.eras import ERAS
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import Status
from mcp_lockstep.launch.endpoint import Endpoint
from mcp_lockstep.toolchain.installs import node_path

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def path():
    return node_path(FOLDER, load_config(ROOT / "lockstep.yml").node[0])


def only(monkeypatch, *scenarios):
    monkeypatch.setattr(
        module,
        "required_scenarios",
        lambda era: [each for each in required_scenarios(era) if each in scenarios],
    )


def requests_in(folder):
    return [json.loads(line) for line in (folder / "requests.jsonl").read_text().splitlines()]


def test_a_correct_server_passes_and_none_of_its_tools_is_called(session, tmp_path):
    write_config(tmp_path, eras=["legacy", "modern"], sandbox=False)  # The server keeps a journal.
    run = session(conformance)
    assert run.code == 0, run.output
    for era in ERAS:
        assert {name.partition(":")[0] for name in run.verdicts(era)} == set(required_scenarios(era))
        passed, idle = len(run.named("passed", era)), len(run.named("not applicable", era))
        assert f"{passed} passed, 0 failed, {idle} not applicable" in run.output
    assert run.verdicts("legacy")["ping: ping"] == "passed"
    assert run.verdicts("modern")["server-stateless: sep-2575-server-implements-discover"] == "passed"
    # The harness itself would take this SDK's "unknown tool" for a pass in both.
    for name in ("tools-call-simple-text", "server-stateless: sep-2575-server-no-log-without-loglevel"):
        assert run.verdicts()[name] == "not applicable"
        assert run.detail(name).startswith("needs the tool test_")
    tools = called_tools(requests_in(tmp_path))
    assert tools
    assert all(name.startswith("test_") for name in tools)


def test_fixtures_that_are_offered_are_judged_and_faults_fail(session, tmp_path, monkeypatch):
    only(
        monkeypatch,
        *("tools-call-simple-text", "tools-call-image", "tools-call-audio"),
        *("dns-rebinding-protection", "server-sse-multiple-streams"),
    )
    known = {"scenario": "tools-call-image", "reason": "We have no pictures yet."}
    write_config(
        tmp_path,
        flags=["fixtures", "any-host", "stateless"],
        eras=["legacy"],
        conformance={"expected_failures": [known]},
    )
    run = session(conformance)
    assert run.code == 1
    assert run.named("failed") == ["dns-rebinding-protection: localhost-host-rebinding-rejected"]
    assert "Expected HTTP 4xx" in run.output
    assert run.named("expected failure") == ["tools-call-image: tools-call-image"]
    assert "tools-call-simple-text: tools-call-simple-text" in run.named("passed")
    assert run.named("not applicable") == [
        "tools-call-audio",
        "server-sse-multiple-streams: server-sse-multiple-streams-session",
    ]


def test_a_stale_entry_and_a_run_in_which_nothing_applied_fail(session, tmp_path, monkeypatch):
    only(monkeypatch, "tools-call-audio")
    write_config(tmp_path, eras=["legacy"])
    run = session(conformance)
    assert run.code == 1
    assert "nothing applied" in run.detail("run")
    only(monkeypatch, "ping")
    stale = {"scenario": "ping", "reason": "It used to fail."}
    write_config(tmp_path, eras=["legacy"], conformance={"expected_failures": [stale]})
    run = session(conformance)
    assert run.code == 1
    assert run.named("failed") == ["stale expected failure"]


def test_the_examples_are_run_with_a_token_in_both_eras(session, monkeypatch):
    # One for each of the harness's HTTP clients.
    only(monkeypatch, "dns-rebinding-protection", "ping")
    monkeypatch.chdir(ROOT)
    run = session(conformance)
    assert run.code == 0, run.output
    assert run.output.count(" passed, 0 failed, 0 not applicable") == 4


def test_a_server_that_does_not_start_fails_with_its_stderr(session, tmp_path):
    command = [sys.executable, "-c", "raise SystemExit('no database')"]
    write_config(tmp_path, eras=["modern"], servers={"broken": {"http": {"command": command}}})
    run = session(conformance)
    assert run.code == 1
    assert "no database" in run.detail("run")


def test_a_harness_that_gives_no_verdict_is_a_failure(path):
    (result,) = Harness(Endpoint("not a URL"), "legacy", path, 5).run("ping")
    assert result.status is Status.FAILED
    assert "exited with code 1, and gave no verdict" in result.detail


def test_the_table_describes_the_frozen_sets_in_the_harness_own_words():
    assert set(SCENARIOS) == {name for era in ERAS for name in required_scenarios(era)}
    source = (PACKAGE / "dist/index.js").read_text("utf-8")
    for scenario in SCENARIOS.values():
        needs = [*scenario.needs, *(need for needs in scenario.checks.values() for need in needs)]
        fixtures = [need.split()[-1] for need in needs if "test" in need]
        assert [name for name in [*scenario.checks, *fixtures] if name not in source] == []


def test_a_harness_that_nobody_has_read_is_refused(tmp_path):
    shutil.copytree(PACKAGE / "requirements", tmp_path / "requirements")
    (tmp_path / "package.json").write_text('{"version": "9.0.0"}')
    with pytest.raises(InputError, match=r"but 9\.0\.0 is installed"):
        required_scenarios("modern", tmp_path)
    (tmp_path / "requirements/2026-07-28.yaml").write_text("server: [caching, tools-call-first]")
    with pytest.raises(InputError, match="does not say what tools-call-first needs"):
        required_scenarios("modern", tmp_path)
