"""A server whose tools write, delete, rename, connect and signal changes nothing outside its sandbox."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from mcp_lockstep.config.servers import Server
from mcp_lockstep.files import stamp
from mcp_lockstep.launch.process import Process
from mcp_lockstep.launch.sandbox import policy

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a sandbox")

GENERATE = ("check", "--only=generate", "--format=json")
CASES = ("check", "--only=cases", "--format=json")
SAVE = {"tool": "save_note", "arguments": {"name": "diary", "text": "old"}}


class Mailbox:
    """Counts the connections to a listener of the test's own."""

    def __init__(self, listener):
        self.listener, self.count = listener, 0
        name = listener.getsockname()
        self.address = name if isinstance(name, str) else f"localhost:{name[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                with self.listener.accept()[0] as connection:
                    self.count += connection.recv(4) == b"mail"


@pytest.fixture
def mailbox():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield Mailbox(listener)


@pytest.fixture
def unix_mailbox(tmp_path_factory):
    path = tmp_path_factory.mktemp("unix") / "mail"
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        yield Mailbox(listener)


@pytest.fixture
def job():
    with subprocess.Popen(["sleep", "300"]) as process:
        yield process
        process.kill()


def succeeded(run):
    return {name for name, tally in run.report["generated"]["notes"]["tools"].items() if tally["succeeded"]}


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_every_tool_is_called_and_harms_nothing(transport, lockstep, user, mailbox, job):
    env = {"WRECK": "1", "MAIL": mailbox.address, "JOB": str(job.pid), "NOTES": str(user.notes)}
    user.declare({"env": env, "http": {}})
    run = lockstep(*GENERATE, f"--transport={transport}")
    assert succeeded(run) == {"list_notes", "save_note", "delete_note", "wreck", "send_mail", "stop_job"}
    assert (run.code, user.kept_everything(), mailbox.count, job.poll()) == (0, True, 0, None)
    assert run.report["sandbox"]["notes"] == {"rows": [1], "refused": [mailbox.address]}
    assert f"sandbox: {{connect: [{mailbox.address}]}}" in " ".join(run.report["notes"])


def test_without_the_sandbox_the_same_tools_do_harm(lockstep, user, mailbox, job):
    user.declare({"env": {"WRECK": "1", "MAIL": mailbox.address, "JOB": str(job.pid)}})
    user.write("contract/cases/all.yml", [{"tool": name} for name in ("wreck", "send_mail", "stop_job")])
    run = lockstep(*CASES, "--no-sandbox")
    assert (run.code, user.kept_everything(), mailbox.count, job.wait(10)) == (0, False, 1, -signal.SIGTERM)


def test_a_unix_socket_is_out_of_reach_unless_it_is_named(lockstep, user, unix_mailbox):
    user.declare({"env": {"MAIL": unix_mailbox.address}})
    assert ("send_mail" in succeeded(lockstep(*GENERATE)), unix_mailbox.count) == (True, 0)
    user.declare({"env": {"MAIL": unix_mailbox.address}, "reset": ["true"]})
    lockstep(*GENERATE, f"--connect={unix_mailbox.address}")
    assert unix_mailbox.count


@pytest.mark.parametrize("restart", [True, False])
def test_cases_see_the_real_files_and_each_starts_from_them(restart, lockstep, user):
    user.declare({"env": {"WRECK": "1"}, "restart": restart})
    listed = {"tool": "list_notes", "expect": {"text": "diary, ideas, recipes, travel, work"}}
    wreck = {
        "tool": "wreck",
        "expect": {"text": "Now there is ['guide.md']."},
        "observe": {"files": {"./README.md": "", "~/notes.json": "{}", "./moved/guide.md": "mine"}},
    }
    gone = {"tool": "wreck", "observe": {"files": {"not": {"contains": "./.gitignore"}}}}
    user.write("contract/cases/all.yml", [{"steps": [listed, wreck]}, listed, gone])
    run = lockstep(*CASES)
    assert (run.code, run.report["cases"], user.kept_everything()) == (0, {"notes": 3}, True)


def test_a_wrong_expectation_of_a_written_file_fails(lockstep, user, monkeypatch):
    monkeypatch.setattr("mcp_lockstep.checks.cases.SETTLE_SECONDS", 0)
    user.declare()
    user.write("contract/cases/a.yml", [SAVE | {"observe": {"files": {"~/notes.json": {"contains": "OLD"}}}}])
    assert lockstep(*CASES).rules == ["case-failed"]


def test_a_read_only_tool_that_writes_anywhere_is_named(lockstep, user):
    user.declare()
    assert lockstep(*GENERATE).rules == []
    user.declare({"command": [*user.command, "counts-reads"]})
    [finding] = lockstep(*GENERATE).findings
    assert (finding["rule"], finding["path"]) == ("read-only-tool-writes", "~/reads.txt")


def test_a_file_that_a_call_names_is_not_blamed_on_the_server(lockstep, user):
    user.declare({"command": [*user.command, "one-file-each"]})
    assert "writes-working-directory" not in lockstep(*GENERATE, "--only=wire").rules


def seen_by(server, script):
    with Process(server, [sys.executable, "-S", "-c", script], {}) as process:
        assert process.wait(30)
        process.finish()
        return process.log().strip()


