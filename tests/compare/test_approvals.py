"""From a change of behaviour to its release note: `compare --base`, `approve`, `changelog` and `versions`."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from checks.contract.builders import APPROVALS, CONTRACT, SHARED_APPROVALS, commit, git, write
from repos import replace

from mcp_lockstep.checks.contract.approvals import code_edits
from mcp_lockstep.checks.contract.base_commit import find_base
from mcp_lockstep.config import load_config

SERVER = Path("server.py")
MINDS_CASE = ("query.lower() in note.lower()", "query in note")
REFUSES_EMPTY = ("    hits = [", "    if not query:\n        raise ValueError('Refused.')\n    hits = [")
REFUSES_ALL = ("if not query:", "if True:")
OTHER_UNIT = ('"unit": "notes"', '"unit": "items"')
THIRD_UNIT = ('"unit": "items"', '"unit": 1')
NO_UNIT = (', "unit": "notes"', "")
SHOUTS = ('{"said": query}', '{"said": query + "!"}')
COMMENT = ("import sys\n", "import sys  # For stdin.\n")


def change(*edits):
    for old, new in edits:
        replace(SERVER, old, new)


def configure(name="main"):
    server = {"command": [sys.executable, "-S", "server.py"], "restart": False, "sandbox": False}
    write("lockstep.yml", {"eras": ["legacy"], "servers": {name: server}, "compare": {"calls": 18}})


@pytest.fixture(autouse=True)
def repo(tmp_path, monkeypatch, lockstep):
    """On a branch off main, which is the release v1.0.0."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    (tmp_path / "my repo").mkdir()
    monkeypatch.chdir(tmp_path / "my repo")
    shutil.copy(Path(__file__).with_name("notes_server.py"), SERVER)
    configure()
    assert lockstep("approve").code == 0
    git("init", "-b", "main")
    commit()
    git("tag", "v1.0.0")
    git("switch", "-c", "work")


@pytest.fixture
def compare(lockstep):
    return lambda *words, base="main": lockstep("compare", f"--base={base}", "--format=json", *words)


@pytest.fixture
def notes(lockstep):
    def run():
        report = lockstep("changelog", "--format=json").report
        return report["bump"], [(change["section"], change["reason"]) for change in report["changes"]]

    return run


@pytest.fixture
def approve(lockstep):
    """Approves a changed answer by the token that a comparison would print, which saves making one."""

    def run(tool, *words, rule="result-changed"):
        code = code_edits(find_base(Path.cwd(), "main"), load_config(Path("lockstep.yml"))).state.code
        assert lockstep("approve", f"--finding={rule}:main:tool={tool}::{code}", *words).code == 0

    return run


@pytest.fixture
def pull_request(approve):
    """Makes and approves a change on a branch of its own, and merges that into main."""

    def merge(edit, reason, kind="fix", how="--no-ff", tool="count"):
        git("switch", "-C", "work", "main")
        change(edit)
        commit()
        approve(tool, f"--as={kind}", f"--reason={reason}")
        commit()
        git("switch", "main")
        git("merge", how, "work")
        if how == "--squash":
            commit()

    return merge


def approvals():
    return [json.loads(file.read_bytes()) for file in sorted(APPROVALS.glob("*"))]


def test_any_difference_fails_until_the_printed_command_accepts_it(lockstep):
    change(MINDS_CASE)
    red = lockstep("compare", "--base=main")
    assert (red.code, "result-changed" in red.out) == (1, True)
    command = shlex.split(re.search(r"mcp-lockstep (approve --as fix .*)", red.out)[1])
    approved = lockstep(*command[:-1], "Search minds letter case", "--trace")
    assert (approved.code, approved.err) == (0, ""), "no message was sent to any server"
    commit()
    green = lockstep("compare", "--base=main")
    assert (green.code, "(approved: Search minds letter case)" in green.out) == (0, True)
    assert green.out.endswith("passed: 3 of 3 tools (1 approved)\n")
    assert lockstep("changelog").out.split("\n\n")[1:] == [
        "These changes need a patch version bump: 1.0.1 or higher.",
        "### Fixed",
        "- Tool `search`: Search minds letter case\n",
    ]


@pytest.mark.parametrize(
    ("rule", "words", "expected"),
    [
        ("result-changed", [], ("patch", [("fixed", "Why.")])),
        ("result-changed", ["--as=feature"], ("minor", [("added", "Why.")])),
        ("result-field-gone", [], ("major", [("breaking", "Why.")])),
        ("result-field-gone", ["--as=fix"], ("patch", [("fixed", "Why.")])),
    ],
)
def test_the_kind_gives_the_section_and_the_bump(approve, notes, rule, words, expected):
    change(NO_UNIT)
    approve("count", "--reason=Why.", *words, rule=rule)
    assert notes() == expected


