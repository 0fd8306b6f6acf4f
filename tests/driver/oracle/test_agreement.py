"""The gate fails an answer exactly if the official Python or TypeScript client refuses it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from driver.oracle import python_client
from driver.oracle.answers import ANSWERS
from outcomes import variant
from repos import ROOT

from mcp_lockstep.config import Config, Limits, load_config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import contract_from_lists
from mcp_lockstep.contract.lint import in_era, lint
from mcp_lockstep.contract.model import KEYS
from mcp_lockstep.driver.caller import calling
from mcp_lockstep.toolchain.installs import node_path

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    file = tmp_path_factory.mktemp("oracle") / "answers.json"
    file.write_text(json.dumps(ANSWERS), encoding="utf-8")
    return [sys.executable, "-S", str(HERE / "replay_server.py"), str(file)]


@pytest.fixture(scope="module")
def typescript_refusals(command):
    project = ROOT / "typescript"
    node = shutil.which("node", path=node_path(project, load_config(ROOT / "lockstep.yml").node[0]))
    words = [node, HERE / "typescript_client.mjs", project, command[-1], *command]
    return json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True, timeout=300).stdout)


def errors_of_the_gate(command, answers, era):
    """By each answer's name, from the checks on messages, on results and on definitions."""
    contract = contract_from_lists({"tools": [each["tool"] for each in answers if "tool" in each]})
    linted = list(in_era(lint(contract), era))
    errors = {}
    config = Config(limits=Limits(result_bytes=1 << 30))
    with calling(Server("replay", tuple(command)), era, contract, config) as caller:
        for answer in answers:
            name, method, client = answer["name"], answer["method"], caller.client()
            client.observer.findings.clear()
            found = [each for each in linted if each.tool == name]
            if method.endswith("/list"):
                page = client.request(method, {"cursor": name}).result
                found += in_era(
                    lint(contract_from_lists({key: page[key] for key in KEYS if key in page})), era
                )
            elif method == "completion/complete":
                client.request(method, {"ref": {"name": name}})
            else:
                params = {"uri": f"test:{name}"} if method == "resources/read" else {"name": name}
                found += caller.call(method, params).faults
            errors[name] = [each.message for each in (*found, *client.findings) if each.level == "error"]
    return errors


@pytest.mark.filterwarnings("ignore:The metaschema specified", "ignore::FutureWarning")
@pytest.mark.parametrize("era", [variant("legacy"), "modern"])
def test_the_gate_agrees_with_the_official_clients(era, command, typescript_refusals):
    answers = [each for each in ANSWERS if era in each["eras"]]
    python = anyio.run(python_client.refusals, command, answers, era)
    gate = errors_of_the_gate(command, answers, era)
    disagreements, kinds = [], set()
    for answer in answers:
        name = answer["name"]
        refusals = {"Python": python[name], "TypeScript": typescript_refusals[era][name]}
        kinds.add(tuple(map(bool, refusals.values())))
        if bool(gate[name]) != bool(any(refusals.values()) or answer["stricter"]):
            said = {client: why and " ".join(why.split())[:90] for client, why in refusals.items()}
            disagreements.append(f"{answer['about']}: the gate says {gate[name]}, the clients {said}")

    assert not disagreements, "\n".join(disagreements)
    assert len(kinds) == 4, "some answers are for neither client to refuse, for each alone, and for both"
