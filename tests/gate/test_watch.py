"""`test.sh --watch` and `test.sh inspect`, on a generated repo with the TypeScript example."""

import contextlib
import json
import queue
import re
import signal
import subprocess
import threading
import urllib.request
from pathlib import Path

import psutil
import pytest
from repos import commit, edited, gate, generate, replace, user_environment

pytestmark = pytest.mark.slow

SESSIONS = """
import time
from pathlib import Path

from mcp_lockstep.gate import open_gate

gate = open_gate(Path(__file__).parent)

@gate.session(None)
def first(cell):
    pass

@gate.session(None)
def obeys(cell):
    cell.run("bash", "orders.sh")
"""
HANDLER = "typescript/src/tools/search-bookmarks.ts"


@pytest.fixture(scope="module")
def repo(template, tmp_path_factory):
    repo = generate(template, tmp_path_factory.mktemp("watch") / "my repo", languages=["typescript"])
    (repo / "noxfile_local.py").write_text(SESSIONS)
    (repo / ".gitignore").write_text("node_modules\n__pycache__\n*.pid\n")
    commit(repo)
    return repo


@contextlib.contextmanager
def running(repo, *words):
    """Gives a function that returns the output up to a text. Ctrl-C must then end every process."""
    lines = queue.Queue()

    def until(text):
        read = ""
        while text not in read:
            try:
                read += lines.get(timeout=240)
            except queue.Empty:
                pytest.fail(f"{text!r} did not follow:\n{read}")
        return read

    with subprocess.Popen(
        ["bash", "test.sh", *words],
        cwd=repo,
        env=user_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        threading.Thread(target=lambda: [*map(lines.put, process.stdout)], daemon=True).start()
        try:
            yield until
        finally:
            family = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
    alive = psutil.wait_procs(family, timeout=20)[1]
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


def cells(output):
    return re.findall(r"(?m)^\[\d+/\d+\] (\w+) +[\d.]+s  (\w+)", output)


def test_what_failed_runs_first_and_a_newer_save_drops_the_run(repo):
    orders, note = repo / "orders.sh", repo / "sleeper.pid"
    orders.write_text("exit 1")
    with running(repo, "--watch", "--jobs=1", "first", "obeys") as until:
        assert cells(until("Watching")) == [("ok", "first"), ("FAIL", "obeys")]
        orders.write_text("exit 2")
        assert cells(until("Watching")) == [("FAIL", "obeys")]

        orders.write_text("echo $$ > sleeper.pid; echo '[setup] asleep'; exec sleep 600")
        until("asleep")
        sleeper = psutil.Process(int(note.read_text()))
        replace(repo / "README.md", "Run the server", "Running")
        orders.write_text("exit 0")
        output = until("Watching")
        assert "Saved orders.sh. The earlier run is dropped." in output
        assert (cells(output), sleeper.is_running()) == ([("ok", "obeys"), ("ok", "first")], False)


def test_an_edited_handler_is_judged_by_its_cases_before_any_session(repo):
    commit(repo)
    with running(repo, "--watch", "--changed") as until:
        assert cells(until("Watching")) == []
        with edited(repo / HANDLER, "No bookmarks match", "Nothing matches"):
            output = until("Watching")
            assert re.search(r"FAIL .* cases on typescript \(legacy\)", output)
            assert ("Nothing matches" in output, cells(output)) == (True, [])
        assert re.search(r"ok .* cases on typescript", until(" on typescript"))


def test_a_broken_file_is_named_and_the_watch_goes_on(repo):
    with running(repo, "--watch", "first") as until:
        until("Watching")
        with edited(repo / "lockstep.yml", "servers:", "servrs:"):
            assert "lockstep.yml:" in until("Watching")
        assert cells(until("Watching")) == [("ok", "first")]


@pytest.mark.lengthy
def test_inspect_serves_the_page_with_the_server_on_a_scratch_state(repo):
    assert "invalid choice: 'rust'" in gate(repo, "inspect", "rust", code=2)
    assert "does not declare typescript" in gate(repo, "inspect", "--transport=http", code=2)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with running(repo, "inspect", "typescript", "--era=modern") as until:
        output = until("Ctrl-C")
        url, scratch = (
            re.search(r"http://127.0.0.1:\d+/", output)[0],
            re.search(r"state is in (.*)", output)[1],
        )
        token = re.search(r'API_TOKEN__ = "(.*?)"', direct.open(url, timeout=30).read().decode())[1]
        request = urllib.request.Request(
            f"{url}api/servers", headers={"x-mcp-remote-auth": f"Bearer {token}"}
        )
        [(name, server)] = json.load(direct.open(request, timeout=30))["mcpServers"].items()
        assert (name, server["protocolEra"]) == ("typescript", "modern")
        assert server["env"]["BOOKMARKS_FILE"] == f"{scratch}/bookmarks.json"
    assert not Path(scratch).exists()


def test_what_a_server_writes_in_its_folder_neither_drops_a_round_nor_starts_one(repo):
    (repo / "orders.sh").write_text(
        "for turn in 1 2 3; do date +%N | tee -a notes.json > $turn-$$.txt; sleep 0.2; done"
    )
    with running(repo, "--watch", "obeys") as until:
        output = until("Watching")
        assert cells(output) == [("ok", "obeys")]
        assert "a server's own writes, which start no round: 1-" in output
        (repo / "data.csv").touch()
        assert re.findall("Saved .*", until("Watching")) == ["Saved data.csv"]
