"""Bugs of published releases are found with no case written, and the releases that fix them pass."""

import shutil
from pathlib import Path

import pytest

from benchmarks.reach.catalog import installed, node

pytestmark = [pytest.mark.lengthy, pytest.mark.usefixtures("in_tmp_path")]

SERVERS = Path(__file__).with_name("real_sdks")


def errors(lockstep, packages, *words):
    run = lockstep("check", "--only=generate", "--format=json", f"--read={packages}", *words)
    assert run.code in (0, 1), run.err
    return {finding["rule"] for finding in run.findings if finding["level"] == "error"}


@pytest.mark.parametrize(
    ("release", "transports", "rules"),
    [("1.25.1", "shared", {"parallel-call-lost"}), ("1.25.1", "own", set()), ("1.26.0", "own", set())],
)
def test_a_shared_transport_gives_one_client_the_answer_of_another(lockstep, release, transports, rules):
    """From 1.26.0 on the SDK refuses to share a transport, so its twin has one for each request."""
    packages = installed("typescript-sdk", npm=["ms@2.1.3", f"@modelcontextprotocol/sdk@{release}"])
    Path("node_modules").symlink_to(packages / "node_modules")
    shutil.copy(SERVERS / "forecast.mjs", ".")

    found = errors(lockstep, packages, "--transport=http", "--", str(node()), "forecast.mjs", transports)

    assert found == rules


@pytest.mark.parametrize(("release", "rules"), [("1.9.4", {"cancellation-fatal"}), ("1.13.1", set())])
def test_the_python_sdk_dies_when_a_running_call_is_cancelled(lockstep, release, rules):
    packages = installed("python-sdk", pypi=[f"mcp=={release}", "pydantic<2.12"])
    shutil.copy(SERVERS / "reports.py", ".")
    Path("mcp").symlink_to(packages / "original/mcp")

    assert errors(lockstep, packages, "--", str(packages / "venv/bin/python"), "reports.py") == rules


@pytest.mark.parametrize(("release", "is_found"), [("2025.11.25", True), ("2026.8.31", False)])
def test_the_filesystem_server_makes_one_dollar_of_two_in_an_edit(lockstep, release, is_found):
    packages = installed("filesystem", npm=[f"@modelcontextprotocol/server-filesystem@{release}"])

    found = errors(lockstep, packages, "--", str(node()), f"{packages}/original/dist/index.js", "{scratch}")

    assert ("text-not-kept" in found) == is_found
