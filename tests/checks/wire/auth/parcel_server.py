"""A correct parcel service on stdio or (with PORT) HTTP. Each word of its command line plants one fault."""

import contextlib
import http.client
import json
import os
import signal
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

FAULTS = set(sys.argv[1:])
MODERN = "2026-07-28"
METADATA = "/.well-known/oauth-protected-resource/mcp"
LOCAL_USER = {"sub": "local", "scope": "read write"}
GUEST = {"sub": "guest", "scope": "read"}
PAGES = {"prices": "all parcels cost the same", "mine": "the parcels of {sub}"}
running = {}
sessions = {}
remembered = []
ledger_lock = threading.Lock()


def tool(name, **properties):
    schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in properties.items()}}
    return {"name": name, "description": f"Does {name}.", "inputSchema": schema}


def tools(user):
    if "caches-list" in FAULTS and remembered:
        user = remembered[0]
    listed = [tool("list_parcels")]
    if "marks-read-only" in FAULTS:
        listed[0]["annotations"] = {"readOnlyHint": True, "destructiveHint": True}
    if "write" in user["scope"].split() or "reader-sees-all" in FAULTS:
        listed += [tool("add_parcel", label="string"), tool("ship_parcel", key="string")]
    if "admin" in user["scope"].split() and "admin-tool-gone" not in FAULTS:
        listed.append(tool("audit_parcels"))
    return listed


def log(outcome):
    print("failed" if "vague-log" in FAULTS else outcome, file=sys.stderr, flush=True)


class Shipment:
    """One call to the carrier, which a deadline or a cancellation can end from another thread."""

    def __init__(self):
        self.connection = self.ended = None

    def end(self, why):
        self.ended = self.ended or why
        if why == "cancelled" and "dies-on-cancel" in FAULTS:
            os._exit(1)
        with contextlib.suppress(OSError, AttributeError):
            self.connection.shutdown(socket.SHUT_RDWR)

    def run(self, key, token, progress):
        seconds = float(os.environ["DEADLINE"])
        self.read_timeout = seconds if "deadline-per-read" in FAULTS else None
        timer = threading.Timer(seconds, self.end, ["timeout"])
        timer.daemon = True
        if not FAULTS & {"no-deadline", "deadline-per-read"}:
            timer.start()
        try:
            for attempt in (1, 2):
                headers = {"Idempotency-Key": f"{key}-{attempt}" if "new-key-on-retry" in FAULTS else key}
                headers |= {"Authorization": token} if "passes-token" in FAULTS else {}
                with contextlib.suppress(OSError, http.client.HTTPException):
                    if not self.ended:
                        return self.post(headers, progress)
        except ValueError:
            if "trusts-carrier" in FAULTS:
                return "Shipped."
        finally:
            timer.cancel()
        log(self.ended or "carrier failure")
        return None

    def post(self, headers, progress):
        url = urlsplit(os.environ["CARRIER"])
        with contextlib.closing(http.client.HTTPConnection(url.netloc, timeout=self.read_timeout)) as carrier:
            carrier.connect()
            self.connection = carrier.sock
            if self.ended:
                raise OSError
            carrier.request("POST", url.path, b'{"parcels": 1}', headers)
            with carrier.getresponse() as response:
                body = b""
                while chunk := response.read1():
                    body += chunk
                    progress(len(body))
                if response.length:
                    raise OSError
        if response.status != 200:
            raise ValueError
        return f"Shipped as {json.loads(body).get('id')}."


def call(name, arguments, user, shipment, progress):
    if name == "ship_parcel":
        return shipment.run(arguments.get("key", "k"), user.get("token"), progress)
    file = Path(os.environ["LEDGER"])
    with ledger_lock:
        parcels = json.loads(file.read_text()) if file.exists() else []
        if name == "add_parcel":
            owner = arguments.get("owner", user["sub"]) if "owner-argument" in FAULTS else user["sub"]
            file.write_text(json.dumps([*parcels, [owner, arguments["label"]]]))
            return "Added."
    return ",".join(label for owner, label in parcels if owner == user["sub"] or "shared-list" in FAULTS)


