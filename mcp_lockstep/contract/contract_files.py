"""Making a Contract from a saved file in any accepted form, or from the lists of a live server.

The pytest plugin runs this in the user's own environment, so it imports no other library.

People save lists from JSON-RPC replies, from an SDK's objects, and from requests to a model's API.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

from mcp_lockstep import documents
from mcp_lockstep.config import Config
from mcp_lockstep.contract.model import CLIENT_NEEDS, KEYS, SUBJECTS, Contract, Entry, Offer, offer_in
from mcp_lockstep.documents import Document, Pointer
from mcp_lockstep.documents.json_parser import parse_json
from mcp_lockstep.documents.walk import values
from mcp_lockstep.errors import InputError
from mcp_lockstep.json_schema.structure import SIZES, TYPE_NAMES, map_subschemas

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


def _folded(key: str) -> str:
    return key.replace("_", "").lower()


def _by_folded(names: str) -> dict[str, str]:
    return {_folded(name): name for name in names.split()}


# Each table below goes by folded keys, so that `input_schema` and `InputSchema` are `inputSchema`.
_ENVELOPES: Final = ("result", "toolconfig", "config")
_LISTS: Final = _by_folded(" ".join(KEYS)) | {"functions": "tools", "functiondeclarations": "tools"}
_TOOL_WRAPPERS: Final = ("function", "toolspec")
_SCHEMAS: Final = {
    **dict.fromkeys(("inputschema", "parameters", "parametersjsonschema", "paramsjsonschema"), "inputSchema"),
    **dict.fromkeys(("outputschema", "response", "responsejsonschema"), "outputSchema"),
}
_MEMBERS: Final = _by_folded(
    "name title description annotations execution icons arguments required uri uriTemplate mimeType size "
    "readOnlyHint destructiveHint idempotentHint openWorldHint taskSupport lastModified audience priority "
    "src sizes theme _meta"
)
# These tell a model's API how to use a tool, and say nothing about the tool.
_API_SETTINGS: Final = ("type", "strict", "cachecontrol", "deferloading")
_GEMINI_KEYWORDS: Final = _by_folded(f"anyOf additionalProperties {' '.join(SIZES)}") | {
    "defs": "$defs",
    "ref": "$ref",
}
_MESSAGE_LINE: Final = re.compile(r"(?:data: ?)?(\{.*\})|data:|(?:event|id|retry|):.*|")


@dataclass(frozen=True)
class Saved:
    """One object of the file, with its place."""

    at: Pointer
    data: Any


def read_saved(path: Path) -> Document:
    """Read a saved file. One message a line, as from stdio or an event stream, is read as a list."""
    text = documents.read_text(path)
    lines = [_MESSAGE_LINE.fullmatch(line.strip()) for line in text.split("\n")]
    messages = [line[1] or "" for line in lines if line]
    if not all(lines) or sum(map(bool, messages)) < (1 if re.search(r"(?m)^data:", text) else 2):
        return documents.read(path)
    joined = "\n".join(message and f"{message}," for message in messages).rstrip(",\n")
    return parse_json(f"[{joined}]", documents.display(path))


def unwrapped(saved: Saved) -> Saved:
    """The content of a saved object, without the replies or requests that wrap it."""
    while isinstance(saved.data, dict) and not _list_keys(saved.data):
        key = next((key for key in saved.data if _folded(key) in _ENVELOPES and saved.data[key]), None)
        if key is None:
            break
        saved = Saved([*saved.at, key], saved.data[key])
    return saved


def saved_lists(document: Document) -> dict[str, list[Saved]]:
    """The entries of each list in the file. Raises InputError for what cannot be a whole list."""
    lists: dict[str, list[Saved]] = {}
    unfinished: dict[str, Pointer | None] = {}
    for page in _pages(document):
        for kind, listed in _lists_on(page):
            if not isinstance(listed.data, list):
                raise document.error(listed.at, "must be a list")
            if kind in lists and not unfinished[kind]:
                raise document.error(listed.at, f"the file already has a whole list of {kind}; keep only one")
            lists.setdefault(kind, []).extend(_entries(document, kind, listed))
            unfinished[kind] = _cursor_on(page)
    for kind, cursor in unfinished.items():
        if cursor:
            advice = "save every page in one list, or use `mcp-lockstep snapshot`, which reads them all"
            raise document.error(cursor, f"more {kind} follow this page; {advice}")
    if not lists:
        raise document.error(
            unwrapped(Saved([], document.data)).at,
            'not a contract: expected {"tools": [...]}, a list of tools or {"result": ...}',
        )
    if not any(_is_foreign(kind, entry) for kind, entries in lists.items() for entry in entries):
        return lists
    return {
        kind: [_in_protocol_spelling(document, kind, entry) for entry in entries]
        for kind, entries in lists.items()
    }


def _pages(document: Document) -> list[Saved]:
    whole = unwrapped(Saved([], document.data))
    parts = _items(whole) if isinstance(whole.data, list) else []
    pages = [unwrapped(part) for part in parts] if parts and all(map(_is_page, parts)) else [whole]
    for page in pages:
        if isinstance(page.data, dict) and page.data.get("error") and not _list_keys(page.data):
            raise document.error([*page.at, "error"], "this is an error reply, not a list of tools")
    return pages


def _is_page(part: Saved) -> bool:
    """Whether a part is a message or a list result, and not one of Gemini's groups of tools."""
    if not isinstance(part.data, dict) or "name" in part.data:
        return False
    return any(_folded(key) in ("jsonrpc", "result", *map(_folded, KEYS)) for key in part.data)