def test_a_change_that_a_client_sees_is_not_internal_and_needs_a_reason(lockstep, compare):
    change(OTHER_UNIT)
    compare()
    assert lockstep("approve", "--as=internal", "--reason=Tidy.").code == 2
    assert lockstep("approve", "--as=fix").code == 2
    bare = lockstep("approve")
    assert (bare.code, "approve --as fix --reason" in bare.out, approvals()) == (1, True, [])


def test_one_command_accepts_the_contract_and_the_behaviour(lockstep, compare, notes):
    change(OTHER_UNIT, (', "echo": echo', ""))
    compare()
    assert lockstep("approve", "--as=fix", "--reason=Why.").code == 0
    assert "echo" not in CONTRACT.read_text()
    assert [record["tool"] for each in approvals() for record in each.get("behaviour", ())] == ["count"]
    assert compare().code == lockstep("diff", "--base=main").code == 0
    assert notes() == ("major", [("breaking", "Why."), ("fixed", "Why.")])


def test_the_reason_for_a_new_tool_reaches_the_release_notes(lockstep, notes):
    change(('"echo": echo', '"echo": echo, "say": echo'))
    assert lockstep("approve", "--reason=Say repeats a text.").code == 0
    assert notes() == ("minor", [("added", "Say repeats a text.")])


def test_an_approval_lapses_when_more_calls_fail_in_the_same_place(compare):
    change(REFUSES_EMPTY)
    assert compare().rules == ["call-now-fails"]
    assert compare("--reason=An empty query is refused.").code == 0
    change(REFUSES_ALL)
    lapsed = compare()
    assert (lapsed.code, lapsed.rules) == (1, ["call-now-fails"])
    assert "changed again" in lapsed.message
    commit()
    git("branch", "-f", "main")
    assert compare(base="HEAD~1").code == 1, "nor does it hold once it is pushed"


def test_an_approval_covers_no_other_tool_and_outlives_edits_that_change_none_of_its_answers(compare):
    change(OTHER_UNIT)
    assert compare("--reason=Items.").code == 0
    change(SHOUTS, COMMENT)
    found = compare()
    assert found.code == 1
    assert {each["tool"]: each["rule"] for each in found.findings} == {
        "count": "change-approved",
        "echo": "result-changed",
    }


def test_an_approval_outlives_an_edit_that_only_draws_other_calls(compare):
    change(OTHER_UNIT)
    compare("--reason=Items.")
    [file] = APPROVALS.iterdir()
    file.write_text(re.sub(r', "digests": \[.*?\]', "", file.read_text()))  # As if no call were made again.
    commit()
    change(("len(NOTES)", "len([*NOTES])"))
    assert compare().code == 0
    change(THIRD_UNIT)
    assert compare().code == 1


def test_a_release_fails_on_a_change_that_slipped_in_before_an_approved_one(compare, pull_request):
    git("switch", "main")
    change(("len(NOTES)", "len(NOTES) + 1"))
    commit()
    pull_request(OTHER_UNIT, "Items.")
    assert compare(base="v1.0.0").code == 1


def test_an_approval_is_tied_to_the_code_and_not_to_what_lies_around_it(compare):
    Path("unit.py").write_text("UNIT = 'items'\n")
    Path("private notes.txt").write_text("Never committed.")
    change(('"unit": "notes"', '"unit": __import__("unit").UNIT'))
    assert compare("--reason=Items.").code == 0
    [file] = APPROVALS.iterdir()
    assert "private" not in file.read_text()
    file.write_text(re.sub(r', "digests": \[.*?\]', "", file.read_text()))
    Path("private notes.txt").unlink()
    Path("README.md").write_text("Now in items.")
    commit()
    git("switch", "main")
    change(COMMENT)
    commit()
    git("switch", "work")
    git("rebase", "main")
    assert compare().code == 0
    Path("unit.py").write_text("UNIT = 'things'\n")
    assert compare().code == 1


def test_after_another_edit_only_what_was_shown_is_accepted(lockstep, compare):
    change(OTHER_UNIT)
    compare()
    change(SHOUTS)
    first = lockstep("approve", "--as=fix", "--reason=Items.", "--format=json")
    assert (first.code, [each["tool"] for each in first.findings]) == (1, ["echo"])
    assert lockstep("approve", "--as=feature", "--reason=Louder.").code == 0
    assert {each["reason"]: each["behaviour"][0]["tool"] for each in approvals()} == {
        "Items.": "count",
        "Louder.": "echo",
    }


def test_without_a_run_approve_compares_and_shows_what_it_accepts(lockstep, compare):
    change(OTHER_UNIT)
    approved = lockstep("approve", "--as=fix", "--reason=Items.")
    assert (approved.code, '"items"' in approved.out) == (0, True)
    assert compare().code == 0


