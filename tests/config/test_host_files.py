"""Each host's file, read as its documentation says."""

import json
import os
from pathlib import Path

import pytest

from mcp_lockstep.config.host_files import host_entries
from mcp_lockstep.config.servers import expand
from mcp_lockstep.errors import InputError

CODE, DESKTOP = "project/.mcp.json", "claude_desktop_config.json"
CURSOR, VS_CODE = "project/.cursor/mcp.json", "project/.vscode/mcp.json"
GEMINI, CODEX = "project/.gemini/settings.json", "project/.codex/config.toml"
URL = "http://127.0.0.1/never-called"


@pytest.fixture(autouse=True)
def _surroundings(in_tmp_path, tmp_path, monkeypatch):
    for name, value in {"HOME": str(tmp_path / "home"), "SET": "yes", "INPUT_API_KEY": "typed"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("UNSET", raising=False)


def entries(file, content):
    path = Path(file)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content, indent=1).encode())
    return host_entries(path)


def server(file, **entry):
    inputs = [{"id": "api-key", "password": True}, {"id": "mode", "default": "fast"}]
    content = {"servers": {"a": entry}, "inputs": inputs} if file == VS_CODE else {"mcpServers": {"a": entry}}
    return entries(file, content)[0].server(given_headers=False)


@pytest.mark.parametrize(
    ("file", "text", "received"),
    [
        (CODE, "${SET}/${SET:-no}/${UNSET:-a:b}/${UNSET:-}/$SET", "yes/yes/a:b//$SET"),
        (CODE, "${CLAUDE_PROJECT_DIR:-.}/x", "HERE/project/x"),
        (DESKTOP, "${SET} ${env:SET} ${UNSET}", "${SET} ${env:SET} ${UNSET}"),
        (CURSOR, "${env:SET} ${SET}", "yes ${SET}"),
        (CURSOR, "${workspaceFolder}${/}${workspaceFolderBasename}", f"HERE/project{os.sep}project"),
        (CURSOR, "${userHome}${pathSeparator}", f"HERE/home{os.sep}"),
        ("home/.cursor/mcp.json", "${workspaceFolder}", "HERE"),
        (VS_CODE, "${env:SET} ${input:api-key} ${input:mode}", "yes typed fast"),
        (VS_CODE, "${workspaceFolder:project}/x", "HERE/project/x"),
        (GEMINI, "$SET/${SET}/${UNSET:-no}/$1", "yes/yes/no/$1"),
        ("project/gemini-extension.json", "${extensionPath}${/}x", f"HERE/project{os.sep}x"),
        (".copilot/mcp-config.json", "$SET ${UNSET:-no}", "yes no"),
        (".codeium/windsurf/mcp_config.json", "${env:SET} ${SET} $SET", "yes ${SET} $SET"),
        ("cline_mcp_settings.json", "${env:SET} ${workspaceFolder}", "yes ${workspaceFolder}"),
        ("project/.roo/mcp.json", "${env:SET} ${workspaceFolder}", "yes HERE/project"),
        ("project/.kiro/settings/mcp.json", "${SET} {env:SET}", "yes {env:SET}"),
        ("project/.amazonq/cli-agents/dev.json", "${env:SET} ${SET}", "yes ${SET}"),
    ],
)
def test_variables_get_the_values_that_the_host_would_give(file, text, received):
    started = server(file, command="x", args=[text], env={"A": text})
    remote = server(file, url=URL, headers={"A": text})
    found = {expand(each, {}) for each in (started.command[1], started.env["A"], remote.headers["A"])}
    assert found == {received.replace("HERE", str(Path.cwd()))}


def test_a_variable_stays_a_name_so_that_reports_mask_its_value():
    assert server(VS_CODE, command="x", args=["${input:api-key}", "${env:SET}"]).command[1:] == (
        "${INPUT_API_KEY}",
        "${SET}",
    )


