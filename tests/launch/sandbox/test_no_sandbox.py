"""Where there is no sandbox, a run says so, and makes up no write to state that nobody declared."""

import subprocess
import sys
from pathlib import Path

import pytest

from mcp_lockstep.config.servers import Server
from mcp_lockstep.launch.sandbox import policy
from mcp_lockstep.launch.state import turn
from mcp_lockstep.toolchain.newest_release import download_command

GENERATE = ("check", "--only=generate", "--format=json")


@pytest.fixture
def bubblewrap(tmp_path, monkeypatch):
    """Puts a shell script in its place."""

    def install(script):
        program = tmp_path / "fetched/bin/bwrap"
        program.parent.mkdir(parents=True)
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setattr(policy, "fetch", lambda *_: program.parents[1])
        monkeypatch.setattr(policy, "_proven", policy.cache(policy._proven.__wrapped__))

    return install


REFUSED = "echo 'bwrap: No permissions to create new namespace' >&2; exit 1"


def called(run):
    return list(run.report["generated"]["notes"]["calls"])


def test_a_machine_that_refuses_namespaces_gets_read_only_calls_and_the_fix(lockstep, user, bubblewrap):
    bubblewrap(REFUSED)
    user.declare()
    run = lockstep(*GENERATE)
    assert (run.code, called(run), user.kept_everything()) == (0, ["list_notes"], True)
    [line] = [note for note in run.report["notes"] if "no sandbox (row 4)" in note]
    assert "No permissions to create new namespace" in line
    assert "sysctl -w kernel.apparmor_restrict_unprivileged_userns=0" in line


def test_a_run_that_requires_the_sandbox_fails_without_one(lockstep, user, bubblewrap, monkeypatch):
    bubblewrap(REFUSED)
    user.declare()
    monkeypatch.setenv("MCP_LOCKSTEP_SANDBOX", "required")
    run = lockstep("check", "--only=lint")
    assert (run.code, "requires a sandbox" in run.err) == (2, True)
    assert lockstep("check", "--only=lint", "--no-sandbox").code == 0


def test_a_sandbox_that_does_not_hold_starts_no_server(lockstep, user, bubblewrap):
    bubblewrap(
        'while [ "$1" != -- ]; do shift; done; shift\n[ "${4##*/}" = socket_source.py ] && shift 5\nexec "$@"'
    )
    user.declare()
    run = lockstep("check", "--only=generate")
    assert (run.code, user.kept_everything()) == (2, True)
    assert "reached a file and a TCP port and a Unix socket outside" in run.err


@pytest.mark.parametrize(
    ("entry", "words", "code"),
    [
        ({}, [], 2),
        ({"env": {"NOTES": "{scratch}/notes.json"}}, [], 0),
        ({"env": {"NOTES": "test.json"}, "reset": ["rm", "-f", "test.json"]}, [], 0),
        ({"env": {"NOTES": "test.json"}}, ["--no-sandbox"], 0),
        ({"env": {"NOTES": "test.json"}, "sandbox": False}, [], 0),
    ],
)
def test_an_allowance_needs_declared_state(entry, words, code, lockstep, user, monkeypatch):
    monkeypatch.setenv("MCP_LOCKSTEP_SANDBOX", "unavailable")
    user.declare(entry)
    run = lockstep(*GENERATE, "--allow=delete_note", *words)
    assert (run.code, user.kept_everything()) == (code, True)
    assert "could change real data" in run.out + run.err if code else "delete_note" in called(run)


@pytest.mark.parametrize(
    ("command", "row"),
    [
        (["docker", "run", "-i", "image"], 4),
        (["/usr/bin/podman", "run", "image"], 4),
        (["sudo", "docker", "run", "image"], 4),
        (["sh", "-c", "exec docker compose run server"], 4),
        (["node", "docker"], 1),
        (["docker-mcp-server"], 1),
    ],
)
def test_a_command_that_hands_over_to_a_daemon_is_not_contained(command, row):
    assert policy.containment_of(policy.for_made_up_calls(Server("s", tuple(command)))).row == row


@pytest.mark.parametrize("address", ["localhost", "http://localhost:5432", "localhost:99999", "5432"])
def test_a_bad_address_is_named_with_its_line(address, lockstep, user):
    user.declare(sandbox={"connect": [address]})
    run = lockstep("check")
    assert (run.code, "lockstep.yml:1: sandbox.connect[0]: must be HOST:PORT" in run.err) == (2, True)


@pytest.mark.parametrize(("reset", "waits"), [("wipe", True), ("other", False)])
def test_runs_that_share_a_reset_take_turns(reset, waits, tmp_path, monkeypatch):
    monkeypatch.setenv("MCP_LOCKSTEP_CACHE", str(tmp_path))
    script = (
        "from mcp_lockstep.launch import state; state._QUIET_SECONDS = state._WAIT_MINUTES = 0\n"
        f"with state.turn([state.Server('s', reset=({reset!r},))]): pass"
    )
    root = Path(policy.__file__).parents[3]
    with turn([Server("s", reset=("wipe",))]), turn([Server("twin", reset=("wipe",))]):
        other = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True)
    assert ("another run with the same `reset`" in other.stderr, bool(other.returncode)) == (waits, waits)


@pytest.mark.parametrize(
    ("command", "download"),
    [
        ("npx -y pkg@1 /data", "npx -y --package=pkg@1 -- node -e"),
        ("npx -p pkg program", "npx -p pkg -- node -e"),
        ("npm exec --yes -- pkg", "npm exec --yes --package=pkg -- node -e"),
        ("npx local --stdio", None),
        ("uvx --python 3.12 pkg --db x", "uvx --python 3.12 --from pkg python -c"),
        ("uv tool run --from pkg program", "uv tool run --from pkg python -c"),
        ("uv --directory app run --frozen -m server", "uv --directory app run --frozen python -c"),
        ("node server.js", None),
    ],
)
def test_a_download_runs_none_of_the_servers_code(command, download, tmp_path):
    (tmp_path / "node_modules/.bin").mkdir(parents=True)
    (tmp_path / "node_modules/.bin/local").touch()
    assert download_command(command.split(), tmp_path) == (download and [*download.split(), ""])


def test_a_script_that_lists_its_own_dependencies_gets_those(tmp_path):
    (tmp_path / "one.py").write_text('# /// script\n# dependencies = ["idna"]\n# ///\n')
    assert download_command(["uv", "run", "one.py"], tmp_path)[1:] == [
        "sync",
        "--script",
        f"{tmp_path}/one.py",
    ]
