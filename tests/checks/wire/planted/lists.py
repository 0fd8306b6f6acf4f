"""Faults: lists and capabilities."""

from .correct import META, Correct, tool
from .registry import fault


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
    """Python orders a set of strings anew in each process."""

    def tools(self):
        return [*super().tools(), *map(tool, {f"tool_{number}" for number in range(20)})]


@fault("unstable-list", "legacy")
class ToolAppearsLater(Correct):
    listings = 0

    def on_tools_list(self, params):
        self.listings += 1
        return {"tools": [*self.tools(), *[tool("late")] * (self.listings > 1)]}


@fault("list-changed-loop", "legacy")
class AnnouncesAsItLists(Correct):
    def on_tools_list(self, params):
        if self.era == "legacy":
            self.notify("tools/list_changed")
        return super().on_tools_list(params)


@fault("list-changed-loop", "modern")
class AnnouncesPromptsAfterListingThem(Correct):
    subscription = None

    def capabilities(self):
        return {**super().capabilities(), "prompts": {"listChanged": True}}

    def on_subscriptions_listen(self, params):
        self.subscription = self.request["id"]
        super().on_subscriptions_listen(params)

    def notified(self, method):
        self.subscription = None

    def respond(self, id, body):
        super().respond(id, body)
        if self.subscription and self.request["method"] == "prompts/list":
            self.notify("prompts/list_changed", _meta={f"{META}subscriptionId": self.subscription})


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
