"""A small correct server of both eras. Each word on its command line plants a fault from a public report."""

import base64
import json
import os
import struct
import sys
from pathlib import Path

FAULTS = set(sys.argv[1:])
META = "io.modelcontextprotocol/"
STATE = Path(os.environ["STATE"])
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)
APP = "ui://photos/viewer"
ALBUMS = [f"photos://albums/{number}" for number in range(60)]
session = {"level": None, "capabilities": {}, "lists": 0}


class Refusal(Exception):
    pass


def planted(right, **wrong):
    """The value for whichever of these faults is planted, or else the right one."""
    return next((value for fault, value in wrong.items() if fault in FAULTS), right)


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


def tool(name, properties=(), **more):
    schema = {"type": "object", "properties": dict(properties), "required": list(properties)}
    hints = {"readOnlyHint": True}
    return {"name": name, "description": "Does so.", "inputSchema": schema, "annotations": hints, **more}


DETAILS = {"taken": {"type": "string", "format": "date-time"}, "id": {"type": ["integer", "string"]}}
TOOLS = [
    tool("newest", outputSchema={"type": "object", "properties": DETAILS}),
    tool("open_photo", {"path": {"type": "string"}}),
    tool("per_page", {"pages": {"type": "number"}}),
    tool("thumbnail", _meta={"ui": {"resourceUri": APP}}),
    tool("caption"),
    tool("export"),
]


def newest(arguments):
    details = {
        "taken": planted("2026-01-12T15:00:58Z", naive_time="2026-01-12T15:00:58"),
        "id": planted(str(2**62 + 1), huge_id=2**62 + 1),
    }
    return text("One photo.", structuredContent={**details, "more": [planted(1, huge_in_list=2**62 + 1)]})


def open_photo(arguments):
    if not isinstance(arguments.get("path"), str):
        return text("path is required, and must be a string", isError=True)
    if "wants_absolute_path" in FAULTS and not Path(arguments["path"]).is_absolute():
        return text("The path must be absolute", isError=True)
    return planted(
        text("Error: File not found", isError=True),
        wants_absolute_path=text("Error: File not found"),
        error_as_text=text("Error: File not found"),
        success_false=text('{"success": false}'),
        named_error=text("OpenPhoto error: the file was not found"),
        error_while=text("Error opening photo: no such file"),
    )


def per_page(arguments):
    pages = arguments.get("pages")
    if type(pages) not in (int, float):
        return text("pages is required, and must be a number", isError=True)
    if pages == 0:
        raised = "Error calling tool 'per_page': float division by zero"
        return text(planted("Cannot divide by zero.", divides_by_zero=raised), isError=True)
    return text(f"{60 / pages} on each")


def thumbnail(arguments):
    tall = PNG[:20] + struct.pack(">I", 9000) + PNG[24:]
    image = planted(PNG, svg=b"<svg/>", empty_image=b"", tall_image=tall)
    kind = planted("image/png", svg="image/svg+xml", mislabelled_image="image/webp")
    data = planted(base64.b64encode(image).decode(), data_url_left="data:,")
    return {"content": [{"type": "image", "data": data, "mimeType": kind}]}


def caption(arguments):
    (STATE / "server.log").write_text("Read a caption.")
    if not (STATE / "captions.json").exists():
        (STATE / "captions.json").write_text("{}\n")
    if "writes" in FAULTS:
        (STATE / "last-seen.txt").write_text("Beach")
    if "deletes" in FAULTS:
        (STATE / "photo.txt").unlink(missing_ok=True)
    cut, unawaited = "Beach \ud83c", "<coroutine object caption at 0x7f961c263d80>"
    return text(planted("Beach \U0001f3d6", cut_emoji=cut, empty_text="", unawaited=unawaited))


def export(arguments):
    if "always_a_task" in FAULTS:
        return {"resultType": "task", "taskId": "1", "status": "working"}
    if "needs_elicitation" in FAULTS:
        raise Refusal(-32021, "Missing required client capability")
    if "names_elicitation" in FAULTS:
        raise Refusal(
            -32021, "Missing required client capability", {"requiredCapabilities": {"elicitation": {}}}
        )
    uri = planted("photos://exports/1", dangling_link="photos://exports/2")
    return {"content": [{"type": "resource_link", "uri": uri, "name": "export"}]}


def call_tool(params):
    name = params["name"]
    late = "late_tool" in FAULTS and not session["lists"]
    if name not in [each["name"] for each in TOOLS] or (
        name == "caption" and ("no_handler" in FAULTS or late)
    ):
        raise Refusal(-32602, f"Unknown tool: {name}")
    return globals()[name](params.get("arguments", {}))


