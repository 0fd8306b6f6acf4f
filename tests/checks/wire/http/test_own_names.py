"""The public Host and the web pages that a server's own settings name."""

import json

import pytest
from checks.wire.http.correct import Stop
from checks.wire.http.planted import AllowsLocalPages, HidesTheSession

pytestmark = pytest.mark.usefixtures("folder")

URL = "https://notes.example/mcp"
REFUSED = ["http-own-host-refused"]


@pytest.fixture
def check(lockstep):
    return lambda *words: lockstep("check", "--only=wire", "--era=legacy", "--format=json", *words)


@pytest.mark.parametrize(
    ("name", "env", "words", "found"),
    [
        ("Handler", {"PUBLIC_URL": URL}, [], REFUSED),
        ("Handler", {"NOTES_MCP_ALLOWED_HOSTS": "localhost, notes.example:*"}, [], REFUSED),
        ("Handler", {}, ["--allowed-hosts", "localhost", "notes.example"], REFUSED),
        ("AddsASlash", {}, [f"--public-url={URL}"], [*REFUSED, "http-redirect"]),
        (
            "AllowsItsPublicHost",
            {"PUBLIC_URL": URL, "ALLOWED_HOSTS": '["notes.example", "*.example"]'},
            [],
            [],
        ),
        ("Handler", {"BASE_URL": URL, "S3_PUBLIC_URL": URL, "FETCH_ALLOWED_HOSTS": "a.example"}, [URL], []),
        ("Handler", {"TRUSTED_HOSTS": "10.0.0.0/8"}, ["--public-url", "http://localhost", "main.py"], []),
        ("AllowsOneApp", {"CORS_ORIGINS": "https://app.example"}, [], ["http-cors-incomplete"]),
    ],
)
def test_what_the_settings_call_the_servers_own_must_work(
    declare, http_command, check, name, env, words, found
):
    declare({"http": {"command": [*http_command(name), *words], "env": env}})

    assert sorted(check().rules) == sorted(found)


@pytest.mark.parametrize(("proxy", "found"), [({}, REFUSED), ({"proxy": "nginx.conf"}, [])])
@pytest.mark.parametrize("source", ["smoke.url", "server.json"])
def test_the_published_url_must_work_unless_a_proxy_is_in_front(
    declare, http_command, check, folder, source, proxy, found
):
    (folder / "nginx.conf").touch()
    remotes = [{"type": "streamable-http", "url": URL}] if source == "server.json" else []
    (folder / "server.json").write_text(json.dumps({"remotes": remotes}))
    declare({"http": {"command": http_command("Handler"), **proxy}}, smoke={} if remotes else {"url": URL})

    run = check()

    assert run.rules == found
    assert all(source in finding["message"] for finding in run.findings)


@pytest.mark.parametrize(
    ("allowed", "guards_preflight", "said"),
    [
        ("*, Authorization", False, None),
        ("*", False, "header authorization"),
        ("*, Authorization", True, "401"),
    ],
)
def test_a_preflight_needs_no_token_and_allows_one(serve, check, allowed, guards_preflight, said):
    class Guarded(AllowsLocalPages):
        def guard(self):
            super().guard()
            self.allowed = allowed
            if not self.headers["Authorization"] and (guards_preflight or self.command != "OPTIONS"):
                raise Stop(401)

    run = check("--url", serve(Guarded).url, "--header", "Authorization: Bearer for-this-test")

    assert [said in finding["message"] for finding in run.findings] == ([True] if said else [])


def test_the_session_that_shows_what_is_exposed_is_ended(serve, check):
    server = serve(HidesTheSession)

    assert check("--url", server.url).rules == ["http-cors-incomplete"]
    assert server.sessions == set()
