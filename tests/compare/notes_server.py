"""Read-only tools over a fixed list of notes, for tests that change one handler at a time."""

import json
import sys

NOTES = ["Buy milk", "Call Ann", "x marks the spot"]


def search(query):
    notes = [*NOTES, f"About {query.swapcase()}"]  # So that a handful of made-up calls find something.
    hits = [note for note in notes if query.lower() in note.lower()]

    return {"hits": hits, "query": query}


def count(query):
    return {"count": len(NOTES), "unit": "notes"}


def echo(query):
    return {"said": query}


TOOLS = {"search": search, "count": count, "echo": echo}
SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


def call(name, arguments):
    try:
        text = json.dumps(TOOLS[name](str(arguments["query"])))
    except (KeyError, ValueError) as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}
    return {"content": [{"type": "text", "text": text}]}


def respond(method, params):
    if method == "tools/call":
        return call(params["name"], params.get("arguments", {}))
    tools = [{"name": name, "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}} for name in TOOLS]
    info = {"name": "notes", "version": "1.0.1"}
    greeting = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
    return {"initialize": greeting, "tools/list": {"tools": tools}}.get(method, {})


for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" in request and "method" in request:
        result = respond(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
