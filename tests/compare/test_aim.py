"""`compare` spends its calls on the lines that differ between two local copies."""

import re
import sys
from pathlib import Path

import pytest

from mcp_lockstep.compare.comparison import FEWEST_CALLS

TOOLS = """\
import os, zipfile
from datetime import date


def add_note(note=""):
    with open(os.environ["FOLDER"] + "/notes", "a", encoding="utf-8") as file:
        file.write(note.replace("\\n", " ") + "\\n")
    return "Saved."


def last_note():
    with open(os.environ["FOLDER"] + "/notes", encoding="utf-8") as file:
        note = file.readlines()[-1]
    return str(len(note) > 73)


def price(amount=0):
    return 7 if amount >= 4711 else 10


def open_vault(first="", second="", third="", fourth=""):
    if first != "north":
        return "Shut."
    if second != "east":
        return "Shut."
    if third != "south":
        return "Shut."
    if fourth != "west":
        return "Shut."
    width = 3
    height = 4
    area = width * height
    return str(area + 1)


def summary():
    with open(os.environ["FOLDER"] + "/notes", encoding="utf-8") as file:
        if len(file.readlines()) > 2:
            return "Many."
    return "Few."


def is_due_soon(due_date=""):
    today = date.today()
    return str(0 <= (date.fromisoformat(due_date) - today).days < 7)


def add_book(title=""):
    with zipfile.ZipFile(os.environ["FOLDER"] + "/book.xlsx", "w") as book:
        book.writestr("xl/sheet.xml", "<row><cell>1</cell></row>")
    return "Done."
"""
BUILT = "def price(amount=0):\n    return 7\n\n\ndef _build():\n    return 1\n\n\n_build()\n"


@pytest.fixture
def compare_edit(compare, tmp_path):
    def run(before, after, base=TOOLS):
        assert base.count(before) == 1
        for side, source in (("old", base), ("new", base.replace(before, after))):
            (tmp_path / side).mkdir()
            (tmp_path / side / "tools.py").write_text(source)
            server = Path(__file__).with_name("small_server.py").read_text("utf-8")
            loading = 'runpy.run_path(sys.argv[1], {"session": session})'
            (tmp_path / side / "server.py").write_text(server.replace(loading, 'vars(__import__("tools"))'))
        old, new = ([sys.executable, str(tmp_path / side / "server.py")] for side in ("old", "new"))
        return compare(old, new, "--env=FOLDER={scratch}")

    return run


def calls_of(result):
    return int(re.search(r"over (\d+) calls in all", result.report["notes"][0])[1])


def test_a_moved_bound_is_found_by_the_number_in_its_line(compare_edit):
    result = compare_edit(">= 4711", "> 4711")
    assert result.rules == ["result-changed"]
    assert "amount: 4711" in result.findings[0]["evidence"]


def test_a_changed_read_gets_the_writes_that_its_line_asks_for(compare_edit):
    result = compare_edit("> 73", "> 74")
    assert [(finding["rule"], finding["tool"]) for finding in result.findings] == [
        ("result-changed", "last_note")
    ]


def test_a_line_behind_several_guards_is_reached_one_guard_at_a_time(compare_edit):
    [finding] = compare_edit("area + 1", "area - 1").findings
    assert (finding["tool"], "fourth: west" in finding["evidence"]) == ("open_vault", True)


def test_a_bound_on_the_number_of_records_is_found(compare_edit):
    assert [finding["tool"] for finding in compare_edit(")) > 2", ")) > 3").findings] == ["summary"]


def test_a_line_that_reads_the_clock_gets_the_days_around_today(compare_edit):
    assert [finding["tool"] for finding in compare_edit("days < 7", "days <= 7").findings] == ["is_due_soon"]


def test_a_harmless_edit_is_silent_and_takes_less_than_the_budget(compare_edit):
    result = compare_edit("7 if amount >= 4711 else 10", "10 if amount < 4711 else 7")
    assert (result.code, result.findings, result.report["reach"]["changed_lines_reached"]) == (0, [], 1)
    assert calls_of(result) < 2 * FEWEST_CALLS * 0.75


def test_a_new_tool_does_not_send_the_old_ones_on_a_long_search(compare_edit):
    result = compare_edit("def price(", 'def twice(word=""):\n    return word * 2\n\n\ndef price(')
    assert (result.code, result.report["reach"]["tools_reached"]) == (0, 8)
    assert calls_of(result) < FEWEST_CALLS


def test_a_change_inside_a_zip_file_has_a_case_that_proves_it(compare_edit):
    [finding] = compare_edit("<cell>1<", "<cell>2<").findings
    assert (finding["rule"], "book.xlsx/xl/sheet.xml" in finding["message"]) == ("effect-changed", True)
    assert "observe:" in finding["evidence"]


@pytest.mark.parametrize(
    ("added", "is_short"),
    [
        ("def _register(tools):\n    tools['twice'] = lambda word='': word * 2\n", True),
        ("def _register(tools):\n    tools['LIMIT'] = 3\n", False),
    ],
)
def test_a_new_step_of_the_start_gets_a_long_search_unless_it_adds_a_handler(compare_edit, added, is_short):
    result = compare_edit("def _build():\n", f"{added}\n\ndef _build():\n    _register({{}})\n", base=BUILT)
    assert (calls_of(result) < FEWEST_CALLS) == is_short
