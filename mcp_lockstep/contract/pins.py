"""Contracts that pin only some tools, for those who use a server and do not own it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any, Final

from mcp_lockstep.contract.model import Contract
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import Rule


def tool_names(contract: Contract) -> frozenset[str]:
    return frozenset(contract.with_hidden_tools().by_key())


def narrowed(contract: Contract, tools: Collection[str]) -> Contract:
    """A contract of these tools alone, with no prompts, resources, capabilities or instructions."""
    kept = contract.only(lambda subject, key: subject == "tool" and key in tools)
    offer = kept.offer and replace(
        kept.offer,
        features={era: frozenset() for era in kept.offer.features},
        instructions=None,
        needs={name: needs for name, needs in kept.offer.needs.items() if name in tools},
    )
    return replace(kept, offer=offer, short=kept.short.intersection(tools), pinned=frozenset(tools))


def pin_of(contract: Contract, tools: Collection[str]) -> Contract:
    """A contract narrowed for a file, which keeps an offer only if it has hidden tools to mark."""
    pin = narrowed(contract, tool_names(contract).intersection(tools))
    return pin if pin.offer and pin.offer.tools else replace(pin, offer=None)


def refuse_unlisted(tools: Iterable[str], contracts: Iterable[Contract], place: str) -> None:
    """Raise for a `--tool` that is in none of the contracts. `place` completes "no such tool …"."""
    known = {name for contract in contracts for name in tool_names(contract)}
    for name in (tool for tool in tools if tool not in known):
        raise InputError(f"--tool {name}: there is no such tool {place}; {suggestion(name, known)}")


NO_LONGER_PINNED: Final = Rule(
    "no-longer-pinned",
    "breaking",
    "The contract holds the server to less than it did: it now has the short form, or pins only some tools",
    group="contract",
    why="Whatever else the old contract promised could now change, and no check would notice.",
    fix="Keep the whole contract in the full form, which `mcp-lockstep snapshot` writes. If the change is "
    "meant, record why with `mcp-lockstep approve --base auto --reason`.",
)


def left_out_of(pin: Contract, whole: Contract) -> Iterator[Finding]:
    for subject, key in whole.with_hidden_tools().subjects():
        if subject != "tool" or key not in pin.pinned:
            where: dict[str, Any] = {subject: key}
            yield NO_LONGER_PINNED.finding(f"the {subject} {key} is not in the partial contract", **where)
    if whole.offer:
        message = "a partial contract pins neither capabilities nor instructions"
        yield NO_LONGER_PINNED.finding(message, path="capabilities")
