"""`python planted.py NAME` serves a variation on the correct server: a fault, or another way to be right."""

import itertools
import json
import os
import signal
import sys
import time
from pathlib import Path

if __package__:
    from .correct_server import META, MODERN, Correct, Refusal, tool
else:
    from correct_server import META, MODERN, Correct, Refusal, tool

FAULTS = {}
"""Each fault's one rule, and the eras to check; with none they are detected."""


def fault(rule, *eras):
    def register(server):
        FAULTS[server.__name__] = (rule, eras)
        return server

    return register


def spawn_sleeper(*, daemon=False):
    import subprocess

    subprocess.Popen(
        [sys.executable, "-c", "import time; time.sleep(120)", *sys.argv], start_new_session=daemon
    )


# Other ways to be right.


class LegacyOnly(Correct):
    eras = ("legacy",)


class Oldest(LegacyOnly):
    revisions = ("2024-11-05",)


class ModernOnly(Correct):
    eras = ("modern",)


class SilentOnDiscover(LegacyOnly):
    def answer(self, method, params):
        return None if method == "server/discover" else super().answer(method, params)


class SilentOnMalformed(Correct):
    def malformed(self, code):
        pass


class SlowToDiscover(Correct):
    def answer(self, method, params):
        if method == "server/discover" and self.era is None:
            time.sleep(2)
        return super().answer(method, params)


class Chatty(Correct):
    def take(self, line):
        print("x" * 20_000, file=sys.stderr)
        super().take(line)


class WritesByteByByte(Correct):
    def write(self, data):
        for byte in data:
            super().write(bytes([byte]))


class Batches(LegacyOnly):
    revisions = ("2025-03-26",)

    def send(self, message):
        if self.request["method"] == "initialize":
            return super().send(message)
        return self.write(json.dumps([{"jsonrpc": "2.0", **message}]).encode() + b"\n")


class RefusesUnknownRevision(LegacyOnly):
    def on_initialize(self, params):
        if params["protocolVersion"] not in self.revisions:
            raise Refusal(-32602, supported=self.revisions, requested=params["protocolVersion"])
        return super().on_initialize(params)


