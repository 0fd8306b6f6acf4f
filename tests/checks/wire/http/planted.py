"""Variations on the correct HTTP server: faults, and other ways to be right."""

import itertools
import os
import signal
import socket
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from checks.wire.http.correct import STREAM, Core, Handler, Server, Stop
from checks.wire.planted.correct import META

FAULTS = {}
"""Each fault's one rule."""
RIGHT = {"Handler": Handler}
SERVERS = dict(RIGHT)
STARTED = set()
"""Those that show only in a process of their own."""


def fault(rule, *, started=False):
    def register(handler):
        FAULTS[handler.__name__] = rule
        SERVERS[handler.__name__] = handler
        STARTED.update([handler.__name__] if started else [])
        return handler

    return register


def scenery(handler):
    SERVERS[handler.__name__] = handler
    return handler


def right(handler):
    RIGHT[handler.__name__] = SERVERS[handler.__name__] = handler
    return handler


@right
class LegacyOnly(Handler):
    eras = ("legacy",)


@right
class ModernOnly(Handler):
    eras = ("modern",)


@right
class JsonOnly(Handler):
    streams = False


@right
class Stateless(JsonOnly):
    def begin_session(self):
        return {}

    def check_session(self):
        pass


@right
class KeepsSessions(Handler):
    on_delete = Handler.on_other


@right
class RefusesUnknownNotifications(Handler):
    def accept(self):
        self.reply(400 if "no-such" in self.message.get("method", "") else 202)


@right
class Resumes(LegacyOnly):
    """Hangs up on each call, and gives the answer to whoever comes back for it."""

    def answer(self, messages, headers):
        if self.message["method"] != "tools/call":
            return super().answer(messages, headers)
        id = str(self.event_id())
        vars(self.server).setdefault("held", {})[id] = messages
        self.open_stream(headers)
        return self.wfile.write(f"id: {id}\nretry: 1\ndata:\n\n".encode())

    def on_get(self):
        if not self.headers["Last-Event-ID"]:
            return super().on_get()
        self.open_stream({})
        for message in self.server.held.pop(self.headers["Last-Event-ID"]):
            self.event(message)


@fault("http-redirect")
class AddsASlash(Handler):
    def on_post(self):
        if not self.path.endswith("/"):
            raise Stop(307, Location=f"{self.path}/")
        super().on_post()


@fault("http-content-type")
class PlainText(JsonOnly):
    def reply(self, status, body=b"", headers=()):
        super().reply(status, body, {**dict(headers), "Content-Type": "text/plain"})


@fault("http-notification")
class AnswersNotifications(Handler):
    def accept(self):
        self.reply(200, b'{"jsonrpc": "2.0", "id": null, "result": {}}')


@fault("http-notification")
class AcceptsWithABody(Handler):
    def accept(self):
        self.reply(202, b"Accepted")


@fault("http-notification")
class StreamsToNotifications(Handler):
    def accept(self):
        self.open_stream({})
        self.linger()


@fault("http-status")
class UnknownMethodWith200(ModernOnly):
    def status(self, response):
        return 200 if super().status(response) == 404 else super().status(response)


@fault("http-status")
class UnknownRevisionWith200(ModernOnly):
    streams = False

    def status(self, response):
        return 200 if response.get("error", {}).get("code") == -32022 else super().status(response)


@fault("http-get")
class NoGetRoute(Handler):
    def on_get(self):
        raise Stop(404)


@fault("http-get")
class Broadcasts(LegacyOnly):
    def on_get(self):
        vars(self.server).setdefault("listening", []).append(self)
        super().on_get()

    def event(self, message):
        for other in vars(self.server).get("listening", []):
            with suppress(OSError, ValueError):
                Handler.event(other, message)
        super().event(message)


@fault("http-method")
class TakesPut(Handler):
    on_put = Handler.on_post


@fault("http-method")
class ModernWithoutGetRoute(ModernOnly):
    on_get = NoGetRoute.on_get


@fault("http-media-type")
class TakesAnyType(Handler):
    def check_type(self, content_type):
        pass


@fault("http-bad-request")
class FailsOnBadJson(Handler):
    def parse(self):
        try:
            return super().parse()
        except Stop:
            raise Stop(500) from None


def ignoring(header):
    def mirrors(self, message, revision):
        wanted = Handler.mirrors(self, message, revision)
        return {name: value for name, value in wanted.items() if name != header}

    return type(f"Ignores{header.replace('-', '')}", (Handler,), {"mirrors": mirrors})


for header in ("MCP-Protocol-Version", "Mcp-Method", "Mcp-Name", "Mcp-Param-Text"):
    fault("http-header-unchecked")(ignoring(header))


@fault("http-header-refused")
class DecodesOnlyWhereItMust(Handler):
    def decoded(self, value):
        text = super().decoded(value)
        return value if text and text.startswith("mcp_lockstep") and text.isascii() else text


