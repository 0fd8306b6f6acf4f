"""Which lines a call ran, on real processes."""

import json
import sys
from dataclasses import replace

import pytest

from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Http, Server
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.driver.caller import calling
from mcp_lockstep.launch.sandbox.policy import for_made_up_calls
from mcp_lockstep.lines.edits import Edits
from mcp_lockstep.lines.own_code import own_code

PYTHON = """\
import json, os, sys

def call(name):
    if name == "env":
        return [dict(os.environ), sys.path[1:], getattr(sys, "customized", None)]  # env
    import late
    return late.answer()  # other

for line in sys.stdin:  # startup
    request = json.loads(line)
    result = dict(protocolVersion="2025-06-18", capabilities={}, serverInfo=dict(name="s", version="1"))
    if request["method"] == "tools/call":
        result = {"content": [], "structuredContent": {"value": call(request["params"]["name"])}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
NODE = """\
function call(name) {
  if (name === "env") {
    return process.env; // env
  }
  return 1; // other
}
const serverInfo = { name: "s", version: "1" }; // startup
const info = { protocolVersion: "2025-06-18", capabilities: {}, serverInfo };
require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, params } = JSON.parse(line);
  const result = params?.name ? { content: [], structuredContent: { value: call(params.name) } } : info;
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
});
"""
# Each line of the script comes from the line two further down in the source.
SHIFTED = {"version": 3, "sources": ["../src/main.ts"], "names": [], "mappings": "AAEA" + ";AACA" * 13}
WAITS = 'import {spawnSync} from "node:child_process"; spawnSync("node", ["main.js"], {stdio: "inherit"});'
LIBRARY = "// node_modules/a/index.js\n" + f"var a = '{'a' * 200}'; // other\n" * 3000
LAYOUTS = {
    "python": ([sys.executable, "main.py"], {"main.py": PYTHON}, "main.py"),
    "shell wrapper": (["sh", "-c", f"'{sys.executable}' -m main; true"], {"main.py": PYTHON}, "main.py"),
    "node": (["node", "main.js"], {"main.js": NODE.replace("\n", "\r\n")}, "main.js"),
    "type stripping": (["node", "main.ts"], {"main.ts": NODE.replace("(name)", "(name: string)")}, "main.ts"),
    "blocked wrapper": (["node", "run.mjs"], {"run.mjs": WAITS, "main.js": NODE}, "main.js"),
    "source map": (
        ["node", "dist/main.js"],
        {
            "package.json": "{}",
            "dist/main.js": f"{NODE}//# sourceMappingURL=main.js.map",
            "dist/main.js.map": json.dumps(SHIFTED),
            "src/main.ts": f"type A = 1;\n\n{NODE}",
        },
        "src/main.ts",
    ),
    "bundle": (["node", "main.js"], {"main.js": f"{LIBRARY}// src/main.ts\n{NODE}"}, "main.js"),
    "installed package": (
        ["node", "node_modules/a/main.js"],
        {"node_modules/a/main.js": NODE},
        "node_modules/a/main.js",
    ),
}


def server_in(folder, command, files, **settings):
    for name, text in {"late.py": "def answer():\n    return 1\n", **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return for_made_up_calls(Server("s", tuple(command), folder, **settings))


def call(caller, name):
    return caller.send("tools/call", {"name": name}).wait(30).result["structuredContent"]["value"]


def marks(lines, file):
    """The comments at the end of those of the lines that are in the file."""
    texts = file.read_text().splitlines()
    ends = {texts[line.number - 1].split()[-1] for line in lines if line.file == str(file)}
    return ends & {"env", "other", "startup"}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_call_gives_its_own_lines_also_after_a_restart(layout, tmp_path):
    command, files, name = LAYOUTS[layout]
    server, file = server_in(tmp_path, command, files), tmp_path / name
    code = own_code(server, "legacy", Config())
    with code.probe() as probe, calling(probe.attached(server), "legacy", Contract(), Config()) as caller:
        for _ in range(2):
            caller.client()
            probe.started()
            for tool in ("env", "other", "other", "env"):
                call(caller, tool)
                assert marks(probe.take(), file) - {"startup"} == {tool}
            caller.disconnect()
    assert marks(probe.startup, file) == {"startup"}


@pytest.mark.parametrize("layout", ["python", "node"])
def test_a_call_sees_nothing_of_the_probe(layout, tmp_path):
    command, files, _ = LAYOUTS[layout]
    files = {**files, "site/sitecustomize.py": "import sys; sys.customized = True"}
    env = {"PYTHONPATH": str(tmp_path / "site"), "NODE_OPTIONS": "--no-warnings"}
    server = replace(server_in(tmp_path, command, files, env=env), sandbox=None)
    answers = []
    with own_code(server, "legacy", Config()).probe() as probe:
        for side in (server, probe.attached(server)):
            with calling(side, "legacy", Contract(), Config()) as caller:
                caller.client()
                probe.started()
                answer = call(caller, "env")
                del (answer[0] if layout == "python" else answer)["MCP_LOCKSTEP_PROCESS"]
                answers.append(answer)
    assert probe.startup
    assert answers[0] == answers[1]


def test_a_server_on_http_gives_its_lines_too(tmp_path):
    start, rest = PYTHON.split("for line in sys.stdin:  # startup")
    serve = f"""{start}from http.server import *