def test_an_argument_may_name_a_variable_of_its_own_entry_for_the_program_to_fill_in():
    proxy = server(CODE, command="x", args=["Authorization:${UNSET}"], env={"UNSET": "Bearer a"})
    assert expand(proxy.command[1], {}) == "Authorization:${UNSET}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_comments_and_last_commas_are_read_as_an_editor_reads_them(encoding):
    text = """// Mine
    {"servers": { /* "old": {"command": "x"}, */
      "a": {"url": "http://127.0.0.1//mcp", "headers": {"A": "/* \\", ]",}, }, // it's "new"
    },}"""
    [entry] = entries(VS_CODE, text.replace("\n", "\r\n").encode(encoding))
    found = entry.server(given_headers=False)
    assert (found.url, found.headers) == ("http://127.0.0.1//mcp", {"A": '/* ", ]'})


def test_the_environment_comes_from_the_env_file_and_then_the_entry():
    Path("project/work").mkdir(parents=True)
    lines = ["# No", "export A=1 # one", 'B="x\\ny # z"', "C='${SET}'", "D=old", "E=old", "F="]
    Path("project/.env").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    env = {"D": 8080, "E": None, "G": True}
    found = server(VS_CODE, command="~/x", env=env, envFile="${workspaceFolder}/.env", cwd="work")
    received = {name: expand(value, {}) for name, value in found.env.items()}
    assert received == {"A": "1", "B": "x\ny # z", "C": "${SET}", "D": "8080", "F": "", "G": "true"}
    assert (found.command, found.cwd) == ((str(Path.cwd() / "home/x"),), Path.cwd() / "project/work")


def test_only_cursor_takes_a_whole_command_line():
    assert server(CURSOR, command="npx -y 'a b'").command == ("npx", "-y", "a b")
    assert server(CODE, command="my server").command == ("my server",)


@pytest.mark.parametrize(
    ("file", "kind", "sse"),
    [
        (CODE, {"type": "sse"}, True),
        (CODE, {"type": "streamable-http"}, None),
        (GEMINI, {"type": "http"}, False),
        (GEMINI, {}, None),
        (VS_CODE, {"type": "http"}, None),
        (CURSOR, {}, None),
    ],
)
def test_the_transport_is_left_open_where_the_host_would_try_both(file, kind, sse):
    assert server(file, url=URL, **kind).sse is sse


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("settings.json", {"editor.tabSize": 2, "mcp": {"servers": {"a": {"command": "x"}}}}),
        ("x.code-workspace", {"settings": {"mcp": {"servers": {"a": {"command": "x"}}}}}),
        ("devcontainer.json", {"customizations": {"vscode": {"mcp": {"servers": {"a": {"command": "x"}}}}}}),
        ("any name.json", {"servers": {"a": {"command": "x"}}}),
        ("any name.json", {"mcpServers": {"a": {"command": "x", "autoApprove": []}}, "preferences": {}}),
    ],
)
def test_servers_are_found_wherever_a_host_keeps_them(file, content):
    assert [each.server(given_headers=False).command for each in entries(file, content)] == [("x",)]


def test_claude_code_prefers_the_server_of_this_project_to_that_of_the_user():
    own = {"mcpServers": {"a": {"command": "local"}}, "disabledMcpServers": ["b"]}
    projects = {Path.cwd().as_posix(): own, "/elsewhere": {"mcpServers": {"c": {"command": "other"}}}}
    content = {"mcpServers": {"a": {"command": "user"}, "b": {"command": "user"}}, "projects": projects}
    found = [
        (each.server(given_headers=False).command, each.disabled) for each in entries(".claude.json", content)
    ]
    assert found == [(("local",), False), (("user",), True)]


def test_a_lockstep_file_in_json_is_no_hosts():
    assert entries("lockstep.json", {"servers": {"a": {"command": ["x"]}, "b": {"url": URL}}}) is None


def test_names_are_made_fit_for_folders_and_kept_apart():
    titles = ["My Server", "My-Server", "my-server", "../../x", "cases", "名"]
    found = entries(CODE, {"mcpServers": {title: {"command": "x"} for title in titles}})
    assert [each.name for each in found] == [
        "My-Server-2",
        "My-Server",
        "my-server-3",
        "x",
        "cases-2",
        "server",
    ]


