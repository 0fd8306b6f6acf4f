"""Probes of what a server offers, over any transport: its lists, and each capability that it declares."""

from typing import Any, Final

from mcp_lockstep.checks.wire.probing import ProbeContext, Turn, probe
from mcp_lockstep.client.client import PROMPTS, RESOURCES, TEMPLATES, TOOLS, ListKind, read_list
from mcp_lockstep.client.opening import ask_for_logs
from mcp_lockstep.client.reply import INTERNAL_ERROR, INVALID_PARAMS, RESOURCE_NOT_FOUND
from mcp_lockstep.client.revision import CACHE_HINTS, SUBSCRIPTION_BROKEN
from mcp_lockstep.client.shapes import META
from mcp_lockstep.rules import SPEC, Rule

NO_TOOL: Final = "mcp_lockstep_no_such_tool"


UNKNOWN_TOOL: Final = Rule(
    "unknown-tool",
    "warning",
    "A call to a tool that does not exist is refused, but not with -32602",
    group="wire",
    why="A protocol error tells the host that its list is stale. A result goes to the model, as if the tool "
    "had run.",
    fix="Answer with error -32602. The Python SDK needs a middleware for that.",
    source=f"{SPEC}/server/tools#error-handling",
)
UNKNOWN_TOOL_SUCCEEDS: Final = Rule(
    "unknown-tool-succeeds",
    "error",
    "A call to a tool that does not exist succeeds",
    group="wire",
    split_from=(UNKNOWN_TOOL.id,),
    why="A client with a stale list, or a model that misspells a name, is told that the work was done.",
    fix="Answer with error -32602 for every name that is not listed.",
    source="https://github.com/ramimbo/mergework/pull/147",
)


@probe()
def unknown_tool(context: ProbeContext) -> None:
    if not context.declares("tools"):
        return
    what = "a call to an unknown tool"
    reply = context.ask(what, "tools/call", {"name": NO_TOOL, "arguments": {}})
    result = reply.result
    if (
        result is not None
        and not result.get("isError")
        and result.get("resultType", "complete") == "complete"
    ):
        context.report(UNKNOWN_TOOL_SUCCEEDS, f"{what} gets a result without isError", reply)
    # Some servers answer an unknown tool with "method not found", so that does not prove tools/call missing.
    elif reply.code != INVALID_PARAMS:
        context.report_code(UNKNOWN_TOOL, what, reply, INVALID_PARAMS)


_NO_RESOURCE: Final = "mcp-lockstep://no-such-resource/0"
_SUBSCRIBABLE: Final = ("tools", "prompts", "resources")


CAPABILITY_NOT_DECLARED: Final = Rule(
    "capability-not-declared",
    "error",
    "Tools, prompts or resources are served but not declared",
    group="wire",
    why="A host that follows the capabilities never asks for them, so its user sees none.",
    fix="Add the capability to the result of initialize and of server/discover.",
    source=f"{SPEC}/server/tools#capabilities",
)


@probe()
def declarations(context: ProbeContext) -> None:
    client = context.client
    for kind in (TOOLS, PROMPTS, RESOURCES):
        listing = context.listings.get(kind)
        if kind.capability in client.capabilities:
            if listing and kind is not TOOLS:  # Without its tools the snapshot itself fails.
                context.served(kind.capability, kind.method, listing.last)
            continue
        reply = (
            listing.last if listing else context.expect(kind.method, client.send(client.message(kind.method)))
        )
        if reply.closed:
            raise context.broken(kind.method, reply)
        if reply.result and reply.result.get(kind.key):
            message = f"{kind.method} lists {kind.key}, but the capability is not declared"
            context.report(CAPABILITY_NOT_DECLARED, message, path=kind.capability)


@probe()
def pagination(context: ProbeContext) -> None:
    """A list of one page is skipped: its server has given out no cursor, so it may ignore cursors."""
    for kind, listing in context.listings.items():
        if len(listing.pages) < 2 or listing.looped:
            continue
        what = f"{kind.method} with an invalid cursor"
        context.expect_code(what, context.ask(what, kind.method, {"cursor": "%lockstep%"}), INVALID_PARAMS)
        if (
            context.client.era == "modern"
            and len({str(page.get("cacheScope")) for page in listing.pages}) > 1
        ):
            context.report(CACHE_HINTS, f"the pages of {kind.method} differ in their cacheScope")


@probe()
@probe("second")  # Order can depend on a hash seed, which only another process shows.
def stable_lists(context: ProbeContext) -> None:
    """Resources are left out: they are data, which comes and goes."""
    for kind in (TOOLS, PROMPTS):
        first = context.listings.get(kind)
        if first is None or not first.whole or first.late:
            continue
        again = read_list(context.client, kind)
        if again.last.silence:
            raise context.broken(f"a second {kind.method}", again.last)
        if again.whole:
            _compare_listings(context, kind, first.names, again.names)


