"""Making a Contract from a file in any accepted envelope, or from the lists of a live server.

The pytest plugin runs this in the user's own environment, so it imports no other library.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.config import Config
from mcp_lockstep.contract.model import KEYS, SUBJECTS, Contract, Entry
from mcp_lockstep.contract.offer import CLIENT_NEEDS, Offer, offer_in
from mcp_lockstep.contract.saved_lists import Saved, read_saved, saved_lists, unwrapped
from mcp_lockstep.documents import Document, Pointer
from mcp_lockstep.errors import InputError
from mcp_lockstep.json_schema.keywords import TYPE_NAMES

_ANY_TYPE: Final[dict[str, Any]] = {"types": []}


def load_contract(path: Path) -> Contract:
    return contract_from_document(read_saved(Path(path)))


def refuse_unknown_tools(config: Config, known: Iterable[Contract]) -> None:
    """Raise if lockstep.yml names an entry that is neither in `known` nor in a contract on disk."""
    if config.mentions:
        files = {config.contract, *(identity.contract for identity in config.identities.values())}
        files |= {server.contract for server in config.servers.values() if server.contract}
        others = filter(Path.exists, files)
        names: dict[str, set[str]] = {subject: set() for subject in SUBJECTS.values()}
        for contract in (*known, *map(load_contract, others)):
            for subject, name in contract.with_hidden_tools().subjects():
                names[subject].add(name)
        if mistakes := config.name_mistakes(names):
            raise InputError("\n".join(mistakes))


def contract_from_lists(lists: Mapping[str, Any]) -> Contract:
    """A contract from `{"tools": [...], "prompts": [...], ...}`, without entries that are not objects."""

    def entries(listed: Any) -> tuple[Entry, ...]:
        return tuple(e for e in listed if isinstance(e, dict)) if isinstance(listed, list | tuple) else ()

    tools, prompts, resources, templates = (entries(lists.get(kind)) for kind in KEYS)
    return Contract(tools, prompts, resources, templates)


def contract_from_document(document: Document) -> Contract:
    lists: dict[str, list[Entry]] = {}
    pointers: dict[tuple[str, str], Pointer] = {}
    short = set()
    for kind, saved in saved_lists(document).items():
        entries = lists[kind] = [entry.data for entry in saved]
        for entry in saved:
            if not isinstance(entry.data, dict) or not isinstance(entry.data.get(KEYS[kind]), str):
                raise document.error(entry.at, f"must be an object with a {KEYS[kind]!r} that is text")
            pointers.setdefault((kind, entry.data[KEYS[kind]]), tuple(entry.at))
        if kind == "tools":
            for index in _short_tools(entries):
                entries[index] = _expand_short_tool(document, saved[index].at, entries[index])
                short.add(entries[index]["name"])
    whole = unwrapped(Saved([], document.data))
    at, data = whole.at, whole.data
    contract = replace(
        contract_from_lists(lists), short=frozenset(short), document=document, pointers=pointers
    )
    partial = data.get("partial", False) if isinstance(data, dict) else False
    if not isinstance(partial, bool) or (
        partial and {subject for subject, _ in contract.subjects()} != {"tool"}
    ):
        raise document.error([*at, "partial"], "must be false, or true in a contract of tools alone")
    contract = replace(contract, pinned=frozenset(contract.by_key() if partial else ()))
    pins_offer = isinstance(data, dict) and data.get("capabilities") is not None
    return _with_offer(contract, document, offer_in(document, at, data)) if pins_offer else contract


def _with_offer(contract: Contract, document: Document, offer: Offer) -> Contract:
    """The contract with its offer, into which the tools that are marked `clientNeeds` move."""
    needs = {name: tool[CLIENT_NEEDS] for name, tool in contract.by_key().items() if CLIENT_NEEDS in tool}
    for name, named in needs.items():
        if not named or not isinstance(named, list) or not all(isinstance(need, str) for need in named):
            place = [*contract.pointers["tools", name], CLIENT_NEEDS]
            raise document.error(place, 'must list client capabilities, like ["elicitation"]')
    hidden = tuple(
        {key: value for key, value in tool.items() if key != CLIENT_NEEDS}
        for tool in contract.tools
        if tool["name"] in needs
    )
    offer = replace(offer, tools=hidden, needs={name: tuple(named) for name, named in needs.items()})
    return replace(contract, tools=tuple(t for t in contract.tools if t["name"] not in needs), offer=offer)


def _short_tools(tools: list[Entry]) -> list[int]:
    # Among full tools, a bare name is a tool that lost its schema, which lint reports.
    any_full = any("inputSchema" in tool for tool in tools)
    return [
        index
        for index, tool in enumerate(tools)
        if "inputSchema" not in tool
        and ("required" in tool or "properties" in tool or (len(tool) == 1 and not any_full))
    ]


def _expand_short_tool(document: Document, pointer: Pointer, tool: Entry) -> Entry:
    """A tool of the short form in the wire's shape."""
    required, properties = tool.get("required", []), tool.get("properties", {})
    if not isinstance(required, list) or not all(isinstance(name, str) for name in required):
        raise document.error([*pointer, "required"], "must be a list of argument names")
    if not isinstance(properties, dict):
        raise document.error([*pointer, "properties"], "must be an object, with a key for each argument")
    properties = dict.fromkeys(required, _ANY_TYPE) | properties
    schema = {
        "type": "object",
        "properties": {
            name: _short_argument(document, [*pointer, "properties", name], argument)
            for name, argument in properties.items()
        },
        "required": required,
    }
    rest = {name: value for name, value in tool.items() if name not in ("required", "properties")}
    return rest | {"inputSchema": schema}


def _short_argument(document: Document, pointer: Pointer, argument: Any) -> dict[str, Any]:
    if not isinstance(argument, dict) or ("type" in argument and "types" not in argument):
        raise document.error(
            pointer, 'a tool without an inputSchema gives each argument as {"types": ["string"]}'
        )
    types = argument.get("types", [])
    if not isinstance(types, list) or not all(name in TYPE_NAMES for name in types):
        raise document.error([*pointer, "types"], f"must be a list of these: {', '.join(TYPE_NAMES)}")
    return {"type": list(dict.fromkeys(types))} if types else {}
