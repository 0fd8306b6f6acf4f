import pytest
from checks.contract.builders import (
    CONTRACT,
    SHARED_APPROVALS,
    TEXT,
    at_least,
    commit,
    edit,
    git,
    tool,
    write,
)
from markdown_it import MarkdownIt
from release.releases import release, serving

pytestmark = pytest.mark.usefixtures("released")


@pytest.fixture
def notes(lockstep):
    return lambda *words: lockstep("changelog", "--format=json", *words).report


@pytest.fixture
def merge_break(lockstep):
    def run(*tools, reason):
        edit(*tools)
        assert lockstep("approve", "--base=HEAD", "--reason", reason).code == 0
        commit()

    return run


def summary(report):
    return [(each["section"], each["rule"], each["reason"]) for each in report["changes"]]


@pytest.mark.parametrize(
    ("tools", "bump", "least"),
    [
        ([at_least(1)], "none", "1.2.4"),
        ([at_least(1) | {"description": "Finds more."}], "patch", "1.2.4"),
        ([at_least(1), tool("more")], "minor", "1.3.0"),
        ([at_least(0)], "minor", "1.3.0"),
        ([tool(q={**TEXT, "minLength": 1, "default": "a"})], "minor", "1.3.0"),
        ([at_least(2), tool("more")], "major", "2.0.0"),
        ([tool(q={"$ref": "https://example.com/q.json"})], "major", "2.0.0"),
    ],
)
def test_the_gravest_change_sets_the_bump(notes, tools, bump, least):
    edit(*tools)
    report = notes("--base=v1.2.3")
    assert (report["bump"], report["least_version"]) == (bump, least)
    assert notes() == report or bump == "none"


def test_breaks_from_several_merges_stand_with_their_reasons(lockstep, merge_break):
    edit(at_least(1), tool("old_find"))
    release("v1.3.0")
    merge_break(at_least(1), reason="Use find.")
    merge_break(at_least(2), tool("list_all", page=TEXT), reason="One letter matches everything.")
    outcome = lockstep("changelog")
    assert (outcome.code, outcome.err) == (0, "")
    assert outcome.out.split("\n\n") == [
        "## Changes since v1.3.0",
        "These changes need a major version bump: 2.0.0 or higher.",
        "### Breaking changes",
        "- The tool `old_find` is gone\n  - Why: Use find.\n"
        "- Tool `find`: q now needs at least 2 characters (was 1)\n  - Why: One letter matches everything.\n"
        '  - Worked before: `{"q": "x"}`',
        "### Added",
        "- The tool `list_all` is new\n",
    ]


def test_a_break_that_was_taken_back_or_released_before_is_not_listed(notes, merge_break):
    merge_break(at_least(2), reason="Released.")
    release("v2.0.0")
    merge_break(at_least(3), reason="Taken back.")
    edit(at_least(2))
    assert (notes()["bump"], notes()["changes"]) == ("none", [])
    edit(at_least(4))
    assert summary(notes()) == [("breaking", "input-narrowed", None)]


def test_a_break_without_a_reason_is_listed_and_warned_of(lockstep):
    edit()
    outcome = lockstep("changelog", "--format=text")
    assert "- The tool find is gone" in outcome.out
    assert (outcome.code, "no recorded reason" in outcome.err) == (0, True)


def test_a_waiver_does_not_hide_a_break_but_a_level_counts(notes):
    edit(at_least(2))
    serving(waivers=[{"rule": "input-narrowed", "reason": "It never worked."}])
    assert summary(notes()) == [("breaking", "input-narrowed", "It never worked.")]
    serving(rules={"input-narrowed": {"level": "review", "reason": "Models adapt."}})
    assert (notes()["bump"], summary(notes())) == ("minor", [("changed", "input-narrowed", "Models adapt.")])


def test_a_dropped_era_breaks_users_and_dropped_cases_do_not(notes):
    serving(eras=["legacy", "modern"])
    case = write("contract/cases/find.json", {"tool": "find"})
    release("v1.3.0")
    case.unlink()
    case.parent.rmdir()
    assert notes("--base=v1.3.0")["bump"] == "none"
    serving(eras=["modern"])
    [change] = notes()["changes"]
    assert (change["bump"], change["message"]) == (
        "major",
        "the legacy era is no longer supported by the server one",
    )


def test_an_approved_break_of_behaviour_is_listed_if_users_had_the_tool(notes):
    edit(at_least(1), tool("more"))
    breaks = [{"rule": "call-now-fails", "tool": name, "message": "it fails"} for name in ("find", "more")]
    approval = {"id": "a", "date": "", "reason": "Unsafe.", "breaks": breaks, "approved": {}}
    write(SHARED_APPROVALS, {"version": 1, "approvals": [approval]})
    assert summary(notes()) == [("added", "tool-added", None), ("breaking", "call-now-fails", "Unsafe.")]


def test_what_only_one_identity_loses_names_it(lockstep):
    own = "contract/reader.json"
    serving(identities={"reader": {"contract": own}})
    edit(at_least(1), path=own)
    release("v1.3.0")
    edit(at_least(1), tool("more"))
    edit(tool("more"), path=own)
    out = lockstep("changelog").out
    assert "`find` is gone (for callers like `reader`)" in out
    assert out.count("`more` is new") == 1


def test_a_tag_is_compared_with_the_release_before_it_on_any_branch(notes):
    git("switch", "-c", "maintenance")
    edit(at_least(1), tool("backported"))
    release("v1.3.0")
    git("switch", "main")
    release("v2.0.0-rc.1")
    release("v2.0.0")
    assert [each["tool"] for each in notes()["changes"]] == ["backported"]
    assert notes("--base=v1.3.0") == notes()


def test_without_an_earlier_contract_everything_is_new_and_nothing_is_promised(lockstep, notes):
    git("tag", "--delete", "v1.2.3")
    assert lockstep("changelog").out == "## First release\n\n### Added\n\n- The tool `find` is new\n"
    CONTRACT.write_text("{")
    release("v1.0.0")
    edit(at_least(1))
    assert (notes()["compared"], notes()["least_version"]) == (False, None)
    assert "No contract is known for v1.0.0" in lockstep("changelog").out


def test_text_from_a_server_or_a_reason_stays_text(lockstep, merge_break):
    hostile = "<img src=x> [a](b) *c* _d_ `e`\n# f \x1b[2J ghp_" + "a1B2" * 9
    merge_break(tool(hostile), tool(**{hostile: TEXT}) | {"description": hostile}, reason=hostile)
    out = lockstep("changelog").out
    inline = {each.type for token in MarkdownIt().parse(out) for each in token.children or ()}
    assert inline == {"text", "code_inline"}
    assert MarkdownIt().render(out).count("<h") == 4
    for format in ("markdown", "text", "json"):
        out = lockstep("changelog", "--format", format).out
        assert ("\x1b" in out, "a1B2a1B2a1B2" in out) == (False, False)


@pytest.mark.parametrize("ref", ["gone", "", "--output=x"])
def test_a_base_that_is_no_commit_is_refused(lockstep, ref):
    outcome = lockstep("changelog", f"--base={ref}")
    assert (outcome.code, outcome.out, "git knows no commit" in outcome.err) == (2, "", True)
