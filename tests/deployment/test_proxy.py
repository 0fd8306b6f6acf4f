"""The examples behind nginx, on two replicas: one wrong line in the proxy's file or the server at a time."""

import re
import shutil
from dataclasses import replace

import pytest
from examples.running import CONFIG, ROOT
from repos import replace as replace_in

from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.deployment.proxy import check_server, proxy, server_checks
from mcp_lockstep.deployment.proxy.endpoint_checks import EndpointChecks
from mcp_lockstep.deployment.proxy.proxy_file import load_proxy_file
from mcp_lockstep.deployment.proxy.route import Cluster, find_route
from mcp_lockstep.driver.connections import serving
from mcp_lockstep.findings import Status
from mcp_lockstep.toolchain.installs import prepared

pytestmark = pytest.mark.slow

CASES = load_cases(CONFIG.cases, CONFIG.servers, CONFIG.identities)
CONTRACT = load_contract(CONFIG.contract)


@pytest.fixture
def cluster(tmp_path):
    def build(era, *edit, name="typescript", source=(), **env):
        file = shutil.copy(ROOT / "deploy/nginx.conf", tmp_path / "nginx.conf")
        if edit:
            replace_in(file, *edit)
        server = prepared(CONFIG.servers[name], CONFIG)
        server = replace(server, http=replace(server.http, env={**server.http.env, **env}))
        if source:
            shutil.copytree(server.cwd / "src", tmp_path / "src")
            for each in ("package.json", "node_modules"):
                (tmp_path / each).symlink_to(server.cwd / each)
            replace_in(tmp_path / source[0], *source[1:])
            server = replace(server, cwd=tmp_path)
        return Cluster(server, era, find_route(load_proxy_file(file), "/mcp", 30), CONFIG)

    return build


def only(findings):
    [finding] = [each for each in findings if each.level == "error"]
    return f"{finding.rule}: {finding.message}"


@pytest.mark.lengthy
def test_both_examples_pass_every_check_in_both_eras(session, monkeypatch):
    monkeypatch.chdir(ROOT)
    run = session(proxy)
    assert (run.code, run.output.count(" passed, 0 failed, 0 not applicable\n")) == (0, 5), run.output


def test_an_example_passes_every_check(cluster):
    cases = [each for each in CASES if "SIGTERM" in each.name or "cancelling" in each.name]
    results = list(check_server(cluster("legacy"), cases))
    assert [each.status for each in results] == [Status.PASSED] * 8, results


STICKY = "lookup=$http_mcp_session_id"
HOST = "proxy_set_header Host $host;"
AUDIENCE = "resource: settings.audience,"


@pytest.mark.parametrize(
    ("check", "edit", "source", "told"),
    [
        ("connection", (HOST, ""), (), "proxy-unreachable: .* give it `Host \\$host`"),
        ("sessions", (STICKY, "lookup=$cookie_session"), (), "proxy-session-lost: .* needs `sticky learn`"),
        (
            "public_url",
            ("location / {", "location /mcp {"),
            (),
            "proxy-public-url: .* /.well-known/ passed on",
        ),
        (
            "public_url",
            (),
            ("src/remote/auth.ts", AUDIENCE, 'resource: settings.audience.replace("https", "http"),'),
            "proxy-public-url: the server advertises .*http://mcp.example.com/mcp",
        ),
        (
            "cors",
            (HOST, f"{HOST} add_header Access-Control-Allow-Origin * always;"),
            (),
            "proxy-cors-lost: .* neither hide nor add",
        ),
    ],
)
def test_what_a_client_meets_first(cluster, check, edit, source, told):
    faulty = cluster("legacy", *edit, source=source)
    with serving(faulty.behind_proxy(), CONFIG) as served:
        assert re.match(told, only(getattr(EndpointChecks(faulty, served), check)()))


@pytest.mark.parametrize("shared", [True, False])
def test_a_second_round_needs_a_key_that_the_replicas_share(cluster, shared):
    asking = [next(case for case in CASES if any(step.asks for step in case.steps))]
    replicas = cluster("modern", name="python", **({} if shared else {"REQUEST_STATE_KEYS": ""}))
    found = list(server_checks.second_rounds(replicas, CONTRACT, asking))
    assert found == [] if shared else re.match("proxy-round-refused: .* key for `requestState`", only(found))


def test_progress_that_the_proxy_holds_back(cluster):
    faulty = cluster("modern", "proxy_buffering off;", "proxy_ignore_headers X-Accel-Buffering;")
    call = server_checks.find_long_call(faulty, CONTRACT, CASES)
    assert only(server_checks.progress(call)).startswith(
        "proxy-buffers: progress arrives early from a replica"
    )


def test_a_replica_that_exits_without_finishing_its_calls(cluster):
    faulty = cluster("modern", source=("src/remote/http.ts", 'await once(call, "close")', "call.destroy()"))
    call = server_checks.find_long_call(faulty, CONTRACT, CASES)
    assert re.match("not-drained: .* finish its calls before it exits", only(server_checks.stopping(call)))
