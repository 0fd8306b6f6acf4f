"""In a closed sandbox each HTTP client reaches the fake upstream, whatever host it asks for."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from repos import ROOT, run

from mcp_lockstep.cases.case import ScriptedReply
from mcp_lockstep.config import load_config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.launch.fakes import with_fakes
from mcp_lockstep.launch.process import Process
from mcp_lockstep.launch.sandbox.policy import traces_of
from mcp_lockstep.toolchain.installs import node_path

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a sandbox")

URLS = [
    "https://api.example.test/a",
    "http://plain.example.test/a",
    "https://192.0.2.7/a",
    "https://b.test:8443/a",
]
PYTHON = {
    "urllib": "import urllib.request as u; get = lambda url: u.urlopen(url).read().decode()",
    "requests": "import requests; get = lambda url: requests.get(url).text",
    "httpx": "import httpx; get = lambda url: httpx.get(url).text",
    "certifi": "import certifi, httpx, ssl; own = ssl.create_default_context(cafile=certifi.where())\n"
    "get = lambda url: httpx.get(url, verify=own).text",
    "aiohttp": "import aiohttp, asyncio\nasync def ask(url):\n"
    "    async with aiohttp.request('GET', url) as response: return await response.text()\n"
    "get = lambda url: asyncio.run(ask(url))",
}
NODE = {"fetch": "(await fetch(url)).text()", "axios": "(await require('axios').get(url)).data"}
GO = """package main
import ("io"; "net/http"; "os")
func main() {
    for _, url := range os.Args[1:] {
        response, err := http.Get(url)
        if err != nil { panic(err) }
        io.Copy(os.Stderr, response.Body)
    }
}
"""


def python_client(name, python=sys.executable):
    return [str(python), "-c", f"{PYTHON[name]}\nimport sys; print(*map(get, sys.argv[1:]), file=sys.stderr)"]


def with_node():
    return node_path(ROOT / "typescript", load_config(ROOT / "lockstep.yml").node[0])


def node_client(name):
    loop = f"for (const url of process.argv.slice(1)) console.error(await {NODE[name]})"
    return [shutil.which("node", path=with_node()), "-e", f"(async () => {{ {loop} }})()"]


def contained(command, cwd, name="client"):
    """Runs a command to its end. Returns its stderr, and the requests that the fake got."""
    with with_fakes(Server(name, tuple(command), cwd, calls="made-up")) as fakes:
        fakes.upstream.script([ScriptedReply(body="faked")])
        with Process(fakes.server, command, {}) as process:
            assert process.wait(120)
        return process.log(), fakes.upstream.observed()["requests"]


def assert_all_reach_the_fake(command, cwd):
    log, requests = contained([*command, *URLS], cwd)
    assert log.count("faked") == len(URLS), log
    assert [f"{own['scheme']}://{own['host']}{own['path']}" for own in requests] == URLS


def test_urllib_and_fetch_reach_the_fake(tmp_path):
    assert_all_reach_the_fake(python_client("urllib"), tmp_path)
    assert_all_reach_the_fake(node_client("fetch"), tmp_path)


@pytest.mark.slow
@pytest.mark.lengthy
def test_the_usual_libraries_reach_the_fake(tmp_path):
    run("uv", "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run("uv", "pip", "install", "--python", "env", "requests", "httpx", "aiohttp", cwd=tmp_path)
    run("npm", "install", "--prefix", ".", "axios", cwd=tmp_path, PATH=with_node())
    [bundle] = tmp_path.glob("env/lib/*/site-packages/certifi/cacert.pem")
    before = bundle.read_bytes()
    for name in ("requests", "httpx", "certifi", "aiohttp"):
        assert_all_reach_the_fake(python_client(name, tmp_path / "env/bin/python"), tmp_path)
    assert_all_reach_the_fake(node_client("axios"), tmp_path)
    assert bundle.read_bytes() == before


@pytest.mark.lengthy
@pytest.mark.skipif(not shutil.which("go"), reason="go is not installed")
def test_go_reaches_the_fake(tmp_path):
    (tmp_path / "main.go").write_text(GO)
    run("go", "build", "-o", "client", "main.go", cwd=tmp_path)
    assert_all_reach_the_fake([str(tmp_path / "client")], tmp_path)


def test_what_is_not_http_is_reported_as_refused(tmp_path):
    script = """
import socket, ssl
def greet(host, port, wrap=lambda end: end):
    try:
        with wrap(socket.create_connection((host, port))) as end:
            end.sendall(b"\\0\\0 hello"), end.recv(1)
    except OSError:
        pass
greet("db.test", 5432), greet("odd.test", 80)
trusting, pinned = ssl.create_default_context(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
greet("grpc.test", 443, lambda end: trusting.wrap_socket(end, server_hostname="grpc.test"))
greet("pinned.test", 443, lambda end: pinned.wrap_socket(end, server_hostname="pinned.test"))
"""
    assert contained([sys.executable, "-c", script], tmp_path, "odd") == ("", [])
    refused = {"db.test:5432", "odd.test:80", "grpc.test:443", "pinned.test:443"}
    assert set(traces_of(Server("odd")).refused) == refused


def test_a_server_keeps_the_port_of_its_own_url(tmp_path):
    script = "import socket; socket.create_server(('127.0.0.1', 3000))"
    assert (
        contained([sys.executable, "-c", script, "--redirect=http://localhost:3000/back"], tmp_path)[0] == ""
    )


def test_the_authority_exists_only_in_the_sandbox(tmp_path):
    script = "import os, sys; sys.stderr.write(os.environ['SSL_CERT_FILE'])"
    assert not Path(contained([sys.executable, "-c", script], tmp_path)[0]).exists()
    with with_fakes(replace(Server("open", ("a",)), calls="written")) as fakes:
        assert fakes.upstream is None


GET_ITEM = "def get_item(id=''):\n    return _api('GET', '/items/' + _quote(id))\n"
SCRIPTED = [
    {"tool": "get_item", "arguments": {"id": "a"}, "upstream": {"body": [7]}, "expect": {"text": "[7]"}}
]


def test_a_case_with_a_script_needs_no_setting(wrapper):
    checked = wrapper.check(wrapper.command(GET_ITEM), SCRIPTED)
    assert (checked.code, checked.report["cases"]) == (0, {"server": 1})


def test_with_no_sandbox_a_setting_leads_to_the_fake_or_the_case_is_left_out(wrapper):
    command = wrapper.command(GET_ITEM)
    checked = wrapper.check(command, SCRIPTED, "--no-sandbox", "--env=API_URL={upstream}/v1")
    assert (checked.code, checked.report["cases"]) == (0, {"server": 1})
    unsendable = wrapper.command(GET_ITEM, ("https://api.example.test", "none:"))
    checked = wrapper.check(
        unsendable, [*SCRIPTED, {"tool": "get_item", "expect": {"isError": True}}], "--no-sandbox"
    )
    assert "left out 1 case for the fake upstream" in checked.out + checked.err


def test_a_reply_of_one_case_answers_the_same_kind_of_path_in_another(wrapper):
    tools = GET_ITEM + "def get_user(id=''):\n    return _api('GET', '/users/' + _quote(id))\n"
    held = {"when": {"method": "GET", "path": "/v1/items/a"}, "body": [7]}
    watched = {"arguments": {"id": "b"}, "observe": {"effects": 0}}
    cases = [
        {**SCRIPTED[0], "upstream": held},
        {"tool": "get_item", **watched, "expect": {"text": "[7]"}},
        {"tool": "get_user", **watched, "expect": {"text": "{}"}},
    ]
    assert wrapper.check(wrapper.command(tools), cases).findings == []