@pytest.mark.parametrize(
    ("file", "entry", "said"),
    [
        (
            CODE,
            {"command": "x", "env": {"A": "${UNSET}"}},
            r"json:6: mcpServers.a.env.A: needs the variable UNSET",
        ),
        (VS_CODE, {"command": "${input:db.url}"}, "set INPUT_DB_URL to the answer"),
        (VS_CODE, {"command": "${command:pick}"}, "only inside the editor"),
        (VS_CODE, {"command": "x", "envFile": ".env"}, r"envFile: project/\.env: cannot be read"),
        (VS_CODE, {"url": "unix:///never-called.sock"}, "must start with http"),
        (CODE, {"type": "ws", "url": URL}, "does not speak 'ws'"),
        (CODE, {"type": "http", "url": URL, "headersHelper": "x"}, "headersHelper: is not run"),
        (CODE, {"type": "sse", "command": "x"}, "needs a `url`"),
        (CODE, {"command": "x", "args": "-y"}, "args: must be a list"),
        (CODE, {"command": {"x": 1}}, "command: must be text"),
        (CODE, {}, "needs a `command` or a `url`"),
    ],
)
def test_an_entry_that_cannot_be_used_is_named_with_its_cause(file, entry, said):
    with pytest.raises(InputError, match=said):
        server(file, **entry)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'{/* a\n b */ "mcpServers": {\n"a" {}}}', r"json:3: broken JSON at column 5"),
        (b'{"mcpServers": {}}', "there is no server under `mcpServers`"),
        (b'{"servers": {"a": {"command": "x"}}, "b": "' + b"/*" * 100_000, "broken JSON"),
    ],
    ids=["line", "empty", "never closed"],
)
def test_a_broken_file_is_named_with_its_cause(content, said):
    with pytest.raises(InputError, match=said):
        entries(CODE, content)


# Each holds a started server `a`, a server `b` at a URL, and a server `off`.
OWN_LAYOUTS = {
    CODEX: f"""
        model = "any"
        [mcp_servers.a]
        command = "x"  # A comment.
        args = ["-y"]
        env_vars = ["UNSET", {{ name = "SET" }}]
        [mcp_servers."b"]
        url = "{URL}"
        bearer_token_env_var = "SET"
        env_http_headers = {{ X-Absent = "UNSET" }}
        [mcp_servers.off]
        command = "x"
        enabled = false
    """,
    GEMINI: f"""{{"mcp": {{"excluded": ["off"]}}, "mcpServers": {{
        "a": {{"command": "x", "args": ["-y"], "env": {{"SET": "$SET"}}, "trust": true}},
        "b": {{"httpUrl": "{URL}", "headers": {{"Authorization": "Bearer $SET"}}}},
        "off": {{"command": "x"}}}}}}""",
    "project/.zed/settings.json": f"""{{"theme": "One", "context_servers": {{
        "a": {{"command": {{"path": "x", "args": ["-y"], "env": {{"SET": "yes"}}}}, "settings": {{}}}},
        "b": {{"url": "{URL}", "headers": {{"Authorization": "Bearer yes"}}}},
        "off": {{"enabled": false, "command": "x", "args": []}},}}}}""",
    "project/opencode.jsonc": f"""{{"mcp": {{
        "a": {{"type": "local", "command": ["x", "-y"], "environment": {{"SET": "{{env:SET}}"}}}},
        "b": {{"type": "remote", "url": "{URL}", "headers": {{"Authorization": "Bearer {{file:~/key}}"}}}},
        "off": {{"enabled": false}}}}}}""",
    "project/.continue/mcpServers/mine.yaml": f"""
        schema: v1
        mcpServers:
          - name: a
            command: x
            args: [-y]
            env:
              SET: ${{{{ secrets.SET }}}}
          - name: b
            type: streamable-http
            url: {URL}
            requestOptions: {{headers: {{Authorization: Bearer yes}}}}
          - {{name: "off", command: x, disabled: true}}
    """,
    ".config/goose/config.yaml": f"""
        GOOSE_MODEL: any
        extensions:
          developer: {{type: builtin, name: developer, enabled: true}}
          a: {{type: stdio, cmd: x, args: [-y], envs: {{}}, env_keys: [SET], enabled: true}}
          b: {{type: streamable_http, uri: "{URL}", envs: {{KEY: "yes"}},
              headers: {{Authorization: "Bearer ${{KEY}}"}}}}
          "off": {{type: stdio, cmd: x, enabled: false}}
    """,
    ".codeium/windsurf/mcp_config.json": f"""{{"mcpServers": {{
        "a": {{"command": "x", "args": ["-y"], "env": {{"SET": "${{file:~/key}}"}}}},
        "b": {{"serverUrl": "{URL}", "headers": {{"Authorization": "Bearer ${{env:SET}}"}}}},
        "off": {{"command": "x", "disabled": true}}}}}}""",
    "project/.github/mcp.json": f"""{{
        "a": {{"type": "local", "command": "x", "args": ["-y"], "env": {{"SET": "$SET"}}, "tools": ["*"]}},
        "b": {{"type": "http", "url": "{URL}", "headers": {{"Authorization": "Bearer ${{SET}}"}}}},
        "off": {{"command": "x", "disabled": true}}}}""",
}


