import json
import shlex
import shutil
from pathlib import Path

import pytest
from checks.contract.builders import (
    APPROVALS,
    CONTRACT,
    TEXT,
    at_least,
    commit,
    edit,
    git,
    merge_and_branch_again,
    tool,
    write,
    write_config,
)

pytestmark = pytest.mark.usefixtures("branch")


def test_a_compatible_change_is_shown_and_passes(since):
    edit(at_least(1), tool("more"))
    outcome = since()
    assert (outcome.code, [each["level"] for each in outcome.findings]) == (0, ["compatible"])


def test_a_regenerated_contract_fails_until_the_command_that_it_names_is_run(since, lockstep):
    edit(at_least(2))
    commit()
    outcome = since()
    [finding] = outcome.findings
    assert (outcome.code, finding["level"], finding["file"]) == (1, "breaking", CONTRACT.as_posix())
    assert lockstep("approve", "--base", "main").code == 1

    command = json.loads(outcome.out)["notes"][-1].partition("mcp-lockstep ")[2]
    assert lockstep(*shlex.split(command)).code == 0
    assert (since().code, since().rules) == (0, ["break-approved"])
    recorded = list(APPROVALS.iterdir())
    assert lockstep(*shlex.split(command)).code == 0
    assert list(APPROVALS.iterdir()) == recorded


def test_an_approved_break_is_shown_with_its_reason_and_witness(since, approve):
    approve(at_least(2), reason="One letter matches everything.")
    [finding] = since().findings
    assert "One letter matches everything." in finding["message"]
    assert len(finding["witness"]["q"]) == 1


def test_approvals_on_one_branch_add_up(since, approve):
    for tools in ([at_least(2)], [at_least(3)], [at_least(3, extra=TEXT)], [tool(extra=TEXT)]):
        approve(*tools)
        commit()
        assert since().code == 0


def test_an_approval_outlives_a_harmless_edit_by_hand(since, approve):
    approve(at_least(3))
    edit(at_least(2, extra=TEXT) | {"description": "Finds more."})
    assert since().code == 0


@pytest.mark.parametrize("further", [[at_least(3)], [tool()], []])
def test_an_approval_does_not_excuse_a_further_break(since, approve, further):
    approve(at_least(2))
    edit(*further)
    assert since().code == 1


def test_an_approval_does_not_excuse_an_earlier_break_elsewhere(since, approve):
    edit(at_least(1, extra=TEXT))
    merge_and_branch_again()
    edit(at_least(1))
    approve(at_least(2))
    assert [each["path"] for each in since().findings if each["level"] == "breaking"] == ["extra"]


def test_a_merged_approval_does_not_excuse_the_same_break_again(since, approve):
    approve(at_least(2))
    merge_and_branch_again()
    approve(at_least(1))
    merge_and_branch_again()
    edit(at_least(2))
    assert since().code == 1


def test_what_main_gained_after_the_branch_point_is_not_a_removal(since):
    git("switch", "main")
    edit(at_least(1), tool("more"))
    commit()
    git("switch", "work")
    assert since().findings == []


def test_a_contract_that_is_new_has_nothing_to_break(since):
    CONTRACT.unlink()
    merge_and_branch_again()
    edit(tool("other"))
    outcome = since()
    assert outcome.code == 0
    assert "is new since main" in outcome.out


def test_a_deleted_contract_is_an_error(since):
    CONTRACT.unlink()
    assert since().code == since("auto").code == 2


def test_a_contract_that_is_broken_at_the_base_can_be_mended(since):
    CONTRACT.write_text("{")
    merge_and_branch_again()
    edit(tool())
    assert (since().code, "Not compared" in since().out) == (0, True)


def test_moving_the_contract_hides_no_break_and_revives_no_approval(since, approve):
    approve(at_least(2))
    approve(at_least(1))
    merge_and_branch_again()
    shutil.move("contract", "api")
    write_config(contract="api/tools.contract.json")
    edit(at_least(2), path="api/tools.contract.json")
    assert since().code == 1


def test_a_project_that_moved_to_a_subfolder_is_followed(since, monkeypatch):
    Path("servers/é x").mkdir(parents=True)
    git("mv", "contract", "lockstep.yml", "servers/é x")
    monkeypatch.chdir("servers/é x/contract")
    edit(path=CONTRACT.name)
    assert since().code == 1
    merge_and_branch_again()
    assert since().code == 0


def test_any_file_can_be_compared_without_a_configuration(since, lockstep):
    Path("lockstep.yml").unlink()
    edit(tool(), path="tools.json")
    merge_and_branch_again()
    edit(path="tools.json")
    assert since("main", "--contract", "tools.json").code == 1
    assert lockstep("approve", "--base", "main", "--contract", "tools.json", "--reason", "Gone.").code == 0
    assert since("main", "--contract", "tools.json").code == 0


def test_each_identitys_contract_needs_its_own_reason(since, lockstep, approve):
    write_config(identities={"writer": {}, "reader": {"contract": "contract/reader.json"}})
    edit(at_least(1), path="contract/reader.json")
    merge_and_branch_again()
    approve(at_least(2))
    edit(at_least(2), path="contract/reader.json")
    assert [(each.get("identity"), each["level"]) for each in since().findings] == [
        (None, "review"),
        ("reader", "breaking"),
    ]
    assert lockstep("approve", "--base", "main", "--reason", "Readers too.").code == since().code == 0


