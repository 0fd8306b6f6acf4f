"""A small correct server of both eras. Each word on its command line plants one fault."""

import json
import os
import sys
import time
import traceback
from pathlib import Path

FAULTS = set(sys.argv[1:])
MODERN = "2026-07-28"
META = "io.modelcontextprotocol/"
GITHUB_TOKEN = "ghp" + "_" + "a1B2c3" * 6
JWT = ".".join(["eyJ" + "hbGciOiJIUzI1NiJ9", "eyJ" + "zdWIiOiJhbm4ifQ", "c2lnbmF0dXJl" * 3])
QUERY = "words" if "renamed-argument" in FAULTS else "query"


def tool(name, properties, required, *, read_only=True, **more):
    described = {key: {**schema, "description": f"The {key}."} for key, schema in properties.items()}
    return {
        "name": name,
        "description": f"Does what its name, {name}, says.",
        "inputSchema": {"type": "object", "properties": described, "required": required},
        "annotations": {"readOnlyHint": read_only and "nothing-read-only" not in FAULTS},
        **more,
    }


TOOLS = [
    tool(
        "find_books",
        {
            QUERY: {"type": "string", "maxLength": 40},
            "limit": {"type": "integer", "minimum": 1, "maximum": 50},
            "order": {"type": "string", "enum": ["title", "year"]},
        },
        [QUERY],
        outputSchema={
            "type": "object",
            "properties": {"titles": {"type": "array", "items": {"type": "string"}}},
            "required": ["titles"],
        },
    ),
    tool("get_book", {"title": {"type": "string"}}, ["title"]),
    tool("get_cover", {}, []),
    tool("add_book", {"title": {"type": "string"}}, ["title"], read_only=False),
]
if "remote-reference" in FAULTS:
    TOOLS[0]["outputSchema"]["properties"]["titles"] = {"$ref": "https://example.invalid/titles.json"}
added = []


class ProtocolError(Exception):
    pass


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


def shelf():
    file = Path(os.environ.get("SHELF", "no-shelf"))
    return (file.read_text(encoding="utf-8").splitlines() if file.exists() else []) + added


def fault_in(schema, arguments):
    unchecked = "required-unchecked" in FAULTS and "query" in schema["required"]
    for name in schema["required"]:
        if name not in arguments and not ("nothing-checked" in FAULTS or unchecked):
            return f"{name} is required"
    for name, value in arguments.items():
        wanted = schema["properties"].get(name)
        if wanted is None or "nothing-checked" in FAULTS:
            continue
        if type(value) is not {"string": str, "integer": int}[wanted["type"]]:
            return f"{name} must be of type {wanted['type']}"
        if value not in wanted.get("enum", [value]):
            return f"{name} must be one of {wanted['enum']}"
        if "maxLength" in wanted and len(value) > wanted["maxLength"]:
            return f"{name} is too long"
        top = wanted.get("maximum", 0) - ("bound-off-by-one" in FAULTS) + 9 * ("bound-unchecked" in FAULTS)
        if "maximum" in wanted and not wanted["minimum"] <= value <= top:
            return f"{name} must be between {wanted['minimum']} and {top}"
    return None


def find_books(arguments):
    query = str(arguments.get(QUERY, ""))
    if "optional-demanded" in FAULTS and "limit" not in arguments:
        raise ProtocolError(-32602, "Invalid arguments: limit: Required")
    if "ascii-only" in FAULTS and not query.isascii():
        raise ProtocolError(-32603, "Internal tool error")
    if "dies-on-non-ascii" in FAULTS and not query.isascii():
        sys.exit("cannot decode")
    if "raises-on-empty" in FAULTS and not query:
        return text("string index out of range", isError=True)
    if "result-refused-by-sdk" in FAULTS:
        return text("MCP error -32602: Output validation error: expected array at titles", isError=True)
    if "error-off-schema" in FAULTS:
        return text("The shelf is locked.", isError=True, structuredContent={"reason": "locked"})
    limit = arguments["limit"] if type(arguments.get("limit")) is int else 50
    titles = [title for title in shelf() if query in title][:limit]
    result = text(f"{len(titles)} books match {query}.", structuredContent={"titles": titles})
    if "wrong-structure" in FAULTS:
        result["structuredContent"] = {"titles": "none"}
    if "text-only" in FAULTS:
        del result["structuredContent"]
    if "structure-only" in FAULTS:
        result["content"] = []
    return result


def get_book(arguments):
    title = arguments.get("title")
    if title in shelf():
        return text(f"{title} is on the shelf.")
    if "dies" in FAULTS:
        sys.exit("the shelf fell over")
    if "hangs" in FAULTS:
        time.sleep(600)
    try:
        raise LookupError("no such book")
    except LookupError:
        trace = traceback.format_exc()
    print(trace, file=sys.stderr)
    if "traceback" in FAULTS:
        return text(trace, isError=True)
    if "traceback-as-success" in FAULTS:
        return text(json.dumps({"status": "error", "traceback": trace}))
    if "token-in-error" in FAULTS:
        return text(f"No such book; asked with {GITHUB_TOKEN}", isError=True)
    if "key-in-error" in FAULTS:
        return text(f"No such book; asked with {os.environ['SHELF_KEY']}", isError=True)
    if "throws-not-found" in FAULTS:
        raise ProtocolError(-32603, f"Book {title} not found")
    return text(f"There is no such book: {title}", isError=True)


