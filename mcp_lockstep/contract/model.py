"""What a server offers, in the shape of the wire and as a file, and contracts that pin only some tools."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Final

from mcp_lockstep.documents import Document, Pointer
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.eras import ERAS, Era
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import Finding
from mcp_lockstep.json_schema.structure import map_subschemas
from mcp_lockstep.rules import Rule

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


Entry = dict[str, Any]

# Each list by its name on the wire, with the field that tells its entries apart.
KEYS: Final = {"tools": "name", "prompts": "name", "resources": "uri", "resourceTemplates": "uriTemplate"}

NOUNS: Final = dict(zip(KEYS, ("tool", "prompt", "resource", "resource template"), strict=True))
# For each list, the field of a Finding that names one of its entries.
SUBJECTS: Final = dict(zip(KEYS, ("tool", "prompt", "resource", "resource"), strict=True))

_MAIN_KEYS: Final = (
    "name",
    CLIENT_NEEDS,
    "uri",
    "uriTemplate",
    "title",
    "description",
    "type",
    "inputSchema",
    "outputSchema",
)
_WIDTH: Final = 100
_BEYOND_ASCII: Final = re.compile(r"[^\x00-\x7e]")


@dataclass(frozen=True)
class Contract:
    """A server's lists, in the order they came. Duplicates and invalid schemas stay, for lint to name."""

    tools: tuple[Entry, ...] = ()
    prompts: tuple[Entry, ...] = ()
    resources: tuple[Entry, ...] = ()
    resource_templates: tuple[Entry, ...] = ()
    short: frozenset[str] = frozenset()
    """Tools written in the short form. Their `inputSchema` holds only names, required lists and types."""
    offer: Offer | None = None
    """Capabilities, instructions and hidden tools. None if the contract pins only the lists."""
    pinned: frozenset[str] = frozenset()
    """The tools of a partial contract, which lets the rest of the server change. Otherwise empty."""
    document: Document | None = field(default=None, compare=False, repr=False)
    pointers: Mapping[tuple[str, str], Pointer] = field(default_factory=dict, compare=False, repr=False)
    """Where each entry stands in the document, by list and key."""

    def lists(self) -> dict[str, tuple[Entry, ...]]:
        """The four lists, by their names on the wire."""
        return dict(
            zip(KEYS, (self.tools, self.prompts, self.resources, self.resource_templates), strict=True)
        )

    def by_key(self, kind: str = "tools") -> dict[str, Entry]:
        """One list by name, URI or URI template. Of duplicates, the first counts."""
        entries: dict[str, Entry] = {}
        for entry in self.lists()[kind]:
            entries.setdefault(key_of(kind, entry), entry)
        return entries

    def subjects(self) -> list[tuple[str, str]]:
        """What each entry is and its key, as in `("resource", "notes://{id}")`."""
        return [(subject, key) for kind, subject in SUBJECTS.items() for key in self.by_key(kind)]

    def only(self, wanted: Callable[[str, str], bool]) -> "Contract":
        """This contract with only the entries and hidden tools for which `wanted(subject, key)` holds."""

        def kept(kind: str, entries: Iterable[Entry]) -> tuple[Entry, ...]:
            return tuple(entry for entry in entries if wanted(SUBJECTS[kind], key_of(kind, entry)))

        offer = self.offer and replace(self.offer, tools=kept("tools", self.offer.tools))
        return replace(self._with_lists(kept), offer=offer)

    def plus(self, other: "Contract") -> "Contract":
        """This contract, plus the entries of the other that it lacks."""

        def joined(kind: str, entries: Iterable[Entry]) -> tuple[Entry, ...]:
            own = self.by_key(kind)
            return (*entries, *(entry for key, entry in other.by_key(kind).items() if key not in own))

        return self._with_lists(joined)

    def _with_lists(self, change: Callable[[str, Iterable[Entry]], tuple[Entry, ...]]) -> "Contract":
        tools, prompts, resources, templates = (change(*listed) for listed in self.lists().items())
        return replace(self, tools=tools, prompts=prompts, resources=resources, resource_templates=templates)

    def with_hidden_tools(self) -> "Contract":
        """This contract without its offer. Tools that only a capable client is shown join the others."""
        return replace(self, tools=(*self.tools, *self.offer.tools), offer=None) if self.offer else self

    def shown_to_all(self, tools: Iterable[Entry]) -> list[Entry]:
        """What a capable client lists, such as the Inspector, without the tools known to be hidden."""
        return [tool for tool in tools if not self.offer or key_of("tools", tool) not in self.offer.needs]

    def place(self, kind: str, key: str, pointer: Pointer = ()) -> dict[str, Any]:
        """A finding's `file` and `line`, as in `place("tools", "find", ["inputSchema", "required"])`.

        Empty if the entry was not read from a file.
        """
        if self.document is None or (kind, key) not in self.pointers:
            return {}
        if kind == "tools" and key in self.short and tuple(pointer[:1]) == ("inputSchema",):
            pointer = pointer[1:]
        return {"file": self.document.name, "line": self.document.line([*self.pointers[kind, key], *pointer])}


