"""`snapshot` and `check` as a user meets them."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from checks.contract.builders import serve, tool
from repos import commit

import mcp_lockstep

pytestmark = pytest.mark.usefixtures("folder")

JSON = ("--format", "json")


def test_a_snapshot_has_every_page_and_the_same_bytes_in_either_era(lockstep, planted, folder):
    runs = [
        lockstep("snapshot", *era, "--", *planted("RecordsCalls"))
        for era in ([], ["--era=legacy"], ["--era=modern"])
    ]

    assert {(run.code, run.out, run.err) for run in runs} == {(0, runs[0].out, "")}
    assert [tool["name"] for tool in runs[0].report["tools"]] == ["echo", "repeat", "say"]
    assert (len(runs[0].report["prompts"]), len(runs[0].report["resources"])) == (2, 1)
    assert not (folder / "called").exists()


@pytest.mark.parametrize(
    "name", ["InvalidSchema", "NoResultType", "Banner", "ToolsNotDeclared", "NullForNoPrompts"]
)
def test_a_snapshot_works_where_an_sdk_client_would_refuse(name, lockstep, planted):
    run = lockstep("snapshot", "--", *planted(name))

    assert (run.code, run.report["tools"][0]["name"]) == (0, "echo")


@pytest.mark.parametrize(
    ("name", "code", "said"),
    [
        ("LastPageRepeatsCursor", 1, "endless-list"),
        ("ToolsUnderAnotherName", 1, "no list of tools"),
        ("DiesWhileAChildHoldsThePipe", 3, "exited with code 7"),
    ],
)
def test_no_snapshot_is_printed_that_may_lack_something(name, code, said, lockstep, planted):
    run = lockstep("snapshot", "--", *planted(name))

    assert (run.code, run.out) == (code, "")
    assert said in run.err


def test_eras_that_disagree_fail_both_commands(lockstep, planted):
    snapshot = lockstep("snapshot", "--", *planted("ErasDiffer"))
    check = lockstep("check", *JSON, "--", *planted("ErasDiffer"))

    assert (snapshot.code, "eras-disagree" in snapshot.err) == (1, True)
    assert (check.code, check.rules) == (1, ["eras-disagree"])


@pytest.mark.parametrize(
    ("name", "revisions"),
    [
        ("Correct", {"legacy": "2025-11-25", "modern": "2026-07-28"}),
        ("Oldest", {"legacy": "2024-11-05"}),
        ("SilentOnDiscover", {"legacy": "2025-11-25"}),
        ("ModernOnly", {"modern": "2026-07-28"}),
        ("HoldsALock", {"legacy": "2025-11-25", "modern": "2026-07-28"}),
    ],
)
def test_check_detects_the_eras_and_says_which_it_tested(name, revisions, lockstep, planted):
    # Were any of them waited for, this would take an hour.
    report = lockstep("check", "--only=lint", "--timeout=3600", *JSON, "--", *planted(name)).report

    assert {each["era"]: each["revision"] for each in report["tested"]} == revisions
    assert report["eras"] == list(revisions)
    assert all(revision in report["notes"][0] for revision in revisions.values())


def test_the_environment_narrows_the_era_and_the_flag_overrides_it(lockstep, configure, monkeypatch):
    configure("Correct", eras=["legacy", "modern"])
    monkeypatch.setenv("MCP_PROTOCOL_ERA", "modern")

    assert lockstep("check", "--only=lint", *JSON).report["eras"] == ["modern"]
    assert lockstep("check", "--only=lint", "--era=legacy", *JSON).report["eras"] == ["legacy"]


def test_check_calls_no_tool_unless_asked(lockstep, planted, folder):
    assert lockstep("check", "--no-sandbox", "--", *planted("RecordsCalls")).code == 0
    assert not (folder / "called").exists()

    assert lockstep("check", "--generate", "--no-sandbox", "--", *planted("RecordsCalls")).code == 0
    assert (folder / "called").exists()


def test_drift_fails_with_the_command_that_approves_it(lockstep, planted, folder):
    (folder / "mine.json").write_text(lockstep("snapshot", "--era=modern", "--", *planted("ErasDiffer")).out)
    words = ("check", "--only=contract", "--contract=mine.json", "--era=modern", *JSON, "--")

    assert lockstep(*words, *planted("ErasDiffer")).report["findings"] == []
    run = lockstep(*words, *planted("Correct"))
    assert (run.code, [each["tool"] for each in run.report["findings"]]) == (1, ["say"])
    assert "approve --contract=mine.json -- " in run.report["notes"][-1]


def test_the_files_of_lockstep_yml_are_checked_by_default(lockstep, configure, folder):
    configure("Correct", eras=["modern"])
    assert lockstep("check", *JSON).report["groups"] == ["lint", "wire"]

    (folder / "contract/cases").mkdir(parents=True)
    (folder / "contract/tools.contract.json").write_text(lockstep("snapshot").out)
    (folder / "contract/cases/echo.yml").write_text("{tool: echo, expect: {isError: true}}")
    run = lockstep("check", *JSON)
    assert (run.report["groups"], run.rules) == (["lint", "contract", "wire", "cases"], ["case-failed"])


def test_an_invalid_schema_is_one_finding_though_both_lint_and_the_wire_see_it(lockstep, planted):
    def errors(*words):
        report = lockstep("check", "--era=legacy", *words, *JSON, "--", *planted("InvalidSchema")).report
        return [each["rule"] for each in report["findings"] if each["level"] == "error"]

    assert errors() == ["schema-not-object"]
    assert errors("--only=wire") == ["invalid-message"]


@pytest.mark.parametrize(("name", "rules"), [("Crlf", []), ("Correct", ["waiver-stale"])])
def test_a_waiver_hides_its_finding_and_fails_once_stale(name, rules, lockstep, configure):
    configure(name, eras=["legacy"], waivers=[{"rule": "crlf-line-ending", "reason": "Runs on Windows."}])

    assert lockstep("check", *JSON).rules == rules
    assert lockstep("check", "--only=lint", *JSON).rules == []


def test_a_run_that_stopped_short_does_not_pass_on_a_waiver(lockstep, configure):
    configure("RefusesOwnCursor", eras=["legacy"], waivers=[{"rule": "broken-paging", "reason": "Known."}])

    run = lockstep("check")

    assert (run.code, "did not run" in run.err) == (3, True)


def test_cases_of_which_none_applies_do_not_pass(lockstep, planted, folder):
    (folder / "case.yml").write_text("{tool: echo, eras: [modern], expect: {isError: false}}")

    run = lockstep("check", "--only=cases", "--cases=case.yml", "--", *planted("LegacyOnly"))

    assert (run.code, "no case applies" in run.err) == (2, True)


@pytest.mark.parametrize(
    ("settings", "words", "said"),
    [
        ({}, ["--contract=missing.json"], "missing.json: cannot be read"),
        ({}, ["--cases=missing.yml"], "missing.yml"),
        ({}, ["--only=contract"], "tools.contract.json: cannot be read"),
        ({}, ["--only=cases"], "contract/cases"),
        ({"cases": "elsewhere"}, [], "elsewhere"),
        ({}, ["--server=plantd"], "did you mean 'planted'?"),
        ({}, ["--allow=echo"], "add --generate"),
        ({"eras": ["legacy"]}, ["--era=modern"], "does not declare it for planted"),
    ],
)
def test_bad_usage_is_named_before_a_server_starts(settings, words, said, lockstep, folder):
    server = {"command": [sys.executable, "-c", "open('started', 'w')"]}
    (folder / "lockstep.yml").write_text(json.dumps({"servers": {"planted": server}, **settings}))

    run = lockstep("check", *words)

    assert (run.code, said in run.err) == (2, True), run.err
    assert not (folder / "started").exists()


@pytest.mark.parametrize("word", ["--timeout=0", "--timeout=nan", "--env=NAME", "--only=wires", "--era=new"])
def test_a_bad_value_is_a_usage_error(word, lockstep):
    run = lockstep("check", word, "--", "true")
    assert (run.code, f"argument {word.partition('=')[0]}" in run.err) == (2, True), run.err


def test_a_server_that_does_not_start_gives_the_end_of_its_stderr_without_secrets(lockstep):
    secret = "".join(["s3cr", "et-v4lue-", "0f-ours"])
    script = "import os, sys; sys.exit('cannot log in with ' + os.environ['API_KEY'])"

    run = lockstep("check", f"--env=API_KEY={secret}", "--", sys.executable, "-Sc", script)

    assert run.code == 3
    assert "exited with code 1" in run.err
    assert "cannot log in with ***" in run.err


def test_a_server_that_waits_for_a_length_header_gives_exit_3(lockstep, planted, folder, survivors):
    run = lockstep("check", "--timeout=1", "--", *planted("WaitsForALengthHeader", str(folder)))

    assert (run.code, "on initialize the server gave no answer" in run.err) == (3, True)
    assert not survivors()


def test_a_server_that_hangs_gets_a_finding_and_leaves_nothing(lockstep, configure, survivors):
    configure("HangsOnList", eras=["legacy"], timeout=3)

    run = lockstep("check", *JSON)

    assert (run.code, run.rules) == (1, ["request-unanswered"])
    assert not survivors()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_no_process_or_scratch_folder(
    number, configure, folder, tmp_path, survivors
):
    configure("HangsOnList", eras=["legacy", "modern"], timeout=3600)
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    env = {**os.environ, "TMPDIR": str(temporary), "PYTHONPATH": str(Path(mcp_lockstep.__file__).parents[1])}
    # A test run in the background inherits SIGINT as ignored.
    script = (
        "import signal, sys; from mcp_lockstep.cli import main; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(main(['check', '--no-sandbox']))"
    )
    with subprocess.Popen([sys.executable, "-c", script], env=env, stderr=subprocess.PIPE) as gate:
        try:
            deadline = time.monotonic() + 60
            while len(list(folder.glob("hanging-*"))) < 2 and time.monotonic() < deadline:
                time.sleep(0.05)
            assert (len(survivors()), len(list(temporary.iterdir()))) == (4, 2)
        finally:
            gate.send_signal(number)
        _, stderr = gate.communicate(timeout=60)

    said = [line for line in stderr.splitlines() if not line.startswith(b"[running] ")]
    assert (gate.returncode, said) == (128 + number, [])
    assert (survivors(), list(temporary.iterdir())) == ([], [])


def test_a_plain_server_on_the_python_sdk_gets_only_the_sdks_known_warning(lockstep):
    script = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("plain")
server.tool(name="echo", description="Repeats.")(lambda text: text)
server.prompt(name="greet", description="Greets.")(lambda: "Hello")
server.resource("note://1", name="note", description="A note.")(lambda: "Hello")
server.run()
"""
    run = lockstep("check", "--only=wire", "--timeout=120", *JSON, "--", sys.executable, "-c", script)

    assert (run.code, run.report["eras"]) == (0, ["legacy", "modern"])
    # Release 2.3, the last for Python 3.10, also has its own code for an unknown prompt.
    assert set(run.rules) - {"unexpected-error-code"} == {"unknown-tool"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("contract", "contracts"),
        ("contract", "api"),
        ("contract/tools.contract.json", "contract/tool.contract.json"),
        ("contract/cases", "contract/case"),
    ],
)
def test_a_contract_or_cases_that_were_moved_do_not_pass(lockstep, configure, folder, old, new):
    configure("Correct")
    assert lockstep("check").code == lockstep("approve").code == 0
    (folder / "contract/cases").mkdir()
    (folder / "contract/cases/echo.yml").write_text("tool: echo")
    (folder / old).rename(folder / new)

    run = lockstep("check")

    assert (run.code, f"but there is {new}" in run.err) == (2, True)


