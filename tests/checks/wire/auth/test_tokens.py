"""Each auth rule fires on a server with its one fault, and the correct twin gets no finding."""

import pytest
from checks.wire.auth.parcels import play, repo, rules

from mcp_lockstep.checks.wire.tokens import check_auth
from mcp_lockstep.reports.policy import apply_policy
from mcp_lockstep.rules import rules_by_group

ACCEPTED = "bad-token-accepted"
PLANTED = [
    ("open", ACCEPTED, "no-token"),
    ("remembers", ACCEPTED, "no-token"),
    ("open-tools/list", ACCEPTED, "no-token"),
    ("open-tools/call", ACCEPTED, "no-token"),
    ("any-text", ACCEPTED, "garbage"),
    ("any-key", ACCEPTED, "wrong-key"),
    ("alg-none", ACCEPTED, "unsigned"),
    ("no-verify_exp", ACCEPTED, "expired"),
    ("no-verify_nbf", ACCEPTED, "not-yet-valid"),
    ("optional-exp", ACCEPTED, "no-expiry"),
    ("no-verify_iss", ACCEPTED, "wrong-issuer"),
    ("no-verify_aud", ACCEPTED, "wrong-audience"),
    ("optional-aud", ACCEPTED, "no-audience"),
    ("scope-substring", ACCEPTED, "missing-scope"),
    ("refuses-all", "good-token-refused", None),
    ("crashes-on-bad", "auth-status-wrong", "garbage"),
    ("scope-401", "auth-status-wrong", "missing-scope"),
    ("no-challenge", "challenge-missing", None),
    ("bare-403", "scope-not-named", None),
    ("no-scopes", "scope-not-named", None),
    ("no-metadata", "resource-metadata-broken", None),
    ("other-resource", "resource-metadata-broken", None),
    ("no-issuer", "resource-metadata-broken", None),
    ("public-tools/list", "private-answer-public", "tools/list"),
    ("logs-token", "secret-logged", None),
]


def probe(folder, era, *faults, **settings):
    config = repo(folder, *faults, **settings)
    return check_auth(config.servers["parcels"], era, config)


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize("habit", ["usual", "well-known-only", "only-at+jwt", "only-JWT"])
def test_a_correct_server_gets_no_finding(tmp_path, era, habit):
    assert probe(tmp_path, era, habit) == []


@pytest.mark.parametrize("habit", ["only-at+jwt", "only-JWT"])
def test_bad_tokens_have_the_type_that_the_server_takes(tmp_path, habit):
    assert [each.path for each in probe(tmp_path, "modern", habit, "no-verify_exp")] == ["expired"]
    assert play(repo(tmp_path, habit), "tool: list_parcels") == []


def test_resource_metadata_is_owed_only_from_the_revision_that_has_it(tmp_path):
    assert probe(tmp_path, "legacy", "no-metadata", "old-revision") == []
    assert rules(probe(tmp_path, "legacy", "no-metadata")) == ["resource-metadata-broken"]


def test_no_identity_has_to_be_declared(tmp_path):
    assert probe(tmp_path, "legacy", identities={}) == []


@pytest.mark.parametrize(("fault", "rule", "path"), PLANTED)
def test_one_fault_gives_one_finding(tmp_path, fault, rule, path):
    assert [(each.rule, each.path) for each in probe(tmp_path, "modern", fault)] == [(rule, path)]


@pytest.mark.parametrize(
    ("fault", "requests"),
    [
        ("open-initialize", "on initialize"),
        ("open-DELETE", "on DELETE"),
        ("trusts-session", "on tools/list, tools/call"),
    ],
)
def test_every_request_of_a_session_needs_a_token(tmp_path, fault, requests):
    accepted = [each for each in probe(tmp_path, "legacy", fault) if each.rule == ACCEPTED]
    assert [each.path for each in accepted] == ["no-token"]
    assert requests in accepted[0].evidence


@pytest.mark.parametrize("settings", [{}, {"identities": {}}])
def test_a_session_serves_only_the_user_who_opened_it(tmp_path, settings):
    [finding] = probe(tmp_path, "legacy", "any-session", **settings)
    assert finding.rule == "session-not-bound"
    assert finding.evidence.startswith("on tools/list, tools/call, DELETE:")


NO_TOKEN = {"rule": ACCEPTED, "path": "no-token", "reason": "The list is public."}
ABSENT = "mcp-lockstep-no-such-tool"


def unwaived(folder, era, *faults, waivers=(NO_TOKEN,)):
    config = repo(folder, *faults, waivers=list(waivers))
    findings, _ = apply_policy(check_auth(config.servers["parcels"], era, config), config)
    return [(each.path, each.tool) for each in findings if each.rule == ACCEPTED]


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize(
    ("faults", "found"),
    [
        (["open-tools/list"], []),
        (["marks-read-only", "open-tools/list"], []),
        (["marks-read-only", "handlers-check", "any-session"], []),
        (["open"], [("anonymous-call", ABSENT)]),
        (["marks-read-only", "open"], [("anonymous-call", "list_parcels"), ("anonymous-call", ABSENT)]),
        (["marks-read-only", "handlers-check", "any-session", "no-verify_exp"], [("expired", None)]),
    ],
)
def test_a_waiver_for_a_public_list_does_not_cover_calls(tmp_path, era, faults, found):
    assert unwaived(tmp_path, era, *faults) == found


def test_a_public_tool_is_waived_by_its_name(tmp_path):
    public = {**NO_TOKEN, "path": "anonymous-call", "tool": "list_parcels"}
    found = unwaived(tmp_path, "modern", "marks-read-only", "open", waivers=[NO_TOKEN, public])
    assert found == [("anonymous-call", ABSENT)]


@pytest.mark.parametrize("settings", [{}, {"identities": {}}])
def test_only_a_resource_that_differs_by_caller_must_be_private(tmp_path, settings):
    assert probe(tmp_path, "modern", "resources", "public-resources/list", "public-server/discover") == []
    [finding] = probe(tmp_path, "modern", "resources", "public-resources/read", **settings)
    assert (finding.rule, finding.resource) == ("private-answer-public", "parcels://mine")


def test_a_list_that_every_caller_shares_may_be_public(tmp_path):
    assert probe(tmp_path, "modern", "public-tools/list", "reader-sees-all") == []


def test_a_logged_token_is_masked(tmp_path):
    [finding] = probe(tmp_path, "modern", "logs-token")
    assert "***" in finding.evidence
    assert "eyJ" not in finding.evidence


@pytest.mark.parametrize(("fault", "found"), [("passes-token", ["token-passed-on"]), ("none", [])])
def test_the_callers_token_must_not_reach_the_upstream(tmp_path, fault, found):
    assert rules(play(repo(tmp_path, fault), "tool: ship_parcel")) == found


def test_every_rule_has_a_planted_fault():
    tested = {rule for _, rule, _ in PLANTED} | {"session-not-bound"}
    assert {rule.id for rule in rules_by_group()["auth"]} <= tested
