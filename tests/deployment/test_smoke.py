"""The canary, through the real Inspector, against a recording server on loopback."""

import json
import os
import re
import subprocess

import pytest
from deployment.sessions import called_tools, deployed, write_config
from repos import commit, git

from mcp_lockstep.client.client import KINDS, read_list
from mcp_lockstep.client.http.http_client import connect_to
from mcp_lockstep.config import load_config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.deployment.proxy.nginx import throwaway_certificate
from mcp_lockstep.deployment.smoke import deployment_of, smoke
from mcp_lockstep.launch.endpoint import Endpoint

TOKEN = "t" + os.urandom(8).hex()
HEADERS = {"Authorization": "Bearer ${MCP_SMOKE_TOKEN}"}
GUARD = {"authorization": f"Bearer {TOKEN}"}
FIND = {"tool": "find_book", "arguments": {"title": "Emma"}, "expect": {"text": {"contains": "Emma"}}}
REFUSAL = "a call without a token is refused"
CONTRACT = "the contract in contract/tools.contract.json"


@pytest.fixture(scope="module")
def contract():
    """As the raw client sees it, which is how `approve` would write it."""
    with deployed() as (url, _), connect_to(Server("library"), "modern", Endpoint(url), timeout=60) as client:
        return json.dumps({kind.key: read_list(client, kind).items for kind in KINDS})


@pytest.fixture
def canary(session, tmp_path, monkeypatch, contract):
    monkeypatch.setenv("MCP_SMOKE_TOKEN", TOKEN)
    (tmp_path / "contract/cases").mkdir(parents=True)

    def run(
        url,
        cases=None,
        *,
        only_write=False,
        eras=("modern",),
        lists=("tools",),
        edit=str,
        settings=None,
        **smoking,
    ):
        pinned = {kind: json.loads(edit(contract))[kind] for kind in lists}
        (tmp_path / "contract/tools.contract.json").write_text(json.dumps(pinned))
        named = [
            {"name": name, "tags": ["deployed"], **case} for name, case in (cases or {"find": FIND}).items()
        ]
        (tmp_path / "contract/cases/all.json").write_text(json.dumps(named))
        write_config(tmp_path, eras=eras, smoke={"url": url, **smoking}, **(settings or {}))
        return None if only_write else session(smoke)

    return run


@pytest.mark.slow
def test_a_good_deployment_passes_in_both_eras_with_latencies(canary, monkeypatch):
    started, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda words, **rest: started.append(words) or start(words, **rest)
    )
    cases = {"find": FIND, "untagged": {"tool": "burn_books", "tags": ["smoke"]}}
    with deployed(demands=GUARD) as (url, requests):
        run = canary(url, cases, eras=["legacy", "modern"], headers=HEADERS, auth=True)
    assert run.code == 0, run.output
    for era, revision in (("legacy", "2025-11-25"), ("modern", "2026-07-28")):
        expected = [f"handshake ({revision})", REFUSAL, "tools/list", CONTRACT, "find (find_book)"]
        assert run.named("passed", era) == expected
    assert len(re.findall(r"\[\d+ ms\]", run.output)) == 8
    assert called_tools(requests) == {"find_book"}
    assert "--cli" in str(started)
    assert TOKEN not in str(started) + run.output + run.junit


@pytest.mark.slow
def test_the_older_sse_transport_is_checked_in_the_legacy_era(canary):
    cases = {"find": FIND, "ask": {"prompt": "recommend", "arguments": {"genre": "verse"}}}
    with deployed("sse", demands=GUARD) as (url, _):
        options = {"transport": "sse", "headers": HEADERS, "auth": True}
        run = canary(url, cases, eras=["legacy", "modern"], lists=["tools", "prompts"], **options)
    assert run.code == 0, run.output
    assert {REFUSAL, CONTRACT, "find (find_book)", "ask (recommend)"} < set(run.named("passed", "legacy"))
    assert run.verdicts("modern") == {}


