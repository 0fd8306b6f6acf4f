"""First cases for an existing server: calls that change nothing, and that have just been seen to pass."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Final

from mcp_lockstep.checks.caller import Caller, calling
from mcp_lockstep.checks.failures import failure_in
from mcp_lockstep.checks.generated import plan
from mcp_lockstep.checks.verdicts import expectation_of
from mcp_lockstep.config import Config
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.contract.samples import valid_samples
from mcp_lockstep.documents.yaml_writer import list_item
from mcp_lockstep.eras import Era
from mcp_lockstep.servers import Server

# Each case costs a start of the server, in each era.
MOST_CASES: Final = 4
_MOST_TRIED: Final = 12
_PATIENCE_SECONDS: Final = 3

_HEADING: Final = """\
# Each case starts from fresh state. Objects match by subset, and without `isError: true` or
# `error: {code: ...}` a call must succeed. Say more with `text: {contains: ...}` or `structuredContent`.
"""
_DRAFTS: Final = """
# Drafts, which have not been run. Give them real arguments, and take away the # once the server's
# state lies in {scratch}.
"""


@dataclass(frozen=True)
class StarterCases:
    text: str
    count: int


def starter_cases(server: Server, contracts: Mapping[Era, Contract], config: Config) -> StarterCases:
    contract = next(iter(contracts.values()))
    cases = list(islice(_candidates(contract, config), _MOST_TRIED))
    for era, offered in contracts.items():
        with calling(server, era, offered, config) as caller:
            caller.freshen()
            cases = list(islice(filter(None, (_confirmed(caller, each) for each in cases)), MOST_CASES))
    covered = {case["tool"] for case in cases}
    drafts = [_draft(name, tool) for name, tool in contract.by_key().items() if name not in covered]
    text = _HEADING + "".join(f"\n{list_item(case)}\n" for case in cases)
    return StarterCases(text + (_DRAFTS + "#\n".join(drafts) if drafts else ""), len(cases))


def _candidates(contract: Contract, config: Config) -> Iterator[dict[str, Any]]:
    for name, trials in plan(contract, config).trials.items():
        # An answer from the world outside may be another tomorrow.
        if contract.by_key()[name]["annotations"].get("openWorldHint") is not True:
            yield {"name": f"{name} answers", "tool": name, "arguments": trials[0].arguments}
            for trial in islice((each for each in trials if each.keyword == "required"), 1):
                title = f"{name} refuses a call {trial.about}"
                yield {"name": title, "tool": name, "arguments": trial.arguments, "refused": True}


def _confirmed(caller: Caller, case: Mapping[str, Any]) -> dict[str, Any] | None:
    """The case with its expectation, if the server meets it soundly and as it did in the era before."""
    if case["tool"] not in caller.tools:
        return None
    params = {"name": case["tool"], "arguments": case["arguments"]}
    answer = caller.call("tools/call", params, timeout=min(caller.config.timeout, _PATIENCE_SECONDS))
    if answer.reply.silence or answer.faults or caller.client().findings:
        return None
    expect, failure = expectation_of(answer), failure_in(answer.message)
    refused = expect != {"isError": False} and failure is not None and not failure.is_internal
    meant = refused if case.get("refused") else failure is None
    if not (expect == case["expect"] if "expect" in case else meant):
        return None
    return {**{key: case[key] for key in ("name", "tool", "arguments")}, "expect": expect}


def _draft(name: str, tool: Mapping[str, Any]) -> str:
    arguments: Any = next((each.value for each in valid_samples(tool.get("inputSchema"))), {})
    return "".join(f"# {line}\n" for line in list_item({"tool": name, "arguments": arguments}).split("\n"))
