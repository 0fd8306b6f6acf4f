import shlex
import sys
from pathlib import Path

import pytest

TRACKER = Path(__file__).with_name("tracker_server.py")
SMALL = Path(__file__).with_name("small_server.py")


@pytest.fixture
def tracker(tmp_path):
    """Writes the tracker with each (old, new) text replaced, and returns its command."""

    def write(name, *edits):
        source = TRACKER.read_text("utf-8")
        for old, new in edits:
            assert source.count(old) == 1, old
            source = source.replace(old, new)
        (tmp_path / f"{name}.py").write_text(source, "utf-8")
        return [sys.executable, "-S", str(tmp_path / f"{name}.py")]

    return write


@pytest.fixture
def small(tmp_path):
    """Writes the functions that are the tools of a small server, and returns its command."""

    def write(name, source):
        (tmp_path / f"{name}.py").write_text(f"import datetime, os, random, time\n{source}\n", "utf-8")
        return [sys.executable, "-S", str(SMALL), str(tmp_path / f"{name}.py")]

    return write


@pytest.fixture
def compare(lockstep, in_tmp_path):
    def run(old, new, *options, eras=("--era=legacy",)):
        sides = (f"--old={shlex.join(old)}", f"--new={shlex.join(new)}")
        return lockstep("compare", *sides, *eras, "--format=json", *options)

    return run
