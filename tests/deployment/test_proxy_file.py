"""deploy/nginx.conf in real nginx, before stand-in replicas: as it is, and with one wrong line at a time."""

import pytest
from repos import ROOT

from mcp_lockstep.config import Config
from mcp_lockstep.deployment.proxy import check_file, file_checks, nginx
from mcp_lockstep.deployment.proxy.proxy_file import load_proxy_file
from mcp_lockstep.deployment.proxy.route import find_route
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import Status
from mcp_lockstep.toolchain.toolbox import SetupError

pytestmark = pytest.mark.usefixtures("in_tmp_path")

SHIPPED = (ROOT / "deploy/nginx.conf").read_text()
# As people write a file for conf.d/: no upstream, and an include from their distribution.
PART = """server {
  listen 443 ssl; listen [::]:443 ssl; server_name notes.example.com;
  ssl_certificate /etc/letsencrypt/live/notes/fullchain.pem; ssl_certificate_key /etc/ssl/key.pem;
  include /etc/letsencrypt/options-ssl-nginx.conf;
  location /other { proxy_pass http://other.example.com; }
  location /mcp { proxy_pass http://127.0.0.1:8000; proxy_buffering off; }
}"""


@pytest.fixture
def route(tmp_path):
    def find(text):
        (tmp_path / "nginx.conf").write_bytes(text.encode())
        return find_route(load_proxy_file(tmp_path / "nginx.conf"), "/mcp", 20)

    return find


def with_line(old, new):
    assert old in SHIPPED
    return SHIPPED.replace(old, new)


def test_the_shipped_file_passes_also_with_windows_line_endings(route):
    results = list(check_file(route(SHIPPED.replace("\n", "\r\n")), Config(), 30))
    assert [each.status for each in results] == [Status.PASSED] * 9, results


@pytest.mark.parametrize(
    ("old", "new", "rule", "cause"),
    [
        (
            "proxy_buffering off;",
            "proxy_ignore_headers X-Accel-Buffering;",
            "proxy-buffers",
            "proxy_buffering off",
        ),
        ("proxy_read_timeout 5m", "proxy_read_timeout 10s", "proxy-timeout", "`proxy_read_timeout 10s`"),
        (
            "proxy_connect_timeout 2s",
            "proxy_ignore_client_abort on",
            "proxy-hides-disconnect",
            "client_abort",
        ),
        ("-Proto $scheme", "-Proto $http_x_forwarded_proto", "proxy-header-forged", "X-Forwarded-Proto"),
        ("-For $remote_addr", "-For $http_x_forwarded_for", "proxy-header-forged", "X-Forwarded-For"),
        ("X-Real-IP $remote_addr", 'Mcp-Session-Id ""', "proxy-header-lost", "does not reach the server"),
        ("error timeout;", "error timeout non_idempotent;", "proxy-repeats-write", "remove `non_idempotent`"),
        ("error timeout;", "off;", "proxy-no-failover", "proxy_next_upstream"),
        ("client_max_body_size 4m;", "", "proxy-body-limit", "client_max_body_size"),
        ("limit_req_status 429;", "", "proxy-rate-limit", "gets HTTP 503; set `limit_req_status 429`"),
        ("Retry-After 1 always", "Retry-After 1", "proxy-rate-limit", "`always`"),
        ("$binary_remote_addr", "$server_name", "proxy-rate-limit", "another caller"),
        ("limit_req zone=callers burst=200 nodelay;", "", "proxy-rate-limit", "no `limit_req` stops"),
    ],
)
def test_one_wrong_line_is_found_with_its_cause(route, monkeypatch, old, new, rule, cause):
    monkeypatch.setattr(file_checks, "PATIENCE_SECONDS", 1)
    results = check_file(route(with_line(old, new)), Config(), 30)
    found = next((each for each in results if rule in each.detail), None)
    assert found
    assert cause in found.detail
    assert found.status is (Status.WARNING if rule == "proxy-body-limit" else Status.FAILED)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (
            "proxy_buffering off;",
            "proxy_bufering off;",
            'unknown directive "proxy_bufering" in nginx.conf:{}',
        ),
        ("proxy_buffering off;", "proxy_buffering off", "nginx refuses it: invalid number of arguments"),
        ("server_tokens off;", "server_tokens off; } }", 'unexpected "}}" in nginx.conf:{}'),
        ("proxy_pass http://replicas;", "proxy_pass http://replicas/api/;", "arrived as /api/mcp"),
    ],
)
def test_a_broken_file_gets_nginxs_own_error_at_the_owners_line(route, old, new, said):
    with pytest.raises(InputError) as refusal:
        route(with_line(old, new))
    assert said.format(SHIPPED[: SHIPPED.index(old)].count("\n") + 1) in str(refusal.value)


def test_a_part_for_conf_d_runs_and_reaches_no_address_that_it_names(route):
    found = route(PART)
    assert found.entrance.url == "https://notes.example.com/mcp"
    assert list(file_checks.streams(found, Config())) == []
    assert ["options-ssl-nginx.conf (not in the repo)" in each for each in found.file.left_out] == [True]
    with found.to(["127.0.0.1:1"]) as running:
        written = (running.folder / "nginx.conf").read_text().splitlines()
    addresses = [
        line.split()[1] for line in written if line.startswith(("server ", "listen ")) and "{" not in line
    ]
    assert {each.partition(":")[0] for each in addresses} == {"127.0.0.1"}


def test_without_nginx_the_error_says_how_to_install_it(monkeypatch, tmp_path):
    def unreachable(*package):
        raise SetupError("no network")

    monkeypatch.setattr(nginx, "fetch", unreachable)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match=r"Install nginx 1\.30 or later"):
        nginx.find_nginx.__wrapped__()