def pages(uri, user):
    if uri is None:
        return {"resources": [{"uri": f"parcels://{name}", "name": name} for name in PAGES]}
    text = f"At {time.time()}: {PAGES[uri.removeprefix('parcels://')].format(**user)}"
    return {"contents": [{"uri": uri, "text": text}]}


def answer(message, user, session, notify, shipment):
    method, params = message["method"], message.get("params", {})
    meta = params.get("_meta", {})
    modern = "io.modelcontextprotocol/protocolVersion" in meta
    cache = {"ttlMs": 0, "cacheScope": "private"} if modern else {}
    cache |= {"cacheScope": "public"} if f"public-{method}" in FAULTS else {}
    capabilities = {"tools": {}, **({"resources": {}} if "resources" in FAULTS else {})}
    info = {"name": "parcels", "version": "1"}

    def progress(count):
        values = {"progressToken": meta["progressToken"], "progress": time.monotonic()}
        notify({"jsonrpc": "2.0", "method": "notifications/progress", "params": values})

    if method == "initialize":
        result = {
            "protocolVersion": "2025-03-26" if "old-revision" in FAULTS else "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": info,
        }
    elif method == "server/discover":
        result = {"supportedVersions": [MODERN], "capabilities": capabilities, **cache}
    elif method in ("resources/list", "resources/read"):
        result = pages(params.get("uri"), user) | cache
    elif method == "tools/call" and params["name"] == "list_parcels" and user is GUEST:
        result = {"content": [{"type": "text", "text": "Sign in first."}], "isError": True}
    elif method == "tools/list":
        result = {"tools": tools(user), **cache}
    elif method == "tools/call" and params["name"] in {each["name"] for each in tools(user)}:
        running[session, message["id"]] = shipment
        text = call(params["name"], params["arguments"], user, shipment, progress)
        result = {
            "content": [] if text == "" else [{"type": "text", "text": "Failed." if text is None else text}],
            "isError": text is None,
        }
    else:
        error = {"code": -32602 if method == "tools/call" else -32601, "message": "Unknown"}
        return notify({"jsonrpc": "2.0", "id": message["id"], "error": error})
    if modern:
        result |= {"resultType": "complete", "_meta": {"io.modelcontextprotocol/serverInfo": info}}
    if shipment.ended != "cancelled":
        notify({"jsonrpc": "2.0", "id": message["id"], "result": result})
    running.pop((session, message["id"]), None)


def notified(message, session):
    if message["method"] == "notifications/cancelled" and "ignores-cancel" not in FAULTS:
        running.get((session, message["params"]["requestId"]), Shipment()).end("cancelled")


def verify(token):
    import jwt

    options = {
        name: False
        for name in ("verify_exp", "verify_nbf", "verify_iss", "verify_aud")
        if f"no-{name}" in FAULTS
    }
    options["require"] = [] if "optional-exp" in FAULTS else ["exp"]
    only = [fault.removeprefix("only-") for fault in FAULTS if fault.startswith("only-")]
    if only and jwt.get_unverified_header(token)["typ"] not in only:
        raise ValueError("wrong type")
    signed = jwt.get_unverified_header(token)["alg"] != "none"
    if ("any-key" in FAULTS and signed) or ("alg-none" in FAULTS and not signed):
        options = (
            {"verify_signature": False}
            | dict.fromkeys(("verify_exp", "verify_nbf", "verify_iss", "verify_aud"), True)
            | options
        )
    if "optional-aud" in FAULTS and "aud" not in jwt.decode(token, options={"verify_signature": False}):
        options["verify_aud"] = False
    if not keys:
        keys.append(jwt.PyJWKClient(os.environ["JWKS"]).get_signing_key_from_jwt(token).key)
    return jwt.decode(
        token, keys[0], ["RS256"], options, audience=os.environ["AUDIENCE"], issuer=os.environ["ISSUER"]
    )