def test_a_finding_from_ci_is_accepted_where_the_server_cannot_run(lockstep, compare, monkeypatch):
    change(MINDS_CASE, NO_UNIT)
    commit()
    with monkeypatch.context() as patch:
        patch.setenv("CI", "true")
        red = lockstep("compare", "--base=main")
    command = shlex.split(re.search(r"mcp-lockstep (approve --as break .*)", red.out)[1])
    assert command.count("--finding") == 2
    shutil.rmtree(".git/mcp-lockstep")
    SERVER.unlink()
    cut = lockstep(*command[:-1], command[-1][:30])
    assert (cut.code, "no whole token" in cut.err, approvals()) == (2, True, [])
    assert lockstep(*command).code == 0
    git("restore", SERVER)
    assert compare().code == 0


def test_an_approval_of_an_earlier_release_still_covers_its_finding(compare):
    change(NO_UNIT)
    [found] = compare().findings
    record = {key: found[key] for key in ("rule", "tool", "path", "message")}
    approval = {"id": "5f1c9a07be42", "date": "", "reason": "Unused.", "breaks": [record], "approved": {}}
    write(SHARED_APPROVALS, {"version": 1, "approvals": [approval]})
    covered = compare()
    assert (covered.code, "Unused." in covered.message) == (0, True)


def test_a_renamed_server_is_still_compared(compare):
    configure("other")
    change(NO_UNIT)
    assert compare().rules == ["result-field-gone"]


def test_the_fix_of_a_base_that_cannot_start_can_be_approved(lockstep, compare):
    change(("import json\n", "import jsn\n"))
    commit()
    git("branch", "-f", "main")
    change(("import jsn\n", "import json\n"))
    red = compare()
    assert (red.code, red.rules) == (1, ["base-unusable"])
    assert lockstep("approve", "--reason=It starts again.").code == compare().code == 0


@pytest.mark.parametrize("how", ["--no-ff", pytest.param("--ff-only", marks=pytest.mark.lengthy)])
def test_a_release_lists_what_its_pull_requests_accepted(compare, pull_request, monkeypatch, how):
    pull_request(OTHER_UNIT, "Items.", how=how)
    pull_request(THIRD_UNIT, "A number.", "break", how)
    assert compare(base="v1.0.0~0").code == 0, "as one push of both"
    shutil.rmtree(APPROVALS)
    change(COMMENT)
    commit()
    monkeypatch.setenv("CI", "true")
    scheduled = compare(base="auto")
    assert (scheduled.code, "(approved: Items.; A number.)" in scheduled.message) == (0, True)
    change(('"unit": 1', '"unit": 2'))
    commit()
    git("tag", "v2.0.0")
    monkeypatch.setenv("GITHUB_REF", "refs/tags/v2.0.0")
    assert compare(base="auto").code == 1, "nobody approved the last change"


def test_a_deleted_approval_still_decides_the_version(lockstep, pull_request):
    pull_request(NO_UNIT, "Unused.", "break", "--squash")
    shutil.rmtree(APPROVALS)
    commit()
    outcome = lockstep("versions", "--tag=v1.0.1", "--format=json")
    assert (outcome.code, outcome.rules) == (1, ["bump-too-small"])


def test_an_approval_that_was_deleted_before_the_merge_counts_for_nothing(compare):
    change(NO_UNIT)
    compare("--reason=Unused.")
    commit()
    shutil.rmtree(APPROVALS)
    commit()
    assert compare().code == 1


@pytest.mark.parametrize("how", ["--ff-only", "--squash"])
def test_a_change_that_was_taken_back_is_left_out_with_its_undoing(pull_request, notes, how):
    pull_request(OTHER_UNIT, "Items.", "break", how)
    pull_request(SHOUTS, "Louder.", how=how, tool="echo")
    pull_request(OTHER_UNIT[::-1], "Notes again.", "break", how)
    assert notes() == ("patch", [("fixed", "Louder.")])
    pull_request(OTHER_UNIT, "Items after all.", "feature", how)
    assert notes() == ("minor", [("fixed", "Louder."), ("added", "Items after all.")])


def test_a_change_that_was_only_reworded_stays_in_the_notes(pull_request, notes):
    pull_request(REFUSES_EMPTY, "An empty query is refused.", "break", tool="search")
    change(("if not query:", "if query == '':"))
    assert notes()[0] == "major"


def test_a_release_that_lacks_a_tool_fails_though_no_call_shows_it(lockstep):
    shutil.copy(SERVER, "old.py")
    change((', "echo": echo', ""))
    old, new = (shlex.join([sys.executable, "-S", file]) for file in ("old.py", "server.py"))
    outcome = lockstep(
        "compare", f"--old={old}", f"--new={new}", "--era=legacy", "--calls=9", "--format=json"
    )
    assert (outcome.code, outcome.rules) == (1, ["tool-removed"])


def test_a_pass_says_how_many_tools_it_reached(compare):
    change(("    hits = [", "    raise ValueError('401')\n    hits = ["))
    commit()
    change(COMMENT)
    report = compare(base="HEAD").report
    assert (report["reach"]["tools"], report["reach"]["tools_reached"]) == (3, 2)
    assert "search" in " ".join(report["left_out"])
