"""Starts, working directories and late lists, which need more than one planted server and one run."""

import json
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from mcp_lockstep.checks.wire import hosts, probing
from mcp_lockstep.checks.wire.probing import Stopwatch
from mcp_lockstep.driver import late_lists

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def check(lockstep, planted):
    return lambda name, *options, words=(): lockstep(
        "check", "--format", "json", *options, "--", *planted(name, *words)
    )


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(late_lists, "QUIET_SECONDS", 1.2)


@pytest.mark.parametrize(
    ("name", "eras"),
    [("SlowToInitialize", ["legacy"]), ("SlowToLaunch", ["legacy", "modern"]), ("Correct", [])],
)
def test_a_slow_start_is_a_warning(name, eras, check, monkeypatch):
    monkeypatch.setattr(hosts, "START_SECONDS", 0.6)

    run = check(name)

    assert [(each["rule"], each["era"]) for each in run.report["findings"]] == [
        ("slow-start", era) for era in eras
    ]
    assert (run.code, run.report["eras"]) == (0, ["legacy", "modern"])


def test_without_a_sandbox_the_copies_for_the_two_eras_show_a_lock(check):
    run = check("HoldsALockUntilItMeetsACopy", "--no-sandbox")

    assert (run.code, run.rules, run.report["eras"]) == (0, ["second-copy-fails"], ["legacy", "modern"])


def test_time_in_which_a_process_is_kept_from_running_is_not_its_own():
    with subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE) as child:
        process = psutil.Process(child.pid)
        process.suspend()
        with Stopwatch(lambda: [process], 0.02) as clock, pytest.raises(subprocess.TimeoutExpired):
            child.wait(0.5)
        child.kill()

    assert clock.seconds < 0.1


@pytest.mark.parametrize("machine_idle", [True, False])
def test_where_every_process_is_said_to_run_an_idle_processor_shows_that_it_sleeps(monkeypatch, machine_idle):
    monkeypatch.setattr(probing, "_THREADS_HAVE_STATUS", False)
    monkeypatch.setattr(psutil, "cpu_times", lambda: SimpleNamespace(idle=time.monotonic() * machine_idle))
    steps = []
    sleeper = SimpleNamespace(cpu_times=lambda: (0, 0, 0, 0), status=lambda: psutil.STATUS_RUNNING)

    with Stopwatch(lambda: steps.append(1) or [sleeper], 0.01) as clock:
        while len(steps) < 5:
            time.sleep(0.01)

    assert (clock.seconds > 0) == machine_idle


@pytest.mark.parametrize(
    ("name", "options"), [("MakesALogFolder", []), ("LogsCallsBesideIt", ["--generate"])]
)
def test_a_folder_in_the_working_directory_is_named(name, options, check):
    run = check(name, *options)

    assert (run.code, run.rules) == (0, ["writes-working-directory"])
    assert '"logs"' in run.report["findings"][0]["message"]


@pytest.mark.parametrize("word", ["logs", "--log=./logs/today.txt", "."])
def test_a_path_that_the_user_named_may_be_made(word, check):
    assert check("MakesALogFolder", words=[word]).rules == []


def test_a_waiver_is_not_stale_once_the_folder_exists(folder, lockstep, planted):
    waiver = {"rule": "writes-working-directory", "reason": "It is only ever started from its own folder."}
    config = {"servers": {"planted": {"command": planted("MakesALogFolder")}}, "waivers": [waiver]}
    (folder / "lockstep.yml").write_text(json.dumps(config))

    assert [lockstep("check", "--format", "json").rules for _ in range(2)] == [[], []]


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize(
    ("name", "options"),
    [("NoToolsAtFirst", []), ("SomeToolsAtFirst", ["--generate"]), ("NoPromptsAtFirst", ["--generate"])],
)
def test_a_late_list_is_one_warning(name, options, check):
    run = check(name, "--era", "legacy", *options)

    assert (run.code, run.rules) == (0, ["list-late"]), run.out


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize("name", ["NoToolsAtFirst", "SomeToolsAtFirst"])
def test_init_records_the_whole_list_and_check_waits_for_it(name, folder, lockstep, planted):
    assert lockstep("init", "--", *planted(name)).code == 0

    (contract,) = (folder / "contract").glob("*.json")
    assert [each["name"] for each in json.loads(contract.read_text())["tools"]] == ["echo", "repeat", "say"]
    run = lockstep("check", "--era", "modern", "--only", "contract", "--format", "json")
    assert (run.code, run.rules) == (0, ["list-late"])


def test_a_list_that_never_stops_growing_is_not_recorded(lockstep, planted, monkeypatch):
    monkeypatch.setattr(late_lists, "QUIET_SECONDS", 0.2)

    run = lockstep("snapshot", "--era", "legacy", "--timeout", "3", "--", *planted("AddsToolsForever"))

    assert run.code == 3
    assert "still adds to its list" in run.err


@pytest.mark.parametrize(
    ("name", "habit"),
    [
        ("RefusesElicitationModes", 'declares {"elicitation":{"form":{},"url":{}}}'),
        ("WantsInitializedNext", "sends logging/setLevel before notifications/initialized"),
    ],
)
def test_a_refusal_names_the_habit_that_caused_it(name, habit, check):
    (finding,) = check(name, "--era", "legacy").report["findings"]

    assert habit in finding["message"]
