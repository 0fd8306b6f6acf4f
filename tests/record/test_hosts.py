"""Real hosts make a session through `record`, and `check` plays it."""

import json
import os
import socket
import subprocess
import sys

import anyio
import pytest
from mcp import Client, StdioServerParameters
from mcp_types import ElicitResult
from record.hosting import HERE, NOTES, PLAIN, Host, eventually, record, steps_in
from repos import ROOT

pytestmark = pytest.mark.usefixtures("with_node")

SERVER = ["--env", "NOTES={scratch}", "--", *NOTES]


def python_host(era, command):
    async def accept(context, params):
        return ElicitResult(action="accept", content={"sure": True})

    async def session():
        server = StdioServerParameters(command=command[0], args=command[1:])
        mode = "legacy" if era == "legacy" else "2026-07-28"
        async with Client(server, mode=mode, elicitation_callback=accept) as client:
            note = (await client.call_tool("create_note", {"text": "Milk"})).structured_content
            for tool in ("read_note", "delete_note", "read_note"):
                await client.call_tool(tool, {"id": note["id"]})

    anyio.run(session)


def typescript_host(era, command):
    subprocess.run(["node", HERE / "sdk_host.mjs", era, *command], check=True, timeout=120)


def calls_in(out):
    return [step for step in steps_in(out) if "tool" in step] if out.exists() else []


def assert_is_the_session(out):
    eventually(lambda: len(calls_in(out)) == 4)
    create, read, delete, missing = calls_in(out)
    assert create["capture"] == {"note_id": "structuredContent.id"}
    assert read == {"tool": "read_note", "arguments": {"id": "{note_id}"}, "expect": {"text": "Milk"}}
    [ask] = delete["asks"]
    assert ask["elicitation"]["message"] == "Delete {note_id}?"
    assert ask["answer"] == {"action": "accept", "content": {"sure": True}}
    assert missing["expect"]["isError"]


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize("host", [python_host, typescript_host])
def test_an_sdk_client_as_the_host(host, era, tmp_path, lockstep):
    out = tmp_path / "cases/session.yml"
    host(era, record(out, *SERVER))
    assert_is_the_session(out)
    assert list(out.parent.iterdir()) == [out]
    check = ["check", "--only=cases", "--cases", out, "--era", "modern" if era == "legacy" else "legacy"]
    if host is python_host:
        changed = lockstep(*check, "--env=CHANGE=!", *SERVER)
        assert changed.code == 1
        assert 'expected "Milk", got "Milk!"' in changed.out
        return
    _, complete, subscribe, _, delete, _ = steps_in(out)
    assert complete["arguments"] == {"shelf": "top"}
    assert complete["expect"]["completion"]["values"] == ["{note_id}"]
    assert subscribe == {"subscribe": "note://top/{note_id}"}
    assert delete["observe"]["notifications"]["contains"][0]["params"] == {"uri": "note://top/{note_id}"}
    played = lockstep(*check, *SERVER)
    assert played.code == 0, played.out


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_the_inspector_as_the_host(era, tmp_path):
    command, *args = record(tmp_path / "session.yml", *SERVER)
    settings = tmp_path / "mcp.json"
    settings.write_text(json.dumps({"mcpServers": {"notes": {"command": command, "args": args}}}))
    inspector = ["node", ROOT / "inspector/node_modules/.bin/mcp-inspector", "--cli", f"--config={settings}"]
    call = ["--method=tools/call", "--tool-name=create_note", '--tool-args-json={"text": "Milk"}']
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MCP_STORAGE_DIR", str(tmp_path))
        patch.setenv("MCP_INSPECTOR_SECRET_STORE", "memory")
        subprocess.run(
            [*inspector, "--server=notes", f"--protocol-era={era}", *call], check=True, timeout=120
        )
    eventually((tmp_path / "session.yml").exists)
    [step] = steps_in(tmp_path / "session.yml")
    assert step["expect"]["structuredContent"] == {
        "id": {"regex": "^[0-9a-f-]{36}$"},
        "text": "Milk",
        "created": {"regex": r"^\d{4}-\d\d-\d\dT[\d:.]+Z$"},
        "path": {"regex": r"^{scratch}/[0-9a-f-]{36}\.json$"},
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_server_at_a_url_is_served_on_stdio_in_both_eras(tmp_path):
    port = free_port()
    with subprocess.Popen([*NOTES, str(port)], env={**os.environ, "NOTES": str(tmp_path)}) as server:
        try:
            eventually(lambda: is_listening(port))
            for era in ("legacy", "modern"):
                python_host(era, record(tmp_path / f"{era}.yml", "--url", f"http://127.0.0.1:{port}/mcp"))
                assert_is_the_session(tmp_path / f"{era}.yml")
            with Host(record(tmp_path / "no.yml", "--url", f"http://127.0.0.1:{port}/elsewhere")) as host:
                assert "HTTP 404" in host.request("tools/call", name="read_note")["error"]["message"]
                assert "HTTP 404" in host.leave()
            assert not (tmp_path / "no.yml").exists()
        finally:
            server.kill()


def test_the_server_of_lockstep_yml_is_reset_and_recorded(tmp_path, lockstep):
    reset = [sys.executable, "-c", "import sys; open(sys.argv[1], 'w').write('seed')", "{scratch}/a"]
    command = ["sh", "-c", 'echo "$0" >&2; exec "$@"', "{scratch}", *PLAIN]
    config = tmp_path / "lockstep.yml"
    config.write_text(json.dumps({"version": 1, "servers": {"plain": {"command": command, "reset": reset}}}))
    with Host(record(tmp_path / "session.yml", "--config", config)) as host:
        assert host.call("read_file", path=host.stderr.readline().decode().strip() + "/a") == "seed"
        host.leave()
    assert (
        lockstep("check", "--only=cases", "--config", config, "--cases", tmp_path / "session.yml").code == 0
    )
