"""Sends each answer of a file byte for byte, to the request that names it. It speaks both eras."""

import json
import sys
from pathlib import Path

ANSWERS = {each["name"]: each for each in json.loads(Path(sys.argv[1]).read_text("utf-8"))}
INFO = {"name": "replay", "version": "1"}
CAPABILITIES = {"tools": {}, "prompts": {}, "resources": {}, "completions": {}}
MODERN = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
MODERN["_meta"] = {"io.modelcontextprotocol/serverInfo": INFO}
PLAIN = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": CAPABILITIES, "serverInfo": INFO},
    "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES},
    "tools/list": {"tools": [each["tool"] for each in ANSWERS.values() if "tool" in each]},
    "prompts/get": {"messages": []},
}

for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" not in request:
        continue
    params = request.get("params") or {}
    name = params.get("ref", params).get("name") or params.get("cursor") or params.get("uri", "")[5:]
    result = ANSWERS[name]["result"] if name in ANSWERS else json.dumps(PLAIN[request["method"]])
    if "io.modelcontextprotocol/protocolVersion" in params.get("_meta", {}):
        missing = {key: value for key, value in MODERN.items() if f'"{key}"' not in result}
        result = f"{json.dumps(missing)[:-1]}, {result[1:]}"
    print(f'{{"jsonrpc": "2.0", "id": {json.dumps(request["id"])}, "result": {result}}}', flush=True)