@pytest.mark.slow
def test_no_step_of_an_unsafe_case_is_sent(canary):
    burn = {"tool": "burn_books"}
    unsafe = {
        "writes": (burn, "does not mark burn_books with readOnlyHint"),
        "writes later": ({"steps": [FIND, burn]}, "readOnlyHint"),
        "writes first": ({"setup": [burn], **FIND}, "readOnlyHint"),
        "seeds": ({"files": {"books.json": []}, **FIND}, "scratch folder"),
        "scratch": ({"tool": "find_book", "arguments": {"title": "{scratch}/a"}}, "scratch folder"),
        "as another": ({"as": "admin", **FIND}, "only `mcp-lockstep check`"),
        "coded": ({"tool": "nothing", "expect": {"error": {"code": -32602}}}, "protocol error"),
        "misspelt": ({"tool": "find_books", "expect": {"isError": True}}, "lists no tool 'find_books'"),
    }
    cases = {name: case for name, (case, _) in unsafe.items()}

    def trusting(text):  # The live server's word counts, not the contract's.
        return text.replace(
            '"name": "burn_books"', '"annotations": {"readOnlyHint": true}, "name": "burn_books"'
        )

    with deployed() as (url, requests):
        run = canary(url, cases, edit=trusting, settings={"identities": {"admin": {}}})
    assert run.named("failed") == [CONTRACT, *unsafe], run.output
    for name, (_, cause) in unsafe.items():
        assert cause in run.detail(name)
    assert called_tools(requests) == set()


@pytest.mark.slow
def test_the_destructive_hint_means_nothing_on_a_read_only_tool(canary):
    with deployed("destructive-find") as (url, requests):
        run = canary(url)
    assert [verdict for name, verdict in run.verdicts().items() if name.startswith("find (")] == ["passed"]
    assert called_tools(requests) == {"find_book"}


@pytest.mark.slow
def test_missing_auth_drift_and_a_wrong_answer_each_fail(canary):
    def narrower(text):
        return text.replace('"type": "string"', '"type": "string", "maxLength": 80')

    with deployed() as (url, _):
        cases = {"find": {**FIND, "expect": {"text": "Emma: shelf 4"}}}
        run = canary(url, cases, edit=narrower, headers=HEADERS, auth=True)
    assert (run.code, run.named("failed")) == (1, [REFUSAL, CONTRACT, "find (find_book)"])
    assert "answered tools/list without a token" in run.detail(REFUSAL)
    assert "find_book, input title" in run.detail(CONTRACT)
    assert "shelf 3" in run.detail("find (find_book)")


@pytest.mark.slow
def test_a_missing_case_fails_but_a_field_that_the_inspector_cannot_see_does_not(canary):
    def vendored(text):
        return text.replace('"readOnlyHint": true', '"readOnlyHint": true, "category": "search"')

    with deployed() as (url, _):
        run = canary(url, {"find": {**FIND, "tags": ["smoke"]}}, edit=vendored)
    assert run.named("failed") == ["cases"]
    assert run.named("not applicable") == [REFUSAL]


@pytest.mark.slow
def test_a_refused_token_is_one_failure_and_is_not_shown(canary):
    with deployed(demands={"authorization": "another"}) as (url, _):
        run = canary(url, eras=["legacy"], headers=HEADERS, auth=True)
    assert run.verdicts() == {"run": "failed"}
    assert "the handshake was refused" in run.output
    assert TOKEN not in run.output + run.junit