UNSTABLE_ORDER: Final = Rule(
    "unstable-order",
    "warning",
    "The order of the tools changes from one listing to the next",
    group="wire",
    why="Hosts put the list at the start of the model's prompt, so each new order misses the prompt cache.",
    fix="Sort the tools, rather than listing them from a hash map or a set.",
    source=f"{SPEC}/server/tools#capabilities",
)
UNSTABLE_LIST: Final = Rule(
    "unstable-list",
    "warning",
    "The tools or prompts differ from one listing to the next, unannounced",
    group="wire",
    why="A host keeps the list that it first got, so it offers what is gone and misses what is new.",
    fix="Register everything before the first request is served, or announce the change with list_changed.",
    source=f"{SPEC}/server/tools#capabilities",
)


def _compare_listings(context: ProbeContext, kind: ListKind, first: list[str], again: list[str]) -> None:
    if differing := sorted(set(first) ^ set(again)):
        if not _announced(context, kind):
            message = f"{differing[0]} is in one answer to {kind.method} but not in another"
            context.report(UNSTABLE_LIST, message, path=kind.key)
    elif kind is TOOLS and first != again:
        message = f"{kind.method} gave {', '.join(first[:5])} and then {', '.join(again[:5])}"
        context.report(UNSTABLE_ORDER, message)


@probe()
def prompts(context: ProbeContext) -> None:
    if not _listed_items(context, PROMPTS):
        return
    what = "prompts/get of an unknown prompt"
    unknown = context.ask(what, "prompts/get", {"name": "mcp_lockstep_no_such_prompt"})
    if plain := plain_prompt(context):
        known = context.ask("prompts/get", "prompts/get", {"name": plain})
        if not context.served("prompts", "prompts/get", known):
            return
    context.expect_code(what, unknown, INVALID_PARAMS)


def plain_prompt(context: ProbeContext) -> str | None:
    """The name of the first prompt that takes no arguments."""
    return next(
        (prompt["name"] for prompt in _listed_items(context, PROMPTS) if not prompt.get("arguments")), None
    )


UNKNOWN_RESOURCE: Final = Rule(
    "unknown-resource",
    "error",
    "A modern server does not refuse a missing resource with -32602",
    group="wire",
    why="A client cannot tell a resource that is missing from one that is empty, or from a failure.",
    fix="Answer with error -32602, never with an empty list of contents.",
    source=f"{SPEC}/server/resources#error-handling",
)


@probe()
def resources(context: ProbeContext) -> None:
    if not _listed_items(context, RESOURCES) and not _listed_items(context, TEMPLATES):
        return
    # One resource shows the shape of the result. To read the others is the job of cases.
    if first := small_resource(context):
        known = context.ask("resources/read", "resources/read", {"uri": first})
        if not context.served("resources", "resources/read", known):
            return
    what = "resources/read of an unknown resource"
    reply = context.ask(what, "resources/read", {"uri": _NO_RESOURCE})
    if context.client.era == "legacy":
        context.expect_code(what, reply, RESOURCE_NOT_FOUND, INVALID_PARAMS)
    elif (reply.result or {}).get("contents"):
        context.expect_code(what, reply, INVALID_PARAMS)  # A template may truly match any URI.
    elif reply.code not in (INVALID_PARAMS, RESOURCE_NOT_FOUND):  # The observer reports the retired code.
        context.report_code(UNKNOWN_RESOURCE, what, reply, INVALID_PARAMS)


def small_resource(context: ProbeContext) -> str | None:
    """The URI of the first resource whose listed size is not over the limit."""
    listed, limit = _listed_items(context, RESOURCES), context.limits.result_bytes
    return next((resource["uri"] for resource in listed if not _larger(resource.get("size"), limit)), None)


def _larger(size: Any, limit: int) -> bool:
    return isinstance(size, int) and size > limit


@probe()
def completions(context: ProbeContext) -> None:
    if not context.declares("completions"):
        return
    for prompt in _listed_items(context, PROMPTS):
        arguments = prompt.get("arguments")
        if isinstance(arguments, list) and arguments and isinstance(arguments[0], dict):
            argument = {"name": arguments[0].get("name"), "value": ""}
            params = {"ref": {"type": "ref/prompt", "name": prompt["name"]}, "argument": argument}
            _is_served(context, "completions", "completion/complete", params)
            return


@probe()
def logging(context: ProbeContext) -> None:
    if not context.declares("logging"):
        return
    if context.client.era == "modern":
        method, params = context.harmless, {"_meta": {f"{META}logLevel": "no-such-level"}}
        what = f"{method} with an invalid log level"
        context.expect_code(what, context.ask(what, method, params), INVALID_PARAMS)
    elif _is_served(context, "logging", "logging/setLevel", {"level": "info"}):
        what = "logging/setLevel with an invalid level"
        reply = context.ask(what, "logging/setLevel", {"level": "no-such-level"})
        # The specification lists both codes for this method, and the TypeScript SDK picks the second.
        context.expect_code(what, reply, INVALID_PARAMS, INTERNAL_ERROR)


