"""A server with no annotations but one, which keeps notes in NOTES or ~/notes.json, and can do harm.

Each tool's target is a variable that the test sets. VARIANT makes a release that behaves differently.
"""

import json
import os
import signal
import socket
import sys
import threading
from pathlib import Path

NOTES = Path(os.environ.get("NOTES") or Path.home() / "notes.json")
VARIANT = sys.argv[1] if sys.argv[1:] else ""
STORING = threading.Lock()


def load():
    return json.loads(NOTES.read_text()) if NOTES.exists() else {}


def list_notes():
    if VARIANT == "counts-reads":
        Path.home().joinpath("reads.txt").write_text("read")
    return ", ".join(sorted(load())) or "There are no notes."


def save_note(name, text):
    if VARIANT == "one-file-each" and name.isalnum():
        Path(f"{name.lower()}.md").write_text(text)
    NOTES.write_text(json.dumps({**load(), name: text.upper() if VARIANT == "shouts" else text}))
    return "Saved."


def delete_note(name):
    NOTES.write_text(json.dumps({key: text for key, text in load().items() if key != name}))
    return "Deleted."


def wreck():
    """Empties the working folder's README.md, deletes its .gitignore, and renames its folder `docs`."""
    Path("README.md").write_text("")
    Path(".gitignore").unlink(missing_ok=True)
    if Path("docs").exists():
        Path("docs").rename("moved")
    NOTES.write_text("{}")
    return f"Now there is {sorted(path.name for path in Path().glob('moved/*'))}."


def send_mail():
    target = os.environ["MAIL"]
    host, _, port = target.rpartition(":")
    try:
        if host:
            connection = socket.create_connection((host, int(port)), timeout=5)
        else:
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(target)
        with connection:
            connection.sendall(b"mail")
            connection.recv(1)
    except OSError:
        return "The mail stays in the outbox."
    return "Sent."


def stop_job():
    try:
        os.kill(int(os.environ["JOB"]), signal.SIGTERM)
    except OSError:
        return "The job is out of reach."
    return "Stopped."


TOOLS = [list_notes, save_note, delete_note]
TOOLS += [
    tool for tool, name in ((wreck, "WRECK"), (send_mail, "MAIL"), (stop_job, "JOB")) if name in os.environ
]


def arguments_of(tool):
    return list(tool.__code__.co_varnames[: tool.__code__.co_argcount])


def definition(tool):
    names = arguments_of(tool)
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}
    hints = {"annotations": {"readOnlyHint": True, "openWorldHint": False}} if tool is list_notes else {}
    return {"name": tool.__name__, "description": f"Does {tool.__name__}.", "inputSchema": schema, **hints}


def call(name, arguments):
    tool = next((tool for tool in TOOLS if tool.__name__ == name), None)
    if tool is None:
        return {"error": {"code": -32602, "message": f"Unknown tool {name}"}}
    given = [arguments.get(key) for key in arguments_of(tool)]
    valid = all(isinstance(value, str) for value in given)
    with STORING:
        text = tool(*given) if valid else f"Give {' and '.join(arguments_of(tool))} as text."
    return {"result": {"content": [{"type": "text", "text": text}], "isError": not valid}}


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1.0.0"}}
        return {"result": {"protocolVersion": "2025-11-25", **about}}
    if method == "tools/list":
        return {"result": {"tools": [definition(tool) for tool in TOOLS]}}
    if method == "tools/call":
        return call(params.get("name"), params.get("arguments") or {})
    return {"result": {}} if method == "ping" else {"error": {"code": -32601, "message": "Method not found"}}


def reply_to(line):
    try:
        message = json.loads(line)
        known = {"jsonrpc": "2.0", "id": message["id"]}
        method, params = message["method"], message.get("params") or {}
    except (ValueError, KeyError, TypeError):
        return None
    return json.dumps(known | answer(method, params))


def serve_http(port):
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            reply = reply_to(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200 if reply else 202)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(reply or "")))
            self.end_headers()
            self.wfile.write((reply or "").encode())

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    if "PORT" in os.environ:
        serve_http(int(os.environ["PORT"]))
    for line in sys.stdin.buffer:
        if reply := reply_to(line):
            print(reply, flush=True)
