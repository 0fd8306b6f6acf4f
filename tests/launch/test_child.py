"""What a run leaves behind, when it ends in good order and when it is killed."""

import os
import subprocess
import sys
import time

import psutil
import pytest
from repos import ROOT

from mcp_lockstep.launch.child import Child

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs sh")

# One child stays in the group, one has a session of its own, and one has also lost its parent.
FORKS = "env -i sleep 600 & echo $!; env -i setsid sleep 600 & echo $!; (setsid sleep 600 & echo $!); wait"


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def runs(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_every_descendant_ends_with_the_block_and_no_other_process(tmp_path):
    with Child(["sleep", "600"], cwd=tmp_path, env=os.environ) as bystander:
        with Child(["sh", "-c", FORKS], cwd=tmp_path, env=os.environ) as child:
            assert eventually(lambda: len(child.log().split()) == 3)
        assert eventually(lambda: not any(map(runs, child.log().split())))
        assert bystander.exit_code is None


def test_a_child_with_a_grace_period_may_clean_up(tmp_path):
    script = "trap 'echo cleaned; exit' INT TERM; echo ready; while :; do sleep 0.05; done"
    with Child(["sh", "-c", script], cwd=tmp_path, env=os.environ, grace=30) as child:
        assert eventually(child.log)
    assert "cleaned" in child.log()


def test_after_kill_9_the_processes_and_the_folders_go(tmp_path):
    program = """
import os, sys
from mcp_lockstep.launch.child import Child
from mcp_lockstep.launch.cleanup import scratch_folder

with scratch_folder() as scratch:
    (scratch / "locked").mkdir(0o500)
    Child(["sh", "-c", sys.argv[1]], cwd=scratch, env=os.environ, on_output=lambda c: os.write(1, c)).wait(60)
"""
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", program, FORKS], cwd=ROOT, env=env, stdout=subprocess.PIPE
    ) as run:
        pids = [run.stdout.readline() for _ in range(3)]
        assert all(map(runs, pids))
        assert list(tmp_path.iterdir())
        run.kill()
    assert eventually(lambda: not any(map(runs, pids)))
    assert eventually(lambda: not list(tmp_path.iterdir()))


def test_without_psutil_the_process_group_still_ends(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "psutil", None)
        with Child(["sh", "-c", "sleep 600 & echo $!; wait"], cwd=tmp_path, env=os.environ) as child:
            assert eventually(child.log)
    assert eventually(lambda: not runs(child.log()))