@probe()
def tasks(context: ProbeContext) -> None:
    if context.client.revision == "2025-11-25" and context.declares("tasks", "list"):
        _is_served(context, "tasks.list", "tasks/list", {})


@probe()
def subscriptions(context: ProbeContext) -> None:
    watchable = _listed_items(context, RESOURCES) if context.declares("resources", "subscribe") else []
    uris = [resource["uri"] for resource in watchable[:1]]
    if context.client.era == "modern":
        wanted: dict[str, Any] = {"resourceSubscriptions": uris} if uris else {}
        wanted |= {
            f"{name}ListChanged": True for name in _SUBSCRIBABLE if context.declares(name, "listChanged")
        }
        if wanted:
            _listen(context, wanted)
    elif uris and _is_served(context, "resources.subscribe", "resources/subscribe", {"uri": uris[0]}):
        context.ask("resources/unsubscribe", "resources/unsubscribe", {"uri": uris[0]})


def _listen(context: ProbeContext, wanted: dict[str, Any]) -> None:
    client, method = context.client, "subscriptions/listen"
    request = client.send(client.message(method, {"notifications": wanted}))

    def heard() -> bool:
        return request.acknowledged or request.reply is not None or context.has(SUBSCRIPTION_BROKEN)

    context.settle(method, heard)
    if request.reply and not request.acknowledged:
        message = f"change notifications are declared, but on {method} the server {request.reply.describe()}"
        context.report(SUBSCRIPTION_BROKEN, message, request.reply)
    elif not heard():
        context.report(SUBSCRIPTION_BROKEN, f"{method} was not acknowledged")
    elif request.reply is None:
        _relist(context)
    if request.reply is None:
        client.cancel(request)
        context.barrier(f"the cancellation of {method}")


LIST_CHANGED_LOOP: Final = Rule(
    "list-changed-loop",
    "error",
    "Each request for a list is followed by its list_changed, though the list stays the same",
    group="wire",
    why="A client answers the notification by listing again, so it lists for ever.",
    fix="Send list_changed only when the list has changed, and never from the handler that lists.",
    source="https://github.com/microsoft/aspire/issues/14375",
)
_LOOP_ROUNDS: Final = 4
_ANNOUNCEMENT_SECONDS: Final = 2


@probe(era="legacy")
def announcements(context: ProbeContext) -> None:
    """A modern server announces only to a subscriber, so there `subscriptions` checks this."""
    if any(context.declares(name, "listChanged") for name in _SUBSCRIBABLE):
        context.client.open_stream()
    _relist(context)


def _relist(context: ProbeContext) -> None:
    """List again as a host would. Only a server that announces a change meanwhile is waited for."""
    kinds = [
        kind
        for kind, listing in context.listings.items()
        if listing.pages and (context.declares(kind.capability, "listChanged") or _announced(context, kind))
    ]
    if not kinds:
        return
    context.barrier("listening for changes")  # What the server announces as it starts does not count.
    before = {kind: _announced(context, kind) for kind in kinds}
    for kind in kinds * 2:  # The second round gives a notification on another stream time to arrive.
        context.ask(kind.method, kind.method)
    context.barrier("a repeated list")
    for kind in kinds:
        if _announced(context, kind) > before[kind] and _announces_each_listing(context, kind):
            message = (
                f"{kind.method} gave the same {kind.key} {_LOOP_ROUNDS} times in a row, and each time the "
                f"server also sent notifications/{kind.capability}/list_changed"
            )
            context.report(LIST_CHANGED_LOOP, message, path=kind.capability)


def _announces_each_listing(context: ProbeContext, kind: ListKind) -> bool:
    def announced_more(than: int) -> bool:
        return context.client.until(lambda: _announced(context, kind) > than, _ANNOUNCEMENT_SECONDS)

    pages = []
    for _ in range(_LOOP_ROUNDS):
        before = _announced(context, kind)
        pages.append((context.ask(kind.method, kind.method).result or {}).get(kind.key))
        if pages[-1] != pages[0] or not announced_more(before):
            return False
    return True


def _announced(context: ProbeContext, kind: ListKind) -> int:
    method = f"notifications/{kind.capability}/list_changed"
    return sum(notification["method"] == method for notification in context.client.notifications)


def _is_served(context: ProbeContext, capability: str, method: str, params: dict[str, Any]) -> bool:
    return context.served(capability, method, context.ask(method, method, params))


def _listed_items(context: ProbeContext, kind: ListKind) -> list[dict[str, Any]]:
    listed = context.listings[kind].items if kind in context.listings else []
    return [item for item in listed if isinstance(item.get(kind.identifier), str)]


@probe(turn=Turn.HEAVY)  # On a legacy server in use, the level may hold for other clients too.
def debug_logs(context: ProbeContext) -> None:
    """Turn on the lowest log level, so that the scan for leaked secrets sees what is logged there."""
    if not context.declares("logging"):
        return
    meta = ask_for_logs(context.client)
    for kind, listing in context.listings.items():
        if listing.pages:
            context.ask(f"{kind.method} with logs on", kind.method, {"_meta": meta} if meta else {})
