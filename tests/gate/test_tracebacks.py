"""Failures outside the engine's own files that must end in a message, and never in a pass."""

import subprocess
import sys
from pathlib import Path

import pytest
from repos import ROOT

from mcp_lockstep.gate import sessions


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("words", [["explain", "slow-start"], ["lint", "absent.json", "--format=github"]])
def test_a_full_disk_behind_stdout_is_one_line(words):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "mcp_lockstep", *words]
        done = subprocess.run(command, cwd=ROOT, stdout=full, stderr=subprocess.PIPE, text=True, timeout=120)
    assert done.returncode == 2
    assert done.stderr.endswith("error: [Errno 28] No space left on device\n")
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("raise SystemExit(0)", "noxfile_local.py:2: cannot be loaded: SystemExit: 0"),
        ("raise SystemExit('no')", "noxfile_local.py:2: cannot be loaded: SystemExit: no"),
        ("import absent", "noxfile_local.py:2: cannot be loaded: ModuleNotFoundError"),
        ("def (", "SyntaxError"),
    ],
)
def test_a_local_noxfile_that_cannot_be_loaded_is_bad_input(tmp_path, monkeypatch, capsys, line, told):
    monkeypatch.setattr(sessions, "interrupt_on_termination", lambda: None)
    (tmp_path / "lockstep.yml").write_text("servers: {a: {command: [a]}}")
    (tmp_path / "noxfile_local.py").write_text(f"import nox\n{line}\n")
    with pytest.raises(SystemExit) as end:
        sessions.Gate(tmp_path).include("noxfile_local.py")
    assert end.value.code == 2
    assert told in capsys.readouterr().err