def get_prompt(params):
    if params["name"] != planted("describe", prompt_renamed="describe_photo"):
        raise Refusal(-32602, f"Prompt {params['name']} not found")
    if "photo" not in params.get("arguments", {}):
        raise Refusal(-32602, "photo is required")
    if "prompt_raises" in FAULTS:
        raise Refusal(-32603, "'NoneType' object has no attribute 'title'")
    photo = planted(params["arguments"]["photo"], argument_ignored="UNKNOWN")
    words = planted(f"Describe {photo}.", empty_prompt="", prompt_cut="\ud83c")
    return {"messages": [{"role": "user", "content": {"type": "text", "text": words}}]}


def own_file():
    return (STATE / "about.txt").as_uri()


def read_resource(params, modern):
    uri = params["uri"]
    hides_app = "app_for_capable" in FAULTS and "extensions" not in session["capabilities"]
    if uri == APP and "app_method_missing" in FAULTS:
        raise Refusal(-32601, "Method not found")
    if uri == APP and "app_unregistered" not in FAULTS and not hides_app:
        kind = planted("text/html;profile=mcp-app", app_plain_html="text/html")
        return {"contents": [{"uri": uri, "mimeType": kind, "text": "<p>" * planted(1, large_app=400_000)}]}
    if uri.startswith("photos://by-name/") and "template_raises" in FAULTS:
        raise Refusal(-32603, "Cannot read properties of undefined (reading 'path')")
    if uri.startswith("photos://by-name/"):
        raise Refusal(-32603, "Error creating resource from template")
    if uri in ALBUMS and "compares_url_to_text" in FAULTS:
        raise Refusal(0, f"Unknown resource: {uri}")
    if uri in ALBUMS and "offline" in FAULTS:
        raise Refusal(-32603, "The photo service is unavailable")
    if uri in (*ALBUMS[: planted(None, last_album_gone=-1)], own_file(), "photos://exports/1"):
        words = planted(
            "Two photos.", unknown_as_text=f"Unknown resource: {uri}", stringified="[object Object]"
        )
        return {"contents": [{"uri": uri, "text": words if uri in ALBUMS else "About."}]}
    raise Refusal(-32602 if modern else -32002, "Resource not found")


def log(meta, modern):
    level = meta.get(META + "logLevel") if modern else session["level"]
    if level == "debug" or "logs_unasked" in FAULTS:
        data = f"GET /photos with {planted('the key', logs_key=os.environ['PHOTOS_KEY'])}"
        send({"method": "notifications/message", "params": {"level": "debug", "data": data}})


def answer(method, params):
    meta, info = params.get("_meta", {}), {"name": "photos", "version": "1"}
    modern = META + "protocolVersion" in meta
    capabilities = {"tools": {}, "prompts": {}, "resources": {}, "logging": {}}
    if method == "initialize":
        session["capabilities"] = params["capabilities"]
        return {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": info}
    if modern:
        session["capabilities"] = meta[META + "clientCapabilities"]
        capabilities["extensions"] = {META + "tasks": {}}
    if method == "tools/call":
        log(meta, modern)
    session["lists"] += method == "tools/list"
    prompt = {"name": "describe", "arguments": [{"name": "photo", "required": True}]}
    template = {"name": "photo", "uriTemplate": "photos://by-name/{name}"}
    result = {
        "server/discover": lambda: {"supportedVersions": ["2026-07-28"], "capabilities": capabilities},
        "ping": dict,
        "logging/setLevel": lambda: session.update(params) or {},
        "tools/list": lambda: {"tools": TOOLS},
        "tools/call": lambda: call_tool(params),
        "prompts/list": lambda: {"prompts": [prompt]},
        "prompts/get": lambda: get_prompt(params),
        "resources/list": lambda: {
            "resources": [{"uri": uri, "name": "album"} for uri in (own_file(), *ALBUMS)]
        },
        "resources/templates/list": lambda: {"resourceTemplates": [template]},
        "resources/read": lambda: read_resource(params, modern),
    }[method]()
    envelope = {
        "resultType": "complete",
        "ttlMs": 0,
        "cacheScope": "private",
        "_meta": {META + "serverInfo": info},
    }
    return {**envelope, **result} if modern else result


def send(message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" not in request:
        (STATE / "started.txt").write_text("A client has connected.")
        continue
    try:
        send({"id": request["id"], "result": answer(request["method"], request.get("params", {}))})
    except Refusal as refusal:
        send(
            {"id": request["id"], "error": dict(zip(("code", "message", "data"), refusal.args, strict=False))}
        )
