"""A server with one tool, or one prompt or resource. It answers with what `serve` is given."""

import json
import sys

ARGUMENTS = {}
"""Those of the latest call."""
TOOL = {
    "name": "about",
    "description": "Says something about this server.",
    "inputSchema": {"type": "object"},
    "annotations": {"readOnlyHint": True, "openWorldHint": False},
}
LISTS = {
    "tools": TOOL,
    "prompts": {"name": "about", "description": "Asks about this server."},
    "resources": {"name": "about", "uri": "notes://about"},
}


def result_of(method, kind, answer):
    if method == "initialize":
        about = {"name": "one", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {kind: {}}, "serverInfo": about}
    if method == f"{kind}/list":
        return {kind: [LISTS[kind]]}
    if method == "tools/call":
        return {"content": [{"type": "text", "text": answer()}]}
    if method == "prompts/get":
        return {"messages": [{"role": "user", "content": {"type": "text", "text": answer()}}]}
    if method == "resources/read":
        return {"contents": [{"uri": "notes://about", "text": answer()}]}
    return {} if method == "ping" else None


def serve(answer, kind="tools"):
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            ARGUMENTS.update(request.get("params", {}).get("arguments", {}))
            result = result_of(request["method"], kind, answer)
            reply = (
                {"error": {"code": -32601, "message": "No such method"}}
                if result is None
                else {"result": result}
            )
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