def reply(line):{rest.replace("print(", "return (").replace(", flush=True", "")}
class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        text = reply(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200 if text else 202)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write((text or "").encode())
HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
    http = Http((sys.executable, "main.py"), {"PYTHONPATH": "elsewhere"})
    server = server_in(tmp_path, [], {"main.py": serve}, http=http)
    code = own_code(server, "legacy", Config())
    with code.probe() as probe, calling(probe.attached(server), "legacy", Contract(), Config()) as caller:
        call(caller, "other")
        assert marks(probe.take(), tmp_path / "main.py") == {"other"}


def test_own_code_has_late_imports_and_tests_but_no_scripts(tmp_path):
    files = {"main.py": PYTHON, "release.py": "", "tests/test_main.py": ""}
    code = own_code(server_in(tmp_path, [sys.executable, "main.py"], files), "legacy", Config())
    assert [file.name for file in code.files] == ["late.py", "main.py"]
    assert [file.name for file in code.tests] == ["test_main.py"]


@pytest.mark.parametrize(
    ("old", "new", "lines", "is_opaque"), [("return 1", "return 2", 1, False), ("'a", "'b", 0, True)]
)
def test_an_edit_of_a_bundle_is_one_of_its_own_lines_or_of_a_library(old, new, lines, is_opaque, tmp_path):
    command, files, name = LAYOUTS["bundle"]
    texts = {"old": files[name], "new": files[name].replace(old, new)}
    servers = (server_in(tmp_path / side, command, {name: text}) for side, text in texts.items())
    edits = Edits(*(own_code(server, "legacy", Config()) for server in servers))
    assert (len(edits.lines), edits.is_opaque) == (lines, is_opaque)


def test_files_that_share_only_the_home_folder_do_not_make_it_a_project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    files = {"app/main.py": f"import far\n{PYTHON}", "lib/far.py": "", "private/tests/test_key.py": ""}
    server = server_in(
        tmp_path, [sys.executable, "app/main.py"], files, env={"PYTHONPATH": "lib"}, sandbox=None
    )
    code = own_code(server, "legacy", Config())
    assert (code.project_files, len(code.libraries)) == ([tmp_path / "app/main.py"], 1)


def test_an_installed_package_is_told_from_its_dependencies(tmp_path):
    files = {
        "site-packages/space/own/__main__.py": f"import space.library\n{PYTHON}",
        "site-packages/space/library.py": "",
        "site-packages/own-1.dist-info/RECORD": "space/own/__main__.py,,\n",
        "site-packages/library-2.dist-info/RECORD": "space/library.py,,\n",
    }
    env = {"PYTHONPATH": str(tmp_path / "site-packages")}
    code = own_code(
        server_in(tmp_path, [sys.executable, "-m", "space.own"], files, env=env), "legacy", Config()
    )
    assert [code.name_of(file) for file in code.files] == ["space/own/__main__.py"]
    assert code.libraries == {"library-2"}


@pytest.mark.parametrize("runner", ["", "uvicorn"])
@pytest.mark.parametrize("module", ["server", "sdk", "notes"])
def test_an_installed_server_is_told_from_its_runner_and_what_that_needs(module, runner, tmp_path):
    files = {
        f"{module}.py": f"import typing_helpers\n{PYTHON}",
        "own-1.dist-info/RECORD": f"{module}.py,,\n",
        "uvicorn/__init__.py": "",
        "uvicorn/__main__.py": f"import click_options, {module}",
        "uvicorn-1.dist-info/RECORD": "uvicorn/__main__.py,,\n",
        "uvicorn-1.dist-info/METADATA": "Requires-Dist: Click.Options>=7\n",
        "click_options.py": "import typing_helpers",
        "click_options-7.dist-info/RECORD": "click_options.py,,\n",
        "click_options-7.dist-info/METADATA": "Requires-Dist: typing-helpers; python_version > '3'\n",
        "typing_helpers.py": "",
        "typing_helpers-4.dist-info/RECORD": "typing_helpers.py,,\n",
    }
    files = {f"site-packages/{name}": text for name, text in files.items()}
    env = {"PYTHONPATH": str(tmp_path / "site-packages")}
    server = server_in(tmp_path, [sys.executable, "-m", runner or module], files, env=env)
    assert [file.name for file in own_code(server, "legacy", Config()).files] == [f"{module}.py"]


def test_a_server_that_loads_no_probe_has_no_files(tmp_path):
    server = server_in(tmp_path, [sys.executable, "-I", "main.py"], {"main.py": PYTHON})
    assert not own_code(server, "legacy", Config()).files
