"""A finding names the right cause, in any era, and the report says how far the comparison got."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest
from repos import ROOT

from mcp_lockstep import reports
from mcp_lockstep.compare.values import departures
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.driver.caller import calling

TWO_TOOLS = "def one(): return _served('one')\ndef two(word=''): return _served(word)\n"
SERVES = f"{TWO_TOOLS}def _served(text): return text\n"
NOTES = """
import sqlite3
_db = lambda: sqlite3.connect(os.environ["DB"], isolation_level=None)
def _run(query, *values):
    db = _db()
    db.execute("pragma synchronous = off")
    db.execute("create table if not exists notes (id integer primary key, title, rank, due)")
    return db.execute(query, values).fetchall()
def add_note(title="", dated=False):
    _run("insert into notes values (null, ?, 1, ?)", title[:20], "soon" if dated else None)
    return "Saved."
def notes():
    rows = _run("select id, title, due from notes order by rank, id desc limit 3")
    return [dict(zip(("id", "title", "due"), row)) for row in rows]
"""
IN_SCRATCH = "--env=DB={scratch}/notes.db"


def places(result):
    return [(each["rule"], each.get("tool"), each["era"]) for each in result.findings]


def test_a_fault_of_one_era_is_one_finding(compare, small):
    broken = (
        f"{TWO_TOOLS}def _served(text):\n    assert session['era'] == 'legacy', 'no context'\n    return text"
    )
    result = compare(small("old", SERVES), small("new", broken), "--calls=20", eras=())
    [finding] = result.findings
    assert (finding["rule"], finding["era"]) == ("call-now-fails", "modern")
    assert {finding["tool"], *finding["shows_in"]} == {"one", "two"}


def test_a_change_in_both_eras_is_one_finding(compare, small):
    result = compare(
        small("old", SERVES), small("new", SERVES.replace("'one'", "'1'")), "--calls=20", eras=()
    )
    assert places(result) == [("result-changed", "one", "legacy")]


def test_each_era_is_compared_and_a_later_one_gets_fewer_calls(compare, small):
    result = compare(small("old", SERVES), small("new", SERVES), "--calls=100", eras=())
    calls = {
        each["era"]: sum(t["calls"] for t in each["tools"].values()) for each in result.report["compared"]
    }
    assert result.findings == []
    assert 0 < calls["modern"] < calls["legacy"] / 2


@pytest.mark.parametrize(("lacking", "found"), [("new", [("call-now-fails", None, "modern")]), ("old", [])])
def test_an_era_that_is_no_longer_served_is_a_break(lacking, found, compare, small):
    old, new = (small(name, f"{SERVES}LEGACY_ONLY = {name == lacking}") for name in ("old", "new"))
    assert places(compare(old, new, "--calls=10", eras=())) == found


def test_a_removed_tool_is_a_finding_and_gets_no_call(compare, small):
    result = compare(
        small("old", f"{SERVES}def three(): return 3"), small("new", SERVES), "--calls=10", eras=()
    )
    assert places(result) == [("tool-removed", "three", "legacy")]
    assert all("three" not in each["tools"] for each in result.report["compared"])


@pytest.mark.parametrize(
    ("body", "reached", "rules"), [("3", 3, []), ("1 / 0", 2, []), ("os._exit(1)", 2, ["call-crashed"])]
)
def test_a_new_tool_is_called_on_the_new_side_alone(body, reached, rules, compare, small):
    result = compare(small("old", SERVES), small("new", f"{SERVES}def three(): return {body}"), "--calls=10")
    assert result.rules == rules
    assert (result.report["reach"]["tools"], result.report["reach"]["tools_reached"]) == (3, reached)


def test_another_order_is_blamed_neither_on_stored_state_nor_on_a_type(compare, small):
    old, new = small("old", NOTES), small("new", NOTES.replace("id desc", "id"))
    result = compare(old, new, "--allow-all", "--calls=60", "--hand-over", IN_SCRATCH)
    [finding] = result.findings
    assert (finding["rule"], finding["tool"]) == ("result-changed", "notes")
    assert "another order" in finding["message"]
    assert len(finding["evidence"].splitlines()) < 20


def test_a_database_that_is_no_longer_read_is_shown_by_its_calls(compare, small):
    old, new = small("old", NOTES), small("new", NOTES.replace(" notes ", " memos "))
    result = compare(old, new, "--allow-all", "--calls=20", "--hand-over", IN_SCRATCH)
    assert sorted(result.rules) == ["rollback-unsafe", "stored-state-misread"]
    assert all("add_note" in each["evidence"] and len(each["evidence"]) < 600 for each in result.findings)


@pytest.mark.parametrize(("order", "rules"), [("id", ["result-changed"]), ("id desc", [])])
def test_a_database_that_both_sides_share_is_reset_for_each(
    order, rules, lockstep, small, tmp_path, in_tmp_path
):
    shared = {
        "env": {"DB": str(tmp_path / "db")},
        "reset": ["rm", "-f", str(tmp_path / "db")],
        "sandbox": False,
    }
    sources = {"old": NOTES, "new": NOTES.replace("id desc", order)}
    servers = {name: {"command": small(name, source), **shared} for name, source in sources.items()}
    (tmp_path / "lockstep.yml").write_text(json.dumps({"eras": ["legacy"], "servers": servers}))
    result = lockstep("compare", "--allow-all", "--calls=40", "--format=json")
    assert result.rules == rules
    assert "cannot be reset" not in " ".join(result.report["notes"])


@pytest.mark.parametrize(
    ("new", "kinds"),
    [
        ([{"id": 2, "due": "soon"}, {"id": 3, "due": None}], ["order"]),
        ([{"id": 3, "due": "soon"}, {"id": 4, "due": None}], ["value"] * 4),
        ([{"id": 1, "due": "soon"}, {"id": 2, "due": "soon"}], ["type"]),
    ],
)
def test_a_null_field_changes_its_type_only_within_the_same_record(new, kinds):
    old = [{"id": 1, "due": None}, {"id": 2, "due": "soon"}]
    assert [each.kind for each in departures([old], new, (), lambda *_: None)] == kinds


def test_the_count_of_calls_is_what_the_servers_got(compare, small, tmp_path):
    counting = f"{TWO_TOOLS}def _served(text):\n    open('calls', 'a').write('.')\n    return text"
    old, new = small("old", counting), small("new", counting.replace("'one'", "'1'"))
    result = compare(old, new, "--calls=5", "--no-sandbox", eras=())
    assert f"over {len((tmp_path / 'calls').read_text())} calls" in " ".join(result.report["notes"])


def test_a_difference_that_is_too_rare_to_prove_is_named_as_left_out(compare, small):
    once = f"{TWO_TOOLS}def _served(text): return text if os.path.exists('seen') else os.mkdir('seen') + 1"
    result = compare(small("old", SERVES), small("new", once), "--calls=10", "--no-sandbox")
    assert result.findings == []
    assert "did not show on every replay" in " ".join(result.report["left_out"])


@pytest.mark.lengthy
@pytest.mark.parametrize(("seconds", "rules"), [(0.6, ["compare-out-of-time"]), (0, [])])
def test_a_tool_that_is_too_slow_for_its_calls_is_an_error(seconds, rules, compare, small):
    server = small("slow", f"def wait(): return time.sleep({seconds}) or 'Done.'")
    assert compare(server, server, "--calls=30", "--timeout=3").rules == rules


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGINT to send")
def test_ctrl_c_reports_what_was_found_so_far(small, tmp_path):
    stalls = "\ndef _stall():\n    open('fifo', 'w').close()\n    time.sleep(60)"
    new = (
        f"{TWO_TOOLS}def _served(text): return _stall() if session['era'] == 'modern' else text + '!'{stalls}"
    )
    os.mkfifo(tmp_path / "fifo")
    sides = [
        f"--{name}={shlex.join(small(name, source))}" for name, source in (("old", SERVES), ("new", new))
    ]
    words = [
        sys.executable,
        "-m",
        "mcp_lockstep",
        "compare",
        *sides,
        "--calls=5",
        "--no-sandbox",
        "--format=json",
    ]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        words,
        cwd=tmp_path,
        env=environment,
        stdout=subprocess.PIPE,
        # A test run in the background inherits SIGINT as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        (tmp_path / "fifo").read_text()
        child.send_signal(signal.SIGINT)
        report = json.loads(child.communicate(timeout=60)[0])
    assert child.returncode == 130
    assert {each["rule"] for each in report["findings"]} == {"result-changed"}
    assert "interrupted" in " ".join(report["left_out"])


INDEX = """
def add_file(path=""):
    with open(os.environ["DB"], "a", encoding="utf-8") as index:
        print(ascii(path), file=index)
    return "Added."