def test_a_committed_contract_that_was_deleted_does_not_pass(lockstep, configure, folder):
    configure("Correct")
    assert lockstep("approve").code == 0
    (folder / ".git").rmdir()
    commit(folder)
    (folder / "contract/tools.contract.json").unlink()

    run = lockstep("check")

    assert (run.code, "the last commit has it" in run.err) == (2, True)


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["--only=cases", "--cases=case.yml", "--era=legacy"], 2),
        (["--only=cases", "--cases=case.yml", "--era=modern"], 0),
        (["--only=cases", "--cases=case.yml", "--skip-tag=slow"], 2),
    ],
)
def test_a_run_that_checked_nothing_does_not_pass(lockstep, planted, folder, words, code):
    (folder / "case.yml").write_text("{tool: echo, eras: [modern], tags: [slow]}")
    assert lockstep("check", *words, "--", *planted("Correct")).code == code


@pytest.mark.parametrize(("allowed", "code"), [([], 2), (["--allow=find"], 0)])
def test_generating_no_call_and_checking_nothing_else_does_not_pass(lockstep, allowed, code):
    server = serve(tools=[tool()])
    assert lockstep("check", "--only=generate", "--no-sandbox", *allowed, "--", *server).code == code


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_reset_runs_before_the_first_start(lockstep, planted, http_command, declare, transport):
    needs = ["sh", "-c", 'test -d "$0/made" && exec "$@"', "{scratch}"]
    http = {"http": {"command": [*needs, *http_command("SameAsStdio")]}}
    server = {"command": [*needs, *planted("Correct")]} if transport == "stdio" else http
    declare(server)
    assert lockstep("check").code == 3
    declare(server | {"reset": ["mkdir", "{scratch}/made"]})
    assert lockstep("check").code == 0


@pytest.mark.parametrize(
    "settings", [{"tools": {"ehco": {"servers": ["planted"]}}}, {"generate": {"allow": ["ehco"]}}]
)
def test_a_misspelt_tool_in_the_settings_is_refused(lockstep, configure, settings):
    configure("Correct", **settings)
    run = lockstep("check", "--only=lint")
    assert (run.code, "there is no tool 'ehco'; did you mean 'echo'?" in run.err) == (2, True)
    configure("Correct", **json.loads(json.dumps(settings).replace("ehco", "echo")))
    assert lockstep("check", "--only=lint").code == 0
