"""A scripted stand-in for an OpenAI-compatible endpoint. It is no model: it answers as each test tells it to.

Like the real ones, it refuses a request with a bad function name or an unsound history.
"""

import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

USAGE = {"prompt_tokens": 100, "completion_tokens": 7}
_ids = count(1)


def completion(message, finish="stop", usage=USAGE):
    return {
        "choices": [{"message": {"role": "assistant", **message}, "finish_reason": finish}],
        "usage": usage,
    }


def say(words="Done.", **settings):
    return completion({"content": words}, **settings)


def request(name, arguments):
    """Text is sent as it is, so that a test can break the JSON."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": f"call_{next(_ids)}", "type": "function", "function": {"name": name, "arguments": text}}


def together(*requests):
    return completion({"content": None, "tool_calls": list(requests)}, "tool_calls")


def call(name, /, **arguments):
    return together(request(name, arguments))


def status(code, body="Try later.", **headers):
    return lambda handler: handler.send(
        code, {"error": {"message": body}}, {"retry-after-ms": "1", **headers}
    )


def hang(handler):
    handler.server.closing.wait(60)


def trickle(handler):
    handler.send_response(200)
    handler.end_headers()
    while not handler.server.closing.wait(0.02):
        handler.wfile.write(b" ")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(self.body)
        self.server.keys.append(self.headers["Authorization"])
        script = self.server.script
        if refusal := _refusal(self.body):
            answer = status(400, refusal)
        else:
            answer = script.pop(0) if len(script) > 1 else script[0]
        with suppress(ConnectionError):
            if (body := answer(self) if callable(answer) else answer) is not None:
                self.send(200, body)

    def send(self, code, body, headers=()):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(code)
        for name, value in {"Content-Type": "application/json", **dict(headers)}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def _refusal(body):
    calls = [each for message in body["messages"] for each in message.get("tool_calls", [])]
    names = [each["function"]["name"] for each in (*body.get("tools", []), *calls)]
    if bad := [name for name in names if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)]:
        return f"bad function names: {bad}"
    ids = [each["id"] for each in calls]
    answered = [message["tool_call_id"] for message in body["messages"] if message["role"] == "tool"]
    if ids != answered or len(set(ids)) < len(ids):
        return "each call needs an id of its own, and one answer"
    for each in calls:
        if not isinstance(json.loads(each["function"]["arguments"]), dict):
            return "arguments must be a JSON object"
    return None


@contextmanager
def serving():
    """Its `script` holds the answers in order, and the last repeats. One may be a function of the handler."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.script, server.requests, server.keys, server.closing = [say()], [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
