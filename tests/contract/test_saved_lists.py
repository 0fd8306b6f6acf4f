"""Lists as SDKs, model APIs and the wire spell them."""

import json

import mcp_types
import pytest

from mcp_lockstep.contract.contract_files import contract_from_lists, load_contract
from mcp_lockstep.contract.diff import diff
from mcp_lockstep.contract.lint import lint
from mcp_lockstep.errors import InputError

ABOUT = {"name": "find", "description": "Finds notes."}
PING = {"name": "ping", "description": "Answers.", "inputSchema": {"type": "object"}}


def schema(*required):
    tags = {"type": "array", "items": {"type": "string"}, "maxItems": 3, "description": "Tags."}
    limit = {"anyOf": [{"type": "integer"}, {"type": "null"}], "description": "How many."}
    return {"type": "object", "properties": {"tag_names": tags, "limit": limit}, "required": list(required)}


def gemini(schema):
    tags = {"type": "ARRAY", "items": {"type": "STRING"}, "max_items": "3", "description": "Tags."}
    limit = {"type": "INTEGER", "nullable": True, "description": "How many.", "any_of": None}
    return {**schema, "type": "OBJECT", "properties": {"tag_names": tags, "limit": limit}}


def wire(schema):
    return {**ABOUT, "inputSchema": schema}


def reply(*tools, **more):
    return {"jsonrpc": "2.0", "id": 1, "result": {"tools": list(tools), **more}}


FORMS = {
    "model_dump": lambda s: mcp_types.ListToolsResult(tools=[wire(s)]).model_dump(),
    "by_alias": lambda s: mcp_types.ListToolsResult(tools=[wire(s)]).model_dump(by_alias=True),
    "exclude_none": lambda s: [mcp_types.Tool(**wire(s)).model_dump(exclude_none=True)],
    "python-sdk-1": lambda s: {
        "meta": None,
        "nextCursor": None,
        "tools": [{**wire(s), "title": None, "meta": None}],
    },
    "pascal-case": lambda s: {
        "Tools": [{"Name": "find", "Description": ABOUT["description"], "InputSchema": s}]
    },
    "openai-chat": lambda s: [{"type": "function", "function": {**ABOUT, "parameters": s, "strict": False}}],
    "openai-functions": lambda s: {"model": "m", "functions": [{**ABOUT, "parameters": s}]},
    "openai-responses": lambda s: {
        "tools": [{"type": "web_search"}, {"type": "function", **ABOUT, "parameters": s}]
    },
    "openai-mcp": lambda s: [
        {"type": "mcp_list_tools", "tools": [{**ABOUT, "input_schema": s, "annotations": None}]}
    ],
    "anthropic": lambda s: [
        {"type": "web_search_20250305", "name": "web_search"},
        {**ABOUT, "input_schema": s, "cache_control": {"type": "ephemeral"}},
    ],
    "gemini": lambda s: [
        {"googleSearch": {}},
        {"functionDeclarations": [{**ABOUT, "parameters": gemini(s)}]},
    ],
    "gemini-lower-case": lambda s: {
        "functionDeclarations": [{**ABOUT, "parameters": {**gemini(s), "type": "object"}}]
    },
    "gemini-json-schema": lambda s: {
        "function_declarations": [{**ABOUT, "parameters": None, "parameters_json_schema": s}]
    },
    "bedrock": lambda s: {
        "toolConfig": {"tools": [{"toolSpec": wire({"json": s})}, {"cachePoint": {"type": "default"}}]}
    },
    "pages": lambda s: [reply(nextCursor="2"), reply(wire(s))],
    "stdio": lambda s: (
        f'{{"jsonrpc": "2.0", "id": 0, "result": {{"capabilities": {{}}}}}}\n{json.dumps(reply(wire(s)))}\n'
    ),
    "event-stream": lambda s: f"event: message\r\nid: 1\r\ndata: {json.dumps(reply(wire(s)))}\r\n\r\n",
}


@pytest.fixture
def load(tmp_path):
    def load(saved):
        (tmp_path / "saved.json").write_text(saved if isinstance(saved, str) else json.dumps(saved, indent=1))
        return load_contract(tmp_path / "saved.json")

    return load


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_list_means_what_the_server_sent(load, form):
    sent = contract_from_lists({"tools": [wire(schema())]})
    old, new = load(FORMS[form](schema())), load(FORMS[form](schema("tag_names")))
    assert old.tools == sent.tools
    assert lint(old) == lint(sent)
    assert [(each.level, each.tool, each.path) for each in diff(old, new)] == [
        ("breaking", "find", "tag_names")
    ]


def test_a_dump_gives_back_every_member_of_every_list(load):
    icons = [{"src": "https://example.com/a.png", "mimeType": "image/png"}]
    nullable = {"type": "object", "properties": {"max_items": {"default": None}}}
    lists = {
        "tools": [
            wire(nullable)
            | {"outputSchema": nullable, "annotations": {"readOnlyHint": True}, "icons": icons}
            | {"execution": {"taskSupport": "optional"}, "_meta": {"mime_type": None}}
        ],
        "prompts": [{"name": "p", "arguments": [{"name": "a", "required": True}]}],
        "resources": [{"name": "r", "uri": "note://1", "mimeType": "text/plain"}],
        "resourceTemplates": [{"name": "t", "uriTemplate": "note://{id}"}],
    }
    results = ("ListToolsResult", "ListPromptsResult", "ListResourcesResult", "ListResourceTemplatesResult")
    dumps = [getattr(mcp_types, name).model_validate(lists).model_dump() for name in results]
    assert load(dumps) == contract_from_lists(lists)


def test_a_function_may_leave_out_its_parameters(load):
    bare = {"type": "function", "function": {"name": "ping", "description": "Answers."}}
    assert load([bare]).tools == (PING,)


def test_a_servers_own_misspellings_are_kept_for_lint(load):
    sent = {**PING, "title": None, "annotations": {"read_only_hint": True}, "parameters": {}}
    assert load([sent]).tools == (sent,)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (reply(PING, nextCursor="2"), "result.nextCursor: more tools follow this page"),
        ({"tools": [PING], "next_cursor": ""}, "next_cursor: more tools follow"),
        ([reply(PING, nextCursor="2"), reply(nextCursor="3")], r"\[1\].result.nextCursor: more tools"),
        ([reply(PING), reply(PING)], "already has a whole list of tools"),
        ([reply(PING, nextCursor="2"), {"jsonrpc": "2.0", "error": {"code": -1}}], "an error reply"),
        ({"result": {"content": []}}, "not a contract"),
        ([{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}], "not a contract"),
        ([{**ABOUT, "args_schema": schema()}], "args_schema: may hold the tool's arguments"),
        ([{**ABOUT, "arguments": [{"name": "q"}]}], "arguments: may hold the tool's arguments"),
        ([{**ABOUT, "parameters": json.dumps(schema())}], "parameters: must be a JSON Schema"),
        ([{"tool": PING}], "must be an object with a 'name'"),
        ([{"type": "mcp", "server_label": "notes"}], "no tool of a server"),
    ],
)
def test_what_cannot_be_a_whole_list_is_refused_with_its_cause(load, saved, cause):
    with pytest.raises(InputError, match=cause):
        load(saved)
