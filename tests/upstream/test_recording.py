"""`call --save` and `record` keep the upstream's answers in the case, which then runs offline."""

import json
import os
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import trustme
import yaml
from repos import ROOT

from mcp_lockstep.launch.fakes.loopback import Listener

REAL_KEY = "real-7d1e90c4b2a6f358"
SESSION = "s3ss10n-f81d4fae7dec11d0a765"
TOOLS = """
def get_item(id=""):
    item = _api("GET", "/items/" + _quote(id) + "?api_key=" + os.environ["API_KEY"] + "&full=1")
    return f"{item['title']} ({item['id']})"
def add_item(title=""):
    open("written", "w").close()
    return _api("POST", "/items", {"title": title})["session_token"]
def ask_database(port=0):
    import socket
    return socket.create_connection(("localhost", port)).recv(5).decode()
"""


class RealApi(Listener):
    """Stands for the real service: it wants the real key, and repeats it in its answers."""

    title = "Milk"

    def answer(self, handler):
        handler.rfile.read(int(handler.headers.get("content-length", 0)))
        self.requests.append(f"{handler.command} {handler.path.partition('?')[0]}")
        item = {"id": "8f14e45fceea167a", "title": self.title, "by": REAL_KEY, "session_token": SESSION}
        body = json.dumps(item).encode()
        status = 200 if handler.headers["authorization"] == f"Bearer {REAL_KEY}" else 401
        headers = {"content-type": "application/json", "set-cookie": SESSION, "content-length": len(body)}
        handler.begin(status, headers)
        handler.wfile.write(body)


@contextmanager
def real_api():
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path("own-ca.pem")
    with RealApi() as api:
        api.socket, api.handle, api.requests = context.wrap_socket(api.socket, True), api.answer, []
        api.url = f"https://localhost:{api.server_address[1]}/v1"
        api.options = [
            f"--env=API_URL={api.url}",
            f"--env=API_KEY={REAL_KEY}",
            "--env=SSL_CERT_FILE=own-ca.pem",
        ]
        threading.Thread(target=api.serve_forever, args=(0.05,), daemon=True).start()
        yield api
        api.shutdown()


@pytest.fixture
def api(wrapper):
    with real_api() as api:
        yield api


def save(wrapper, tool, arguments, *options):
    return wrapper.run(
        "call", wrapper.command(TOOLS), tool, json.dumps(arguments), "--save=saved.yml", *options
    )


def offline(wrapper, api, *edits):
    before = list(api.requests)
    checked = wrapper.check(wrapper.command(TOOLS, *edits), Path("saved.yml").read_text(), api.options[0])
    assert api.requests == before
    return checked


def test_a_saved_call_runs_offline_with_a_made_up_key(wrapper, api):
    assert save(wrapper, "get_item", {"id": "a b"}, *api.options).out.strip() == "Milk (8f14e45fceea167a)"
    assert save(wrapper, "add_item", {"title": "Tea"}, *api.options).code == 0
    assert Path("written").exists()
    assert api.requests == ["GET /v1/items/a%20b", "POST /v1/items"]
    saved = Path("saved.yml").read_text()
    assert REAL_KEY not in saved
    assert SESSION not in saved
    checked = offline(wrapper, api)
    assert (checked.findings, checked.report["cases"]) == ([], {"server": 2})
    assert (
        offline(wrapper, api, ("&full=1", ""), ('{"title": title}', '{"name": title}')).rules
        == ["case-failed"] * 2
    )


def test_other_services_stay_in_reach_while_a_call_is_saved(wrapper):
    with socket.create_server(("127.0.0.1", 0)) as database:
        threading.Thread(target=lambda: database.accept()[0].sendall(b"hello"), daemon=True).start()
        assert save(wrapper, "ask_database", {"port": database.getsockname()[1]}).out.strip() == "hello"


def test_with_no_sandbox_only_a_live_call_passes_through_the_fake(wrapper, api, lockstep):
    env = dict(option.removeprefix("--env=").split("=", 1) for option in api.options)
    upstream = {"env": {"API_URL": "{upstream}/own", "API_KEY": wrapper.key}}
    server = {"command": wrapper.command(TOOLS), "env": env, "upstream": upstream}
    config = {"version": 1, "eras": ["legacy"], "sandbox": False, "servers": {"main": server}}
    Path("lockstep.yml").write_text(json.dumps(config))
    assert "pass --live" in lockstep("call", "get_item", '{"id": "a"}').err
    assert api.requests == []
    assert lockstep("call", "get_item", '{"id": "a"}', "--live", "--save=saved.yml").code == 0
    assert lockstep("check", "--only=cases", "--cases=saved.yml", "--format=json").findings == []
    assert api.requests == ["GET /v1/items/a"]


def test_a_session_keeps_each_exchange_with_its_call(wrapper, api):
    words = [sys.executable, "-m", "mcp_lockstep", "record", "--out=saved.yml", *api.options, "--"]
    calls = [
        ("initialize", {}),
        *(("tools/call", {"name": "get_item", "arguments": {"id": id}}) for id in "ab"),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*words, *wrapper.command(TOOLS)], env=os.environ | {"PYTHONPATH": str(ROOT)}, **pipes
    ) as host:
        for id, (method, params) in enumerate(calls):
            print(json.dumps({"id": id, "method": method, "params": params}), file=host.stdin, flush=True)
            host.stdout.readline()
    [case] = yaml.safe_load(Path("saved.yml").read_text())
    assert [[own["when"]["path"] for own in step["upstream"]] for step in case["steps"]] == [
        ["/v1/items/a"],
        ["/v1/items/b"],
    ]
    assert REAL_KEY not in json.dumps(case)
    assert offline(wrapper, api).findings == []


def test_one_command_records_again_and_keeps_the_rest_of_the_file(wrapper, api):
    start, end = (
        "# Mine.\n- {tool: get_item, upstream: {status: 404}, expect: {isError: true}}\n",
        "# The end.\n",
    )
    Path("saved.yml").write_text(start)
    save(wrapper, "get_item", {"id": "a"}, "--name=reads", *api.options)
    save(wrapper, "add_item", {"title": "Tea"}, "--name=writes", *api.options)
    before = Path("saved.yml").read_text() + end
    Path("saved.yml").write_text(before)
    api.title, api.requests = "Oat milk", []

    def again(*options):
        return wrapper.run("record", wrapper.command(TOOLS), "--again=saved.yml", *api.options, *options)

    assert "the upstream answered 401" in again("--env=API_KEY=expired").err
    assert Path("saved.yml").read_text() == before
    assert "Left 'writes', which may write" in again().err
    assert api.requests == ["GET /v1/items/a"] * 2
    assert again("--name=writes").code == 0
    saved = Path("saved.yml").read_text()
    assert (saved.startswith(start), saved.endswith(end), "Milk" in saved) == (True, True, False)
    checked = offline(wrapper, api)
    assert (checked.findings, checked.report["cases"]) == ([], {"server": 3})