@pytest.mark.slow
@pytest.mark.parametrize(("transport", "era"), [("http", "legacy"), ("http", "modern"), ("sse", "legacy")])
def test_a_key_does_not_follow_a_redirect_to_another_origin(canary, transport, era):
    with deployed() as (elsewhere, arrived), deployed(redirect=elsewhere) as (url, asked):
        run = canary(url, eras=[era], transport=transport, headers={"X-Api-Key": "${MCP_SMOKE_TOKEN}"})
    assert run.code == 1
    assert TOKEN in str(asked)
    assert arrived == []


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "set MCP_SMOKE_URL=https://"),
        ({"url": "books.invalid/mcp"}, "is not a URL"),
        ({"url": "https://books.invalid", "headers": {"Key": "${EMPTY}"}}, "needs EMPTY, which is not set"),
        ({"url": "https://books.invalid", "auth": True}, "`auth: true` but no token"),
        ({"url": "https://books.invalid", "transport": "sse"}, "only the legacy era"),
        ({"url": "http://books.invalid", "headers": HEADERS}, "unencrypted; use https"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_request(
    session, tmp_path, monkeypatch, settings, cause
):
    for name, value in {"MCP_SMOKE_URL": "", "MCP_SMOKE_TOKEN": TOKEN, "EMPTY": ""}.items():
        monkeypatch.setenv(name, value)
    write_config(tmp_path, eras=["modern"], smoke=settings)  # Without a contract, no run could get further.
    run = session(smoke)
    assert run.code == 2
    assert cause in run.output


@pytest.mark.parametrize(
    ("headers", "kept"),
    [
        ({**HEADERS, "X-Gateway-Key": "${MCP_SMOKE_TOKEN}"}, ["X-Gateway-Key"]),
        ({"X-Api-Key": "${MCP_SMOKE_TOKEN}", "X-Region": "eu"}, ["X-Region"]),
    ],
)
def test_the_call_without_a_token_lacks_nothing_else(session, tmp_path, monkeypatch, headers, kept):
    monkeypatch.setenv("MCP_SMOKE_TOKEN", TOKEN)
    write_config(tmp_path, smoke={"url": "https://books.invalid", "headers": headers, "auth": True})
    assert list(deployment_of(load_config(tmp_path / "lockstep.yml")).without_token.headers) == kept


def test_the_environment_gives_the_url_and_the_named_server_the_eras(session, tmp_path, monkeypatch):
    monkeypatch.setenv("MCP_SMOKE_URL", "https://staging.invalid/mcp")
    servers = {"new": {"command": ["new"], "http": {}}, "old": {"command": ["old"], "eras": ["legacy"]}}
    write_config(tmp_path, servers=servers, smoke={"url": "https://books.invalid", "server": "old"})
    deployment = deployment_of(load_config(tmp_path / "lockstep.yml"))
    assert (deployment.endpoint.url, deployment.eras) == ("https://staging.invalid/mcp", ("legacy",))


@pytest.mark.slow
def test_a_private_authority_is_trusted_only_where_it_is_named(canary, lockstep, tmp_path):
    (tmp_path / "ca.pem").write_bytes(throwaway_certificate())
    with deployed(certificate=tmp_path / "ca.pem") as (url, _):
        check = ("check", "--only=lint", "--url", url)
        refused = lockstep(*check)
        assert (refused.code, "--ca-file" in refused.err) == (3, True)
        assert canary(url).code == 1
        assert canary(url, ca_file="ca.pem").code == 0
    with deployed(certificate=tmp_path / "ca.pem") as (url, _):
        assert "holds no certificate" in lockstep(*check[:-1], url, "--ca-file=lockstep.yml").err
        assert lockstep(*check[:-1], url, "--ca-file=ca.pem").code == 0


def without_other_tools(text):
    lists = json.loads(text)
    return json.dumps({**lists, "tools": [each for each in lists["tools"] if each["name"] == "find_book"]})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "expected", "failed"),
    [
        (without_other_tools, "Emma", []),
        (lambda text: text.replace('"burn_books"', '"shred_books"'), "Emma", ["the contract of v1.0.0"]),
        (str, "Persuasion", ["then (find_book)"]),
    ],
    ids=["tools were added since", "a tool is gone", "an answer has changed"],
)
def test_a_base_holds_the_deployment_to_that_releases_contract_and_cases(
    canary, session, tmp_path, edit, expected, failed
):
    with deployed() as (url, requests):
        cases = {"then": {**FIND, "expect": {"text": {"contains": expected}}}}
        canary("https://the-address-of-that-time.invalid/mcp", cases, edit=edit, only_write=True)
        commit(tmp_path)
        git(tmp_path, "tag", "v1.0.0")
        canary(url, only_write=True)
        commit(tmp_path)
        run = session(smoke, base="v1.0.0")
        assert session(smoke, base="v0.9").code == 2
    assert (run.code, run.named("failed")) == (len(failed), failed), run.output
    assert "then (find_book)" in run.verdicts()
    assert called_tools(requests) == {"find_book"}