def get_cover(arguments):
    image = {"type": "image", "data": "R0lGODlhAQABAAAAACw=", "mimeType": "image/gif"}
    image["annotations"] = {"lastModified": "yesterday" if "bad-time" in FAULTS else "2026-01-12T15:00:58Z"}
    if "data-url" in FAULTS:
        image["data"] = "data:image/gif;base64," + image["data"]
    if "huge" in FAULTS:
        image["data"] = image["data"][:16] + "AAAA" * 300_000
    if "asks-the-user" in FAULTS:
        form = {"message": "Which?", "requestedSchema": {"type": "object", "properties": {}}}
        return {
            "resultType": "input_required",
            "inputRequests": {"which": {"method": "elicitation/create", "params": form}},
        }
    note = f"Your session: {JWT}" if "session-token" in FAULTS else "A cover."
    return {"content": [image, {"type": "resource", "resource": {"uri": "books://cover", "text": note}}]}


def add_book(arguments):
    if "second-add-raises" in FAULTS and added:
        raise ProtocolError(-32603, "Internal error")
    added.append(arguments.get("title"))
    return text(f"The shelf holds {len(shelf())}.")


def call_tool(params):
    listed = next((each for each in TOOLS if each["name"] == params.get("name")), None)
    if listed is None:
        raise ProtocolError(-32602, "Unknown tool")
    arguments = params.get("arguments", {})
    record({"tool": listed["name"], "arguments": arguments})
    if fault := fault_in(listed["inputSchema"], arguments):
        if "refuses-by-protocol-error" in FAULTS:
            raise ProtocolError(-32602, fault)
        return text(fault, isError=True)
    return globals()[listed["name"]](arguments)


def get_prompt(params):
    title = params.get("arguments", {}).get("title")
    if params.get("name") != "review" or (title is None and "prompt-unchecked" not in FAULTS):
        raise ProtocolError(-32602, "Only the prompt review exists, and its title is required")
    return {"messages": [{"role": "user", "content": {"type": "text", "text": f"Review {title}."}}]}


def read_resource(params, modern):
    if params.get("uri") != "books://shelf":
        raise ProtocolError(-32602 if modern else -32002, "Resource not found")
    return {"contents": [{"uri": "books://shelf", "mimeType": "text/plain", "text": "\n".join(shelf())}]}


def answer(method, params):
    capabilities = {"tools": {}, "prompts": {}} | ({} if "no-resources" in FAULTS else {"resources": {}})
    info = {"name": "library", "version": "1"}
    revision = params.get("_meta", {}).get(META + "protocolVersion")
    if method == "initialize":
        chosen = "2025-06-18" if params.get("protocolVersion") == "2025-06-18" else "2025-11-25"
        return {"protocolVersion": chosen, "capabilities": capabilities, "serverInfo": info}
    if revision not in (None, MODERN):
        raise ProtocolError(-32022, "Unsupported version", {"supported": [MODERN], "requested": revision})
    if (revision or not legacy) and not (revision and META + "clientCapabilities" in params["_meta"]):
        raise ProtocolError(-32602, "The request lacks its metadata")
    if params.get("cursor") is not None:
        raise ProtocolError(-32602, "Invalid cursor")
    title = {"name": "title", "description": "The book.", "required": True}
    methods = {
        "tools/list": lambda: {"tools": TOOLS},
        "tools/call": lambda: call_tool(params),
        "prompts/list": lambda: {
            "prompts": [{"name": "review", "description": "Review.", "arguments": [title]}]
        },
        "prompts/get": lambda: get_prompt(params),
        "resources/list": lambda: {
            "resources": [{"uri": "books://shelf", "name": "shelf", "description": "All."}]
        },
        "resources/templates/list": lambda: {"resourceTemplates": []},
        "resources/read": lambda: read_resource(params, revision),
    }
    if revision:
        methods["server/discover"] = lambda: {"supportedVersions": [MODERN], "capabilities": capabilities}
    else:
        methods["ping"] = dict
    if method not in methods:
        raise ProtocolError(-32601, "Method not found")
    result = methods[method]()
    if not revision:
        return result
    cache = {} if method in ("tools/call", "prompts/get") else {"ttlMs": 0, "cacheScope": "private"}
    return {"resultType": "complete", "_meta": {META + "serverInfo": info}, **cache, **result}


def record(event):
    if "JOURNAL" in os.environ:
        with Path(os.environ["JOURNAL"]).open("a", encoding="utf-8") as journal:
            print(json.dumps(event), file=journal)


record({"started": True})
if "logs-key" in FAULTS:
    print("starting with", os.environ["SHELF_KEY"], file=sys.stderr, flush=True)
if "reads-at-start" in FAULTS:
    shelf()
legacy = False
for line in sys.stdin.buffer:
    try:
        request = json.loads(line.decode("latin-1" if "latin-1" in FAULTS else "utf-8"))
        reply = {"jsonrpc": "2.0", "id": request["id"]}
        legacy = legacy or request["method"] == "initialize"
    except (ValueError, KeyError, TypeError):
        continue
    try:
        reply["result"] = answer(request["method"], request.get("params", {}))
    except ProtocolError as error:
        reply["error"] = dict(zip(("code", "message", "data"), error.args, strict=False))
    print(json.dumps(reply), flush=True)
