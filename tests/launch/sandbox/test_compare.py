"""`compare` and `init` call every tool with no flag, and leave real files and services as they were."""

import socket

import pytest
from checks.contract.builders import git

from mcp_lockstep.client.client import Client

FEW = ("--calls=60", "--format=json")


def sides(user, variant=""):
    command = " ".join(user.command)
    return f"--old={command}", f"--new={command} {variant}"


@pytest.mark.parametrize("flags", [[], ["--allow-all"]])
def test_a_server_against_itself_keeps_all_real_notes(flags, lockstep, user):
    run = lockstep("compare", *sides(user), f"--env=NOTES={user.notes}", *flags, *FEW)
    assert (run.code, run.report["reach"]["tools_reached"], user.kept_everything()) == (0, 3, True)
    assert run.report["sandbox"]["new"]["rows"] == [1]


def test_allow_all_is_refused_where_it_would_empty_the_real_store(lockstep, user, monkeypatch):
    monkeypatch.setenv("MCP_LOCKSTEP_SANDBOX", "unavailable")
    run = lockstep("compare", *sides(user), "--allow-all", "--calls=60")
    assert (run.code, "could change real data" in run.err, user.kept_everything()) == (2, True, True)


def test_a_write_to_home_that_differs_is_shown_with_a_case_that_proves_it(lockstep, user):
    run = lockstep("compare", *sides(user, "shouts"), "--save=found", *FEW)
    [finding] = run.findings
    assert (finding["rule"], finding["tool"]) == ("effect-changed", "save_note")
    assert "~/notes.json" in finding["message"]
    assert lockstep("check", "--only=cases", "--cases=found", "--", *user.command).code == 0
    assert user.kept_everything()


def test_two_copies_that_write_beside_their_own_code_agree(lockstep, user):
    code = (user.repo / "server.py").read_text()
    for copy in ("old", "new"):
        user.write(f"{copy}/server.py", code.replace("Path.home() /", "Path(__file__).parent /"))
    program = " ".join(user.command[:-1])
    run = lockstep("compare", f"--old={program} old/server.py", f"--new={program} new/server.py", *FEW)
    assert (run.code, run.findings, list(user.repo.glob("*/notes.json"))) == (0, [], [])


def test_a_server_that_wrecks_its_folder_leaves_the_work_tree_untouched(lockstep, user):
    user.declare({"env": {"WRECK": "1"}})
    git("init", "-b", "main")
    git("add", "-A")
    git("commit", "-m", "First")
    user.write("server.py", (user.repo / "server.py").read_text() + "\n# An edit.\n")
    run = lockstep("compare", "--base=main", "--allow-all", *FEW)
    assert (run.code, run.report["reach"]["tools_reached"], user.kept_everything()) == (0, 4, True)


def test_no_mail_leaves_and_the_report_counts_every_call(lockstep, user, monkeypatch):
    sent, send = [], Client.send
    monkeypatch.setattr(
        Client, "send", lambda self, body, **more: sent.append(body) or send(self, body, **more)
    )
    with socket.create_server(("127.0.0.1", 0)) as mailbox:
        mailbox.setblocking(False)
        user.write("mail.yml", [{"tool": "send_mail"}])
        mail = f"--env=MAIL=localhost:{mailbox.getsockname()[1]}"
        run = lockstep("compare", *sides(user), mail, "--cases=mail.yml", *FEW)
        with pytest.raises(BlockingIOError):
            mailbox.accept()
    calls = sum(message.get("method") == "tools/call" for message in sent)
    assert (run.code, f" {calls} " in " ".join(run.report["notes"])) == (0, True), run.out


def test_init_calls_the_tools_that_write_and_its_cases_pass(lockstep, user):
    assert lockstep("init", "--env=WRECK=1", "--", *user.command).code == 0
    cases = (user.repo / "contract/cases/starter.yml").read_text()
    assert ("\n  tool: save_note" in cases, "diary" in cases) == (True, False), cases
    assert (lockstep("check", "--only=cases").code, user.kept_everything()) == (0, True)


def test_a_recorded_write_does_not_overwrite_newer_text(lockstep, user):
    user.declare()
    case = "contract/cases/save.yml"
    assert lockstep("call", "save_note", '{"name": "diary", "text": "old"}', f"--save={case}").code == 0
    assert '"diary": "old"' in user.notes.read_text()
    user.notes.write_text('{"diary": "newer"}')
    run = lockstep("check", "--only=cases", "--format=json")
    assert (run.code, run.report["cases"], user.notes.read_text()) == (0, {"notes": 1}, '{"diary": "newer"}')
