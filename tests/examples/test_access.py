"""Who gets in, and what they may see."""

import json
import re
import subprocess
import time
from urllib.parse import urlsplit

import jwt
import pytest
from examples.running import SAVE, SEARCH, TIMEOUT, URL, running, text

from mcp_lockstep.client.http.exchange import fetch
from mcp_lockstep.launch.endpoint import Endpoint

PAGE = "https://app.example.com"
ALL_SCOPES = "bookmarks:read bookmarks:write"


def listing(client, headers):
    return client.post(client.message("tools/list"), headers)


def start(server, **settings):
    env = {"PATH": server.env["PATH"], **settings}
    return subprocess.run(
        server.http.command, cwd=server.cwd, env=env, capture_output=True, text=True, timeout=TIMEOUT
    )


def test_a_caller_without_a_token_is_told_where_to_get_one(example):
    challenge = fetch(example.endpoint, "POST", {}, b"{}", timeout=TIMEOUT).head.headers["www-authenticate"]
    address = example.endpoint.url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
    fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    assert challenge.startswith("Bearer ")
    assert fields["resource_metadata"] == address
    # A client asks for the challenge's scopes, or else the metadata's. With fewer it could never write.
    assert fields.get("scope", ALL_SCOPES) == ALL_SCOPES
    assert fetch(Endpoint(address), "GET", timeout=TIMEOUT).message == {
        "resource": example.endpoint.url,
        "authorization_servers": [example.issuer.url],
        "scopes_supported": ["bookmarks:read", "bookmarks:write"],
        "bearer_methods_supported": ["header"],
    }


@pytest.mark.parametrize(
    ("claims", "status"),
    [
        ({"exp": 1}, 401),
        ({"exp": None}, 401),
        ({"nbf": 2**33}, 401),
        ({"sub": None}, 401),
        ({"sub": ""}, 401),
        ({"sub": 7}, 401),
        ({"aud": None}, 401),
        ({"aud": "https://other.example.com/mcp"}, 401),
        ({"iss": "https://other.example.com"}, 401),
        ({"scope": None}, 403),
        ({"scope": "bookmarks:reader bookmarks:write"}, 403),
        ({"scope": None, "scp": ["bookmarks:read"]}, 200),
        ({"iat": 2**33}, 200),
    ],
    ids=str,
)
def test_every_request_is_judged_by_its_own_token(example, era, claims, status):
    with example.connect(era) as client:
        assert listing(client, example.header(**claims)).status == status


def test_a_token_that_was_accepted_is_refused_once_it_expires(example):
    with example.connect("modern") as client:
        expiry = int(time.time()) + 3
        header = example.header(exp=expiry)
        assert listing(client, header).status == 200
        time.sleep(max(0, expiry + 0.3 - time.time()))
        assert listing(client, header).status == 401


def test_only_the_issuers_key_and_our_algorithms_count(example):
    claims = jwt.decode(example.token(), options={"verify_signature": False})
    tokens = [
        example.issuer.sign(claims, key=None),
        example.issuer.sign(claims, key="another"),
        jwt.encode(claims, "x" * 32, "HS256", headers={"kid": "mcp-lockstep"}),
        jwt.encode(claims, "x" * 32, "HS256", headers={"kid": "unknown"}),
        "not.a.token",
    ]
    with example.connect("modern") as client:
        assert [listing(client, {"Authorization": f"Bearer {each}"}).status for each in tokens] == [401] * 5


@pytest.mark.parametrize("kind", ["JWT", "at+jwt", "application/at+jwt", None])
def test_a_token_is_accepted_with_each_type_that_issuers_use(example, monkeypatch, kind):
    encode = jwt.encode

    def encode_with_type(*arguments, headers, **options):
        return encode(*arguments, headers={**headers, "typ": kind}, **options)

    monkeypatch.setattr(jwt, "encode", encode_with_type)
    token = example.token()
    assert jwt.get_unverified_header(token).get("typ") == kind
    with example.connect("modern") as client:
        assert listing(client, {"Authorization": f"Bearer {token}"}).status == 200