def received(texts):
    return {name: expand(text, {}) for name, text in texts.items()}


@pytest.mark.parametrize("file", OWN_LAYOUTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_layout_gives_the_same_servers(file, encoding):
    Path("home").mkdir()
    Path("home/key").write_text("yes\n")
    found = entries(file, OWN_LAYOUTS[file].replace("\n", "\r\n").encode(encoding))
    assert [(entry.name, entry.disabled) for entry in found] == [("a", False), ("b", False), ("off", True)]
    started, remote = (entry.server(given_headers=False) for entry in found[:2])
    assert (started.command, received(started.env)) == (("x", "-y"), {"SET": "yes"})
    assert started.cwd == Path.cwd() / ("project" if file.startswith("project") else "")
    assert (remote.url, received(remote.headers)) == (URL, {"Authorization": "Bearer yes"})


@pytest.mark.parametrize(
    "file", [file for file in OWN_LAYOUTS if not file.endswith(("mcp.json", "_config.json"))]
)
def test_a_copy_under_another_name_is_known_by_its_content(file):
    started = entries(f"copy{Path(file).suffix}", OWN_LAYOUTS[file].encode())[0].server(given_headers=False)
    assert (started.command, received(started.env)) == (("x", "-y"), {"SET": "yes"})


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        (CODEX, "[mcp_servers.a]\ncommand = x\n", r"toml:2: broken TOML"),
        (
            CODEX,
            "[mcp_servers.a]\nurl = 'http://a'\nbearer_token_env_var = 'UNSET'",
            r"toml:3: .* variable UNSET",
        ),
        (
            CODEX,
            "[mcp_servers.a]\ncommand = 'x'\n\n[mcp_servers.a.env]\nDAY = 2020-01-01",
            r"toml:5: .* be text",
        ),
        ("pyproject.toml", "[project]", "there is no server under `mcp_servers`"),
        (
            GEMINI,
            '{"mcpServers": {"a": {"command": "x", "env": {"A": "$UNSET"}}}}',
            "needs the variable UNSET",
        ),
        (GEMINI, '{"mcp": {"allowed": ["a"]}}', "no server under `mcpServers`, where Gemini CLI keeps them"),
        (".zed/settings.json", '{"context_servers": {"a": {"settings": {}}}}', "the host installs by itself"),
        (
            "opencode.json",
            '{"mcp": {"a": {"command": ["x", "{file:key}"]}}}',
            "only in variables and headers",
        ),
        ("goose.yaml", "extensions: {a: {cmd: x, env_keys: [UNSET]}}", r"env_keys\[0\]: needs the variable"),
    ],
)
def test_other_layouts_name_the_line_and_the_cause(file, text, said):
    with pytest.raises(InputError, match=said):
        entries(file, text.encode())[0].server(given_headers=False)


def test_a_lockstep_file_in_yaml_is_no_hosts():
    assert entries("lockstep.yml", b"servers: {a: {command: [x]}}") is None
