"""Neither the host nor the server can tell that `record` stands between them, whatever befalls it."""

import json
import os
import random
import resource
import signal
import subprocess

import psutil
import pytest
from record.hosting import PLAIN, Host, eventually, record, steps_in

from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.launch.sandbox.session import TRUST_VARIABLES


@pytest.fixture
def out(tmp_path):
    return tmp_path / "cases/session.yml"


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_junk_and_huge_lines_pass_unchanged_with_stderr_and_the_exit_code(out):
    junk = random.Random(0).randbytes(100_000) + b'\r\n{"id": 1}\n' + b"x" * (17 << 20) + b"\n[[[[ no end"
    command = record(out, "--", "sh", "-c", r"cat; printf 'bye\377' >&2; exit 7")
    done = subprocess.run(command, input=junk, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr, done.stdout == junk) == (7, b"bye\xff", True)
    assert not out.parent.exists()


def test_the_server_gets_the_environment_of_the_host(out):
    env = {"PATH": os.defpath, "ODD": "${UNSET} {scratch}"}
    done = subprocess.run(record(out, "--env", "A=b", "--", "env"), env=env, input=b"", capture_output=True)
    passed = dict(line.split("=", 1) for line in done.stdout.decode().splitlines())
    for name in ("MCP_LOCKSTEP_PROCESS", "PWD", *TRUST_VARIABLES):  # A sandbox sets all but the first.
        passed.pop(name, None)
    assert passed == {**env, "A": "b"}


@pytest.mark.parametrize(("trap", "code"), [("trap 'exit 9' TERM", 9), (":", -signal.SIGTERM)])
def test_a_signal_reaches_the_server_and_its_end_reaches_the_host(out, trap, code):
    with Host(record(out, "--", "sh", "-c", f"{trap}; echo ready; sleep 60 & wait")) as host:
        host.stdout.readline()
        host.terminate()
        assert host.wait(30) == code


def test_a_killed_recorder_keeps_what_it_saw_and_leaves_nothing_behind(out, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    deaf = ["sh", "-c", '"$@"; sleep 600', "sh", *PLAIN]
    with Host(record(out, "--", *deaf), env={**os.environ, "TMPDIR": str(temporary)}) as host:
        for number in range(50):
            host.call("echo", message=f"number {number}")
        family = psutil.Process(host.pid).children(recursive=True)
        host.kill()
        eventually(lambda: all(map(is_gone, family)))
    assert len(load_cases(out)[0].steps) == 50
    assert not list(temporary.iterdir())


def test_the_file_follows_the_session_and_an_edit_is_not_overwritten(out):
    with Host(record(out, "--", *PLAIN)) as host:
        host.call("echo", message="one")
        eventually(lambda: out.exists() and out.stat().st_size)
        out.write_text(edited := out.read_text() + "# Reviewed.\n")
        host.call("echo", message="two")
        assert "wrote 2 steps" in host.leave()
    assert out.read_text() == edited
    assert len(steps_in(out.with_name("session-2.yml"))) == 2


def test_sessions_with_one_out_get_a_file_each(out):
    out.parent.mkdir()
    out.write_text("# Mine.\n")
    hosts = [Host(record(out, "--", *PLAIN)) for _ in range(3)]
    for number, host in enumerate(hosts[:2]):
        host.call("echo", message=f"host {number}")
    hosts[2].request("tools/list")
    for host in hosts:
        host.leave()
    others = sorted(set(out.parent.iterdir()) - {out})
    assert out.read_text() == "# Mine.\n"
    assert [path.name for path in others] == ["session-2.yml", "session-3.yml"]
    assert {steps_in(path)[0]["expect"]["text"] for path in others} == {"host 0", "host 1"}


def full_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))


@pytest.mark.parametrize("fault", ["full disk", "no folder", "writer killed"])
def test_the_host_is_served_when_the_recording_fails(out, fault):
    if fault == "no folder":
        out.parent.write_text("")
    with Host(record(out, "--", *PLAIN), preexec_fn=full_disk if fault == "full disk" else None) as host:
        host.call("echo")
        if fault == "writer killed":
            next(
                each for each in psutil.Process(host.pid).children() if "writer" in str(each.cmdline())
            ).kill()
        assert [host.call("echo", message=str(n)) for n in range(100)] == [str(n) for n in range(100)]
        assert "record: records no more" in host.leave()
    assert host.returncode == 0


def test_a_writer_that_dies_after_the_last_call_is_reported(out):
    with Host(record(out, "--", *PLAIN)) as host:
        host.call("echo")
        next(each for each in psutil.Process(host.pid).children() if "writer" in str(each.cmdline())).kill()
        assert host.leave().count("record: records no more") == 1


def test_a_secret_in_the_environment_of_the_host_stays_out_of_the_file(out):
    with Host(record(out, "--", *PLAIN), env={**os.environ, "DB_PASSWORD": "swordfish"}) as host:
        assert host.call("echo", message="it is swordfish, then") == "it is swordfish, then"
        host.leave()
    assert "swordfish" not in out.read_text()


def test_the_files_that_were_there_at_the_start_are_played_from_a_clone(out, tmp_path, lockstep):
    folder = tmp_path / "play"
    files = {
        "a.json": b"{}",
        "b.bin": b"\0\xff\r\n",
        "repo/.git/HEAD": b"main",
        "repo/.gitignore": b"*.log",
        "repo/c": b"c",
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "empty").mkdir()
    (folder / "repo/private.log").touch()
    with Host(record(out, "--scratch", folder, "--", *PLAIN)) as host:
        for name in files:
            host.call("read_file", path=f"{folder}/{name}")
        for name in ("a.json", "empty/new"):
            host.call("write_file", path=f"{folder}/{name}")
        host.leave()
    assert (folder / "a.json").read_text() == "written"
    assert not list(out.parent.rglob("private.log"))
    git = "git init -q && git add . && git checkout-index -a --prefix=../clone/"
    subprocess.run(git, shell=True, cwd=out.parent, check=True)
    played = lockstep("check", "--only=cases", "--cases", tmp_path / "clone", "--", *PLAIN)
    assert played.code == 0, played.out + played.err


def test_short_files_stand_in_the_case_without_their_secrets(out, tmp_path):
    (folder := tmp_path / "play").mkdir()
    (folder / ".env").write_text("API_KEY=hunter2hunter2\nREGION=eu\n")
    (folder / "link").symlink_to(".env")
    with Host(record(out, "--scratch", folder, "--", *PLAIN)) as host:
        host.call("read_file", path=f"{folder}/.env")
        host.leave()
    assert load_cases(out)[0].files == {".env": "API_KEY=redacted-secret\nREGION=eu\n"}
    assert "hunter2" not in out.read_text()
    assert "# link was left out" in out.read_text()


def test_a_recorder_does_not_start_itself(out, lockstep):
    refused = lockstep("record", "--out", out, "--", *record(out, "--", *PLAIN))
    assert refused.code == 2
    assert "this very recorder" in refused.err


def test_a_server_that_cannot_start_is_named(out):
    done = subprocess.run(record(out, "--", "./nothing"), input=json.dumps({}).encode(), capture_output=True)
    assert (done.returncode, done.stdout) == (3, b"")
    assert b"cannot start './nothing'" in done.stderr
