"""What a contract may pin beside the lists that any client is shown, and how that is spelled in its file."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Final

from mcp_lockstep.documents import Document, Pointer
from mcp_lockstep.eras import ERAS, Era

Feature = tuple[str, ...]
"""A capability, or a part of one: `("resources", "subscribe")`."""

CLIENT_NEEDS: Final = "clientNeeds"
"""The key that marks a tool in the file as shown only to a client with one of these capabilities."""

# The settings of an entry in these are its vendor's own, so only its name is pinned.
_VENDOR_COLLECTIONS: Final = ("experimental", "extensions")
_BOOLEAN_FEATURES: Final = ("listChanged", "subscribe")


@dataclass(frozen=True)
class Offer:
    """What a contract may pin beside the lists that every client is shown."""

    features: Mapping[Era, frozenset[Feature]]
    instructions: str | None = ""
    """None if the instructions are not pinned, because they differ between servers, eras or starts."""
    tools: tuple[dict[str, Any], ...] = ()
    """The hidden tools, which only a capable client is shown."""
    needs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each hidden tool, the client capabilities of which any one is enough."""


def features_of(capabilities: Any, above: Feature = ()) -> frozenset[Feature]:
    return frozenset(_features(capabilities, above))


def _features(capabilities: Any, above: Feature) -> Iterator[Feature]:
    for name, value in capabilities.items() if isinstance(capabilities, dict) else ():
        if value is not True and not isinstance(value, dict):
            continue
        if above or name not in _VENDOR_COLLECTIONS:
            yield (*above, name)
        if not above or above[0] not in _VENDOR_COLLECTIONS:
            yield from _features(value, (*above, name))


def offer_in(document: Document, at: Pointer, data: Mapping[str, Any]) -> Offer:
    """A file's offer, without its tools. `data` is the object that holds the lists, and `at` its place."""
    by_era = data.get("eraCapabilities", {})
    if not isinstance(data["capabilities"], dict):
        raise document.error([*at, "capabilities"], 'must be an object, like {"tools": {}}')
    if not isinstance(by_era, dict) or any(
        era not in ERAS or not isinstance(by_era[era], dict) for era in by_era
    ):
        raise document.error(
            [*at, "eraCapabilities"], "must hold an object for legacy, for modern or for both"
        )
    if not isinstance(instructions := data.get("instructions", ""), str | None):
        raise document.error([*at, "instructions"], "must be text, or null to leave them unpinned")
    common = features_of(data["capabilities"])
    features = {era: common | features_of(by_era.get(era)) for era in ERAS}
    # The modern era has tasks as an extension, and no such capability.
    features["modern"] = frozenset(feature for feature in features["modern"] if feature[0] != "tasks")
    return Offer(features, instructions)


def offer_keys(offer: Offer) -> dict[str, Any]:
    """An offer as the keys of a contract file, without its tools."""
    common = frozenset.intersection(*offer.features.values())
    keys: dict[str, Any] = {"capabilities": _as_capabilities(common)}
    if by_era := {
        era: _as_capabilities(own - common)
        for era in ERAS
        if (own := offer.features.get(era, common)) != common
    }:
        keys["eraCapabilities"] = by_era
    return keys | ({} if offer.instructions == "" else {"instructions": offer.instructions})


def _as_capabilities(features: Iterable[Feature]) -> dict[str, Any]:
    capabilities: dict[str, Any] = {}
    for *above, name in sorted(features):
        parent = capabilities
        for step in above:
            parent = parent.setdefault(step, {})
        parent[name] = True if len(above) == 1 and name in _BOOLEAN_FEATURES else {}
    return capabilities
