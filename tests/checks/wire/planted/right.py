"""Other ways to be right."""

import itertools
import json
import sys
import time

from .correct import Correct, Refusal, tool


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


class AsksCapableClientsForRoots(Correct):
    """It serves nothing until it has them."""

    waiting = False

    def on_initialize(self, params):
        self.waiting = "roots" in params["capabilities"]
        return super().on_initialize(params)

    def notified(self, method):
        if self.waiting and method == "notifications/initialized":
            self.send({"id": "roots", "method": "roots/list"})
            held = list(itertools.takewhile(lambda line: b'"roots":[' not in line, self.lines()))
            for line in held:
                self.take(line)


class LogsAsItStarts(Correct):
    def on_initialize(self, params):
        self.notify("message", level="info", data="Starting")
        return super().on_initialize(params)


class AnnouncesRealChanges(LegacyOnly):
    listings = 0

    def capabilities(self):
        return {**super().capabilities(), "resources": {"listChanged": True}}

    def on_resources_list(self, params):
        self.listings += 1
        self.notify("resources/list_changed")
        return {"resources": [{"uri": "note://1", "name": f"note {self.listings}"}]}


class AnnouncesItsFirstLists(LegacyOnly):
    listings = 0

    def on_tools_list(self, params):
        self.listings += 1
        if self.listings <= 2:
            self.notify("tools/list_changed")
        return super().on_tools_list(params)


class HasManyToolsForItsApp(Correct):
    def tools(self):
        hidden = {"_meta": {"ui": {"visibility": ["app"]}}}
        return [*super().tools(), *({**tool(f"tool_{number}"), **hidden} for number in range(130))]


class AnswersThenCancelsASubscription(Correct):
    def on_subscriptions_listen(self, params):
        super().on_subscriptions_listen(params)
        for end in self.endings:
            end(self, self.request["id"])

    def complete(self, id):
        meta = {"io.modelcontextprotocol/subscriptionId": id}
        self.send({"id": id, "result": {"resultType": "complete", "_meta": meta}})

    def cancel(self, id):
        self.notify("cancelled", requestId=id)

    endings = (complete, cancel)


class CancelsThenAnswersASubscription(AnswersThenCancelsASubscription):
    endings = AnswersThenCancelsASubscription.endings[::-1]


class OnlyCancelsASubscription(AnswersThenCancelsASubscription):
    endings = AnswersThenCancelsASubscription.endings[1:]
