"""Cases that converse, against the protocol's own reference server for the legacy era."""

from pathlib import Path

import pytest

from benchmarks.reach.catalog import installed, node

pytestmark = [pytest.mark.slow, pytest.mark.lengthy, pytest.mark.usefixtures("in_tmp_path")]

CASES = Path(__file__).with_name("everything.yml")


@pytest.fixture(scope="module")
def command():
    folder = installed("everything", npm=["@modelcontextprotocol/server-everything@2026.8.31"])
    return str(node()), str(folder / "original/dist/index.js")


def test_every_feature_is_played(lockstep, command):
    outcome = lockstep("check", "--only=cases", "--cases", CASES, "--format=json", "--", *command)
    assert [each for each in outcome.findings if each["level"] == "error"] == []
    assert list(outcome.report["cases"].values()) == [11]


def test_the_contract_holds_the_tools_that_only_capable_clients_see(lockstep, command):
    tools = lockstep("snapshot", "--", *command).report["tools"]
    needs = {each["name"]: each.get("clientNeeds") for each in tools}
    assert (needs["echo"], needs["get-roots-list"]) == (None, ["roots"])
    assert needs["trigger-sampling-request"] == ["sampling"]
