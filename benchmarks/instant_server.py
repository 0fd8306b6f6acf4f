"""A server of 20 tools that starts and answers at once. With `--linger` it ignores the end of its stdin."""

import json
import sys
import time

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOLS = [{"name": f"add_{n}", "description": "Add a note.", "inputSchema": SCHEMA} for n in range(20)]
GREETING = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "instant", "version": "1"},
}

for line in sys.stdin.buffer:
    try:
        request = json.loads(line)
    except ValueError:
        continue
    if not isinstance(request, dict) or "id" not in request:
        continue
    results = {"initialize": GREETING, "ping": {}, "tools/list": {"tools": TOOLS}}
    if request["method"] == "tools/call":
        is_valid = isinstance(request["params"].get("arguments", {}).get("text"), str)
        text = "Added." if is_valid else "Give `text` as a string."
        results["tools/call"] = {"content": [{"type": "text", "text": text}], "isError": not is_valid}
    answer = {"error": {"code": -32601, "message": "No such method."}}
    body = {"result": results[request["method"]]} if request["method"] in results else answer
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
if "--linger" in sys.argv:
    time.sleep(60)
