"""A server that is restarted by a fork behaves as one that is started, or else it is started."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.driver.caller import calling
from mcp_lockstep.launch.sandbox.policy import containment_of, for_made_up_calls
from mcp_lockstep.lines.own_code import own_code

pytestmark = pytest.mark.skipif(not containment_of(Server("s", ("x",))).walls, reason="needs the sandbox")

LIBRARY = """\
import os, random, sys
PID, MODE, DICE, SEEN, TOOLS = os.getpid(), os.environ.get("MODE"), random.Random(), [], []
"""
SERVER = """\
import json, os, random, signal, subprocess, sys
from pathlib import Path
{before}
import library
{after}

def call(code):
    return eval(code)  # handler

for line in sys.stdin:
    request = json.loads(line)
    info = dict(name="s", version="1")
    result = dict(protocolVersion="2025-06-18", capabilities=dict(tools=dict()), serverInfo=info)
    if request["method"] == "tools/list":
        result = dict(tools=[dict(name=name, inputSchema=dict(type="object")) for name in library.TOOLS])
    if request["method"] == "tools/call":
        result = dict(content=[], structuredContent=dict(value=call(request["params"]["name"])))
    if "id" in request:
        print(json.dumps(dict(jsonrpc="2.0", id=request["id"], result=result)), flush=True)