def key_of(kind: str, entry: Entry) -> str:
    """An entry's name, URI or URI template, as text even if a faulty server sent something else."""
    key = entry.get(KEYS[kind], "")
    return key if isinstance(key, str) else json.dumps(key, sort_keys=True)


def is_read_only(tool: Entry) -> bool:
    """Whether a tool has `readOnlyHint`. `destructiveHint`, a default of mcp-go, then means nothing."""
    hints = tool.get("annotations")
    return isinstance(hints, dict) and hints.get("readOnlyHint") is True


def is_visible_to_model(tool: Mapping[str, Any]) -> bool:
    """MCP Apps hides a listed tool from the model if its visibility does not hold "model"."""
    match tool:
        case {"_meta": {"ui": {"visibility": list(audiences)}}}:
            return "model" in audiences
    return True


def dumps(contract: Contract) -> str:
    """The contract as a file: the same bytes in whatever order the server listed things."""
    lists: dict[str, Any] = {"partial": True} if contract.pinned else {}
    lists |= offer_keys(contract.offer) if contract.offer else {}
    for kind, entries in contract.with_hidden_tools().lists().items():
        tidy = [(key_of(kind, entry), _tidy_entry(kind, entry, contract)) for entry in entries]
        if tidy or kind == "tools":
            lists[kind] = [
                entry for _, entry in sorted(tidy, key=lambda pair: (pair[0], json.dumps(pair[1])))
            ]
    # An invisible character could hide an instruction to the model from the person who reviews the file.
    return _BEYOND_ASCII.sub(_escape_invisible, _layout(lists, "")) + "\n"


def without_state(resource: Entry) -> Entry:
    """A resource without what follows its content from run to run: its size and time of change."""
    entry = {name: value for name, value in resource.items() if name != "size"}
    if isinstance(notes := entry.get("annotations"), dict) and "lastModified" in notes:
        entry["annotations"] = {name: value for name, value in notes.items() if name != "lastModified"}
    return entry


def _tidy_entry(kind: str, entry: Entry, contract: Contract) -> Entry:
    if kind != "tools":
        return _main_keys_first(_sort_keys(without_state(entry)))
    tool = _sort_keys(entry)
    for side in ("inputSchema", "outputSchema"):
        if side in tool:
            tool[side] = _tidy_schema(tool[side])
    if key_of(kind, entry) in contract.short:
        schema = tool.pop("inputSchema")
        tool["required"] = schema["required"]
        tool["properties"] = {
            name: {"types": argument["type"]} if argument else {}
            for name, argument in schema["properties"].items()
        }
    if contract.offer and (needs := contract.offer.needs.get(key_of(kind, entry))):
        tool[CLIENT_NEEDS] = list(needs)
    return _main_keys_first(tool)


def _tidy_schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    tidy = map_subschemas(schema, _tidy_schema)
    for keyword in ("required", "type", "enum"):  # These are sets, which servers list in any order.
        if isinstance(tidy.get(keyword), list):
            tidy[keyword] = sorted(tidy[keyword], key=_value_order)
    return _main_keys_first(tidy)


def _value_order(value: Any) -> tuple[bool, float, str]:
    return value is None, value if isinstance(value, int | float) else 0, json.dumps(value)


def _sort_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _sort_keys(value[name]) for name in sorted(value)}
    return [_sort_keys(item) for item in value] if isinstance(value, list) else value


def _main_keys_first(entry: Entry) -> Entry:
    """An entry with the keys that a reader looks for first at the top."""
    return {name: entry[name] for name in _MAIN_KEYS if name in entry} | entry


def _layout(value: Any, indent: str) -> str:
    """Indented JSON, with a short list of plain values on one line."""
    if not value or not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    inner = indent + "  "
    if isinstance(value, dict):
        lines = [f"{inner}{_layout(name, '')}: {_layout(field, inner)}" for name, field in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    parts = [_layout(item, inner) for item in value]
    if len(indent) + len(line := ", ".join(parts)) < _WIDTH and "\n" not in line:
        return f"[{line}]"
    return "[\n" + ",\n".join(inner + part for part in parts) + f"\n{indent}]"


def _escape_invisible(match: re.Match[str]) -> str:
    character = match.group()
    return character if character.isprintable() else json.dumps(character)[1:-1]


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
