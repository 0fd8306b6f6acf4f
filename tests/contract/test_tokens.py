"""What a list of tools costs in tokens, as lint, check and diff report it."""

import base64
import json
import random
import uuid

import pytest
from checks.contract.builders import CONTRACT, TEXT, commit, edit, git, serve, tool, write, write_config

from mcp_lockstep.contract.contract_files import contract_from_lists
from mcp_lockstep.contract.tokens import estimate_tokens, tool_list_tokens
from mcp_lockstep.gate.plan import PlannedCell
from mcp_lockstep.gate.summary import CellOutcome, conclude
from mcp_lockstep.reports import GATE_FILE_VARIABLE, told_report

pytestmark = pytest.mark.usefixtures("in_tmp_path")

RANDOM = random.Random(1)
# Each text, with the number of tokens that js-tiktoken's o200k_base makes of it.
COUNTED = {
    "json": (json.dumps([{"id": 4711 * n, "status": "open", "tags": ["a", "b"]} for n in range(50)]), 1150),
    "prose": ("The server answers each request in turn, and says why if it cannot. " * 20, 301),
    "code": ("def total(rows):\n    return sum(row.price * row.count for row in rows)\n\n" * 20, 340),
    "ids": ("\n".join(str(uuid.UUID(int=RANDOM.getrandbits(128))) for _ in range(50)), 1198),
    "base64": (base64.b64encode(RANDOM.randbytes(1500)).decode(), 1363),
    "chinese": ("服务器依次回答每个请求。如果无法回答。它会说明原因。" * 20, 320),
}
LONG = {**tool("long", q=TEXT), "description": "Finds things. " * 100}


def cost(*tools):
    return tool_list_tokens(contract_from_lists({"tools": list(tools)}))


@pytest.mark.parametrize("kind", COUNTED)
def test_the_estimate_is_near_a_real_tokenizers_count(kind):
    text, counted = COUNTED[kind]
    assert estimate_tokens(text) == pytest.approx(counted, rel=0.2)


def test_only_what_the_model_is_shown_costs_tokens():
    for_an_app = {**LONG, "_meta": {"ui": {"visibility": ["app"]}}}
    assert cost(tool() | {"outputSchema": LONG["inputSchema"]}, for_an_app) == cost(tool()) > 0
    assert cost(tool(a=TEXT, b={"type": "integer"})) == cost(tool(b={"type": "integer"}, a=TEXT))


@pytest.mark.parametrize(("room", "found"), [(0, []), (-1, ["tool-list-too-large"])])
def test_lint_and_check_give_the_cost_and_hold_it_to_the_budget(lockstep, room, found):
    edit(LONG)
    limits = {"tool_list_tokens": cost(LONG) + room}
    write_config(servers={"one": {"command": serve(tools=[LONG])}}, limits=limits)
    for words, name in ((["lint"], CONTRACT.as_posix()), (["check", "--only", "lint"], "one")):
        run = lockstep(*words, "--format", "json")
        assert (run.code, run.rules) == (len(found), found)
        assert run.report["tool_list_tokens"] == {name: cost(LONG)}
        assert f"The tool list of {name} costs about {cost(LONG)} tokens." in run.report["notes"]


def test_diff_says_how_the_cost_has_moved(lockstep):
    few, many = write("few.json", {"tools": [tool()]}), write("many.json", {"tools": [tool(), LONG]})
    report = lockstep("diff", few, many, "--format", "json").report
    assert report["tool_list_tokens_before"] == {"many.json": cost(tool())}
    assert report["tool_list_tokens"] == {"many.json": cost(tool(), LONG)}
    assert f"{cost(LONG)} more than before" in report["notes"][-1]
    assert f"{cost(LONG)} fewer than before" in lockstep("diff", many, few).out
    assert "than before" not in lockstep("diff", few, few).out


def test_the_short_form_has_no_cost_to_compare(lockstep):
    short = write("short.json", {"tools": [{"name": "long", "properties": {"q": {"types": ["string"]}}}]})
    assert "than before" not in lockstep("diff", short, write("full.json", {"tools": [LONG]})).out
    assert lockstep("lint", short, "--format", "json").report["tool_list_tokens"] == {}


@pytest.mark.parametrize("added", [[], [LONG]])
def test_the_gates_summary_gives_the_cost_only_if_it_has_moved(
    lockstep, added, monkeypatch, tmp_path, capsys
):
    git("init", "-b", "main")
    edit(tool())
    commit()
    edit(tool(), *added)
    monkeypatch.setenv(GATE_FILE_VARIABLE, str(tmp_path / "told.json"))
    lockstep("diff", "--base", "main")

    conclude(
        [
            CellOutcome(
                PlannedCell("contract", "contract"), True, 1, "", (told_report(tmp_path / "told.json"),)
            )
        ],
        [],
        verbose=False,
    )

    out = capsys.readouterr().out
    assert ("tokens" in out, f"{cost(LONG)} more than before" in out) == (bool(added), bool(added))