"""
IS_FORKED = "library.PID != os.getpid()"
PROGRAMS = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
PYTHON = f"'{sys.executable}' server.py"


@contextmanager
def restarted(folder, *, library="", before="", after="", shell=None):
    """A caller that forks its server if it can, and the coverage probe."""
    (folder / "site-packages").mkdir()
    (folder / "site-packages/library.py").write_text(LIBRARY + library)
    (folder / "server.py").write_text(SERVER.format(before=before, after=after))
    (folder / "notes.txt").write_text("mine")
    command = ("sh", "-c", shell) if shell else (sys.executable, "server.py", "two words")
    env = {"PYTHONPATH": str(folder / "site-packages"), "DATA": "{scratch}"}
    server = for_made_up_calls(Server("s", command, folder, env))
    code = own_code(server, "legacy", Config())
    with (
        code.probe() as probe,
        calling(probe.attached(server), "legacy", Contract(), Config(), None, code.preloads) as caller,
    ):
        yield caller, probe


def run(caller, code, **state):
    caller.freshen(**state)
    return caller.send("tools/call", {"name": code}).wait(30).result["structuredContent"]["value"]


@pytest.mark.parametrize("shell", [None, f"{PYTHON}; true"])
def test_a_fork_sees_what_a_started_server_sees(tmp_path, shell):
    seen = f"""[{IS_FORKED}, sys.argv, sys.path, os.getcwd(), sorted(os.listdir("/proc/self/fd")),
        dict(os.environ, MCP_LOCKSTEP_PROCESS=0), [str(signal.getsignal(n)) for n in range(1, 32)]]"""
    with restarted(tmp_path, shell=shell) as (caller, _):
        forked, started = run(caller, seen), run(caller, seen, may_fork=False)
        assert (forked[0], started[0], forked[1:]) == (True, False, started[1:])
        assert not run(caller, IS_FORKED, env={"OTHER": "1"})


def test_each_fork_starts_from_fresh_state(tmp_path):
    state = """[library.SEEN[:], os.listdir(Path.home()), sorted(os.listdir()), os.listdir("/dev/shm"),
        Path("notes.txt").read_text(), sum(map(str.isdigit, os.listdir("/proc")))]"""
    with restarted(tmp_path) as (caller, _):
        fresh = run(caller, state)
        for change, keeps_parent in {
            "library.SEEN.append(1)": True,
            "os.makedirs(Path.home() / '.cache/a/b') or Path('new.log').write_text('x')": True,
            "subprocess.Popen(['sleep', '60'], start_new_session=True, env={}).pid": True,
            "Path('notes.txt').write_text('changed')": False,
            "os.remove('notes.txt')": False,
            "Path('/dev/shm/a').write_text('x')": False,
        }.items():
            run(caller, change)
            sandbox = caller.connections.process.sandbox
            assert run(caller, state) == fresh, change
            assert (caller.connections.process.sandbox is sandbox) == keeps_parent, change
        draws = [run(caller, "[random.random(), library.DICE.random()]") for _ in range(2)]
        assert len({*draws[0], *draws[1]}) == 4
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_fork_is_traced_and_its_end_is_told(tmp_path):
    with restarted(tmp_path) as (caller, probe):
        caller.freshen()
        caller.client()
        probe.started()
        caller.call("tools/call", {"name": "1"})
        texts = (tmp_path / "server.py").read_text().splitlines()
        assert any(texts[line.number - 1].endswith("# handler") for line in probe.take())
        crash = caller.call("tools/call", {"name": f"sys.exit('gave up' if {IS_FORKED} else 0)"}).silence
        assert "exited with code 1" in crash.message
        assert "gave up" in crash.evidence
        assert run(caller, IS_FORKED)


def test_no_process_outlives_the_run(tmp_path):
    with restarted(tmp_path) as (caller, _):
        assert run(caller, f"subprocess.Popen(['sleep', '60'], start_new_session=True) and {IS_FORKED}")
        caller.send("tools/call", {"name": "signal.pause()"})
        members = psutil.Process(caller.connections.process.sandbox.first_process).children(recursive=True)
    assert len(members) == 3
    assert not [member for member in members if member.is_running() and member.status() != "zombie"]


def test_a_library_sees_the_variable_that_the_server_sets_first(tmp_path):
    with restarted(tmp_path, before="os.environ['MODE'] = 'own'") as (caller, _):
        assert [run(caller, "library.MODE") for _ in range(2)] == ["own", "own"]


def test_a_server_whose_tools_follow_its_files_is_forked_after_one_start(tmp_path):
    with restarted(tmp_path, after="library.TOOLS += os.listdir(os.environ['DATA'])") as (caller, _):
        assert [run(caller, IS_FORKED, files={"a": ""}) for _ in range(2)] == [False, True]


def test_a_short_server_is_forked_through_uv(tmp_path):
    site = tmp_path / "site-packages"
    (site / "mcp").mkdir(parents=True)
    (site / "library.py").write_text(LIBRARY)
    (site / "mcp/__init__.py").write_text(f"import library\nSERVE = {SERVER.format(before='', after='')!r}")
    (tmp_path / "server.py").write_text("import mcp\nexec(mcp.SERVE)")
    command = ("uv", "run", "--no-project", "server.py")
    server = for_made_up_calls(Server("s", command, tmp_path, {"PYTHONPATH": str(site), "PATH": PROGRAMS}))
    code = own_code(server, "legacy", Config())
    assert code.files == [tmp_path / "server.py"]
    with calling(server, "legacy", Contract(), Config(), None, code.preloads) as caller:
        assert run(caller, IS_FORKED)


UNFIT = {
    "thread": {"library": "import _thread, time; _thread.start_new_thread(time.sleep, (60,))"},
    "open file": {"library": "FILE = open('notes.txt')"},
    "reads state": {"library": "os.listdir(os.environ['DATA'])"},
    "other tools": {"before": "sys.wanted = ['a']", "library": "TOOLS = getattr(sys, 'wanted', [])"},
    "fails": {"after": f"os.mkdir(os.environ['DATA'] + '/made'); assert not {IS_FORKED}"},
    "wrapper writes state": {"shell": f'touch "$DATA/seed"; {PYTHON}'},
    "wrapper filters": {"shell": f"{PYTHON} | cat"},
    "wrapper starts a helper": {"shell": f"sleep 60 & {PYTHON}"},
}


@pytest.mark.parametrize("settings", UNFIT.values(), ids=UNFIT)
def test_a_server_that_a_fork_would_change_is_started(tmp_path, settings):
    with restarted(tmp_path, **settings) as (caller, _):
        assert [run(caller, IS_FORKED) for _ in range(3)] == [False] * 3