class HoldsALock(Correct):
    def serve(self):
        import fcntl

        with Path("lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.5)
            super().serve()


RIGHT = [
    each.__name__
    for each in globals().copy().values()
    if isinstance(each, type) and issubclass(each, Correct)
]


# What is on stdout.


@fault("stdout-noise", "legacy")
class Banner(Correct):
    def serve(self):
        self.write(b"planted 1.0.0\n")
        super().serve()


@fault("stdout-noise", "modern")
class NoiseOnTheSameLine(Correct):
    def respond(self, id, body):
        self.write(b"Working... ")
        super().respond(id, body)


@fault("stdout-noise", "legacy")
class JsonLogInAHandler(Correct):
    def call(self, text, meta):
        self.write(b'{"level": 30, "method": "call", "msg": "called"}\n')
        return super().call(text, meta)


@fault("stdout-noise", "legacy")
class Farewell(Correct):
    def serve(self):
        super().serve()
        self.write(b"Bye")


@fault("crlf-line-ending", "legacy")
class Crlf(Correct):
    newline = b"\r\n"


@fault("invalid-utf8", "legacy")
class Latin1(Correct):
    def write(self, data):
        super().write(data.replace(b"Hello", b"H\xe9llo"))


@fault("invalid-jsonrpc", "legacy")
class NullBesideResult(Correct):
    def respond(self, id, body):
        super().respond(id, {"result": None, "error": None, **body})


@fault("invalid-jsonrpc", "modern")
class NotANumber(Correct):
    def on_completion_complete(self, params):
        return {**super().on_completion_complete(params), "score": float("nan")}


@fault("invalid-jsonrpc", "legacy")
class BatchesTooLate(Batches):
    revisions = ("2025-06-18",)


@fault("invalid-message", "legacy")
class NullCursor(Correct):
    def on_prompts_list(self, params):
        return {**super().on_prompts_list(params), "nextCursor": None}


@fault("invalid-message", "legacy")
class ContentFromALaterRevision(Oldest):
    def call(self, text, meta):
        return {"content": [{"type": "resource_link", "uri": "note://1", "name": "note"}]}


@fault("invalid-meta-key", "modern")
class BareExtension(Correct):
    def capabilities(self):
        return {**super().capabilities(), "extensions": {"themes": {}}}


# JSON-RPC.


@fault("id-changed", "legacy")
class IdAlwaysZero(Correct):
    def respond(self, id, body):
        super().respond(0, body)


@fault("id-changed", "modern")
class IdAsNumber(Correct):
    def respond(self, id, body):
        super().respond(int(id) if str(id).isdigit() else id, body)


@fault("id-changed", "legacy")
class IdOf32Bits(Correct):
    def respond(self, id, body):
        super().respond(id % 2**32 if isinstance(id, int) and id > 0 else id, body)


@fault("id-changed", "legacy")
class ErrorsWithoutId(Correct):
    def respond(self, id, body):
        super().respond(None if "error" in body else id, body)


@fault("id-refused", "legacy")
class OnlyNumericIds(Correct):
    def answer(self, method, params):
        if isinstance(self.request["id"], str):
            raise Refusal(-32600)
        return super().answer(method, params)


@fault("request-unanswered", "legacy")
class IdZeroIgnored(Correct):
    def respond(self, id, body):
        if id != 0:
            super().respond(id, body)


@fault("notification-answered", "legacy")
class AnswersNotifications(Correct):
    def notified(self, method):
        self.respond(None, {"result": {}})


@fault("notification-answered", "modern")
class RefusesNotifications(Correct):
    def notified(self, method):
        self.respond(0, {"error": {"code": -32601, "message": "Method not found"}})


@fault("unexpected-response", "legacy")
class AnswersTwice(Correct):
    def on_prompts_list(self, params):
        self.respond(self.request["id"], {"result": super().on_prompts_list(params)})
        return super().on_prompts_list(params)


@fault("server-exited", "legacy")
class DiesOnCancellation(Correct):
    def notified(self, method):
        if method == "notifications/cancelled":
            raise KeyError(method)


@fault("ping-refused", "legacy")
class NoPing(Correct):
    on_ping = None


@fault("unknown-method-accepted", "legacy")
class AcceptsAnything(Correct):
    def answer(self, method, params):
        return {} if "no-such" in method else super().answer(method, params)


@fault("unexpected-error-code", "legacy")
class UnknownMethodIsInternal(Correct):
    def answer(self, method, params):
        if "no-such" in method:
            raise Refusal(-32603)
        return super().answer(method, params)


@fault("unknown-tool", "modern")
class UnknownToolAsResult(Correct):
    def on_tools_call(self, params):
        return {"content": [], "isError": params["name"] != "echo"}


@fault("unsolicited-message", "legacy")
class SamplesUnasked(Correct):
    def call(self, text, meta):
        self.send({"id": 1, "method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 1}})
        return super().call(text, meta)


@fault("unsolicited-message", "modern")
class LogsUnasked(Correct):
    def call(self, text, meta):
        self.notify("message", level="info", data="Called")
        return super().call(text, meta)


@fault("undeclared-notification", "legacy")
class LogsUndeclared(Correct):
    def capabilities(self):
        return {name: each for name, each in super().capabilities().items() if name != "logging"}


@fault("invalid-progress", "modern")
class ProgressGoesBack(Correct):
    def call(self, text, meta):
        self.notify("progress", progressToken=meta["progressToken"], progress=5)
        return super().call(text, meta)


# Framing and text.


@fault("framing", "modern")
class OneReadOneMessage(Correct):
    def lines(self):
        return iter(lambda: os.read(0, 65536), b"")

    def take(self, chunk):
        # Only what the framing probes send is mishandled: other writes join by chance alone.
        for line in [chunk] if chunk.count(b"server/discover") > 2 else chunk.splitlines():
            super().take(line)


@fault("utf8-mishandled", "legacy")
class AsciiOnly(Correct):
    def take(self, line):
        if line.isascii():
            return super().take(line)
        return self.respond(json.loads(line)["id"], {"error": {"code": -32603, "message": "Internal error"}})


@fault("utf8-mishandled", "modern")
class ReadsLatin1(Correct):
    def take(self, line):
        super().take(line.decode("latin-1"))


# Lists and capabilities.


@fault("endless-list", "legacy")
class LastPageRepeatsCursor(Correct):
    def on_tools_list(self, params):
        return {**super().on_tools_list(params), "nextCursor": ""}


@fault("endless-list", "modern")
class FreshCursorsForever(Correct):
    def on_tools_list(self, params):
        return {"tools": [], "nextCursor": str(self.request["id"])}


@fault("broken-paging", "legacy")
class RefusesOwnCursor(Correct):
    def on_tools_list(self, params):
        return {**super().on_tools_list(params), "nextCursor": "2"}


@fault("unexpected-error-code", "legacy")
class AcceptsAnyCursor(Correct):
    def on_tools_list(self, params):
        return super().on_tools_list({"cursor": ""} if "cursor" in params else {})


@fault("unstable-order", "modern")
class OrderByProcess(Correct):
    def serve(self):
        self.reversed = Path("started").exists()
        super().serve()

    def notified(self, method):
        Path("started").touch()

    def tools(self):
        return super().tools()[:: -1 if self.reversed else 1]


@fault("unstable-list", "legacy")
class ToolAppearsLater(Correct):
    listings = 0

    def on_tools_list(self, params):
        self.listings += 1
        return {"tools": [*self.tools(), *[tool("late")] * (self.listings > 1)]}


@fault("capability-not-served", "legacy")
class ResourcesNotServed(Correct):
    on_resources_list = None


@fault("capability-not-served", "legacy")
class LoggingNotServed(Correct):
    on_logging_setLevel = None


@fault("capability-not-served", "modern")
class CompletionsNotServed(Correct):
    on_completion_complete = None


@fault("capability-not-declared", "legacy")
class ToolsNotDeclared(Correct):
    def capabilities(self):
        return {name: each for name, each in super().capabilities().items() if name != "tools"}


@fault("unknown-resource", "modern")
class MissingResourceIsEmpty(Correct):
    def on_resources_read(self, params):
        return {"contents": []}


# Eras.


@fault("era-not-spoken", "legacy", "modern")
class ClaimsModern(LegacyOnly):
    pass


@fault("era-not-spoken", "legacy")
class ClaimsLegacy(ModernOnly):
    pass


@fault("discover-kills-server")
class ExitsOnDiscover(LegacyOnly):
    def answer(self, method, params):
        return sys.exit(1) if method == "server/discover" else super().answer(method, params)


@fault("initialize-refusal-unclear")
class CurtWithLegacyClients(ModernOnly):
    def answer(self, method, params):
        if method == "initialize":
            raise Refusal(-32601, "Method not found")
        return super().answer(method, params)


@fault("revision-negotiation", "legacy")
class EchoesAnyRevision(Correct):
    def on_initialize(self, params):
        return {**super().on_initialize(params), "protocolVersion": params["protocolVersion"]}


@fault("revision-negotiation", "legacy")
class RefusesNewerClients(RefusesUnknownRevision):
    revisions = ("2025-06-18",)


@fault("revision-negotiation", "modern")
class ServesAnyRevision(Correct):
    def check_metadata(self, meta):
        super().check_metadata({**meta, f"{META}protocolVersion": MODERN})


@fault("revision-not-newest", "legacy")
class OffersTheOldest(Correct):
    revisions = Correct.revisions[::-1]


@fault("era-not-spoken")
class DiscoveryClaimsLegacy(ModernOnly):
    def on_server_discover(self, params):
        return {**super().on_server_discover(params), "supportedVersions": [MODERN, "2025-11-25"]}


@fault("invalid-message")
class DiscoveryNamesNoRevision(Correct):
    def on_server_discover(self, params):
        return {"capabilities": self.capabilities()}


@fault("legacy-error-code", "modern")
class RefusesWithALegacyCode(Correct):
    def on_completion_complete(self, params):
        raise Refusal(-32000)


@fault("metadata-not-required", "modern")
class AssumesCapabilities(Correct):
    def check_metadata(self, meta):
        super().check_metadata({f"{META}clientCapabilities": {}, **meta})


@fault("metadata-checked-once", "modern")
class TrustsLaterRequests(Correct):
    trusted = False

    def check_metadata(self, meta):
        if not self.trusted or f"{META}logLevel" in meta:
            super().check_metadata(meta)
        self.trusted = True


@fault("discover-required", "modern")
class WantsDiscoverFirst(Correct):
    discovered = False

    def on_server_discover(self, params):
        self.discovered = True
        return super().on_server_discover(params)

    def on_tools_list(self, params):
        if not self.discovered:
            raise Refusal(-32600, "Not initialized")
        return super().on_tools_list(params)


class Omits(Correct):
    def modernised(self, method, result):
        result = super().modernised(method, result)
        return {
            name: each for name, each in result.items() if name != self.omitted or self.where not in method
        }


@fault("result-type", "modern")
class NoResultType(Omits):
    omitted, where = "resultType", "list"


@fault("cache-hints", "modern")
class NoTtl(Omits):
    omitted, where = "ttlMs", "list"


@fault("server-info-missing", "modern")
class Anonymous(Omits):
    omitted, where = "_meta", ""


@fault("cache-hints", "modern")
class ScopeDiffersByPage(Correct):
    def on_tools_list(self, params):
        return {**super().on_tools_list(params), "cacheScope": "public" if "cursor" in params else "private"}


@fault("reserved-error-code", "modern")
class RetiredCode(Correct):
    def on_resources_read(self, params):
        self.era = "legacy"
        return super().on_resources_read(params)


@fault("subscription-broken", "modern")
class CannotListen(Correct):
    on_subscriptions_listen = None


@fault("subscription-broken", "modern")
class NeverAcknowledges(Correct):
    def on_subscriptions_listen(self, params):
        pass


@fault("subscription-broken", "modern")
class AnnouncesUnasked(Correct):
    def on_subscriptions_listen(self, params):
        super().on_subscriptions_listen(params)
        self.notify("prompts/list_changed", _meta={f"{META}subscriptionId": self.request["id"]})


# The life of the process, and hostile conditions.


@fault("malformed-line-fatal", "legacy")
class ExitsOnMalformed(Correct):
    def malformed(self, code):
        sys.exit(1)


@fault("ignores-stdin-close", "legacy")
class Lingers(Correct):
    def serve(self):
        super().serve()
        time.sleep(120)


@fault("ignores-sigterm", "modern")
class IgnoresSigterm(Correct):
    def serve(self):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        super().serve()


@fault("orphaned-process", "legacy")
class LeavesADaemon(Correct):
    def serve(self):
        spawn_sleeper(daemon=True)
        super().serve()


@fault("server-exited", "legacy")
class DiesWhileAChildHoldsThePipe(Correct):
    def on_tools_list(self, params):
        spawn_sleeper()
        os._exit(7)


@fault("message-too-large", "legacy")
class EndlessLine(Correct):
    def on_tools_list(self, params):
        while True:
            self.write(b"x" * 65536)


@fault("output-flood", "legacy")
class FloodsNotifications(Correct):
    def on_tools_list(self, params):
        for count in itertools.count():
            self.notify("message", level="debug", data=count)


@fault("stdout-noise")
class FloodsFromTheStart(Correct):
    def serve(self):
        while True:
            self.write(b"y\n" * 1000)


@fault("stderr-flood", "legacy")
class FloodsStderr(Correct):
    def on_ping(self, params):
        print("x" * (5 << 20), file=sys.stderr)
        return {}


class WaitsForALengthHeader(Correct):
    def take(self, line):
        print("waiting for Content-Length", file=sys.stderr)


class HangsOnList(Correct):
    def on_tools_list(self, params):
        spawn_sleeper(daemon=True)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        Path(f"hanging-{self.era}").touch()
        time.sleep(120)


class InvalidSchema(Correct):
    def tools(self):
        return [{**tool("echo"), "inputSchema": {"$schema": "http://json-schema.org/draft-07/schema#"}}]


class ErasDiffer(Correct):
    def tools(self):
        return super().tools()[: 2 if self.era == "modern" else 3]


class RecordsCalls(Correct):
    def call(self, text, meta):
        Path("called").touch()
        return super().call(text, meta)


class TellsItsSurroundings(Correct):
    def call(self, text, meta):
        return {"content": [], "structuredContent": {"env": dict(os.environ), "argv": sys.argv}}


if __name__ == "__main__":
    globals()[sys.argv[1]]().serve()
