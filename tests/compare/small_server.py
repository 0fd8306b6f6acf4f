"""A server of both eras whose tools are the functions of the file that its argument names.

A function whose name starts with `add` writes; all others are read-only. An argument has its default's type.
"""

import inspect
import json
import runpy
import sys

TYPES = {str: "string", int: "integer", bool: "boolean"}
CACHING = {"ttlMs": 0, "cacheScope": "private"}
session = {"era": "modern"}
defined = runpy.run_path(sys.argv[1], {"session": session})
tools = {name: value for name, value in defined.items() if inspect.isfunction(value) and name[0] != "_"}


def entry(name):
    parameters = inspect.signature(tools[name]).parameters.values()
    properties = {parameter.name: {"type": TYPES[type(parameter.default)]} for parameter in parameters}
    schema = {"type": "object", "properties": properties}
    return {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": not name.startswith("add")}}


def call(name, arguments):
    try:
        parameters = inspect.signature(tools[name]).parameters
        if any(type(value) is not type(parameters[key].default) for key, value in arguments.items()):
            raise TypeError("An argument has the wrong type.")
        answer = tools[name](**arguments)
    except Exception as error:
        return {"content": [{"type": "text", "text": f"{name} broke: {error}"}], "isError": True}
    return {"content": [{"type": "text", "text": answer if isinstance(answer, str) else json.dumps(answer)}]}


def respond(method, params):
    greeting = {"capabilities": {"tools": {}}, "serverInfo": {"name": "small", "version": "1"}}
    if method == "initialize":
        session["era"] = "legacy"
        return {"protocolVersion": "2025-11-25", **greeting}
    if method == "server/discover" and not defined.get("LEGACY_ONLY"):
        return {"supportedVersions": ["2026-07-28"], "capabilities": greeting["capabilities"], **CACHING}
    if method == "tools/list":
        return {"tools": [entry(name) for name in tools], **(CACHING if session["era"] == "modern" else {})}
    return call(params["name"], params.get("arguments", {})) if method == "tools/call" else None


for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" in request and "method" in request:
        result = respond(request["method"], request.get("params", {}))
        kind = {"resultType": "complete"} if session["era"] == "modern" else {}
        body = {"result": result | kind} if result else {"error": {"code": -32601, "message": "Unknown."}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
