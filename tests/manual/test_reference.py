"""The reference names every command, flag, key and session that exists, and no flag or rule that does not."""

import json
import re
import subprocess

import pytest
from repos import ROOT

from mcp_lockstep.cli import COMMANDS, main
from mcp_lockstep.rules import all_rules

REFERENCE = ROOT / "docs/reference"
SHARED_OPTIONS = {
    "Server options": {
        "check",
        "snapshot",
        "approve",
        "compare",
        "versions",
        "init",
        "call",
        "record",
        "agent",
    },
    "Report options": set(COMMANDS) - {"call", "record", "changelog", "explain", "matrix"},
}


def read(*pages):
    return "\n".join((REFERENCE / f"{page}.md").read_text("utf-8") for page in pages)


def section(page, heading):
    return read(page).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def flags(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text)) - {"--help"}


def flags_of(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    usage = capsys.readouterr().out.partition("\n\n")[0]
    return flags(usage)


def code_words(text):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))))


def keys(schema):
    """The name of every property, at any depth."""
    if isinstance(schema, dict):
        return set(schema.get("properties", ())) | keys(list(schema.values()))
    return set().union(*map(keys, schema)) if isinstance(schema, list) else set()


def test_each_command_has_a_section_and_no_other_does():
    assert set(re.findall(r"(?m)^## `(.*)`$", read("cli"))) == set(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_is_described_with_exactly_its_flags(command, capsys):
    shared = [heading for heading, commands in SHARED_OPTIONS.items() if command in commands]
    text = "".join(section("cli", heading) for heading in (f"`{command}`", *shared))
    assert flags(text) == flags_of(command, capsys)


def test_every_command_line_in_the_manual_uses_flags_that_exist(capsys):
    pages = [ROOT / "README.md", *ROOT.glob("template/repo/*.md.jinja"), *(ROOT / "docs").rglob("*.md")]
    text = "\n".join(page.read_text("utf-8") for page in pages)
    for command in COMMANDS:
        lines = re.findall(rf"mcp-lockstep {command} ([^`#\n]*)", text)
        own_words = " ".join(f" {line}".partition(" -- ")[0] for line in lines)
        assert flags(own_words) <= flags_of(command, capsys), command


def test_the_flags_of_the_test_script_are_described():
    command = ["bash", "test.sh", "--help"]
    usage = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True, timeout=60).stdout
    assert flags(section("ci", "Running them").partition("\n### ")[0]) == flags(usage)


def test_each_session_has_a_row_and_no_other_does():
    sessions = re.findall(r"(?ms)^@gate\.session.*?^def (\w+)", (ROOT / "noxfile.py").read_text("utf-8"))
    assert sessions
    assert set(re.findall(r"(?m)^\| `(\w+)`", section("ci", "Sessions"))) == set(sessions)


@pytest.mark.parametrize(
    ("schema", "pages"),
    [
        ("lockstep", ["configuration", "cli", "reports", "../guides/conformance"]),
        ("case", ["cases"]),
        ("scenario", ["scenarios"]),
        ("approval", ["approvals"]),
        ("approvals", ["approvals"]),
    ],
)
def test_every_key_of_a_file_format_is_named(schema, pages):
    declared = keys(json.loads((ROOT / f"mcp_lockstep/schemas/{schema}.schema.json").read_text("utf-8")))
    assert declared
    assert declared - code_words(read(*pages)) == set()


def test_the_tables_of_checks_name_only_rules_that_exist():
    named = set(re.findall(r"`([a-z]+(?:-[a-z0-9]+)+)`", read("check", "calls", "changes")))
    named |= set(re.findall(r"`(http-[a-z-]+)`", read("http")))
    assert named
    assert named - set(all_rules()) == set()
