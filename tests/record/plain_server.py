"""A legacy server on the standard library, which starts at once."""

import json
import os
import sys
import time
from pathlib import Path

TEXT = {"type": "string"}
ITEMS = {"type": "array", "items": {"$ref": "#/$defs/item"}}
TOOLS = {
    "echo": {
        "properties": {"message": TEXT, "items": ITEMS},
        "$defs": {"item": {"properties": {"title": TEXT}}},
    },
    "read_file": {"properties": {"path": TEXT}, "required": ["path"]},
    "write_file": {"properties": {"path": TEXT}},
    "reply": {"properties": {}},
    "wait": {},
    "crash": {},
}


def text(words, **more):
    return {"result": {"content": [{"type": "text", "text": words}], **more}}


def call(name, arguments):
    if name == "read_file" and "path" in arguments:
        return text(Path(arguments["path"]).read_bytes().decode("latin-1"))
    if name == "write_file":
        Path(arguments["path"]).write_text("written")
    if name == "wait":
        time.sleep(0.01)
    if name == "crash":
        sys.exit("out of cheese")
    if name not in TOOLS:
        return {"error": {"code": -32602, "message": "Unknown tool"}}
    if name == "reply":
        return arguments
    return text("No path.", isError=True) if name == "read_file" else text(arguments.get("message", "ok"))


def answer(method, params):
    if method == "initialize":
        about = {"name": "plain", "version": str(os.getpid())}
        return {
            "result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
        }
    if method == "tools/list":
        tools = [{"name": name, "inputSchema": {"type": "object", **each}} for name, each in TOOLS.items()]
        return {"result": {"tools": tools}}
    if method == "tools/call":
        return call(params["name"], params.get("arguments", {}))
    return {"error": {"code": -32601, "message": "Method not found"}}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        reply = answer(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
