"""`--url` and `--header`, as a user meets them."""

import base64
import socket
import ssl
import time
from datetime import datetime, timedelta, timezone
from ipaddress import ip_address

import pytest
from checks.wire.http.correct import STREAM, Handler, Stop
from checks.wire.http.planted import LegacyOnly, ModernOnly, TakesAnySize
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

pytestmark = pytest.mark.usefixtures("folder")

TOKEN = "".join(["open", "sesame", "please"])
BEARER = ("--header", "Authorization: Bearer ${TOKEN}")


class Guarded(Handler):
    def guard(self):
        super().guard()
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            raise Stop(401, **{"WWW-Authenticate": 'Bearer scope="read"'})


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)


@pytest.fixture
def closed_port():
    """Bound, so that it stays ours, and not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_snapshot_reads_every_page_with_a_token_from_the_environment(lockstep, serve):
    run = lockstep("snapshot", "--url", serve(Guarded).url, *BEARER)

    assert run.code == 0
    assert [tool["name"] for tool in run.report["tools"]] == ["echo", "repeat", "route", "say"]


def test_every_session_is_ended(lockstep, serve):
    server = serve(LegacyOnly)

    assert lockstep("check", "--url", server.url).code == 0
    assert server.sessions == set()


@pytest.mark.parametrize(("handler", "eras"), [(LegacyOnly, ["legacy"]), (ModernOnly, ["modern"])])
def test_the_era_is_detected_and_the_other_fails_if_demanded(lockstep, serve, handler, eras):
    words = ("check", "--only", "lint", "--format", "json", "--url", serve(handler).url)
    other = "modern" if eras == ["legacy"] else "legacy"

    assert lockstep(*words).report["eras"] == eras
    assert lockstep(*words, "--era", other).rules == ["era-not-spoken"]


@pytest.mark.parametrize(
    ("more", "said"), [((), "pass --header"), (("--header", "Authorization: no"), "did not accept")]
)
@pytest.mark.parametrize("era", [(), ("--era", "modern")])
def test_a_401_stops_the_run_and_says_what_to_do(lockstep, serve, more, said, era):
    run = lockstep("check", "--url", serve(Guarded).url, *more, *era)

    assert run.code == 3
    assert 'HTTP 401 and no JSON-RPC response (WWW-Authenticate: Bearer scope="read")' in run.err
    assert said in run.err


def test_probes_that_the_token_may_not_send_are_noted_and_not_judged(lockstep, serve):
    class ListsOnly(LegacyOnly):
        def answer(self, messages, headers):
            if self.message["method"] == "tools/call":
                raise Stop(403)
            super().answer(messages, headers)

    run = lockstep("check", "--format", "json", "--url", serve(ListsOnly).url)

    assert run.rules == []
    assert "server, legacy over HTTP: probes that got HTTP 403 were not judged." in run.report["notes"]


def test_an_unreachable_url_is_named_without_its_credentials(lockstep, closed_port):
    run = lockstep("snapshot", "--url", f"http://me:pw@127.0.0.1:{closed_port}/mcp?key=abc")

    assert run.code == 3
    assert f"could not be reached at http://127.0.0.1:{closed_port}/mcp?key=***: " in run.err
    assert "pw" not in run.err


def test_the_old_transport_is_named(lockstep, serve):
    class Old(Handler):
        on_post = Handler.on_other

        def on_get(self):
            self.begin(200, {"Content-Type": STREAM})
            self.wfile.write(b"event: endpoint\ndata: /messages?session=1\n\n")
            self.linger()

    run = lockstep("check", "--url", serve(Old).url)

    assert run.code == 3
    assert "old HTTP+SSE transport" in run.err


def test_a_web_page_is_no_server(lockstep, serve):
    class Page(Handler):
        def dispatch(self):
            self.read_body()
            self.reply(200, b"<html></html>", {"Content-Type": "text/html"})

        do_GET = do_POST = dispatch

    run = lockstep("check", "--url", serve(Page).url)

    assert run.code == 3
    assert "/mcp its MCP endpoint?" in run.err


def test_nothing_follows_a_redirect_to_another_origin(lockstep, serve):
    elsewhere = serve(Handler)

    class Moved(Handler):
        def on_post(self):
            raise Stop(307, Location=elsewhere.url)

    run = lockstep("check", "--url", serve(Moved).url, *BEARER)

    assert run.code == 3
    assert f"redirects to {elsewhere.url}, another origin" in run.err
    assert elsewhere.requests == []


def test_a_token_that_comes_back_is_a_finding_and_is_masked(lockstep, serve):
    class Echoes(Guarded):
        def answer(self, messages, headers):
            if "error" in messages[-1]:
                messages[-1]["error"]["message"] = f"Not for {self.headers['Authorization']}"
            super().answer(messages, headers)

    run = lockstep("check", "--format", "json", "--era", "legacy", "--url", serve(Echoes).url, *BEARER)

    assert set(run.rules) == {"secret-leaked"}
    assert TOKEN not in run.out + run.err


def test_userinfo_becomes_basic_authentication(lockstep, serve):
    server = serve(Handler)

    lockstep("snapshot", "--url", server.url.replace("//", "//me:a%40b@"))

    expected = f"Basic {base64.b64encode(b'me:a@b').decode()}"
    assert {each.headers["Authorization"] for each in server.requests} == {expected}


@pytest.mark.parametrize("drip", [b": still here\n\n", b"data: {"])
def test_a_dripping_stream_does_not_extend_the_timeout(lockstep, serve, drip):
    class Drips(Handler):
        def answer(self, messages, headers):
            self.open_stream(headers)
            while True:
                self.wfile.write(drip)
                time.sleep(0.01)

    run = lockstep("snapshot", "--timeout", "0.5", "--url", serve(Drips).url)

    assert run.code == 3
    assert "gave no answer" in run.err


@pytest.mark.parametrize("content_type", ["application/json", STREAM])
def test_an_endless_body_is_cut_off(lockstep, serve, content_type):
    class Endless(Handler):
        def answer(self, messages, headers):
            self.begin(200, {"Content-Type": content_type})
            while True:
                self.wfile.write(b"data: " + b"x" * 65_000 + b"\n")

    run = lockstep("check", "--format", "json", "--era", "legacy", "--url", serve(Endless).url)

    assert run.rules == ["message-too-large"]


def test_heavy_probes_are_left_out_unless_asked_for(lockstep, serve):
    server = serve(TakesAnySize)

    run = lockstep("check", "--format", "json", "--era", "modern", "--url", server.url)

    assert run.rules == []
    assert any("--heavy" in note for note in run.report["notes"])
    assert max(len(each.body) for each in server.requests) < 1000


def test_no_tool_that_exists_is_called(lockstep, serve):
    server = serve(Handler)

    lockstep("check", "--heavy", "--url", server.url)

    sent = [each.message for each in server.requests if each.message]
    called = {each["params"]["name"] for each in sent if each.get("method") == "tools/call"}
    assert called
    assert all(name.startswith("mcp_lockstep_no_such_tool") for name in called)


def test_cases_at_a_url_are_said_to_share_state(lockstep, serve, folder):
    (folder / "case.yml").write_text("{tool: echo, arguments: {text: a}, expect: {text: b}}")

    run = lockstep(
        "check", "--only", "cases", "--cases", "case.yml", "--format", "json", "--url", serve(Handler).url
    )

    assert run.rules == ["case-failed", "case-failed"]
    assert any("fresh state" in note for note in run.report["notes"])


def test_drift_suggests_an_approve_command_that_works(lockstep, serve, folder, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    (folder / "c.json").write_text('{"tools": []}')
    options = ("--contract=c.json", f"--url={serve(Guarded).url}", "--header=Authorization: Bearer ${TOKEN}")

    before = lockstep("check", "--only", "contract", *options)
    lockstep("approve", *options)

    assert before.code == 1
    assert f"approve {options[0]} {options[1]} '{options[2]}'" in before.out
    assert lockstep("check", "--only", "contract", *options).code == 0


def test_init_commits_no_credential_and_check_then_passes(lockstep, serve, folder, monkeypatch):
    monkeypatch.setenv("KEY", "abc1")
    url = serve(Guarded).url

    assert (
        lockstep("init", "--url", f"{url}?key=abc1", "--header", f"Authorization: Bearer {TOKEN}").code == 0
    )

    settings = (folder / "lockstep.yml").read_text()
    assert f"{url}?key=${{KEY}}" in settings
    assert "Bearer ${TOKEN}" in settings
    assert not [
        path for path in folder.rglob("*.*") if path.is_file() and TOKEN.encode() in path.read_bytes()
    ]
    run = lockstep("check", "--format", "json")
    assert (run.code, run.rules) == (0, [])
    assert run.report["cases"]["server"] > 0


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--url", "example.com/mcp"], "is not a URL like"),
        (["--url", "ftp://127.0.0.1/mcp"], "is not a URL like"),
        (["--url", "http://127.0.0.1:port/mcp"], "is not a URL like"),
        (["--url", "http://[::1/mcp"], "is not a URL like"),
        (["--url", ""], "--url is empty"),
        (["--url", "URL", "--", "node"], "not both"),
        (["--url", "URL", "--env", "A=b"], "takes --header"),
        (["--url", "URL", "--transport", "stdio"], "needs a server with a `command`"),
        (["--url", "URL", "--header", "A: ${NOT_SET}"], "${NOT_SET}, which is not set"),
        (["--url", "URL", "--header", "A: ${EMPTY}"], "${EMPTY}, which is empty"),
        (["--url", "URL", "--header", "A: b\r\nC: d"], "holds a line break"),
        (["--header", "A: b", "--", "node"], "add --url"),
    ],
)
def test_bad_usage_is_named_before_anything_is_sent(lockstep, serve, monkeypatch, words, said):
    monkeypatch.setenv("EMPTY", "")
    server = serve(Handler)

    run = lockstep("check", *(server.url if word == "URL" else word for word in words))

    assert (run.code, server.requests) == (2, [])
    assert said in run.err


class Proxy(Handler):
    """Forwards nothing. It notes what it was asked for, and refuses."""

    def do_CONNECT(self):
        self.reply(407)

    do_POST = do_CONNECT


@pytest.fixture
def proxy(serve, monkeypatch):
    server = serve(Proxy)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name.upper(), raising=False)
        monkeypatch.setenv(name, "" if name == "no_proxy" else f"http://u:p@127.0.0.1:{server.server_port}")
    return server


def test_loopback_never_goes_through_a_proxy(lockstep, serve, proxy):
    assert lockstep("snapshot", "--url", serve(Handler).url).code == 0
    assert proxy.requests == []


@pytest.mark.parametrize(
    ("scheme", "line"), [("http", "POST http://mcp.invalid/mcp"), ("https", "CONNECT mcp.invalid:443")]
)
def test_another_host_goes_through_the_proxy(lockstep, proxy, scheme, line):
    run = lockstep("snapshot", "--url", f"{scheme}://mcp.invalid/mcp", *BEARER)

    first = proxy.requests[0]
    assert (run.code, f"{first.command} {first.path}") == (3, line)
    assert first.headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'u:p').decode()}"
    assert ("Authorization" in first.headers) == (scheme == "http")


def test_a_certificate_must_be_trusted(lockstep, serve, folder, monkeypatch):
    certificate = self_signed(folder)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    words = (
        "check",
        "--heavy",
        "--era",
        "modern",
        "--url",
        serve(Handler, tls).url.replace("http:", "https:"),
    )

    untrusted = lockstep(*words)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    trusted = lockstep(*words, "--format", "json")

    assert untrusted.code == 3
    assert "certificate is not trusted" in untrusted.err
    assert (trusted.code, trusted.rules) == (0, [])


def self_signed(folder):
    """One file with the key and the certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=planted")
    now, day = datetime.now(timezone.utc), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    path = folder / "planted.pem"
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    path.write_bytes(private + certificate.public_bytes(Encoding.PEM))
    return path