@fault("http-header-refused")
class MindsTheCase(Handler):
    def check_mirrors(self, message, revision):
        if "Mcp-Method" not in list(self.headers):
            raise Stop(400, -32020)
        super().check_mirrors(message, revision)


@fault("http-revision-unchecked")
class TakesAnyRevision(Handler):
    def check_revision(self, declared):
        pass


@fault("http-revision-required")
class NeedsTheRevision(Handler):
    def check_revision(self, declared):
        super().check_revision(declared or "none")


@fault("http-session-invalid")
class SpaceInSession(Handler):
    def new_session(self):
        return f"session {super().new_session()}"


@fault("http-session-weak")
class CountsSessions(Handler):
    numbers = itertools.count(1)

    def new_session(self):
        return f"session-{next(self.numbers):020}"


@fault("http-session-unchecked")
class MissingSessionWith404(Handler):
    def check_session(self):
        if self.headers["Mcp-Session-Id"] not in self.server.sessions:
            raise Stop(404)


@fault("http-session-ended")
class NeverForgets(Handler):
    def end_session(self, session):
        pass


@fault("http-session-ended")
class UnknownSessionWith400(Handler):
    def check_session(self):
        if self.headers["Mcp-Session-Id"] not in self.server.sessions:
            raise Stop(400)


@fault("http-session-modern")
class ModernWithSessions(ModernOnly):
    def answer(self, messages, headers):
        super().answer(messages, self.begin_session())


@fault("http-event-id")
class OneEventId(Handler):
    def event_id(self):
        return 1


@fault("http-stream-open")
class NeverEndsAStream(Handler):
    def answer(self, messages, headers):
        super().answer(messages, headers)
        self.linger()


@fault("http-stream-buffered")
class Buffered(Handler):
    def open_stream(self, headers):
        self.begin(200, {"Content-Type": STREAM, **headers})


@fault("http-origin")
class TakesAnyOrigin(Handler):
    def check_origin(self, origin):
        pass


@fault("http-origin")
class ChecksHowTheOriginBegins(Handler):
    def check_origin(self, origin):
        if origin and not origin.startswith("http://localhost"):
            raise Stop(403)


@fault("http-origin")
class GuardsOnlyPost(Handler):
    def check_origin(self, origin):
        if self.command == "POST":
            super().check_origin(origin)


@fault("http-host")
class TakesAnyHost(Handler):
    def check_host(self, host):
        pass


@right
class AllowsLocalPages(Handler):
    allowed = "Content-Type, MCP-Protocol-Version, Mcp-Session-Id, Mcp-Method, Mcp-Name, Mcp-Param-Text"
    exposed = "Mcp-Session-Id"

    def on_options(self):
        self.reply(204, headers={"Access-Control-Allow-Headers": self.allowed})

    def cors(self):
        return {
            "Access-Control-Allow-Origin": self.headers["Origin"],
            "Access-Control-Expose-Headers": self.exposed,
        }

    def begin(self, status, headers):
        super().begin(status, {**(self.cors() if status != 403 else {}), **headers})


@right
class ExposesOnlyANewSession(AllowsLocalPages):
    allowed, exposed = "*", None

    def begin_session(self):
        return {**super().begin_session(), "Access-Control-Expose-Headers": "mcp-session-id"}


@fault("http-cors-incomplete")
class AllowsOnlyContentType(AllowsLocalPages):
    allowed = "Content-Type"


@fault("http-cors-incomplete")
class AllowsOnlyLegacyHeaders(AllowsLocalPages):
    allowed = "Content-Type, MCP-Protocol-Version, Mcp-Session-Id"


@fault("http-cors-incomplete")
class HidesTheSession(AllowsLocalPages):
    exposed = None


@fault("http-cors-incomplete")
class RefusesThePreflight(AllowsLocalPages):
    on_options = Handler.on_other


@fault("http-cors-incomplete")
class AllowsOnlyThePreflight(AllowsLocalPages):
    def cors(self):
        return super().cors() if self.command == "OPTIONS" else {}


@fault("http-cors")
class EchoesTheOrigin(AllowsLocalPages):
    def do_OPTIONS(self):
        self.reply(
            204, headers={"Access-Control-Allow-Headers": "*", "Access-Control-Allow-Credentials": "true"}
        )


@fault("http-own-host-refused")
class RefusesTheHostOfItsMetadata(Handler):
    def on_get(self):
        if not self.path.startswith("/.well-known/oauth-protected-resource"):
            return super().on_get()
        return self.reply(200, b'{"resource": "https://notes.example:443/mcp"}')


@right
class AllowsItsPublicHost(RefusesTheHostOfItsMetadata):
    def check_host(self, host):
        if self.headers["Host"] != "notes.example":
            super().check_host(host)


@scenery
class AllowsOneApp(AllowsOnlyContentType):
    def check_origin(self, origin):
        if origin not in (None, "https://app.example"):
            raise Stop(403)