def files():
    return open(os.environ["DB"], encoding="utf-8").read() if os.path.exists(os.environ["DB"]) else ""
"""


def test_a_stored_path_below_scratch_is_no_misread_state(compare, small):
    result = compare(small("old", INDEX), small("new", INDEX), "--calls=30", "--hand-over", IN_SCRATCH)
    assert (result.code, result.findings) == (0, [])
    assert "Handed the stored files of 1 sequences" in " ".join(result.report["notes"])


def test_a_difference_is_told_while_the_search_goes_on(compare, small, monkeypatch):
    monkeypatch.setattr(reports, "PROGRESS_SECONDS", 0.01)
    result = compare(small("old", SERVES), small("new", SERVES.replace("'one'", "'1'")), "--calls=20")
    [told] = [line for line in result.err.splitlines() if line.startswith("[found] ")]
    assert told == f"[found] review result-changed: new, tool one, text: {result.message}"
    assert result.err.startswith("[running] starting old and new\n")


def test_a_server_that_outlives_its_stdin_is_awaited_only_once(small, tmp_path):
    ending = "import atexit\natexit.register(lambda: (time.sleep(0.5), open('ends', 'a').write('.'), %s))"
    counts = []
    for name, then in (("exits", "0"), ("lingers", "time.sleep(60)")):
        (tmp_path / name).mkdir()
        server = Server(name, command=tuple(small(name, ending % then)), cwd=tmp_path / name, sandbox=None)
        with calling(server, "legacy", Contract(), Config(tmp_path)) as caller:
            for _ in range(2):
                caller.client()
                caller.freshen()
        counts.append(len((tmp_path / name / "ends").read_text()))
    assert counts == [2, 1]