@pytest.fixture
def three_breaks(branch):
    edit(at_least(1, extra=TEXT), tool("gone"))
    merge_and_branch_again()
    edit(at_least(2))


@pytest.mark.usefixtures("three_breaks")
def test_each_break_can_have_its_own_reason(since, lockstep):
    given = ["--reason-for", "gone", "Unused.", "--reason-for", "find.q", "Too slow."]
    refused = lockstep("approve", "--base=main", *given)
    assert (refused.code, "for each of: find." in refused.out, APPROVALS.exists()) == (1, True, False)
    assert lockstep("approve", "--base=main", *given, "--reason=The rest.").code == since().code == 0
    reasons = {each.get("path"): each["message"].partition("(approved: ")[2] for each in since().findings}
    assert reasons == {None: "Unused.)", "q": "Too slow.)", "extra": "The rest.)"}


@pytest.mark.usefixtures("three_breaks")
@pytest.mark.parametrize(("name", "text", "cause"), [("gnoe", "Why.", "'gone'?"), ("gone", " ", "say why")])
def test_a_reason_for_nothing_or_without_words_is_refused(lockstep, name, text, cause):
    outcome = lockstep("approve", "--base=main", "--reason-for", name, text, "--reason=The rest.")
    assert (outcome.code, cause in outcome.err, APPROVALS.exists()) == (2, True, False)


def test_a_change_that_cannot_be_decided_needs_an_approval(since, approve):
    def behind(name):
        return tool(q={"$ref": f"https://schemas.example/{name}"})

    edit(behind("one"))
    merge_and_branch_again()
    edit(behind("one") | {"description": "Finds more."})
    assert since().code == 0
    edit(behind("two"))
    assert (since().code, since().rules) == (1, ["comparison-undecided"])
    edit(behind("one"))
    approve(behind("two"))
    assert (since().code, since().rules) == (0, ["break-approved"])
    edit(behind("three"))
    assert since().code == 1


def test_only_the_named_tool_is_held_to_the_base_but_a_dropped_era_counts_for_each(since):
    write_config(eras=["legacy", "modern"])
    merge_and_branch_again()
    edit(at_least(2), tool("more"))
    assert [since("main", "--tool", name).code for name in ("find", "more")] == [1, 0]
    assert "A break needs a recorded reason" in since().out
    write_config(eras=["modern"])
    assert "era-dropped" in since("main", "--tool", "more").rules


def test_a_break_that_has_no_line_still_names_the_contract(since):
    edit()
    assert [each["file"] for each in since().findings] == [CONTRACT.as_posix()]


def test_a_spent_approval_stays_spent_when_the_contract_moves(since, approve):
    approve(at_least(2))
    edit(at_least(1))
    merge_and_branch_again()
    git("mv", "contract", "promises")
    write_config(contract="promises/tools.contract.json")
    edit(at_least(2), path="promises/tools.contract.json")
    assert since().code == 1


def test_the_shared_contract_is_compared_though_its_server_is_new(since):
    write_config(servers={"renamed": {"command": ["unused"]}})
    assert since().code == 0
    edit(at_least(2))
    assert since().code == 1


def test_a_server_that_goes_over_to_the_shared_contract_is_held_to_its_former_one(since):
    servers = {"one": {"command": ["unused"]}, "two": {"command": ["unused"], "contract": "own.json"}}
    write_config(servers=servers)
    edit(at_least(1), tool("only_here"), path="own.json")
    merge_and_branch_again()
    assert since().code == 0
    write_config(servers={**servers, "two": {"command": ["unused"]}})
    assert [(each["rule"], each["tool"]) for each in since().findings] == [("tool-removed", "only_here")]


def test_a_contract_of_an_identity_is_compared_where_each_server_has_its_own(since):
    server = {"command": ["unused"], "contract": "own.json", "http": {}, "auth": {"env": {"I": "{issuer}"}}}
    identities = {"all": {"scopes": []}, "reader": {"scopes": ["read"], "contract": "reader.json"}}
    write_config(servers={"one": server}, identities=identities, eras=["legacy", "modern"])
    for path in ("own.json", "reader.json"):
        edit(at_least(1), path=path)
    CONTRACT.unlink()
    merge_and_branch_again()
    assert since().code == 0
    edit(at_least(2), path="reader.json")
    assert [each["identity"] for each in since().findings] == ["reader"]
    edit(at_least(1), path="reader.json")
    write_config(servers={"one": server}, identities=identities, eras=["modern"])
    assert [each["rule"] for each in since().findings] == ["era-dropped"]


@pytest.mark.parametrize(("kept", "rules"), [(["a.yml", "b.yml"], []), (["a.yml"], ["cases-dropped"])])
def test_a_server_that_gets_cases_of_its_own_keeps_those_that_it_played(since, kept, rules):
    for name in ("a.yml", "b.yml"):
        write(f"contract/cases/{name}", {"tool": "find"})
    merge_and_branch_again()
    git("rm", "-r", "contract/cases")
    for name in kept:
        write(f"own/{name}", {"tool": "find"})
    write_config(servers={"one": {"command": ["unused"], "cases": "own", "contract": str(CONTRACT)}})
    assert since().rules == rules