def _list_keys(data: dict[str, Any]) -> list[str]:
    return [key for key in data if _folded(key) in _LISTS and (key == "tools" or data[key] is not None)]


def _lists_on(page: Saved) -> Iterator[tuple[str, Saved]]:
    if isinstance(page.data, list):
        yield "tools", page
    elif isinstance(page.data, dict):
        for key in _list_keys(page.data):
            yield _LISTS[_folded(key)], Saved([*page.at, key], page.data[key])


def _cursor_on(page: Saved) -> Pointer | None:
    for key, value in page.data.items() if isinstance(page.data, dict) else ():
        if (_folded(key) == "nextcursor" and value is not None) or (_folded(key) == "hasmore" and value):
            return [*page.at, key]
    return None


def _items(listed: Saved) -> list[Saved]:
    return [Saved([*listed.at, index], item) for index, item in enumerate(listed.data)]


def _entries(document: Document, kind: str, listed: Saved) -> list[Saved]:
    if kind != "tools":
        return _items(listed)
    tools = [tool for item in _items(listed) for tool in _tools_in(item)]
    if listed.data and not tools:
        raise document.error(
            listed.at, "holds only what is built into a model's API, and no tool of a server"
        )
    return tools


def _tools_in(item: Saved) -> Iterator[Saved]:
    """The tools in a list item, without the wrappers and built-in tools that a model's API adds."""
    if not isinstance(item.data, dict) or "inputSchema" in item.data:
        yield item
        return
    for key, inner in item.data.items():
        if _folded(key) in _TOOL_WRAPPERS and isinstance(inner, dict):
            yield Saved([*item.at, key], inner)
            return
        if _LISTS.get(_folded(key)) == "tools" and isinstance(inner, list):
            yield from (tool for part in _items(Saved([*item.at, key], inner)) for tool in _tools_in(part))
            return
    if not _is_built_in(item.data):
        yield item


def _is_built_in(tool: Entry) -> bool:
    """Whether a tool is built into a model's API, as `{"type": "web_search"}` or `{"googleSearch": {}}`."""
    keys = {_folded(key) for pointer, _ in values(tool) for key in pointer if isinstance(key, str)}
    if keys & {"description", "properties", *_SCHEMAS}:
        return False
    if isinstance(tool.get("type"), str):
        return tool["type"] not in ("function", "custom")
    return bool(tool) and "name" not in keys and all(isinstance(part, dict | None) for part in tool.values())


