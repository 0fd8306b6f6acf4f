"""A cache that cannot be used. A file stands in its folder's place, since root may write anywhere."""

import os
import re
import subprocess
import sys

import pytest
from repos import ROOT, gate, run

from mcp_lockstep.toolchain import runtimes, toolbox


@pytest.fixture
def file(tmp_path):
    (tmp_path / "file").touch()
    return str(tmp_path / "file")


@pytest.mark.parametrize("variable", ["HOME", "XDG_CACHE_HOME", "MCP_LOCKSTEP_CACHE"])
def test_the_script_names_the_variable_that_moves_the_cache(file, variable):
    env = {"HOME": file, "XDG_CACHE_HOME": "", "MCP_LOCKSTEP_CACHE": "", variable: file}
    output = gate(ROOT, code=2, PATH=f"{sys.base_prefix}/bin:{os.environ['PATH']}", **env)
    assert "Set MCP_LOCKSTEP_CACHE" in output
    assert "Traceback" not in output
    assert "Install uv" not in output


def test_a_runtime_that_cannot_be_stored_is_not_blamed_on_the_channel(file, monkeypatch):
    monkeypatch.setenv("MCP_LOCKSTEP_CACHE", file)
    with pytest.raises(toolbox.CacheError, match="Set MCP_LOCKSTEP_CACHE"):
        runtimes.find(runtimes.NODE, "98")


@pytest.mark.parametrize(("said", "advised"), [("No space left on device", True), ("no such package", False)])
def test_an_installer_that_fails_gets_the_advice_only_for_a_fault_of_the_disk(said, advised):
    with pytest.raises(toolbox.SetupError, match=said) as failure:
        toolbox.install_step(["sh", "-c", f"echo {said}; exit 1", toolbox.cache_folder() / "tools"])
    assert ("MCP_LOCKSTEP_CACHE" in str(failure.value)) == advised


def test_with_the_variable_set_uv_needs_no_home(file, tmp_path, monkeypatch):
    for name, value in {"HOME": file, "MCP_LOCKSTEP_CACHE": tmp_path / "cache"}.items():
        monkeypatch.setenv(name, str(value))
    for name in ("UV_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    command = ["uv", "venv", "--no-project", "--python", sys.executable, str(tmp_path / "env")]
    assert subprocess.run(command, capture_output=True).returncode != 0
    toolbox.install_step(command)
    assert (tmp_path / "env/pyvenv.cfg").exists()


@pytest.mark.slow
def test_cryptography_is_installed_only_for_a_server_with_auth():
    program = """
import importlib.util
from mcp_lockstep.config.servers import Auth, Http, Server
from mcp_lockstep.launch.fakes import with_fakes
from mcp_lockstep.rules import all_rules

all_rules()
with with_fakes(Server("stdio")):
    print(importlib.util.find_spec("cryptography"))
with with_fakes(Server("remote", http=Http(), auth=Auth({}))) as fakes:
    print(fakes.issuer.sign({}).count("."))
"""
    lines = run(toolbox.tool_python("gate"), "-u", "-c", program, cwd=ROOT).splitlines()
    assert (lines[0], lines[-1]) == ("None", "2")


@pytest.mark.parametrize(
    "lost", ["requirements.txt", "pyvenv.cfg", "lib/*/site-packages/iniconfig/exceptions.py", None]
)
def test_tools_that_lack_a_file_are_installed_again(tmp_path, monkeypatch, lost):
    monkeypatch.setenv("MCP_LOCKSTEP_CACHE", str(tmp_path))
    gate_lock = (ROOT / "mcp_lockstep/toolchain/locks/gate.txt").read_text()
    (lock := tmp_path / "small.txt").write_text(re.search(r"(?m)^iniconfig==.*\n(?: .*\n)*", gate_lock)[0])
    first = toolbox.tool_python("small", lock)
    if lost:
        next(first.parents[1].glob(lost)).unlink()
    second = toolbox.tool_python("small", lock)
    assert (second == first) == (lost is None)
    run(second, "-c", "import iniconfig.exceptions", cwd=tmp_path)


@pytest.mark.lengthy
def test_with_the_variable_set_a_fetch_writes_nothing_in_the_home_folder(tmp_path, monkeypatch):
    python = toolbox.tool_python("fetch")
    monkeypatch.setattr(runtimes, "tool_python", lambda name: python)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MCP_LOCKSTEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert (runtimes.fetch("actionlint", "1.7") / "bin/actionlint").is_file()
    assert list((tmp_path / "home").iterdir()) == []