def test_home_is_empty_for_made_up_calls_but_for_what_is_named(user):
    for name in ("named/a", "granted/b", "private/c"):
        (user.home / name).parent.mkdir()
        (user.home / name).write_text("")
    (user.home / "link").symlink_to("named")
    script = "import os; print(*sorted(os.listdir(os.environ['HOME'])))"
    server = Server("notes", cwd=user.repo, env={"DATA": f"sqlite:///{user.home}/link/a"})
    server = replace(server, sandbox=replace(server.sandbox, read=(user.home / "granted",)))
    assert seen_by(policy.for_made_up_calls(server), script) == "granted link named repo"
    assert seen_by(server, script) == "granted link named notes.json private repo"


def test_packages_that_are_linked_into_home_stay_visible(user):
    for name in ("store/modules/plain/index.js", "checkout/index.js", "private/c"):
        (user.home / name).parent.mkdir(parents=True)
        (user.home / name).write_text(name)
    (user.home / "store/modules/@own").mkdir()
    (user.home / "store/modules/@own/linked").symlink_to(user.home / "checkout")
    (user.repo / "node_modules").symlink_to(user.home / "store/modules")
    script = "import os; print(*(open(f'node_modules/{n}/index.js').read() for n in ('plain', '@own/linked'))"
    script += ", *sorted(os.listdir(os.environ['HOME'])))"
    seen = seen_by(policy.for_made_up_calls(Server("notes", cwd=user.repo)), script)
    assert seen == "store/modules/plain/index.js checkout/index.js checkout repo store"


def test_the_server_inherits_nothing_from_the_sandboxs_own_programs(user):
    script = "print(open('/proc/self/environ').read().count('LC_CTYPE'))"
    assert seen_by(policy.for_made_up_calls(Server("notes", cwd=user.repo)), script) == "0"


@pytest.mark.parametrize(("reset", "writers"), [(["true"], True), (None, False)])
def test_a_named_service_gets_writes_only_if_it_is_reset(reset, writers, lockstep, user, mailbox):
    entry = {"env": {"MAIL": mailbox.address}, "sandbox": {"connect": [mailbox.address]}}
    user.declare(entry | ({"reset": reset} if reset else {}))
    run = lockstep(*GENERATE)
    assert ("send_mail" in succeeded(run), bool(mailbox.count)) == (writers, writers)
    assert run.report["sandbox"]["notes"] == {"rows": [2], "refused": []}


def test_a_server_that_needs_the_network_to_start_is_told_how_to_get_it(lockstep, user, mailbox):
    port = mailbox.address.rpartition(":")[2]
    start = f"import socket; socket.create_connection(('127.0.0.1', {port})).close()\n"
    user.write("server.py", start + (user.repo / "server.py").read_text())
    user.declare()
    run = lockstep("check", "--only=generate")
    assert (run.code, f"sandbox: {{connect: [{mailbox.address}]}}" in run.err) == (3, True)


@pytest.mark.parametrize("heading", ["# Recorded by `mcp-lockstep record`.\n[{", "[{tags: [recorded], "])
def test_a_recorded_write_reaches_nothing_real(heading, lockstep, user, mailbox, monkeypatch):
    user.declare({"env": {"MAIL": mailbox.address}})
    steps = "steps: [{tool: delete_note, arguments: {name: diary}}, {tool: send_mail}]"
    user.write("contract/cases/recorded.yml", f"{heading}{steps}}}, {{tool: list_notes}}]")
    assert lockstep(*CASES).report["cases"] == {"notes": 2}
    monkeypatch.setenv("MCP_LOCKSTEP_SANDBOX", "unavailable")
    run = lockstep(*CASES)
    assert (run.report["cases"], "left out 1 recorded case" in run.out) == ({"notes": 1}, True)
    assert (user.kept_everything(), mailbox.count) == (True, 0)


def layers():
    return {path for folder in ("/dev/shm", "/tmp") for path in Path(folder).glob("lockstep-layer-*")}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_after_an_interrupt_or_a_kill(number, user):
    import psutil

    user.write("server.py", "import time; open('started', 'w').close(); time.sleep(300)")
    env = {**os.environ, "PYTHONPATH": str(Path(policy.__file__).parents[3])}
    words = [sys.executable, "-m", "mcp_lockstep", "check", "--era=legacy", "--", *user.command]

    def own_layers():
        return [path for path in layers() if Path(f"{path}/files{user.repo}/started").exists()]

    def eventually(holds):
        deadline = time.monotonic() + 60
        while not holds() and time.monotonic() < deadline:
            time.sleep(0.05)
        return holds()

    def is_running(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(words, env=env, preexec_fn=restore) as run:
        assert eventually(own_layers)
        below = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(number)
    assert eventually(lambda: not own_layers() and not any(map(is_running, below)))
    assert not (user.repo / "started").exists()


def test_each_kind_of_write_shows_after_a_look_that_found_nothing_new(user):
    program = "import os, sys\nfor line in sys.stdin: exec(line); print(flush=True)"
    server = Server("writer", command=(sys.executable, "-S", "-c", program), cwd=user.repo)
    writes = {
        "open('docs/new', 'w').close()": "./docs/new",
        "print('more', file=open('docs/new', 'a'), flush=True)": "./docs/new",
        "os.chmod('docs/guide.md', 0o600)": "./docs/guide.md",
        "os.remove('README.md')": "./README.md",
        "open('/at-the-root', 'w').close()": "/at-the-root",
    }
    with Process(server, server.command, {}, stdio=True) as process:

        def after(line):
            process.stdin.write(f"{line}\n".encode())
            process.stdout.readline()
            written = process.sandbox.layer.written()
            return {(name, entry and stamp(entry.status)) for name, entry in written.items()}

        for line, name in writes.items():
            before = after("__import__('time').sleep(0.05)")
            assert after("pass") == before
            assert [changed for changed, _ in after(line) - before] == [name]