def _is_foreign(kind: str, entry: Saved) -> bool:
    """Whether an SDK or a model's API spelled an entry. A server's own mistakes are kept for lint."""
    data = entry.data
    if not isinstance(data, dict):
        return False
    is_dumped = bool(data.keys() & {"meta", "_meta"}) and None in data.values()
    if kind != "tools" or is_dumped:
        return is_dumped or KEYS[kind] not in data
    is_wrapped = any(_folded(str(key)) in (*_TOOL_WRAPPERS, "functiondeclarations") for key in entry.at)
    if "inputSchema" in data:
        return is_wrapped
    return is_wrapped or "type" in data or "name" not in data or bool(_schema_like(data))


def _schema_like(tool: Entry) -> list[str]:
    """The keys that may hold a tool's arguments, in a tool that has no `inputSchema`."""
    known = (*_MEMBERS.keys() - {"arguments"}, "properties", "outputschema", "clientneeds")
    return [
        key
        for key, value in tool.items()
        if _folded(key) not in known
        and (isinstance(value, dict | list) or re.search("schema|param|args", _folded(key)))
    ]


def _in_protocol_spelling(document: Document, kind: str, entry: Saved) -> Saved:
    if not isinstance(entry.data, dict) or _folded(KEYS[kind]) not in map(_folded, entry.data):
        return entry
    spelt: Entry = {}
    for key, value in entry.data.items():
        if value is None or (kind == "tools" and _folded(key) in _API_SETTINGS):
            continue
        if side := kind == "tools" and _SCHEMAS.get(_folded(key)):
            if not isinstance(value, dict):
                raise document.error([*entry.at, key], "must be a JSON Schema, as an object")
            declared = "functiondeclarations" in (_folded(str(part)) for part in entry.at)
            is_gemini = value.get("type") == "OBJECT" or (declared and "json" not in _folded(key))
            schema = value["json"] if value.keys() == {"json"} else value  # Bedrock wraps it.
            spelt[side] = _from_gemini(schema) if is_gemini else schema
        else:
            spelt |= _with_protocol_keys({key: value})
    if kind == "tools" and spelt.keys().isdisjoint(("inputSchema", "properties", "required")):
        for key in _schema_like(spelt):
            cause = "may hold the tool's arguments, in a form that is not read; save them as `inputSchema`"
            raise document.error([*entry.at, key], cause)
        spelt["inputSchema"] = {"type": "object"}  # A model's API lets a tool without arguments leave it out.
    return Saved(entry.at, spelt)


def _with_protocol_keys(value: Any) -> Any:
    """A value with the protocol's keys and no nulls. What the protocol does not define stays as it is."""
    if isinstance(value, list):
        return [_with_protocol_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    named = {_MEMBERS.get(_folded(key), str(key)): part for key, part in value.items() if part is not None}
    return {
        key: _with_protocol_keys(part) if _folded(key) in _MEMBERS.keys() - {"meta"} else part
        for key, part in named.items()
    }


def _from_gemini(schema: Any) -> Any:
    """JSON Schema from Gemini's form: types in capitals, `nullable`, snake case and sizes as text."""
    if not isinstance(schema, dict):
        return schema
    spelt: dict[str, Any] = {
        _GEMINI_KEYWORDS.get(_folded(key), str(key)): value
        for key, value in schema.items()
        if value is not None and _folded(key) not in ("nullable", "propertyordering")
    }
    spelt |= {key: int(spelt[key]) for key in SIZES if re.fullmatch(r"\d{1,19}", str(spelt.get(key)))}
    if isinstance(spelt.get("$ref"), str):
        spelt["$ref"] = spelt["$ref"].replace("#/defs/", "#/$defs/")
    if isinstance(spelt.get("type"), str):
        spelt["type"] = spelt["type"].lower()
    spelt = map_subschemas(spelt, _from_gemini)
    if not schema.get("nullable"):
        return spelt
    notes = {key: spelt.pop(key) for key in ("title", "description", "default") if key in spelt}
    return {**notes, "anyOf": [spelt, {"type": "null"}]}