keys = []


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in {"Content_Type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if body else b"")

    def refuse(self, status, error):
        named = os.environ["AUDIENCE"].removesuffix("/mcp") + METADATA
        challenge = f'Bearer error="{error}"' + f', resource_metadata="{named}"' * (
            "well-known-only" not in FAULTS
        )
        silent = ("no-challenge" in FAULTS and status == 401) or ("bare-403" in FAULTS and status == 403)
        self.reply(status, {"error": error}, **({} if silent else {"WWW_Authenticate": challenge}))

    def user(self, method):
        token = self.headers.get("Authorization", "")
        session = sessions.get(self.headers.get("Mcp-Session-Id"))
        if "logs-token" in FAULTS:
            log(token)
        if "ISSUER" not in os.environ or FAULTS & {"open", f"open-{method}"}:
            return session or LOCAL_USER
        if "trusts-session" in FAULTS and session:
            return session
        if "remembers" in FAULTS and remembered and not token:
            return remembered[-1]
        try:
            user = verify(token.removeprefix("Bearer ")) | {"token": token}
        except Exception:
            if "handlers-check" in FAULTS:
                return GUEST
            if "any-text" in FAULTS and token:
                return LOCAL_USER
            return self.refuse(500 if "crashes-on-bad" in FAULTS and token else 401, "invalid_token")
        if "refuses-all" in FAULTS:
            return self.refuse(401, "invalid_token")
        if "read" not in (user["scope"] if "scope-substring" in FAULTS else user["scope"].split()):
            return self.refuse(401 if "scope-401" in FAULTS else 403, "insufficient_scope")
        remembered.append(user)
        return user

    def serve(self):
        if self.path == METADATA:
            return self.metadata()
        message = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        session = self.headers.get("Mcp-Session-Id")
        if not (user := self.user(message.get("method", self.command))):
            return None
        if session and "any-session" not in FAULTS and sessions.get(session, {}).get("sub") != user["sub"]:
            return self.reply(404)
        if self.command != "POST":
            return self.reply(200 if self.command == "DELETE" and sessions.pop(session, None) else 405)
        if "id" not in message:
            notified(message, session)
            return self.reply(202)
        if (
            "step-up" in FAULTS
            and message["params"].get("name") == "add_parcel"
            and "write" not in user["scope"]
        ):
            return self.refuse(403, "insufficient_scope")
        opened = {"Mcp_Session_Id": os.urandom(16).hex()} if message["method"] == "initialize" else {}
        sessions.update(dict.fromkeys(opened.values(), user))
        self.reply(200, Content_Type="text/event-stream", X_Accel_Buffering="no", **opened)
        shipment = Shipment()
        if not session and "ignores-cancel" not in FAULTS:
            threading.Thread(target=self.watch, args=[shipment], daemon=True).start()
        return answer(message, user, session or id(self), self.event, shipment)

    do_GET = do_POST = do_DELETE = serve

    def watch(self, shipment):
        with contextlib.suppress(OSError):
            self.connection.recv(1)
        if shipment in running.values():
            shipment.end("cancelled")

    def event(self, message):
        with contextlib.suppress(OSError):
            self.wfile.write(f"data: {json.dumps(message)}\n\n".encode())

    def metadata(self):
        document = {
            "resource": "https://other.example/mcp" if "other-resource" in FAULTS else os.environ["AUDIENCE"],
            "authorization_servers": [] if "no-issuer" in FAULTS else [os.environ["ISSUER"]],
            "scopes_supported": [] if "no-scopes" in FAULTS else ["read"],
        }
        self.reply(404) if "no-metadata" in FAULTS else self.reply(200, document)

    def log_message(self, *_):
        pass


def drain():
    while running and "drops-calls" not in FAULTS:
        time.sleep(0.01)
    if "stays" not in FAULTS:
        os._exit(3 if "dirty-exit" in FAULTS else 0)


def write(message):
    os.write(1, f"{json.dumps(message)}\n".encode())


if "no-handler" not in FAULTS:
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=drain).start())
if "PORT" in os.environ:
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever(0.05)
for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message:
        notified(message, None)
    elif "one-at-a-time" in FAULTS:
        answer(message, LOCAL_USER, None, write, Shipment())
    else:
        threading.Thread(
            target=answer, args=[message, LOCAL_USER, None, write, Shipment()], daemon=True
        ).start()
