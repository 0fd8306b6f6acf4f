"""Each identity's contract through `approve`, `check` and `diff --base`, and cases that run as one."""

import json
import subprocess

import pytest
from checks.wire.auth.parcels import IDENTITIES, play, repo, rules

ADD = "tool: add_parcel, arguments: {label: %s}"
LIST = "tool: list_parcels, expect: {text: '%s'}"
REFUSED_WRITE = f"steps: [{{as: viewer, {ADD % 'a'}, expect: {{error: %s}}}}, {{{LIST % ''}}}]"
APART = f"""
steps:
  - together: [{{as: ann, {ADD % "hers"}}}, {{as: ben, {ADD % "his"}}}]
  - together: [{{as: viewer, {LIST % "hers"}}}, {{as: ben, {LIST % "his"}}}]
"""
FORGED = f"{{as: ben, steps: [{{{ADD % 'a, owner: ann'}}}, {{as: ann, {LIST % ''}}}, {{{LIST % 'a'}}}]}}"
ADMIN = {**IDENTITIES, "root": {"scopes": ["read", "admin"], "contract": "contract/root.json"}}


@pytest.fixture
def run(tmp_path, monkeypatch, lockstep):
    monkeypatch.chdir(tmp_path)
    for name in ("CI", "MCP_PROTOCOL_ERA"):
        monkeypatch.delenv(name, raising=False)

    def run(*words):
        outcome = lockstep(*words, "--format=json")
        return outcome.code, outcome.findings if outcome.out else outcome.err

    return run


def names(path):
    return [tool["name"] for tool in json.loads(path.read_text())["tools"]]


def places(findings):
    return {(each["rule"], each.get("identity"), each["tool"]) for each in findings}


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_a_correct_server_keeps_its_users_apart(tmp_path, era):
    config = repo(tmp_path)
    for case in (REFUSED_WRITE % "{code: -32602}", APART, FORGED):
        assert play(config, case, era) == []


@pytest.mark.parametrize(
    ("fault", "case", "identity"),
    [
        ("reader-sees-all", REFUSED_WRITE % "{}", "viewer"),
        ("shared-list", APART, "viewer"),
        ("owner-argument", FORGED, "ann"),
    ],
    ids=["write", "list", "owner"],
)
def test_a_case_names_the_identity_for_which_it_failed(tmp_path, fault, case, identity):
    [finding] = play(repo(tmp_path, fault), case)
    assert (finding.rule, finding.identity, finding.transport) == ("case-failed", identity, "http")


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_a_case_can_expect_a_refusal_by_http_status(tmp_path, era):
    case = REFUSED_WRITE % "{status: 403}"
    assert play(repo(tmp_path, "step-up"), case, era) == []
    assert rules(play(repo(tmp_path), case, era)) == ["case-failed"]


def test_approve_writes_each_contract_and_check_holds_it(tmp_path, run):
    repo(tmp_path)
    assert run("approve") == (0, [])
    assert names(tmp_path / "contract/tools.contract.json") == ["add_parcel", "list_parcels", "ship_parcel"]
    assert names(tmp_path / "contract/viewer.json") == ["list_parcels"]
    assert run("check", "--only=contract") == (0, [])

    for fault in ("reader-sees-all", "caches-list"):
        repo(tmp_path, fault)
        code, findings = run("check", "--only=contract", "--era=modern")
        assert code == 1
        assert places(findings) == {("tool-added", "viewer", tool) for tool in ("add_parcel", "ship_parcel")}

    (tmp_path / "contract/viewer.json").unlink()
    code, message = run("check", "--only=contract", "--era=modern")
    assert code == 2
    assert "the contract of viewer is missing" in message


def test_identities_that_share_a_contract_must_agree(tmp_path, run):
    repo(tmp_path, identities={**IDENTITIES, "ben": {"scopes": ["read"]}})
    code, findings = run("approve", "--era=modern")
    assert code == 1
    assert places(findings) == {
        ("identities-disagree", "ben", tool) for tool in ("add_parcel", "ship_parcel")
    }
    assert not (tmp_path / "contract").exists()


def test_every_identity_may_have_a_contract_of_its_own(tmp_path, run):
    repo(
        tmp_path,
        identities={"viewer": IDENTITIES["viewer"], "ann": {**IDENTITIES["ann"], "contract": "ann.json"}},
    )
    assert run("approve", "--era=modern") == (0, [])
    assert run("check", "--only=contract", "--era=modern") == (0, [])


def test_a_break_for_one_identity_needs_a_reason(tmp_path, run):
    config = repo(tmp_path, identities=ADMIN, eras=["modern"])
    run("approve")
    assert play(config, "{as: root, tool: audit_parcels}") == []
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Base"]):
        subprocess.run([*git, *words], check=True, timeout=60)

    repo(tmp_path, "admin-tool-gone", identities=ADMIN, eras=["modern"])
    code, findings = run("approve")
    assert (code, places(findings)) == (1, {("tool-removed", "root", "audit_parcels")})
    assert run("approve", "--reason=Audits moved.")[0] == 0
    assert run("diff", "--base=HEAD")[0] == 0

    for file in tmp_path.glob("contract/approvals/*"):
        file.unlink()
    code, findings = run("diff", "--base=HEAD")
    assert (code, places(findings)) == (1, {("tool-removed", "root", "audit_parcels")})
