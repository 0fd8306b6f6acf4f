"""Learning what a live server offers beside its plain lists: capabilities, instructions and hidden tools."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mcp_lockstep.checks.calling.caller import calling
from mcp_lockstep.checks.calling.survey import Snapshot, Survey
from mcp_lockstep.client.capable import capable_of, one_at_a_time
from mcp_lockstep.client.client import Persona
from mcp_lockstep.client.lists import TOOLS, read_list
from mcp_lockstep.config import Config
from mcp_lockstep.contract.model import Contract, Entry, key_of
from mcp_lockstep.contract.offer import Offer, features_of
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import ServerError
from mcp_lockstep.launch.workers import concurrently


def whole_offers(surveys: Sequence[Survey], config: Config) -> dict[tuple[str, Era], Contract]:
    """Each contract with its offer, by its server's name and its era."""

    def of_server(survey: Survey) -> dict[tuple[str, Era], Contract]:
        return {
            (survey.server.name, era): replace(snapshot.contract, offer=_offer(survey, snapshot, config))
            for era, snapshot in survey.snapshots.items()
            if snapshot.usable
        }

    return {key: contract for found in concurrently(of_server, surveys) for key, contract in found.items()}


def _offer(survey: Survey, snapshot: Snapshot, config: Config) -> Offer:
    capabilities = snapshot.greeting.get("capabilities")
    offer = Offer({snapshot.era: features_of(capabilities)}, _instructions(snapshot.greeting))
    if snapshot.hides_nothing:
        return offer
    server = replace(survey.server, reset=()) if survey.server.url else survey.server
    with calling(server, snapshot.era, snapshot.contract, config, snapshot.transport) as caller:

        def shown_to(declared: Mapping[str, Any]) -> dict[str, Entry]:
            roots = {"roots": [{"uri": caller.scratch.as_uri()}]}
            caller.freshen(
                persona=Persona(declared, answer=lambda method, _: roots if method == "roots/list" else None)
            )
            return {key_of("tools", tool): tool for tool in read_list(caller.client(), TOOLS).items}

        try:
            everything, plain = shown_to(capable_of(capabilities)), snapshot.contract.by_key()
            if _instructions(caller.client().greeting) != offer.instructions:
                offer = replace(offer, instructions=None)
            hidden = {name: tool for name, tool in everything.items() if name not in plain}
            shown = {need: shown_to(alone) for need, alone in one_at_a_time(capabilities).items() if hidden}
        except ServerError:  # It turns capable clients away, which the wire checks report.
            return offer
    needs = {
        name: tuple(need for need in shown if name in shown[need]) or (" and ".join(shown),)
        for name in hidden
    }
    return replace(offer, tools=tuple(hidden.values()), needs=needs)


def _instructions(greeting: Mapping[str, Any]) -> str:
    return str(greeting.get("instructions") or "")


def common_offer(contracts: Iterable[Contract]) -> Offer | None:
    """What every server promises in each era. Their SDKs each declare more, which is no disagreement."""
    offers = [contract.offer for contract in contracts if contract.offer]
    if not offers:
        return None
    features = {
        era: frozenset.intersection(*(own.features[era] for own in offers if era in own.features))
        for offer in offers
        for era in offer.features
    }
    alike = len({own.instructions for own in offers}) == 1
    tools = {key_of("tools", tool): tool for own in offers for tool in own.tools}
    needs = {name: need for own in offers for name, need in own.needs.items()}
    return Offer(features, offers[0].instructions if alike else None, tuple(tools.values()), needs)


def as_pinned(served: Contract, approved: Contract) -> tuple[Contract, Contract]:
    """The approved and the served contract, each without what the other does not speak of."""
    if served.offer is None or approved.offer is None:
        return replace(approved, offer=None), replace(served, offer=None)
    features = {era: own & approved.offer.features[era] for era, own in served.offer.features.items()}
    return approved, replace(served, offer=replace(served.offer, features=features))


def worth_pinning(offer: Offer, contracts: Iterable[Contract], approved: Offer) -> Offer:
    """Some SDKs declare prompts and resources for every server. That is no gain until one is listed."""
    listed = {subject for contract in contracts for subject, _ in contract.subjects()}
    empty = {f"{subject}s" for subject in ("prompt", "resource") if subject not in listed}
    features = {
        era: frozenset(
            feature for feature in own if feature[0] not in empty or feature in approved.features[era]
        )
        for era, own in offer.features.items()
    }
    return replace(offer, features=features)


def pins_less(approved: Contract, contracts: Collection[Contract]) -> list[str]:
    """A note, if `approve` would pin more than the contract does."""
    if approved.offer is None:
        more = "capabilities, instructions, and tools that only capable clients are shown"
        return [] if approved.short else [f"The contract pins only lists. `approve` would also pin {more}."]
    served = common_offer(contracts)
    served = served and worth_pinning(served, contracts, approved.offer)
    gains = (
        {feature for era, own in served.features.items() for feature in own - approved.offer.features[era]}
        if served
        else ()
    )
    names = ", ".join(sorted(".".join(feature) for feature in gains))
    return [f"`approve` would also pin these capabilities: {names}."] if names else []