@fault("list-changed-loop")
class AnnouncesOnTheOpenStream(Handler):
    """The notification goes to the GET stream or to the subscription, as with the SDKs."""

    def linger(self):
        meta = {f"{META}subscriptionId": self.message["id"]} if self.message else {}
        self.changed = {
            "jsonrpc": "2.0",
            "method": "notifications/tools/list_changed",
            "params": {"_meta": meta},
        }
        super().linger()
        self.changed = None

    def answer(self, messages, headers):
        for other in self.server.requests[:] if self.message["method"] == "tools/list" else ():
            if (
                getattr(other, "changed", None)
                and other.headers["Mcp-Session-Id"] == self.headers["Mcp-Session-Id"]
            ):
                with suppress(OSError, ValueError):
                    other.event(other.changed)
        super().answer(messages, headers)


@fault("http-binding", started=True)
class BindsEveryAddress(Handler):
    class server_class(Server):
        def server_bind(self):
            # The kernel lists it as 0.0.0.0, yet it can be reached through loopback alone.
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            self.socket.bind(("0.0.0.0", self.server_address[1]))


@fault("http-body-limit")
class TakesAnySize(Handler):
    def check_body(self):
        self.check_type(self.headers["Content-Type"].partition(";")[0])


@fault("http-body-limit")
class TrustsContentLength(TakesAnySize):
    def check_body(self):
        (Handler if self.headers["Content-Length"] else TakesAnySize).check_body(self)


@fault("http-disconnect-fatal", started=True)
class DiesOnAHangUp(Handler):
    def read_body(self):
        body = super().read_body()
        if len(body) < int(self.headers["Content-Length"] or 0):
            os._exit(1)
        return body


@fault("http-connection-leak", started=True)
class NeverNoticesAHangUp(Handler):
    def linger(self):
        time.sleep(60)


@fault("http-concurrency")
class OneClientOnly(LegacyOnly):
    def begin_session(self):
        if self.server.sessions:
            raise Stop(400, -32600)
        return super().begin_session()


@fault("http-concurrency")
class SharesAnswersById(Handler):
    """As when one transport serves every client."""

    def answer(self, messages, headers):
        if self.message.get("params", {}).get("name", "")[-1:].isdigit():
            messages = vars(self.server).setdefault("by_id", {}).setdefault(self.message["id"], messages)
        super().answer(messages, headers)


@fault("ignores-sigterm", started=True)
class IgnoresSigterm(Handler):
    class server_class(Server):
        def serve_forever(self):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            super().serve_forever()


@fault("server-exited", started=True)
class DiesOnBadJson(Handler):
    def parse(self):
        return os._exit(1) if self.body == b"42" else super().parse()


@fault("discover-kills-server", started=True)
class DiesOnDiscover(LegacyOnly):
    def parse(self):
        return os._exit(1) if b"server/discover" in self.body else super().parse()


@fault("request-unanswered")
class RefusesUnknownMethodsInPlainText(LegacyOnly):
    def answer(self, messages, headers):
        if "no-such-method" in self.message["method"]:
            return self.reply(400, b"Unknown method", {"Content-Type": "text/plain"})
        return super().answer(messages, headers)


@fault("id-changed")
class NumbersBecomeText(Handler):
    def event(self, message):
        super().event({**message, "id": str(message["id"])} if "id" in message else message)


@fault("invalid-jsonrpc")
class LogsToTheStream(Handler):
    def event(self, message):
        self.wfile.write(b"data: working\n\n")
        super().event(message)


@fault("transports-disagree", started=True)
class ListsMoreThanStdio(Handler):
    """The stdio twin has no tool `route`."""


@scenery
class SameAsStdio(Handler):
    class core(Core):
        def tools(self):
            return super().tools()[:-1]


@scenery
class NeverAnswers(Handler):
    def on_post(self):
        Path("asked").touch()
        self.linger()


@fault("http-chunked-refused")
class ReadsOnlyByLength(Handler):
    """witchan/ios-mcp#1 on GitHub."""

    def read_body(self):
        body = super().read_body()
        return b"" if self.headers["Transfer-Encoding"] else body


@fault("http-handshake-refused")
class FailsOnInitialized(Handler):
    """outline/outline#12572 on GitHub."""

    def accept(self):
        self.reply(500 if self.message.get("method") == "notifications/initialized" else 202)


@right
class KeepsAlive(JsonOnly):
    def handle(self):
        with suppress(ConnectionError):
            BaseHTTPRequestHandler.handle(self)

    def reply(self, status, body=b"", headers=()):
        super().reply(status, body, {"Connection": None, **dict(headers)})


@fault("http-keep-alive")
class RemembersTheLastRequest(KeepsAlive):
    """Keeps one buffer for the connection, and does not empty it."""

    def read_body(self):
        return self.body + super().read_body()


@fault("host-refused")
class RefusesCapableClients(LegacyOnly):
    """anthropics/claude-code#35389 on GitHub."""

    def begin_session(self):
        if "elicitation" in self.message["params"]["capabilities"]:
            raise Stop(500, -32603)
        return super().begin_session()
