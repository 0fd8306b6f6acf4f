"""Changes to a server's capabilities and instructions, and to which clients are shown a tool."""

from collections.abc import Iterator
from typing import Any, Final

from mcp_lockstep.contract.changes.schema_pair import APPROVE, APPROVE_BREAK
from mcp_lockstep.contract.changes.sentences import describe_edit, new_words
from mcp_lockstep.contract.model import CLIENT_NEEDS, NO_LONGER_PINNED, Contract, Feature, Offer
from mcp_lockstep.eras import ERAS, Era
from mcp_lockstep.findings import Finding
from mcp_lockstep.json_schema.structure import dedented
from mcp_lockstep.rules import LEGACY_SPEC, SPEC, Rule


def offer_changes(old: Contract, new: Contract) -> Iterator[Finding]:
    """The changes to the offer. The old contract must have one."""
    assert old.offer
    if new.offer is None:
        message = "the capabilities, the instructions and the tools of capable clients are no longer pinned"
        yield NO_LONGER_PINNED.finding(message, path="capabilities")
        return

    def place(key: str) -> dict[str, Any]:
        document = new.document or old.document
        return {"file": document.name, "line": document.line([key])} if document else {}

    for rule, verb, (had, has) in (
        (CAPABILITY_LOST, "is no longer", (old.offer, new.offer)),
        (CAPABILITY_ADDED, "is now", (new.offer, old.offer)),
    ):
        for feature, eras in _lacking(had, has).items():
            name = ".".join(feature)
            where = (
                f" in the {eras[0]} era" if len(eras) < len(had.features.keys() & has.features.keys()) else ""
            )
            yield rule.finding(
                f"{name} {verb} declared{where}", path=f"capabilities.{name}", **place("capabilities")
            )
    yield from _instruction_changes(old.offer.instructions, new.offer.instructions, place("instructions"))
    yield from _visibility_changes(old, new)


CAPABILITY_LOST: Final = Rule(
    "capability-lost",
    "breaking",
    "The server no longer declares a capability, or a part of one",
    group="contract",
    why="Clients use only what is declared. Their subscriptions, completions or log messages stop, or their "
    "SDK refuses to send the request.",
    fix=f"Declare and serve it again. {APPROVE_BREAK}",
    source=f"{LEGACY_SPEC}/basic/lifecycle#capability-negotiation",
)
CAPABILITY_ADDED: Final = Rule(
    "capability-added",
    "compatible",
    "The contract pins a capability that it did not",
    group="contract",
    why="No client breaks, and from now on some will rely on it.",
    fix=APPROVE,
    source=f"{LEGACY_SPEC}/basic/lifecycle#capability-negotiation",
)


def _lacking(had: Offer, has: Offer) -> dict[Feature, list[Era]]:
    """The features that `has` lacks, each with its eras. Parts of a lost capability are left out."""
    found: dict[Feature, list[Era]] = {}
    for era in (era for era in ERAS if era in had.features and era in has.features):
        gone = had.features[era] - has.features[era]
        for feature in sorted(feature for feature in gone if feature[:-1] not in gone):
            found.setdefault(feature, []).append(era)
    return found


INSTRUCTIONS_CHANGED: Final = Rule(
    "instructions-changed",
    "review",
    "The server's instructions changed",
    group="contract",
    why="Hosts put them into the model's system prompt, so they steer every call.",
    fix=f"Read them as a model would. {APPROVE}",
    source=f"{SPEC}/server/discover",
    needs=("chance",),
)


def _instruction_changes(old: str | None, new: str | None, place: dict[str, Any]) -> Iterator[Finding]:
    if old is not None and new is None:
        message = "the instructions are no longer pinned, or now differ between servers, eras or starts"
        yield INSTRUCTIONS_CHANGED.finding(message, path="instructions", **place)
    elif old is not None and dedented(old) != dedented(new):
        message = describe_edit("the text of the instructions", dedented(old), dedented(new))
        yield INSTRUCTIONS_CHANGED.finding(
            message, path="instructions", new_words=new_words(old, new), **place
        )


TOOL_HIDDEN: Final = Rule(
    "tool-hidden",
    "breaking",
    "A tool is now shown only to clients with a capability that it did not need",
    group="contract",
    why="To a client without that capability, the tool is gone.",
    fix=f"List it to every client, and refuse the call where a capability is lacking. {APPROVE_BREAK}",
    source=f"{SPEC}/server/tools#capabilities",
)
TOOL_REVEALED: Final = Rule(
    "tool-revealed",
    "compatible",
    "A tool is now shown to more clients",
    group="contract",
    why="No client loses it, and it must now work for those that lack what it needed.",
    fix=APPROVE,
    source=f"{SPEC}/server/tools#capabilities",
)


def _visibility_changes(old: Contract, new: Contract) -> Iterator[Finding]:
    assert old.offer
    assert new.offer
    kept = old.with_hidden_tools().by_key().keys() & new.with_hidden_tools().by_key().keys()
    for name in sorted(kept & (old.offer.needs.keys() | new.offer.needs.keys())):
        before, after = old.offer.needs.get(name, ()), new.offer.needs.get(name, ())
        if set(before) != set(after):
            rule = TOOL_HIDDEN if after and not (before and set(before) <= set(after)) else TOOL_REVEALED
            message = f"it was shown to {_clients(before)}, and is now shown to {_clients(after)}"
            place = new.place("tools", name) or old.place("tools", name)
            yield rule.finding(message, tool=name, path=CLIENT_NEEDS, **place)


def _clients(needs: tuple[str, ...]) -> str:
    return f"clients with {' or '.join(needs)}" if needs else "every client"