def test_an_issuer_that_is_down_is_not_blamed_on_the_token(server, example, tmp_path):
    with running(server, tmp_path, AUTH_JWKS_URL=f"{example.issuer.url}/missing") as broken:
        assert fetch(broken.endpoint, "POST", broken.header(), b"{}", timeout=TIMEOUT).status == 503


def test_a_session_keeps_no_rights_from_an_earlier_token(example, era):
    with example.connect(era) as client:
        tools = listing(client, example.header("reader")).message["result"]["tools"]
        assert [tool["name"] for tool in tools] == ["search_bookmarks"]
        assert client.post(client.message("tools/call", SAVE), example.header("reader")).code == -32602
        assert list(example.scratch.iterdir()) == []
        assert len(listing(client, {}).message["result"]["tools"]) == 4


def test_owners_are_kept_apart_and_a_delete_is_audited(example, era):
    file = example.scratch / "bookmarks.json"
    local = {"url": URL, "title": "From the local example", "tags": []}
    file.write_text(json.dumps([local]))
    with example.connect(era) as alice, example.connect(era, "bob") as bob:
        assert text(alice.request("tools/call", SEARCH)) == "No bookmarks match ''."
        for client in (alice, bob):
            assert text(client.request("tools/call", SAVE)) == "Saved 'Example'. Total bookmarks: 1"
        bob.request("tools/call", {"name": "delete_bookmark", "arguments": {"url": URL}})
    assert json.loads(file.read_text()) == [local, {**local, "title": "Example", "owner": "alice"}]
    entry = json.loads((example.scratch / "bookmarks.json.audit.jsonl").read_text())
    assert entry == {"time": entry["time"], "subject": "bob", "action": "delete", "url": URL}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "mcp.example.com:8443"}, 200),
        ({"Host": "localhost.example.com"}, 403),
        ({"Origin": PAGE}, 200),
        ({"Origin": f"{PAGE}.example.org"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
    ids=str,
)
def test_only_known_hosts_and_origins_are_served(example, era, headers, status):
    with example.connect(era) as client:
        assert listing(client, headers).status == status


def test_an_allowed_page_can_ask_first_and_read_a_challenge(example):
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "mcp-name"}
    preflight = fetch(example.endpoint, "OPTIONS", {"Origin": PAGE, **asks}, timeout=TIMEOUT).head
    assert preflight.ok
    assert preflight.headers["access-control-allow-headers"] == "mcp-name"
    refused = fetch(example.endpoint, "POST", {"Origin": PAGE}, b"{}", timeout=TIMEOUT).head
    assert refused.headers["access-control-allow-origin"] == PAGE
    assert "WWW-Authenticate" in refused.headers["access-control-expose-headers"]


def test_a_port_that_is_taken_is_named_without_a_stack_trace(server, example):
    ended = start(server, PORT=str(urlsplit(example.endpoint.url).port))
    assert ended.returncode != 0
    assert "address already in use" in ended.stderr.lower().splitlines()[-1]
    assert len(ended.stderr.splitlines()) == 2


def test_a_result_is_bounded(example, era):
    huge = {"url": URL, "title": "x" * 600_000, "owner": "alice"}
    (example.scratch / "bookmarks.json").write_text(json.dumps([huge]))
    with example.connect(era) as client:
        reply = client.request("tools/call", SEARCH)
    assert reply.result["isError"]
    assert text(reply) == "The call ran, but its result is too large to send. Ask for less."
    assert client.findings == []


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"HOST": "0.0.0.0"}, "HOST must be a loopback address unless"),
        ({"AUTH_ISSUER": "https://example.com"}, "Set all of AUTH_ISSUER"),
        ({"ALLOWED_ORIGINS": "*"}, "ALLOWED_ORIGINS must list whole origins"),
        ({"ARCHIVE_TIMEOUT_MS": "soon"}, "ARCHIVE_TIMEOUT_MS must be a whole number"),
    ],
    ids=str,
)
def test_a_bad_setting_stops_the_server_in_one_line(server, settings, words):
    ended = start(server, **settings)
    assert ended.returncode == 2
    assert ended.stderr.startswith(words)
    assert ended.stderr.count("\n") == 1
